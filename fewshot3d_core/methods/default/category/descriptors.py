"""The features of support examples, and their color, height and shape descriptors by class."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fewshot3d_core.boxes import Box
from fewshot3d_core.geometry.fitting import fit_box
from fewshot3d_core.geometry.point_grid import PointGrid
from fewshot3d_core.methods.common.features import get_sorted_extents
from fewshot3d_core.methods.default.category.lifted_points import LiftedPoints
from fewshot3d_core.runtime.fixed_shapes import get_constant

_BINS = (10, 10, 4)
"""Bin counts for log red/green, log blue/green, and log brightness."""
COLOR_BIN_COUNT = 10 * 10 * 4
_COLOR_AXES = ((3.0, -3.0, 0.0), (0.0, -3.0, 3.0), (1 / 3.3,) * 3)
"""The linear map from log RGB to those three axes."""
_COLOR_BINS = ((1.0, 1.0, -3.4 / 1.1), _BINS, (_BINS[1] * _BINS[2], _BINS[2], 1))
"""For each axis: the shift that makes it run from 0 to 2, its number of bins, and their stride."""


@dataclass(frozen=True, eq=False)
class CategoryFeatures:
    """The features of one support example. Lengths are in metres."""

    foreground: Tensor
    """[P, C] prototypes of the object."""
    background: Tensor
    """[Q, C] prototypes of its surroundings; Q may be 0."""
    size: Tensor
    """[3] `get_sorted_extents` of its box."""
    color_histogram: Tensor
    """[COLOR_BIN_COUNT]; all 0 without color."""
    height_range: Tensor
    """[2] the heights of its bottom and top above the ground."""
    region_shapes: Tensor
    """[SHAPE_CHANNELS] the mean `LiftedPoints.region_shapes`."""
    normal_z: Tensor
    """[1] the mean z of its normals."""
    visible_size: Tensor
    """[3] the sorted extents of its visible points."""
    bottom_z: Tensor
    """[1] the z of its box's bottom, relative to the camera."""


class ClassDescriptors(NamedTuple):
    """The descriptors of K classes, averaged over their examples."""

    color_histograms: Tensor
    """[K, COLOR_BIN_COUNT] normalized; all 0 if no example has color."""
    heights: Tensor
    """[K, 2]"""
    shapes: Tensor
    """[K, SHAPE_CHANNELS] the mean `region_shapes`."""
    summary: Tensor
    """[K, 7] a network input: the mean normal z, the deviations between examples, and color and multi-shot flags."""

    @classmethod
    def from_examples(cls, classes: Sequence[Sequence[CategoryFeatures]]) -> "ClassDescriptors":
        return cls(*map(torch.stack, zip(*map(_compute_class_descriptors, classes), strict=True)))


def build_category_features(
    foreground: Tensor, background: Tensor, points: LiftedPoints, mask: Tensor, box: Box
) -> CategoryFeatures:
    """Combine an object's prototypes with the descriptors of its points, which `mask` [M] selects in one view."""
    [point_grid] = points.point_grids
    return CategoryFeatures(
        foreground,
        background,
        size=get_sorted_extents(box),
        color_histogram=compute_color_histogram(compute_color_bins(point_grid)[mask]) * (point_grid.color is not None),
        height_range=point_grid.heights[mask].quantile(foreground.new_tensor([0.02, 0.98])),
        region_shapes=points.region_shapes[:, mask].mean(1),
        normal_z=points.normals[2, mask].mean(0, keepdim=True),
        visible_size=get_sorted_extents(fit_box(points.xyz[mask].cpu().numpy(), 0.03)).to(mask.device),
        bottom_z=get_bottom_z(box) - points.camera_origin[2:],
    )


def get_bottom_z(box: Box) -> float:
    return float(box.center[2] - box.size[2] / 2)


def compute_color_bins(point_grid: PointGrid) -> Tensor:
    """Return each point's color bin [M]; 0 without color."""
    if point_grid.color is None:
        return torch.zeros_like(point_grid.depth.flatten(), dtype=torch.long)
    # Most colors are near grey, so the bins are finest there.
    axes = get_constant(_COLOR_AXES, point_grid.color.device) @ (point_grid.color.flatten(1) + 20).log_()
    axes[:2].tanh_()
    shift, bins, strides = get_constant(_COLOR_BINS, axes.device)[..., None]
    return (torch.minimum(axes.add_(shift).mul_(bins / 2).floor_().relu_(), bins - 1) * strides).sum(0).long()


def compute_color_histogram(bins: Tensor) -> Tensor:
    """Return the smoothed, normalized histogram [COLOR_BIN_COUNT] of `bins` [N]."""
    counts = torch.zeros(COLOR_BIN_COUNT, device=bins.device).scatter_add_(
        0, bins, torch.ones(len(bins), device=bins.device)
    )
    counts = counts.view(1, *_BINS)
    counts = counts + 27 / 4 * functional.avg_pool3d(counts, 3, 1, 1)
    return counts.flatten() / counts.sum().clamp(min=1)


def _compute_class_descriptors(examples: Sequence[CategoryFeatures]) -> tuple[Tensor, ...]:
    color_histograms = torch.stack([one.color_histogram for one in examples])
    heights = torch.stack([one.height_range for one in examples])
    shapes = torch.stack([one.region_shapes for one in examples])
    sizes = torch.stack([one.size for one in examples]).log()
    normal_z = torch.stack([one.normal_z for one in examples])
    mean, is_multi_shot = functional.normalize(color_histograms.sum(0), p=1, dim=0), float(len(examples) > 1)
    dissimilarity = 1 - (color_histograms * mean).sqrt().sum(1).mean()
    deviations = [values.std(0, correction=0).mean() for values in (heights, shapes, sizes)]
    summary = torch.stack(
        [normal_z.mean(), is_multi_shot * 3 * dissimilarity, *deviations, mean.sum(), mean.new_tensor(is_multi_shot)]
    )
    return mean, heights.mean(0), shapes.mean(0), summary
