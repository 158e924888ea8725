"""Transform lookups through tf2. The listener costs CPU time for every TF message, so it starts on first use."""

import math
import threading
import time
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from builtin_interfaces.msg import Time as Stamp
from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.time import Time
from std_msgs.msg import Header

from fewshot3d_core import Frame
from fewshot3d_ros.conversions import read_transform, stamp_to_seconds

MAX_TF_LEAD_S = 5.0


class TransformError(ValueError):
    """tf2 does not have a transform, or not yet."""


def is_same_frame(first: str, second: str) -> bool:
    """Compare frame ids without the leading slash that ROS 1 bags have."""
    return first.lstrip("/") == second.lstrip("/")


class TransformProvider:
    """Lookups block for up to `timeout_s`, so they must not run on the executor's thread."""

    def __init__(self, node: Node, fixed_frame: str = "", timeout_s: float = 0.0) -> None:
        self._node, self._fixed_frame = node, fixed_frame.lstrip("/")
        self._timeout = Duration(seconds=timeout_s)
        self._listener: Any = None
        self._lock = threading.Lock()
        self._is_recovering = False
        self.listener_started_s = math.inf
        """The `time.monotonic()` at which the listener started."""

    def start_listener(self) -> Any:
        """Start the listener unless it runs, and return the tf2_ros module. Raises ValueError without tf2_ros."""
        try:
            import tf2_ros
        except ImportError as error:
            raise ValueError(f"TF needs tf2_ros, from an installed ROS 2 ({error})") from error
        with self._lock:
            if self._listener is None:
                self._listener = tf2_ros.TransformListener(tf2_ros.Buffer(), self._node)
                self.listener_started_s = time.monotonic()
        return tf2_ros

    def clear_buffer(self) -> None:
        """Drop the non-static transforms. After time has jumped back, tf2 would reject new ones as too old."""
        if self._listener is not None:
            self._listener.buffer.clear()
            self._is_recovering = True

    def lookup_transform(self, target: str, source: str, stamp: Stamp) -> np.ndarray:
        """Return the transform [4, 4] of points from the frame `source` to the frame `target` at `stamp`."""
        if is_same_frame(target, source):
            return np.eye(4)
        error_prefix = f"no transform from '{source}' to '{target}'"
        try:
            tf2_ros = self.start_listener()
        except ValueError as error:
            raise ValueError(f"{error_prefix}: {error}") from error
        lookup_at = partial(self._listener.buffer.lookup_transform, target.lstrip("/"), source.lstrip("/"))
        try:
            message = lookup_at(Time.from_msg(stamp), self._timeout)
        except tf2_ros.TransformException as error:
            # Transforms from before a time jump may have arrived after the buffer was cleared.
            with suppress(tf2_ros.TransformException):
                if (
                    self._is_recovering
                    and stamp_to_seconds(lookup_at(Time()).header.stamp) > stamp_to_seconds(stamp) + MAX_TF_LEAD_S
                ):
                    self.clear_buffer()
            raise TransformError(f"{error_prefix}: {error}") from error
        self._is_recovering &= target != self._fixed_frame
        return read_transform(message.transform)

    def apply_fixed_frame(self, header: Header, frame: Frame) -> tuple[Header, Frame]:
        """Return `header` in `fixed_frame` and `frame` with its pose there; both unchanged without `fixed_frame`."""
        if not self._fixed_frame:
            return header, frame
        pose = self.lookup_transform(self._fixed_frame, header.frame_id, header.stamp)
        return Header(stamp=header.stamp, frame_id=self._fixed_frame), frame.apply_transform(pose)
