"""The active detector's data flow: sensor input, inference on the newest capture, and publication."""

import threading
from collections.abc import Callable

import numpy as np
from rclpy.node import Node

from fewshot3d_core import Frame, Stream, StreamResult
from fewshot3d_core.frame import MIN_POINTS
from fewshot3d_ros.conversions import stamp_to_seconds
from fewshot3d_ros.diagnostics import DiagnosticsPublisher
from fewshot3d_ros.inputs.captures import Capture
from fewshot3d_ros.inputs.history import CaptureHistory
from fewshot3d_ros.inputs.sources import SourceSelector
from fewshot3d_ros.inputs.transforms import TransformProvider
from fewshot3d_ros.inputs.workspace import lookup_workspace
from fewshot3d_ros.outputs.results import ResultPublisher
from fewshot3d_ros.parameters import LiveConfig, NodeConfig
from fewshot3d_ros.worker import LatestItemWorker

INFERENCE_STALL_TIMEOUT_S = 10.0


class Pipeline:
    """Exists while the node is active."""

    def __init__(
        self,
        node: Node,
        stream: Stream,
        *,
        config: NodeConfig,
        get_settings: Callable[[], LiveConfig],
        transforms: TransformProvider,
        publisher: ResultPublisher,
        diagnostics: DiagnosticsPublisher,
    ) -> None:
        self.config, self.get_settings, self.transforms = config, get_settings, transforms
        self.history = CaptureHistory(config.input_timeout_s)
        self._node, self._stream, self._publisher, self._diagnostics = node, stream, publisher, diagnostics
        self._frame_id: str | None = None
        self._newest_result: StreamResult | None = None
        self._is_closed = False
        self._condition = threading.Condition()
        self._inference = LatestItemWorker(self._process_capture, diagnostics.record_failed_frame, "inference")
        self._sources = SourceSelector(node, config, self._on_capture)

    def poll(self) -> None:
        """Match the subscriptions to their publishers, and report missing input and stalled inference."""
        self._sources.poll()
        self._diagnostics.set_problem("input", self._sources.describe_timeout())
        busy_s = self._inference.busy_s
        problem = f"One frame has been processing for {busy_s:.0f} s" if busy_s > INFERENCE_STALL_TIMEOUT_S else ""
        self._diagnostics.set_problem("inference", problem)

    def wait_for_result(self, previous: StreamResult | None, timeout_s: float) -> StreamResult | None:
        """Return the newest result once it differs from `previous`, or None on timeout. Raises ValueError if closed."""
        with self._condition:
            is_ready = timeout_s > 0 and self._condition.wait_for(
                lambda: self._is_closed or self._newest_result is not previous, timeout_s
            )
            if self._is_closed:
                raise ValueError("the node is no longer active")
            return self._newest_result if is_ready else None

    def close(self) -> None:
        """Destroy the subscriptions, and wait for the current frame."""
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()
        self._sources.close()
        self._inference.close()

    def _on_capture(self, capture: Capture) -> None:
        if self.history.add_capture(capture):
            self._node.get_logger().info("Time jumped back: clearing earlier frames, tracks and transforms")
            self.transforms.clear_buffer()
        if self._inference.submit(capture):
            self._diagnostics.record_dropped_frame()

    def _process_capture(self, capture: Capture) -> None:
        decoded = capture.decode(self.transforms)
        header = decoded.header
        if header.frame_id != self._frame_id:
            self._frame_id = header.frame_id
            self._stream.reset()
        settings = self.get_settings()
        # A stream's min_score would override each class's own, so the parameter sets the model's default instead.
        if settings.min_score is not None:
            self._stream.model.min_score = settings.min_score
        self._stream.settings = settings.model_copy(update={"min_score": None})
        workspace = lookup_workspace(header, settings.include_boxes, settings.exclude_boxes, self.transforms)
        result = self._stream(decoded.frame, stamp_to_seconds(header.stamp), workspace)
        self._publisher.publish_result(header, result, workspace)

        self._diagnostics.record_processed_frame(capture.received_s)
        self._diagnostics.set_problem(
            "color", decoded.color_error and f"Using depth without color: {decoded.color_error}"
        )
        self._diagnostics.set_problem("points", _describe_empty_frame(decoded.frame, result.frame))
        with self._condition:
            self._newest_result = result
            self._condition.notify_all()


def _describe_empty_frame(frame: Frame, cropped_frame: Frame) -> str:
    """Return why `cropped_frame` has fewer than MIN_POINTS valid points, or "" if it has enough."""
    if (cropped_count := np.count_nonzero(cropped_frame.valid)) >= MIN_POINTS:
        return ""
    if (count := np.count_nonzero(frame.valid)) < MIN_POINTS:
        return f"The frame has only {count} valid points"
    return f"min_range_m, max_range_m, include_boxes and exclude_boxes leave {cropped_count} of {count} points"
