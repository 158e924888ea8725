"""Describes masks by appearance, color, shape and metric size."""

import math
from typing import NamedTuple

import cv2
import torch
from torch import Tensor
from torch.nn import functional

from fewshot3d_core.geometry.views import View
from fewshot3d_core.methods.default.instance.candidates import Masks
from fewshot3d_core.methods.default.instance.geometric_proposals import GeometricProposals
from fewshot3d_core.runtime.fixed_shapes import cache_tensors

_SAMPLE_COUNT, _TRIMMED_COUNT = 200, 4
_MIN_INTERIOR_FRACTION = 0.3
_SIZE_OFFSET_M = 0.02
"""Added to each extent before its logarithm, so that noise does not dominate thin ones."""
_HISTOGRAM_SHAPE = (12, 12, 5)
_BIN_COUNT = math.prod(_HISTOGRAM_SHAPE)
_COLOR_RANGES = ((-1.8, 2.4), (-2.3, 2.0), (-1.6, 0.8))
"""Of the compressed log ratios red to green and blue to both, and of the log brightness."""


class CellGrid(NamedTuple):
    """A view at the masks' resolution, as [channels, cells]."""

    points: Tensor
    """In the camera's frame; zero for holes."""
    normals: Tensor
    color: Tensor | None
    """uint8"""
    is_interior: Tensor
    """[cells] which have depth, and are neither on a large plane nor at a depth step."""

    @classmethod
    def from_view(cls, view: View, geometric: GeometricProposals) -> "CellGrid":
        points, normals = (torch.from_numpy(image.reshape(3, -1)) for image in (geometric.points, geometric.normals))
        size, color = geometric.is_interior.shape[::-1], None
        if view.image is not None:
            color = torch.from_numpy(cv2.resize(view.image.numpy(), size, interpolation=cv2.INTER_NEAREST_EXACT))
            color = color.view(-1, 3).T
        return cls(points, normals, color, torch.from_numpy(geometric.is_interior.flatten()))


class Descriptors(NamedTuple):
    """Of S masks."""

    appearance: Tensor
    """[S, C] the unit mean of the image network's features; zero without color."""
    histogram: Tensor
    """[S, bins] the square root of the color histogram; zero without color."""
    log_extents: Tensor
    """[S, 3] of the visible points along their principal axes, shortest first."""
    curvature: Tensor
    """[S, 3] the two deviations of the normals, and the convexity."""
    has_color: Tensor
    """[S]"""


def describe_cells(grid: CellGrid, cells: Tensor, appearance: Tensor) -> tuple[Descriptors, Tensor, Tensor]:
    """Return the descriptors of the masks whose samples are `cells` [S, n], and `gather_object_points` of them."""
    points, normals = gather_object_points(grid, cells)
    histogram = torch.zeros(len(cells), _BIN_COUNT) if grid.color is None else _compute_histograms(grid.color, cells)
    has_color = torch.full((len(cells),), grid.color is not None)
    return Descriptors(appearance, histogram, *_describe_geometry(points, normals), has_color), points, normals


def sample_cells(masks: Masks, grid: CellGrid) -> Tensor:
    """Return `_SAMPLE_COUNT` evenly spaced cells [S, n] with depth of each mask, from its interior if it has one."""
    valid, interior = (masks.values * condition[masks.cells] for condition in (grid.points[2] > 0, grid.is_interior))
    has_interior = interior.sum(1, keepdim=True) > _MIN_INTERIOR_FRACTION * valid.sum(1, keepdim=True)
    counts = torch.lerp(valid, interior, has_interior.float()).cumsum(1)
    ranks = counts[:, -1:] * (torch.arange(_SAMPLE_COUNT) + 0.5) / _SAMPLE_COUNT
    return masks.cells[torch.searchsorted(counts, ranks)]


def gather_object_points(grid: CellGrid, cells: Tensor) -> tuple[Tensor, Tensor]:
    """The points and normals [S, n, 3] at `cells`. Background at a mask's edge is replaced by the median point."""
    points, normals = (values.T[cells] for values in (grid.points, grid.normals))
    median_depth, median_index = points[..., 2].median(1, keepdim=True)
    width = (points[..., :2] / points[..., 2:]).std(1).norm(dim=1, keepdim=True) * median_depth
    is_outlier = (points[..., 2] - median_depth).abs() > 3 * width + 0.01
    indices = torch.where(is_outlier, median_index, torch.arange(cells.shape[1]))[..., None].expand(-1, -1, 3)
    return points.gather(1, indices), normals.gather(1, indices)


def _describe_geometry(points: Tensor, normals: Tensor) -> tuple[Tensor, Tensor]:
    """Return `Descriptors.log_extents` and `Descriptors.curvature`."""
    centered = points - points.mean(1, keepdim=True)
    variances, axes = torch.linalg.eigh(centered.mT @ centered / points.shape[1])
    ordered = (axes.mT @ centered.mT).numpy()
    ordered.sort()
    extents = torch.from_numpy(ordered[..., -1 - _TRIMMED_COUNT] - ordered[..., _TRIMMED_COUNT])
    deviations = torch.linalg.eigvalsh(normals.mT @ normals / points.shape[1])[:, :2].clamp_min(0).sqrt()
    convexity = (normals * centered).sum((1, 2)) / points.shape[1] / (variances.sum(1).clamp_min(0).sqrt() + 1e-4)
    return (extents + _SIZE_OFFSET_M).log(), torch.cat([deviations, convexity[:, None]], 1)


def _compute_histograms(color: Tensor, cells: Tensor) -> Tensor:
    """Return `Descriptors.histogram` from `color` [3, cells]. Its chromaticity bins do not change with exposure."""
    rgb = color[:, cells].float() + 8
    red, green, blue = rgb.log()
    ratios = (red - green, blue - (red + green) / 2)
    coordinates = (*((4 * ratio.abs()).log1p().copysign(ratio) for ratio in ratios), (rgb.mean(0) / 110).log())
    bins = torch.zeros_like(cells)
    for values, (low, high), count in zip(coordinates, _COLOR_RANGES, _HISTOGRAM_SHAPE, strict=True):
        bins = bins * count + ((values.clamp(low, high) - low) * ((count - 1) / (high - low)) + 0.5).long()
    counts = torch.zeros(len(cells), _BIN_COUNT).scatter_add_(1, bins, torch.ones(bins.shape))
    counts = counts.unflatten(1, _HISTOGRAM_SHAPE)
    for count in reversed(_HISTOGRAM_SHAPE):  # each pass smooths the last axis and moves it to the front
        counts = (counts @ _build_smoothing_matrix(count)).permute(0, 3, 1, 2)
    return functional.normalize(counts.flatten(1).sqrt())


@cache_tensors
def _build_smoothing_matrix(bin_count: int) -> Tensor:
    """A Gaussian over the bins of one axis, which makes histograms tolerate a change of light."""
    matrix = (-((torch.arange(bin_count) - torch.arange(bin_count)[:, None]) ** 2) / 0.8).softmax(1)
    return matrix * (matrix > 1e-4)
