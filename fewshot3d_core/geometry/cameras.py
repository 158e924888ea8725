"""Placement of upright virtual pinhole cameras that together cover a cloud."""

import math
from dataclasses import dataclass

import numpy as np

from fewshot3d_core.geometry.transforms import transform_points

_SAMPLE_SIZE = 4096
_MAX_TANGENT = 2.0
"""Of the angle from the optical axis, about 63 degrees. A pinhole image is too distorted beyond it."""
MIN_TANGENT_SPAN = 0.6
"""The smallest field of view, so that a small cloud is not magnified to fill the image."""
_CAMERA_HEIGHT_M = 1.2
OPENGL_TO_OPTICAL = np.diag([1.0, -1.0, -1.0])
"""From camera axes with y up and z backward to those with y down and z forward."""


@dataclass(frozen=True, eq=False)
class Camera:
    """A pinhole camera in the sensor's frame."""

    axes: np.ndarray
    """[3, 3] rows: right, down, forward."""
    eye: np.ndarray
    """[3] the center of projection."""
    min_tangents: np.ndarray
    """[2] x / z and y / z at the image's upper left corner."""
    tangent_span: np.ndarray
    """[2] the image's width and height in tangents."""

    @property
    def aspect(self) -> float:
        """Width divided by height."""
        return float(self.tangent_span[0] / self.tangent_span[1])

    def projection(self, height: int, width: int) -> np.ndarray:
        """Return the 3x4 matrix from points to (u z, v z, z) in an image of this size."""
        scale = np.array([width, height]) / self.tangent_span
        intrinsics = np.vstack([np.column_stack([np.diag(scale), -self.min_tangents * scale]), [0, 0, 1]])
        return intrinsics @ np.column_stack([self.axes, -self.axes @ self.eye])


def sample_points(xyz: np.ndarray) -> np.ndarray:
    """Return a few thousand evenly strided points of `xyz` [N, 3] that are not NaN, as float64."""
    sample = xyz[:: len(xyz) // _SAMPLE_SIZE | 1]
    sample = sample[~np.isnan(sample[:, 0])]
    if len(sample) < _SAMPLE_SIZE // 8:
        sample = xyz[~np.isnan(xyz[:, 0])]
    return sample[:: len(sample) // _SAMPLE_SIZE | 1].astype(np.float64)


def is_optical_frame(sample: np.ndarray) -> bool:
    """Return whether the points [N, 3] lie in the frustum of a camera at the origin that looks along z."""
    return bool(np.mean(np.maximum(np.abs(sample[:, 0]), np.abs(sample[:, 1])) < _MAX_TANGENT * sample[:, 2]) > 0.995)


def is_rolled(pose: np.ndarray) -> bool:
    """Return whether a camera with this pose is on its side or upside down."""
    right, down, _ = pose[2, :3]
    return bool(math.hypot(right, down) > 0.5 and -down < abs(right))


def create_virtual_cameras(
    xyz: np.ndarray, pose: np.ndarray | None, min_span: float = MIN_TANGENT_SPAN
) -> list[Camera]:
    """Return one camera for a cloud `xyz` [N, 3] that fits in one image, and up to four for a sweep or a scan."""
    sample = sample_points(xyz)
    is_optical = is_optical_frame(sample)
    if is_optical and (pose is None or not is_rolled(pose)):
        return [_fit_camera(sample, np.eye(3), np.zeros(3), min_span)]

    alignment = np.eye(4)
    alignment[:3, :3] = np.eye(3) if pose is None else pose[:3, :3]
    aligned = transform_points(alignment, sample)
    is_camera_frame = is_optical or is_optical_frame(sample * OPENGL_TO_OPTICAL.diagonal())
    viewpoint = np.zeros(3) if is_camera_frame else choose_viewpoint(aligned)
    rays = aligned - viewpoint
    rays /= np.linalg.norm(rays, axis=1, keepdims=True) + 1e-9
    mean_ray = rays.mean(0)
    mean_ray /= np.linalg.norm(mean_ray) + 1e-9
    if np.mean(rays @ mean_ray > 0.55) > 0.995:
        sectors = [(mean_ray, aligned)]
    else:
        azimuths = np.arange(4) * math.pi / 2 + math.atan2(mean_ray[1], mean_ray[0])
        headings = np.column_stack([np.cos(azimuths), np.sin(azimuths), np.zeros(4)])
        indices = (rays @ headings.T).argmax(1)
        sectors = [(heading, aligned[indices == i]) for i, heading in enumerate(headings) if (indices == i).any()]
    rotation = alignment[:3, :3]
    return [
        _fit_camera(points @ rotation, _build_upright_axes(forward) @ rotation, viewpoint @ rotation, min_span)
        for forward, points in sectors
    ]


def choose_viewpoint(aligned: np.ndarray, is_map_frame: bool = False) -> np.ndarray:
    """Return a camera position for points [N, 3] whose z is up: the origin, if a sensor can have been there."""
    low, high = np.percentile(aligned, [1, 99], axis=0)
    center, diagonal = (low + high) / 2, float(np.linalg.norm(high - low))
    distance = float(np.linalg.norm(center))
    is_map_frame = is_map_frame or distance > max(10.0, 3 * diagonal)
    if diagonal < 3 and (is_map_frame or distance < diagonal * 0.6):  # one object, or a tabletop
        return center + max(diagonal, 0.01) * np.array([-1.2, -0.8, 0.8])
    if is_map_frame:
        return np.array([center[0], center[1], low[2] + _CAMERA_HEIGHT_M])
    return np.array([0.0, 0.0, low[2] + _CAMERA_HEIGHT_M if low[2] > -0.1 else 0.0])


def _build_upright_axes(forward: np.ndarray) -> np.ndarray:
    right = np.cross(forward, [0, 0, 1]) if abs(forward[2]) < 0.999 else np.cross(forward, [0, 1, 0])
    right /= np.linalg.norm(right)
    return np.stack([right, np.cross(forward, right), forward])


def _fit_camera(points: np.ndarray, axes: np.ndarray, viewpoint: np.ndarray, min_span: float) -> Camera:
    """Return the camera whose image bounds `points` [N, 3], except for isolated outliers."""
    local = axes @ (points - viewpoint).T
    tangents = np.sort(np.clip(local[:2] / np.maximum(local[2], 1e-6), -_MAX_TANGENT, _MAX_TANGENT))
    outlier_count = len(points) // 500
    inner_low, inner_high = tangents[:, [outlier_count]], tangents[:, [-1 - outlier_count]]
    is_inlier = np.abs(tangents - (inner_low + inner_high) / 2) <= 0.6 * (inner_high - inner_low) + 1e-9
    low, high = tangents.min(1, where=is_inlier, initial=np.inf), tangents.max(1, where=is_inlier, initial=-np.inf)
    span = np.maximum((high - low) * 1.02, min_span)  # the margin is for the points outside the sample
    return Camera(axes, viewpoint, (low + high - span) / 2, span)
