"""Pinhole camera poses, intrinsics and pixel rays."""

import numpy as np
from numpy.typing import ArrayLike

from fewshot3d_core.boxes import Box
from fewshot3d_core.frame import back_project


def look_at(camera_origin: ArrayLike, target: ArrayLike) -> np.ndarray:
    """The 4x4 pose, optical frame to z-up world, of a camera with no roll at `camera_origin` facing `target`."""
    forward = np.subtract(target, camera_origin, dtype=float)
    right = np.cross(forward, [0.0, 0.0, 1.0])
    axes = np.stack([right, np.cross(forward, right), forward], axis=1)
    pose = np.eye(4)
    pose[:3, :3] = axes / np.linalg.norm(axes, axis=0)
    pose[:3, 3] = camera_origin
    return pose


def build_intrinsics(width: int, height: int, horizontal_fov_rad: float) -> np.ndarray:
    """The 3x3 intrinsics of a camera with square pixels and a centred principal point."""
    focal_length = width / 2 / np.tan(horizontal_fov_rad / 2)
    return np.array([[focal_length, 0, (width - 1) / 2], [0, focal_length, (height - 1) / 2], [0, 0, 1]])


def compute_pixel_rays(intrinsics: np.ndarray, width: int, height: int) -> np.ndarray:
    """[H, W, 3] ray directions in the optical frame. Their z is 1, so the ray parameter of a hit is its depth."""
    return back_project(np.ones((height, width), np.float32), intrinsics)


def select_rays_near_box(box: Box, origin: np.ndarray, directions: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Indices of the `directions` [N, 3], with norms `lengths` [N], that intersect the bounding sphere of `box`."""
    center_offset = box.center - origin
    tangent_length_squared = center_offset @ center_offset - box.size @ box.size / 4
    if tangent_length_squared <= 0:
        return np.arange(len(directions))
    return np.flatnonzero(
        directions @ center_offset.astype(directions.dtype) >= float(np.sqrt(tangent_length_squared)) * lengths
    )
