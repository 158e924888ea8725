"""Proposals from geometry alone: what is left of a view without its planes, cut at depth steps and concave creases."""

from typing import NamedTuple

import cv2
import numpy as np

from fewshot3d_core.methods.default.instance.planes import find_plane_pixels

_CONCAVITY_THRESHOLDS = (0.6, 0.35, 0.2)
"""Changes of the unit normal across a crease, from the sharpest that separates two objects to the faintest."""
_MIN_AREA_PX, _MAX_COMPONENTS = 50, 40
_MAX_WIDTH_M = 0.5
"""Of the square with a component's area."""
_HOLE_LOG_DEPTH = 10.0


class GeometricProposals(NamedTuple):
    """All at half the resolution of the depth image."""

    masks: list[np.ndarray]
    """Bool; many are near duplicates."""
    points: np.ndarray
    normals: np.ndarray
    is_interior: np.ndarray


def _compute_smooth_points(depth: np.ndarray, intrinsics: np.ndarray) -> np.ndarray:
    """Camera-frame points [3, h, w] of `depth` after an edge-preserving filter; zero for holes."""
    (fx, fy, cx, cy), is_valid = intrinsics.tolist(), depth > 0
    log_depth = np.log(depth, out=np.full_like(depth, _HOLE_LOG_DEPTH), where=is_valid)
    z = np.exp(cv2.bilateralFilter(log_depth, 5, 0.012, 5)) * is_valid
    rows, columns = (np.arange(side, dtype=np.float32) for side in depth.shape)
    return np.stack([(columns - cx) / fx * z, (rows[:, None] - cy) / fy * z, z])


def _compute_normals(points: np.ndarray) -> np.ndarray:
    """Unit normals [3, h, w] that face the camera, by central differences, or one-sided ones beside a depth step."""
    tangents = []
    for axis in (1, 2):
        forward = np.roll(points, -2, axis) - points
        squared_length = forward[0] * forward[0] + forward[1] * forward[1] + forward[2] * forward[2]
        squared_back_length = np.roll(squared_length, 2, axis - 1)
        backward = np.roll(forward, 2, axis) * (squared_back_length <= 4 * squared_length)
        tangents.append(forward * (squared_length <= 4 * squared_back_length) + backward)
    (ax, ay, az), (bx, by, bz) = tangents
    x, y, z = ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx
    return np.stack([x, y, z]) / np.sqrt(x * x + y * y + z * z + np.float32(1e-24))


def propose_by_geometry(depth: np.ndarray, intrinsics: np.ndarray) -> GeometricProposals:
    """Return the connected components of `depth` [h, w] at five thresholds. `intrinsics` are fx, fy, cx and cy."""
    points, focal_px = _compute_smooth_points(depth, intrinsics), float(intrinsics[0])
    normals = _compute_normals(points)
    is_foreground = (points[2] > 0) & ~find_plane_pixels(points, normals)
    is_step, concavity = _compute_boundaries(points, normals)
    is_smooth = is_foreground & ~is_step
    depth, is_free, masks = points[2, ::2, ::2], is_foreground[::2, ::2], []
    for is_interior in (is_foreground, is_smooth, *(is_smooth & (concavity < one) for one in _CONCAVITY_THRESHOLDS)):
        components = cv2.connectedComponents(is_interior.view(np.uint8), connectivity=4)[1][::2, ::2].ravel()
        areas = np.bincount(components)
        metric_areas = np.bincount(components, np.square(2 * depth.ravel() / focal_px))
        areas[(4 * areas < _MIN_AREA_PX) | (metric_areas > _MAX_WIDTH_M**2)] = areas[0] = 0
        kept = np.argsort(-areas)[: min(np.count_nonzero(areas), _MAX_COMPONENTS)]
        new_labels = np.zeros(len(areas), np.uint8)
        new_labels[kept] = np.arange(1, len(kept) + 1)
        labels = new_labels[components].reshape(depth.shape)
        labels += cv2.dilate(labels, np.ones((3, 3), np.uint8)) * ((labels == 0) & is_free)  # back over the boundaries
        masks += [labels == label for label in range(1, len(kept) + 1)]
    return GeometricProposals(masks, points[:, ::2, ::2], normals[:, ::2, ::2], is_smooth[::2, ::2])


def _compute_boundaries(points: np.ndarray, normals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Depth steps (bool) and concavity [h, w], each the maximum over the horizontal, vertical and diagonal axes."""
    (height, width), points, normals = points.shape[1:], points.reshape(3, -1), normals.reshape(3, -1)
    depth, is_valid = points[2], points[2] > 0
    max_step, is_step, concavity = 0.006 + 0.007 * depth * depth, np.zeros_like(is_valid), np.zeros_like(depth)
    for shift in (1, width - 1, width, width + 1):  # flat offsets, so that every slice is contiguous
        is_step[shift:] |= (np.abs(depth[shift:] - depth[:-shift]) > max_step[shift:]) & is_valid[:-shift]
        span = 4 * shift
        offset, normal_change = points[:, span:] - points[:, :-span], normals[:, span:] - normals[:, :-span]
        bend = np.einsum("kn,kn->n", offset, normal_change) / np.sqrt(np.einsum("kn,kn->n", offset, offset) + 1e-12)
        middle = concavity[span // 2 : -span // 2]
        np.maximum(middle, -bend * (is_valid[span:] & is_valid[:-span]), out=middle)
    return is_step.reshape(height, width), concavity.reshape(height, width)
