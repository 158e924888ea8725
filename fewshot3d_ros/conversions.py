"""Conversions of stamps, poses and boxes between ROS messages and the core's types."""

from collections.abc import Sequence

import numpy as np
from builtin_interfaces.msg import Time
from geometry_msgs.msg import Point, Pose, Quaternion, Transform, Vector3
from scipy.spatial.transform import Rotation
from vision_msgs.msg import BoundingBox3D

from fewshot3d_core import Box


def stamp_to_seconds(stamp: Time) -> float:
    return stamp.sec + stamp.nanosec * 1e-9


def build_stamp_message(time_s: float) -> Time:
    sec, nanosec = divmod(round(time_s * 1e9), 10**9)
    return Time(sec=sec, nanosec=nanosec)


def read_vector(message: Point | Vector3) -> np.ndarray:
    return np.array([message.x, message.y, message.z])


def build_point_message(xyz: np.ndarray) -> Point:
    x, y, z = xyz.tolist()
    return Point(x=x, y=y, z=z)


def build_vector_message(xyz: np.ndarray) -> Vector3:
    x, y, z = xyz.tolist()
    return Vector3(x=x, y=y, z=z)


def read_rotation(message: Quaternion) -> np.ndarray:
    """Return the rotation matrix [3, 3]. Raises ValueError unless the quaternion has unit norm."""
    xyzw = [message.x, message.y, message.z, message.w]
    if not abs(np.linalg.norm(xyzw) - 1) < 0.01:
        raise ValueError(f"the quaternion must have unit norm, but (x, y, z, w) = {xyzw}")
    return Rotation.from_quat(xyzw).as_matrix()


def build_quaternion_messages(rotations: Sequence[np.ndarray]) -> list[Quaternion]:
    """Convert rotation matrices [3, 3] in one batch, since scipy's cost is mostly per call."""
    rows = Rotation.from_matrix(np.array(rotations)).as_quat().tolist() if rotations else []
    return [Quaternion(x=x, y=y, z=z, w=w) for x, y, z, w in rows]


def read_transform(message: Transform) -> np.ndarray:
    """Return the homogeneous matrix [4, 4]."""
    transform = np.eye(4)
    transform[:3, :3] = read_rotation(message.rotation)
    transform[:3, 3] = read_vector(message.translation)
    return transform


def build_transform_message(transform: np.ndarray) -> Transform:
    (rotation,) = build_quaternion_messages([transform[:3, :3]])
    return Transform(translation=build_vector_message(transform[:3, 3]), rotation=rotation)


def read_box(message: BoundingBox3D) -> Box:
    pose = message.center
    return Box(read_vector(pose.position), read_vector(message.size), rotation=read_rotation(pose.orientation))


def build_box_message(box: Box) -> BoundingBox3D:
    return build_box_messages([box])[0]


def build_box_messages(boxes: Sequence[Box]) -> list[BoundingBox3D]:
    return [
        BoundingBox3D(
            center=Pose(position=build_point_message(box.center), orientation=orientation),
            size=build_vector_message(box.size),
        )
        for box, orientation in zip(boxes, build_quaternion_messages([box.rotation for box in boxes]), strict=True)
    ]
