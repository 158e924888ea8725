"""IoU and non-maximum suppression of upright boxes."""

from collections.abc import Sequence

import numpy as np

from fewshot3d_core.boxes import Box


def compute_upright_iou(a: Box, b: Box) -> float:
    """Return the volume IoU of two boxes that are rotated about z only."""
    top = min(a.center[2] + a.size[2] / 2, b.center[2] + b.size[2] / 2)
    bottom = max(a.center[2] - a.size[2] / 2, b.center[2] - b.size[2] / 2)
    max_distance = (np.hypot(*a.size[:2]) + np.hypot(*b.size[:2])) / 2
    if top <= bottom or np.hypot(*(a.center - b.center)[:2]) >= max_distance:
        return 0.0
    # Sutherland-Hodgman clipping of a's footprint, in the frame in which b's is axis-aligned.
    polygon = ((a.corners()[[0, 2, 6, 4]] - b.center) @ b.rotation)[:, :2].tolist()
    for axis, sign in ((0, 1), (0, -1), (1, 1), (1, -1)):
        polygon = _clip_polygon(polygon, [b.size[axis] / 2 - sign * point[axis] for point in polygon])
    area = abs(sum(p[0] * q[1] - p[1] * q[0] for p, q in zip(polygon, polygon[1:] + polygon[:1], strict=True))) / 2
    intersection = area * (top - bottom)
    return float(intersection / (a.size.prod() + b.size.prod() - intersection))


def _clip_polygon(polygon: list[list[float]], distances: list[float]) -> list[list[float]]:
    """Clip a convex polygon to the half-plane in which the signed `distances` of its vertices are not negative."""
    vertices = []
    for i, end in enumerate(polygon):
        start, start_distance, end_distance = polygon[i - 1], distances[i - 1], distances[i]
        if (start_distance < 0) != (end_distance < 0):
            fraction = start_distance / (start_distance - end_distance)
            vertices.append([s + fraction * (e - s) for s, e in zip(start, end, strict=True)])
        if end_distance >= 0:
            vertices.append(end)
    return vertices


def non_max_suppression(boxes: Sequence[Box], scores: Sequence[float], max_iou: float) -> list[int]:
    """Return the indices, by descending score, of the boxes whose IoU with each kept one is at most `max_iou`."""
    if not boxes:
        return []
    centers, sizes = np.array([box.center for box in boxes]), np.array([box.size for box in boxes])
    rotations, volumes = np.array([box.rotation for box in boxes]), sizes.prod(1)
    kept, remaining = [], np.argsort(-np.asarray(scores), kind="stable")
    while len(remaining):
        best, remaining = remaining[0], remaining[1:]
        kept.append(int(best))
        # The others' axis-aligned bounds in the best box's frame give an upper bound, so few pairs need the exact IoU.
        offsets = (centers[remaining] - centers[best]) @ rotations[best]
        half_extents = (np.abs(rotations[best].T @ rotations[remaining]) @ sizes[remaining, :, None])[..., 0] / 2
        overlaps = np.minimum(offsets + half_extents, sizes[best] / 2) - np.maximum(
            offsets - half_extents, -sizes[best] / 2
        )
        intersection = np.minimum(overlaps.clip(0).prod(1), volumes[remaining])
        is_suppressed = intersection > max_iou * (volumes[best] + volumes[remaining] - intersection)
        is_suppressed[is_suppressed] = [
            compute_upright_iou(boxes[i], boxes[best]) > max_iou for i in remaining[is_suppressed]
        ]
        remaining = remaining[~is_suppressed]
    return kept
