"""Amodal box completion: extends the box of an object's visible points to the size of the support examples."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import torch

from fewshot3d_core.boxes import Box
from fewshot3d_core.methods.common.visibility import compute_range_bins, compute_range_image

_AXIS_PERMUTATIONS = np.array([[0, 1, 2], [1, 0, 2], [0, 2, 1], [2, 0, 1], [1, 2, 0], [2, 1, 0]])
"""The assignments of an example's three extents to a box's axes. The first two keep its vertical axis."""
_PERMUTATION_COSTS = np.array([0, 0, 1, 1, 1, 1]) * 0.9
_PADDING_FRACTION = 0.1
"""This fraction of an example's longest extent is added to every extent before sizes are compared."""
_MIN_GROUND_POINTS = 12


def _build_probe_coefficients() -> np.ndarray:
    """Return [axis, side, height, point, 6] points beside a box: 3 factors of its size, and 3 of an example's."""
    probes = np.zeros((2, 2, 2, 6, 6))
    for axis, side, height in product((0, 1), repeat=3):
        for index, (lateral, outward) in enumerate(product((-0.3, 0, 0.3), (0.12, 0.28))):
            sign, probe = 2 * side - 1, probes[axis, side, height, index]
            probe[[axis, 1 - axis, 2, 3 + axis]] = sign / 2, lateral, 0.4 * height, sign * outward
    return probes


_PROBE_COEFFICIENTS = _build_probe_coefficients()


class VisibilityMap:
    """Free-space and height queries on points [M, 3] in the aligned frame. Points at the origin are invalid."""

    def __init__(self, xyz: np.ndarray) -> None:
        self._ranges = compute_range_image(torch.from_numpy(xyz))
        self._x, self._y, self._z = xyz[xyz.any(1)].T.copy()

    def is_empty(self, xyz: np.ndarray) -> np.ndarray:
        """Return which points [..., 3] lie in front of the measured range. Occluded and unobserved ones do not."""
        bins, ranges = compute_range_bins(torch.from_numpy(xyz))
        return (self._ranges[bins] > 1.03 * ranges).numpy()

    def select_heights(self, center: np.ndarray, radius_m: float) -> np.ndarray:
        """Return the z of the points within `radius_m` of `center` in the xy plane."""
        x, y = center[:2].tolist()
        return np.asarray(self._z[np.square(self._x - x) + np.square(self._y - y) < radius_m**2])


@dataclass(frozen=True, eq=False)
class Completion:
    box: Box
    missing: float
    """The sum over the axes of the log ratios by which the visible box is smaller than the best matching example."""
    excess: float
    """The same sum over the axes on which it is larger."""


def complete_box(visible: Box, sizes: np.ndarray, visibility: VisibilityMap) -> Completion:
    """Extend the upright box `visible` towards the examples' `sizes` [S, 3], mostly on its occluded sides."""
    targets = np.vstack([sizes, np.median(sizes, axis=0)])[:, _AXIS_PERMUTATIONS]
    # `side_occlusion` [axis, side] is the fraction of the probe points that are not in observed free space.
    probes = _PROBE_COEFFICIENTS[..., :3] * visible.size + _PROBE_COEFFICIENTS[..., 3:] * sizes.max()
    side_occlusion = 1 - visibility.is_empty(probes @ visible.rotation.T + visible.center).mean(-1).min(-1)
    occlusion = np.array([*side_occlusion.max(1), 0.5])

    padding = _PADDING_FRACTION * targets.max(-1, keepdims=True)
    log_ratios = np.log((visible.size + padding) / (targets + padding))
    missing, excess = np.maximum(-log_ratios, 0), np.maximum(log_ratios, 0).sum(-1)
    cost = missing @ (1 - 0.7 * occlusion) + 2 * excess + _PERMUTATION_COSTS
    permutation = int(cost.min(0).argmin())
    likelihood = np.exp(-2 * (cost[:, permutation] - cost.min()))
    target = likelihood @ targets[:, permutation] / likelihood.sum()
    best = int(cost[:, permutation].argmin()), permutation

    deficit = np.maximum(target - visible.size, 0)
    weights = (side_occlusion + 0.1) ** 2
    extension = np.zeros((3, 2))
    extension[:2] = (deficit[:2] * (0.5 + 0.4 * occlusion[:2]))[:, None] * weights / weights.sum(1, keepdims=True)
    heights = visibility.select_heights(visible.center, np.hypot(*visible.size[:2]) / 2 + 0.6 * sizes.max())
    bottom_z = float(visible.center[2] - visible.size[2] / 2)
    extension[2, 0] = _compute_bottom_extension(heights - bottom_z, deficit[2], target[2])
    center = visible.center + visible.rotation @ (extension[:, 1] - extension[:, 0]) / 2
    box = Box(center, visible.size + extension.sum(1), visible.yaw)
    return Completion(box, float(missing[best] @ (1 - 0.5 * occlusion)), float(excess[best]))


def _compute_bottom_extension(heights: np.ndarray, deficit_m: float, target_height_m: float) -> float:
    """Return the distance from a box's bottom to the ground plane, or `deficit_m` if none is found within range.

    `heights` are those of the surrounding points, relative to the box's bottom.
    """
    if len(heights) < 2 * _MIN_GROUND_POINTS:
        return deficit_m
    ground_z = np.partition(heights, len(heights) // 50)[len(heights) // 50]
    inlier_count = np.count_nonzero(np.abs(heights - ground_z) < 0.05 * target_height_m)
    has_ground = inlier_count >= max(_MIN_GROUND_POINTS, 0.08 * len(heights))
    distance_m = max(-float(ground_z), 0)
    return distance_m if has_ground and distance_m < deficit_m + 0.25 * target_height_m else deficit_m
