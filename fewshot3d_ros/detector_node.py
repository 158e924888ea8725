"""The detector node. Configuring loads the model and opens the bank; activating subscribes to the sensor."""

from pathlib import Path
from typing import Any

from rclpy.clock import Clock, ClockType
from rclpy.parameter import Parameter

from fewshot3d_core import FewShot3D, Stream
from fewshot3d_ros.diagnostics import DiagnosticsPublisher
from fewshot3d_ros.inputs.transforms import TransformProvider
from fewshot3d_ros.log import format_log_message
from fewshot3d_ros.managed_node import ManagedNode
from fewshot3d_ros.outputs.classes import ClassPublisher
from fewshot3d_ros.outputs.results import ResultPublisher
from fewshot3d_ros.parameters import ConfigParameters, LiveConfig, NodeConfig
from fewshot3d_ros.pipeline import Pipeline
from fewshot3d_ros.process import run_node
from fewshot3d_ros.teaching.handler import SupportRequestHandler
from fewshot3d_ros.teaching.services import TeachingServices

POLL_PERIOD_S = 0.25
DIAGNOSTICS_PERIOD_S = 1.0


class DetectorNode(ManagedNode):
    def __init__(self, name: str, **options: Any) -> None:
        super().__init__(name, **options)
        self._config = config = ConfigParameters(self, NodeConfig).read_config()
        self._get_settings = ConfigParameters(self, LiveConfig, read_only=False).read_config
        self._transforms = TransformProvider(self, config.fixed_frame, config.tf_timeout_s)
        self._diagnostics = DiagnosticsPublisher(self)
        self._results = ResultPublisher(self, self._diagnostics, config.publish_tf)
        self._classes = ClassPublisher(self, config, self._get_settings, self._diagnostics)
        self._stream: Stream | None = None
        self._pipeline: Pipeline | None = None
        if config.autostart:
            self.configure_and_activate()

        # The services are created last, so that a client that waits for one also waits for the model.
        handler = SupportRequestHandler(self._get_model, self._results.show_selection, self._classes.publish_change)
        self._teaching = TeachingServices(self, handler, self._get_pipeline)
        steady_clock = Clock(clock_type=ClockType.STEADY_TIME)  # simulated time stops when the simulator does
        self.create_timer(POLL_PERIOD_S, self._poll, clock=steady_clock)
        self.create_timer(DIAGNOSTICS_PERIOD_S, self._publish_diagnostics, clock=steady_clock)

    def configure(self) -> None:
        config = self._config
        if config.fixed_frame:
            self._transforms.start_listener()
        bank_path = Path(config.bank_path).expanduser()
        model = FewShot3D.load(config.preset, bank_path, config.device, threads=config.threads, quality=config.quality)
        if self._get_settings().min_score is None:
            self.set_parameters([Parameter("min_score", value=model.min_score)])
        self._stream = Stream(model)
        self._classes.set_model(model)
        names = ", ".join(f"'{name}'" for name in self._classes.class_names.values()) or "no classes yet"
        self.get_logger().info(format_log_message(f"Ready: {model.backend}. {config.bank_path} holds {names}"))

    def activate(self) -> None:
        assert self._stream is not None
        self._pipeline = Pipeline(
            self,
            self._stream,
            config=self._config,
            get_settings=self._get_settings,
            transforms=self._transforms,
            publisher=self._results,
            diagnostics=self._diagnostics,
        )

    def deactivate(self) -> None:
        pipeline, self._pipeline = self._pipeline, None
        if pipeline is not None:
            pipeline.close()
            self._results.clear_markers()
            self._diagnostics.clear_problems()

    def cleanup(self) -> None:
        stream, self._stream = self._stream, None
        if stream is not None:
            self._classes.set_model(None)
            stream.model.close()

    def destroy_node(self) -> None:
        self.deactivate()
        self._teaching.close()
        self._results.close()
        self._classes.close()
        self.cleanup()
        super().destroy_node()

    def _get_model(self) -> FewShot3D:
        if (stream := self._stream) is None:
            raise ValueError(f"the node is {self.state}, so its bank is not open")
        return stream.model

    def _get_pipeline(self) -> Pipeline:
        if (pipeline := self._pipeline) is None:
            raise ValueError(f"the node is {self.state}, not active")
        return pipeline

    def _poll(self) -> None:
        if self._pipeline is not None:
            self._pipeline.poll()
        self._classes.poll()

    def _publish_diagnostics(self) -> None:
        lacks_clock = not self.get_clock().now().nanoseconds
        self._diagnostics.set_problem(
            "clock", "use_sim_time is true, but /clock has no messages" if lacks_clock else ""
        )
        model = None if self._stream is None else self._stream.model
        self._diagnostics.publish_status(self.state, model, len(self._classes.class_names))


def main() -> None:
    run_node("fewshot3d", DetectorNode)
