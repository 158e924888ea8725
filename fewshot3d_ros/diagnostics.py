"""The detector's status, in the log and on /diagnostics."""

import math
import time
from collections import deque
from typing import Literal, get_args

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from fewshot3d_core import FewShot3D
from fewshot3d_ros.compat import NO_PUBLISHER_EVENTS
from fewshot3d_ros.log import format_log_message, truncate_message

LOG_PERIOD_S = 10.0
RATE_WINDOW_S = 5.0

Component = Literal["input", "frame", "inference", "points", "color", "output", "bank", "classes", "clock"]
_ERROR_COMPONENTS: tuple[Component, ...] = ("input", "frame", "inference")
"""A problem in one of these stops the detections, and has the level ERROR. Others have the level WARN."""


class DiagnosticsPublisher:
    """Holds the current problem of each component, and the frame counters. Any thread may report."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._publisher = node.create_publisher(
            DiagnosticArray, "/diagnostics", 10, event_callbacks=NO_PUBLISHER_EVENTS
        )
        self._problems: dict[Component, str] = dict.fromkeys(get_args(Component), "")
        self._unpublished_problems: dict[Component, str] = {}
        self._last_logged_s: dict[Component, float] = {}
        self._completion_times_s: deque[float] = deque(maxlen=1000)
        self._frame_age_s = 0.0
        self._processed_count = self._dropped_count = self._failed_count = 0

    def set_problem(self, component: Component, problem: str, error: Exception | None = None) -> None:
        """Set the problem of `component`; an empty one clears it. Each component logs once per LOG_PERIOD_S."""
        self._problems[component] = truncate_message(problem)
        if not problem:
            return
        if component in ("frame", "color", "output"):  # set for each frame, so they can clear between two messages
            self._unpublished_problems[component] = truncate_message(problem)
        now_s = time.monotonic()
        if now_s - self._last_logged_s.get(component, -math.inf) >= LOG_PERIOD_S:
            self._last_logged_s[component] = now_s
            self._node.get_logger().warning(format_log_message(problem, error))

    def clear_problems(self) -> None:
        self._problems, self._unpublished_problems = dict.fromkeys(self._problems, ""), {}

    def record_dropped_frame(self) -> None:
        self._dropped_count += 1

    def record_processed_frame(self, received_s: float) -> None:
        now_s = time.monotonic()
        self._completion_times_s.append(now_s)
        self._frame_age_s = now_s - received_s
        self._processed_count += 1
        self.set_problem("frame", "")

    def record_failed_frame(self, error: Exception) -> None:
        self._failed_count += 1
        self.set_problem("frame", f"Skipped a frame: {error}", error)

    def publish_status(self, state: str, model: FewShot3D | None, class_count: int) -> None:
        """Publish the current problems, and as warnings the per-frame ones that cleared since the last call."""
        intermittent, self._unpublished_problems = self._unpublished_problems, {}
        current = self._problems.copy()
        problems = [problem for name in current if (problem := current[name] or intermittent.get(name))]
        problems += [] if state == "active" else [f"The node is {state}"]
        level = DiagnosticStatus.WARN if problems else DiagnosticStatus.OK
        device = "" if model is None else str(model.device)
        values = {
            "state": state,
            "rate_hz": f"{self._compute_rate_hz():.1f}",
            "frame_age_ms": f"{self._frame_age_s * 1000:.0f}",
            "frames_processed": self._processed_count,
            "frames_dropped": self._dropped_count,
            "frames_failed": self._failed_count,
            "device": device,
            "backend": "" if model is None else model.backend,
            "classes": class_count,
            "missing": current["input"],
        }
        status = DiagnosticStatus(
            level=DiagnosticStatus.ERROR if any(current[name] for name in _ERROR_COMPONENTS) else level,
            name=f"{self._node.get_fully_qualified_name().lstrip('/')}: detector",
            message=". ".join(problems) or ("Detecting" if self._processed_count else "Waiting for the first frame"),
            hardware_id=device,
            values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
        )
        message = DiagnosticArray(status=[status])
        message.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(message)

    def _compute_rate_hz(self) -> float:
        now_s = time.monotonic()
        times_s = [time_s for time_s in self._completion_times_s.copy() if now_s - time_s < RATE_WINDOW_S]
        return (len(times_s) - 1) / (times_s[-1] - times_s[0]) if len(times_s) > 1 else 0.0
