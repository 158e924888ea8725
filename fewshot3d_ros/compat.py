"""Everything that depends on the ROS distribution or on rclpy's internals."""

import ctypes
import struct

import numpy as np
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.publisher import Publisher
from rclpy.serialization import serialize_message
from sensor_msgs.msg import PointCloud2, PointField
from std_msgs.msg import Header

from fewshot3d_core import Frame, Result
from fewshot3d_core.formats.cloud_messages import build_cloud_layout, build_cloud_records, get_cloud_dtype

try:
    from rclpy.event_handler import PublisherEventCallbacks, SubscriptionEventCallbacks
except ImportError:  # Humble
    from rclpy.qos_event import PublisherEventCallbacks, SubscriptionEventCallbacks

# rclpy rebuilds its wait set in Python for each message, and the default QoS event handlers are half of that set.
# They only log a QoS mismatch: the inputs adapt to their publishers, and a mismatched subscriber logs it itself.
NO_PUBLISHER_EVENTS = PublisherEventCallbacks(use_default_callbacks=False)
NO_SUBSCRIPTION_EVENTS = SubscriptionEventCallbacks(use_default_callbacks=False)

_CDR_LENGTH = struct.Struct("=I")
_PLACEHOLDER = b"the data"
_RCL_PUBLISH = getattr(ctypes.CDLL(rclpy_implementation.__file__), "rcl_publish_serialized_message", None)


class _SerializedMessage(ctypes.Structure):
    """rcl_serialized_message_t. Publishing only reads the buffer, so the allocator stays null."""

    _fields_ = (
        ("buffer", ctypes.c_void_p),
        ("length", ctypes.c_size_t),
        ("capacity", ctypes.c_size_t),
        ("allocator", ctypes.c_void_p * 5),
    )


def serialize_cloud(header: Header, frame: Frame, result: Result | None = None) -> np.ndarray:
    """Return the CDR bytes (uint8) of `build_cloud_message`, with the points written in place instead of copied."""
    layout = np.broadcast_to(np.zeros((), get_cloud_dtype(frame, result)), frame.shape)
    message = PointCloud2(header=header, is_dense=bool(frame.valid.all()), **build_cloud_layout(layout, PointField))
    message.data.frombytes(_PLACEHOLDER)
    prefix, _, suffix = serialize_message(message).rpartition(_CDR_LENGTH.pack(len(_PLACEHOLDER)) + _PLACEHOLDER)
    prefix += _CDR_LENGTH.pack(layout.nbytes)
    data = np.zeros(len(prefix) + layout.nbytes + len(suffix), np.uint8)
    data.data[: len(prefix)], data.data[len(prefix) + layout.nbytes :] = prefix, suffix
    build_cloud_records(frame, result, out=np.ndarray(frame.shape, layout.dtype, data.data, len(prefix)))
    return data


def publish_serialized(publisher: Publisher, data: np.ndarray) -> None:
    """Publish the CDR bytes `data` (contiguous uint8) through rcl, with the GIL released.

    `Publisher.publish` holds the GIL until the last fragment is sent, which blocks inference for milliseconds.
    """
    if _RCL_PUBLISH is None:
        publisher.publish(data.tobytes())
        return
    message = _SerializedMessage(data.ctypes.data, data.nbytes, data.nbytes)
    with publisher.handle:
        status = _RCL_PUBLISH(ctypes.c_void_p(publisher.handle.pointer), ctypes.byref(message), None)
    if status:
        raise RuntimeError(f"rcl_publish_serialized_message on {publisher.topic_name} returned {status}")
