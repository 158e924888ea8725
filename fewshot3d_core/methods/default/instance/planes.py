"""Finds the large planes of a view: tables, floors, walls and shelves."""

import numpy as np

_SAMPLE_STRIDE, _HYPOTHESIS_COUNT, _MAX_PLANES = 8, 24, 3
_MIN_INLIER_COUNT, _MIN_INLIER_FRACTION = 20, 0.05
_MIN_DEVIATIONS_M = np.array([0.07, 0.14])
"""Of a plane's points along its two axes, which are those of a 25 x 50 cm rectangle. Smaller planes are objects."""


def find_plane_pixels(points: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Return which of the camera-frame `points` [3, h, w] lie on a large plane. Holes are zero."""
    on_plane, tolerance = np.zeros(points.shape[1:], bool), _compute_tolerance(points[2])
    samples, directions = (image[:, 2::_SAMPLE_STRIDE, 2::_SAMPLE_STRIDE].reshape(3, -1) for image in (points, normals))
    is_free = samples[2] > 0
    min_count = max(_MIN_INLIER_COUNT, _MIN_INLIER_FRACTION * is_free.sum())
    for _ in range(_MAX_PLANES):
        if (plane := _fit_plane(samples[:, is_free], directions[:, is_free], min_count)) is None:
            break
        normal, offset = plane
        on_plane |= np.abs(normal[0] * points[0] + normal[1] * points[1] + normal[2] * points[2] - offset) < tolerance
        is_free &= np.abs(normal @ samples - offset) > 2 * _compute_tolerance(samples[2])
    return on_plane


def _compute_tolerance(depth: np.ndarray) -> np.ndarray:
    return 0.006 + 0.003 * depth * depth


def _fit_plane(points: np.ndarray, normals: np.ndarray, min_count: float) -> tuple[np.ndarray, float] | None:
    """The normal and offset of the plane with the most of `points` [3, N], or None if that plane is not large."""
    if points.shape[1] < min_count:
        return None
    seeds, tolerance = np.linspace(0, points.shape[1] - 1, _HYPOTHESIS_COUNT).astype(int), _compute_tolerance(points[2])
    distances = np.einsum("ks,kn->sn", normals[:, seeds], points) - (normals * points).sum(0)[seeds, None]
    hypotheses = (np.abs(distances) < 2 * tolerance) & (np.einsum("ks,kn->sn", normals[:, seeds], normals) > 0.9)
    is_inlier = hypotheses[hypotheses.sum(1).argmax()]
    for _ in range(3):
        if (inliers := points[:, is_inlier]).shape[1] < _MIN_INLIER_COUNT:
            return None
        center = inliers.mean(1)
        variances, axes = np.linalg.eigh((inliers - center[:, None]) @ (inliers - center[:, None]).T / inliers.shape[1])
        normal = axes[:, 0] * -np.sign(axes[:, 0] @ center)
        is_inlier = (np.abs(normal @ points - normal @ center) < 0.7 * tolerance) & (normal @ normals > 0.8)
    is_large = is_inlier.sum() >= min_count and (variances[1:] > _MIN_DEVIATIONS_M**2).all()
    return (normal, float(normal @ center)) if is_large else None
