"""The latched topics `label_info` and `vision_info`, and the diagnostics of the bank."""

import threading
from collections.abc import Callable

from rclpy.node import Node
from std_msgs.msg import Header
from vision_msgs.msg import LabelInfo, VisionClass, VisionInfo

from fewshot3d_core import FewShot3D
from fewshot3d_ros.compat import NO_PUBLISHER_EVENTS
from fewshot3d_ros.diagnostics import DiagnosticsPublisher
from fewshot3d_ros.inputs.subscription import LATCHED
from fewshot3d_ros.parameters import LiveConfig, NodeConfig
from fewshot3d_ros.worker import LatestItemWorker


class ClassPublisher:
    """Reads the model's classes on a worker thread, since that can wait for another process's change to load."""

    def __init__(
        self, node: Node, config: NodeConfig, get_settings: Callable[[], LiveConfig], diagnostics: DiagnosticsPublisher
    ) -> None:
        self._node, self._get_settings, self._diagnostics = node, get_settings, diagnostics
        self._label_info = node.create_publisher(LabelInfo, "label_info", LATCHED, event_callbacks=NO_PUBLISHER_EVENTS)
        self._vision_info = node.create_publisher(
            VisionInfo, "vision_info", LATCHED, event_callbacks=NO_PUBLISHER_EVENTS
        )
        self._vision_message = VisionInfo(method=f"fewshot3d ({config.preset})", database_location=config.bank_path)
        self._model: FewShot3D | None = None
        self._min_score: float | None = None
        self._lock = threading.Lock()
        self._worker = LatestItemWorker(self._check_bank, self._report_error, "bank")
        self.class_names: dict[int, str] = {}
        """The last published names, by label."""

    def set_model(self, model: FewShot3D | None) -> None:
        """Publish the classes of `model` from now on, or stop for None."""
        with self._lock:
            self._model = model
        self.publish_change()

    def publish_change(self) -> None:
        """Publish with an incremented `database_version`, after this node has changed the bank."""
        self._publish_classes(has_bank_changed=True)

    def poll(self) -> None:
        """Start a check for changes that other processes have made to the bank."""
        if (model := self._model) is not None:
            self._worker.submit(model)

    def close(self) -> None:
        self._worker.close()

    def _check_bank(self, model: FewShot3D) -> None:
        self._publish_classes(has_bank_changed=False)
        self._diagnostics.set_problem("bank", model.bank_error)
        unknown_names = [name for name in self._get_settings().classes if name not in self.class_names.values()]
        problem = f"The parameter classes names {unknown_names}, which the bank does not hold"
        self._diagnostics.set_problem("classes", problem if unknown_names else "")

    def _report_error(self, error: Exception) -> None:
        if self._model is not None:
            self._diagnostics.set_problem("bank", str(error), error)

    def _publish_classes(self, has_bank_changed: bool) -> None:
        with self._lock:
            if self._model is None:
                return
            class_names, min_score = self._model.class_names, self._get_settings().min_score or 0.0
            has_bank_changed |= class_names != self.class_names
            if not has_bank_changed and min_score == self._min_score:
                return
            self.class_names, self._min_score = class_names, min_score
            header = self._vision_message.header = Header(stamp=self._node.get_clock().now().to_msg())
            self._vision_message.database_version += has_bank_changed
            classes = [VisionClass(class_id=label, class_name=name) for label, name in class_names.items()]
            self._label_info.publish(LabelInfo(header=header, class_map=classes, threshold=min_score))
            self._vision_info.publish(self._vision_message)
