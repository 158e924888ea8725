"""Learned propagation of patch logits to the points, within predicted object boundaries."""

import torch
from torch import Tensor, nn

from fewshot3d_core.geometry.point_grid import PointGrid
from fewshot3d_core.methods.default.category.descriptors import (
    ClassDescriptors,
    compute_color_bins,
    compute_color_histogram,
)
from fewshot3d_core.methods.default.category.lifted_points import SHAPE_CHANNELS, LiftedPoints
from fewshot3d_core.runtime.fixed_shapes import get_constant
from fewshot3d_core.runtime.threads import submit_task

PATCH_CHANNELS = 3
"""For each patch and class: a logit, and two learned channels."""
LOGIT_UNIT = 4.0


class PointwiseLinear(nn.Linear):
    """A linear map of the first dimension."""

    def forward(self, values: Tensor) -> Tensor:
        return torch.addmm(self.bias[:, None], self.weight, values.flatten(1)).view(-1, *values.shape[1:])


class LabelPropagation(nn.Module):
    """Two class-agnostic rounds that combine each point's logits with their means over its regions."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.pair_projection, self.point_projection = (
            PointwiseLinear(2 * PATCH_CHANNELS + 12, width),
            PointwiseLinear(7, width),
        )
        self.class_projection, self.shape_projection = PointwiseLinear(7, width), PointwiseLinear(SHAPE_CHANNELS, width)
        self.first = nn.Sequential(
            nn.ReLU(True), PointwiseLinear(width, width // 2), nn.ReLU(True), PointwiseLinear(width // 2, 2)
        )
        self.second = nn.Sequential(PointwiseLinear(10, width // 2), nn.ReLU(), PointwiseLinear(width // 2, 1))

    def forward(
        self, points: LiftedPoints, patch_logits: Tensor, descriptors: ClassDescriptors, present: Tensor
    ) -> Tensor:
        """Return logits [K, M] from `patch_logits` [PATCH_CHANNELS, K, F]. Only `present` classes [K] compete."""
        lifted = points.lift(patch_logits.flatten(0, 1).T).unflatten(0, (PATCH_CHANNELS, -1))
        colors = points.concatenate_grids(
            lambda point_grid: _compute_color_features(point_grid, descriptors.color_histograms)
        )
        shapes, pending = points.region_shapes, submit_task(points.compute_region_mean, torch.cat([lifted, colors]))
        # An image network's features spill from an object onto the wall behind it and the table under it.
        plane, fraction = points.compute_coplanar_mean(lifted[0])
        heights, whole = (
            points.concatenate_grids(lambda point_grid: point_grid.heights),
            points.compute_region_mean(lifted[:1], 1),
        )
        bottom, top = descriptors.heights.T[..., None]
        level = (heights - (bottom + top) / 2) / (top - bottom + 0.2)
        sizes = get_constant((1, 2, 3, 5, 6), shapes.device)
        shape_errors = (shapes.index_select(0, sizes)[:, None] - descriptors.shapes.T[sizes, :, None]).abs_()
        depth_offsets, up = (
            points.concatenate_grids(lambda point_grid: (20 * point_grid.compute_depth_offsets()).log1p()),
            points.normals[2],
        )
        point_features = torch.stack(
            [3 * fraction.sqrt(), depth_offsets, up, up.abs(), _soft_clip(8 * heights), *(shapes[2:4] - shapes[6:])]
        )
        parts = pending()
        features = torch.stack(
            [plane, _soft_clip(level), _soft_clip(level / 2).abs(), _sum_other_probabilities(parts[0], present)]
        )

        hidden = self.pair_projection(torch.cat([lifted, parts, whole, shape_errors, features]))
        hidden += (self.point_projection(point_features) + self.shape_projection(shapes))[:, None]
        channels = self.first(
            hidden.add_(
                (self.class_projection(descriptors.summary.T) - self.shape_projection(descriptors.shapes.T))[..., None]
            )
        )
        logits = (channels[0] + (lifted[0] + parts[0]) / 2).masked_fill(~points.valid, -3)

        channels = torch.stack([logits, (LOGIT_UNIT * logits).sigmoid(), channels[1]])
        means = points.compute_region_mean(channels)
        best = means[0].amax(1, keepdim=True).expand_as(logits)
        class_features = torch.stack(
            [
                points.compute_region_mean(channels[1], 1),
                best,
                _sum_other_probabilities(means[0], present),
                shapes[3].expand_as(logits) / 3,
            ]
        )
        return LOGIT_UNIT * (
            0.3 * logits + 0.7 * means[0] + self.second(torch.cat([channels, means, class_features]))[0]
        )


def _compute_color_features(point_grid: PointGrid, color_histograms: Tensor) -> Tensor:
    """Return [2, K, M]: the log frequency of each point's color in each class, absolute and relative to the view."""
    bins, log_frequency = compute_color_bins(point_grid), (color_histograms + 1e-3).log()
    table = torch.stack([log_frequency + 5, log_frequency - (compute_color_histogram(bins) + 1e-3).log()]) / 2
    table = table * (color_histograms.sum(1, keepdim=True) * (point_grid.color is not None))
    return table.gather(2, bins.expand(*table.shape[:2], -1))


def _sum_other_probabilities(logits: Tensor, present: Tensor) -> Tensor:
    """For each of `logits` [K, M], sum the probabilities of the other `present` classes, up to 1."""
    probabilities = (LOGIT_UNIT * logits).sigmoid() * present[:, None]
    return (probabilities.sum(0) - probabilities).clamp(max=1)


def _soft_clip(values: Tensor) -> Tensor:
    return values * (1 + values.square()).rsqrt()
