"""Exact volume IoU of arbitrarily oriented boxes."""

import numpy as np
from scipy.spatial import ConvexHull, QhullError

from fewshot3d_core.boxes import Box

_TOLERANCE_M = 1e-9


def compute_box_iou(a: Box, b: Box) -> float:
    """Return the volume IoU. Every vertex of the intersection is an endpoint of one box's edge clipped to the other."""
    if np.linalg.norm(a.center - b.center) >= (np.linalg.norm(a.size) + np.linalg.norm(b.size)) / 2:
        return 0.0
    vertices = np.concatenate([_clip_edges(a, b), _clip_edges(b, a)]) - a.center
    try:
        intersection = ConvexHull(vertices).volume if len(vertices) >= 4 else 0.0
    except QhullError:  # The vertices are coplanar: the boxes only touch.
        return 0.0
    return float(intersection / (a.size.prod() + b.size.prod() - intersection))


def _clip_edges(box: Box, bounds: Box) -> np.ndarray:
    """Return the endpoints [N, 3] of the segments of `box`'s edges that lie inside `bounds` (Liang-Barsky)."""
    starts, ends = ((box.corners() - bounds.center) @ bounds.rotation)[np.transpose(Box.EDGES)]
    directions, half_size = ends - starts, bounds.size / 2 + _TOLERANCE_M
    with np.errstate(divide="ignore", invalid="ignore"):
        crossings = (np.stack([-half_size, half_size])[:, None] - starts) / directions
    entries, exits = crossings.min(0).max(1).clip(min=0), crossings.max(0).min(1).clip(max=1)
    inside = entries <= exits
    endpoints = [starts[inside] + t[inside, None] * directions[inside] for t in (entries, exits)]
    return np.concatenate(endpoints) @ bounds.rotation.T + bounds.center
