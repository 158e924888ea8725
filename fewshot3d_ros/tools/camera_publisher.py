"""A publisher of frames on the topics of an RGB-D camera."""

import numpy as np
from builtin_interfaces.msg import Time
from geometry_msgs.msg import TransformStamped
from rclpy.node import Node
from sensor_msgs.msg import CameraInfo, Image, PointCloud2
from std_msgs.msg import Header
from tf2_msgs.msg import TFMessage

from fewshot3d_core import Frame
from fewshot3d_ros.conversions import build_transform_message
from fewshot3d_ros.inputs.subscription import LATCHED
from fewshot3d_ros.sensor_messages import (
    build_camera_info_message,
    build_cloud_message,
    build_depth_message,
    build_image_message,
)

WORLD_FRAME, BODY_FRAME, OPTICAL_FRAME = "world", "camera_link", "camera_optical_frame"
BODY_FROM_OPTICAL = np.array([[0.0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]])


class CameraPublisher:
    """Publishes images or clouds, and each frame's pose on /tf."""

    def __init__(self, node: Node, as_cloud: bool = False, has_color: bool = True) -> None:
        self._tf_publisher = node.create_publisher(TFMessage, "/tf", 100)
        static_transform = _build_tf_message(
            node.get_clock().now().to_msg(), BODY_FRAME, OPTICAL_FRAME, BODY_FROM_OPTICAL
        )
        node.create_publisher(TFMessage, "/tf_static", LATCHED).publish(static_transform)
        self._cloud_publisher = node.create_publisher(PointCloud2, "points", 2) if as_cloud else None
        self._image_publishers = {
            name: (
                node.create_publisher(CameraInfo, f"{name}/camera_info", 2),
                node.create_publisher(Image, f"{name}/image", 2),
            )
            for name in ([] if as_cloud else ["color", "depth"] if has_color else ["depth"])
        }

    @property
    def has_subscriber(self) -> bool:
        publishers = (
            [self._cloud_publisher]
            if self._cloud_publisher
            else [image for _, image in self._image_publishers.values()]
        )
        return any(publisher.get_subscription_count() for publisher in publishers)

    def publish_frame(self, frame: Frame, stamp: Time) -> None:
        header = Header(stamp=stamp, frame_id=OPTICAL_FRAME)
        if frame.pose is not None:
            self._tf_publisher.publish(
                _build_tf_message(stamp, WORLD_FRAME, BODY_FRAME, frame.pose @ BODY_FROM_OPTICAL.T)
            )
        if self._cloud_publisher is not None:
            self._cloud_publisher.publish(build_cloud_message(header, frame.with_pose(None)))
            return
        assert frame.depth is not None and frame.intrinsics is not None
        info = build_camera_info_message(header, frame.intrinsics, frame.depth.shape)
        color = None if frame.color is None else build_image_message(header, frame.color, "rgb8")
        images = {"color": color, "depth": build_depth_message(header, frame.depth)}
        for name, (info_publisher, image_publisher) in self._image_publishers.items():
            if images[name] is not None:
                info_publisher.publish(info)
                image_publisher.publish(images[name])


def _build_tf_message(stamp: Time, parent: str, child: str, parent_from_child: np.ndarray) -> TFMessage:
    header, transform = Header(stamp=stamp, frame_id=parent), build_transform_message(parent_from_child)
    return TFMessage(transforms=[TransformStamped(header=header, child_frame_id=child, transform=transform)])
