"""Rigid transforms of points."""

import numpy as np
from numpy.typing import ArrayLike

from fewshot3d_core.checks import check_finite_array

MAX_FLOAT32_OFFSET_M = 1000.0
"""Coordinates beyond this are float64. Up to it, float32 resolves 0.06 mm."""


def select_coordinate_dtype(transform: np.ndarray | None) -> np.dtype:
    """Return the type that holds points after `transform` (3x4 or 4x4) without loss: float32, or float64."""
    is_distant = transform is not None and np.abs(transform[:3, 3]).max() > MAX_FLOAT32_OFFSET_M
    return np.dtype(np.float64 if is_distant else np.float32)


def transform_points(transform: np.ndarray, xyz: np.ndarray) -> np.ndarray:
    """Apply a 4x4 transform to points [..., 3]. float32 points stay float32 unless the translation needs float64."""
    transform = transform.astype(select_coordinate_dtype(transform) if xyz.dtype == np.float32 else np.float64)
    return (xyz.reshape(-1, 3) @ transform[:3, :3].T + transform[:3, 3]).reshape(xyz.shape)


def build_yaw_rotation(yaw: float) -> np.ndarray:
    """Return the 3x3 rotation by `yaw` radians, counter-clockwise about z."""
    cos, sin = np.cos(yaw), np.sin(yaw)
    return np.array([[cos, -sin, 0.0], [sin, cos, 0.0], [0.0, 0.0, 1.0]])


def build_pose_matrix(position_and_quaternion: ArrayLike) -> np.ndarray:
    """Return the 4x4 transform of x, y, z, qx, qy, qz, qw."""
    from scipy.spatial.transform import Rotation  # its import takes longer than that of the package root

    values, pose = check_finite_array(position_and_quaternion, "a pose", (7,)), np.eye(4)
    if abs(np.linalg.norm(values[3:]) - 1) > 0.05:
        raise ValueError(f"the quaternion must have unit length, not be (x, y, z, w) = {values[3:].tolist()}")
    pose[:3, :3], pose[:3, 3] = Rotation.from_quat(values[3:]).as_matrix(), values[:3]
    return pose
