"""A camera and a subscriber for the node benchmarks. They handle only serialized messages, to use little CPU time."""

import struct
import threading
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from fewshot3d_ros.srv import AddSupport
from rclpy.node import Node
from rclpy.serialization import serialize_message
from sensor_msgs.msg import Image, PointCloud2
from std_msgs.msg import Header
from vision_msgs.msg import Detection3DArray
from visualization_msgs.msg import MarkerArray
from workload import RATE_HZ, cycle_indices

from fewshot3d_core import Box, Frame
from fewshot3d_ros.conversions import build_box_message
from fewshot3d_ros.sensor_messages import (
    build_camera_info_message,
    build_cloud_message,
    build_depth_message,
    build_image_message,
)
from fewshot3d_ros.tools.sandbox import Sandbox

OPTIONAL_TOPICS = {"labeled_cloud": PointCloud2, "markers": MarkerArray, "debug_image": Image}
_STAMP, _STAMP_OFFSET = struct.Struct("=iI"), 4  # the header follows CDR's four-byte encapsulation prefix


def build_frame_messages(frame: Frame) -> dict[str, Any]:
    """The messages that a driver publishes for `frame`, by topic."""
    header = Header(frame_id="camera")
    if frame.depth is None:
        return {"points": build_cloud_message(header, frame.with_pose(None))}
    color = {} if frame.color is None else {"color/image": build_image_message(header, frame.color, "rgb8")}
    camera_info = build_camera_info_message(header, frame.intrinsics, frame.shape)
    return {"depth/camera_info": camera_info, **color, "depth/image": build_depth_message(header, frame.depth)}


def replace_stamp(data: bytes, stamp_ns: int) -> bytes:
    """A copy of a serialized message with `stamp_ns` in its header."""
    stamp = _STAMP.pack(*divmod(stamp_ns, 10**9))
    return b"".join([data[:_STAMP_OFFSET], stamp, memoryview(data)[_STAMP_OFFSET + _STAMP.size :]])


class Camera:
    """A context in which a thread publishes `frames` at RATE_HZ, with no pose."""

    def __init__(self, sandbox: Sandbox, frames: Sequence[Frame]) -> None:
        self._sandbox, self._frames = sandbox, frames
        messages = build_frame_messages(frames[0])
        self._publishers = [sandbox.node.create_publisher(type(m), topic, 2) for topic, m in messages.items()]
        self._serialized = [[*map(serialize_message, build_frame_messages(frame).values())] for frame in frames]
        self._stop_event, self._thread = threading.Event(), threading.Thread(target=self._publish_frames)
        self._latest_frame = (0, frames[0])

    def __enter__(self) -> "Camera":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()
        self._thread.join()
        for publisher in self._publishers:
            self._sandbox.node.destroy_publisher(publisher)

    def add_support(self, class_name: str, box: Box) -> Any:
        """Call `add_support` on the latest frame, with `box` given in the frame of its pose. Returns the response."""
        stamp_ns, frame = self._latest_frame
        header, box_message = Header(), build_box_message(box.transformed(np.linalg.inv(frame.pose)))
        header.stamp.sec, header.stamp.nanosec = divmod(stamp_ns, 10**9)
        return self._sandbox.call_service(
            AddSupport, "add_support", class_name=class_name, header=header, box=box_message
        )

    def _publish_frames(self) -> None:
        indices = cycle_indices(len(self._frames))
        while not self._stop_event.wait(-time.time() % (1 / RATE_HZ)):
            stamp_ns, index = time.time_ns(), next(indices)
            for publisher, data in zip(self._publishers, self._serialized[index], strict=True):
                publisher.publish(replace_stamp(data, stamp_ns))
            self._latest_frame = stamp_ns, self._frames[index]


class ReceivedMessage(NamedTuple):
    stamp_s: float
    arrival_s: float
    data: bytes


class DetectionRecorder:
    """Records each serialized message of `detections` with its arrival time."""

    def __init__(self, node: Node) -> None:
        self.messages: list[ReceivedMessage] = []
        node.create_subscription(Detection3DArray, "detections", self._record_message, 5, raw=True)

    def get_messages_since(self, start_s: float) -> list[ReceivedMessage]:
        return [message for message in self.messages if message.arrival_s >= start_s]

    def find_first_arrival_s(self, start_s: float, class_name: str = "") -> float | None:
        """The arrival time of the first result for a frame after `start_s`, with `class_name` if one is given."""
        pattern = class_name.encode() + b"\0"
        return next((m.arrival_s for m in self.messages if m.stamp_s >= start_s and pattern in m.data), None)

    def _record_message(self, data: bytes) -> None:
        seconds, nanoseconds = _STAMP.unpack_from(data, _STAMP_OFFSET)
        self.messages.append(ReceivedMessage(seconds + nanoseconds / 1e9, time.time(), data))
