"""Fitting of an upright, oriented box to points."""

import numpy as np

from fewshot3d_core.boxes import Box
from fewshot3d_core.geometry.transforms import build_yaw_rotation

_YAWS = np.radians(np.arange(0, 90, 3))
_AXES = np.concatenate([[np.cos(_YAWS), np.sin(_YAWS)], [-np.sin(_YAWS), np.cos(_YAWS)]], 1).T.astype(np.float32)
_MAX_POINTS = 400
_MIN_EXTENT_M = 0.01


def fit_box(xyz: np.ndarray, trim: float = 0.01) -> Box:
    """Return the upright box of points [N, 3], excluding the fraction `trim` of them on each side."""
    xyz = xyz[:: len(xyz) // _MAX_POINTS + 1]
    origin = xyz[0].astype(np.float64)
    local = (xyz - origin).astype(np.float32)
    projected = np.vstack([_AXES @ local[:, :2].T, local[:, 2]])
    ordered, trim_count = np.sort(projected), int(trim * len(xyz))
    low, high = ordered[:, trim_count], ordered[:, -1 - trim_count]

    # The area alone is ambiguous for an L shape, so the cost adds the points' mean distance to the nearest side.
    distances = np.minimum(np.abs(projected - low[:, None]), np.abs(high[:, None] - projected))[:-1].reshape(
        2, len(_YAWS), -1
    )
    extents = (high - low)[:-1].reshape(2, -1)
    best = int(np.argmin(np.sqrt(extents.prod(0)) + 4 * distances.min(0).mean(1)))
    rows = [best, best + len(_YAWS), -1]
    center = origin + build_yaw_rotation(_YAWS[best]) @ (low[rows] + high[rows]) / 2
    return Box(center, np.maximum(high[rows] - low[rows], _MIN_EXTENT_M), _YAWS[best])
