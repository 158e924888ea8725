"""The preprocessing of Meta-Det3D's inputs, shared by training and inference."""

import numpy as np

from fewshot3d_core.geometry.transforms import build_yaw_rotation

CROP_MARGIN_M = 0.02
"""The margin around a box that includes the surface points that depth noise moves outside it."""


def sample_indices(total: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `count` shuffled indices below `total`, with repeats only if `count` exceeds `total`."""
    return np.resize(rng.choice(total, min(total, count), replace=False), count)


def estimate_floor_z(xyz: np.ndarray) -> float:
    """Return the first percentile of the z of upright points [N, 3]."""
    return float(np.percentile(xyz[:, 2], 1))


def compute_facing_yaw(xyz: np.ndarray) -> float:
    """Return the yaw that rotates the centroid of points [N, 3] onto the positive y axis."""
    x, y, _ = xyz.mean(0)
    return float(np.arctan2(x, y))


def rotate_about_z(xyz: np.ndarray, yaw: float) -> np.ndarray:
    """Rotate points [..., 3] counter-clockwise about z by `yaw` radians."""
    return xyz @ build_yaw_rotation(yaw).T.astype(xyz.dtype)


def transform_to_box_frame(xyz: np.ndarray, box_array: np.ndarray) -> np.ndarray:
    """Center points [N, 3] in xy on `box_array` [7], with x along its longer side. z is unchanged."""
    return rotate_about_z(xyz - box_array[:3] * np.array([1, 1, 0], np.float32), -box_array[6])
