"""The layers of PointNet++ (Qi et al. 2017), with channels last."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from fewshot3d_core.geometry.grouping import ball_query, gather_points
from fewshot3d_core.geometry.neighbors import find_nearest_neighbors
from fewshot3d_core.runtime.matmul import linear
from fewshot3d_core.settings import Settings

CPU_CHUNK_ROWS = 4096
"""The number of grouped points that a set abstraction processes at once in CPU inference, to stay in the cache."""


class PointNorm(nn.BatchNorm1d):
    """Batch normalization of features [..., C]."""

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features.flatten(0, -2)).view(features.shape)


class Linear(nn.Linear):
    """`nn.Linear` through the faster kernel of `runtime.matmul.linear`."""

    def forward(self, features: Tensor) -> Tensor:
        return linear(features, self.weight, self.bias)


def shared_mlp(widths: Sequence[int]) -> nn.Sequential:
    """Return a linear layer, batch normalization and a ReLU from each width to the next, for features [..., C]."""
    layers: list[nn.Module] = []
    for in_channels, out_channels in pairwise(widths):
        layers += [Linear(in_channels, out_channels, bias=False), PointNorm(out_channels), nn.ReLU()]
    return nn.Sequential(*layers)


class LevelSettings(Settings):
    """One set abstraction. Only `widths` shapes the weights, so a checkpoint can be run with more or fewer points."""

    centers: PositiveInt
    radius_m: PositiveFloat
    neighbours: PositiveInt
    widths: tuple[PositiveInt, ...] = Field(min_length=2)


class SetAbstraction(nn.Module):
    """A shared MLP and max pooling over the ball around each center."""

    def __init__(self, width: int, settings: LevelSettings) -> None:
        super().__init__()
        self.settings = settings
        first_width, (hidden_width, out_channels) = settings.widths[0], settings.widths[-2:]
        # The first linear map is split in two, so that features are projected once and not once for each ball.
        self.feature_projection = Linear(width, first_width, bias=False)
        self.offset_projection = Linear(3, first_width, bias=False)
        self.before_pool = nn.Sequential(
            PointNorm(first_width),
            nn.ReLU(),
            *shared_mlp(settings.widths[:-1]),
            Linear(hidden_width, out_channels, bias=False),
        )
        self.after_pool = nn.Sequential(PointNorm(out_channels), nn.ReLU())

    def forward(self, xyz: Tensor, features: Tensor, centers: Tensor) -> Tensor:
        """Pool points [B, N, 3] with features [B, N, C] to features [B, Q, C'] at the indices `centers` [B, Q]."""
        radius_m, k = self.settings.radius_m, self.settings.neighbours
        neighbors = ball_query(xyz, centers, radius_m, k)
        offsets = (gather_points(xyz, neighbors) - gather_points(xyz, centers)[:, :, None]) / radius_m
        projected = self.feature_projection(features)
        chunk_size = max(CPU_CHUNK_ROWS // (len(xyz) * k), 1) if xyz.is_cpu and not self.training else centers.shape[1]
        pooled = [
            max_pool(self.before_pool(gather_points(projected, neighbor_chunk) + self.offset_projection(offset_chunk)))
            for neighbor_chunk, offset_chunk in zip(
                neighbors.split(chunk_size, 1), offsets.split(chunk_size, 1), strict=True
            )
        ]
        return self.after_pool(torch.cat(pooled, 1))

    def downsample(self, xyz: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the next level's points [B, Q, 3] and features [B, Q, C'], for inputs in farthest-point order."""
        count = min(self.settings.centers, xyz.shape[1])
        return xyz[:, :count], self(xyz, features, torch.arange(count, device=xyz.device).expand(len(xyz), -1))


def max_pool(features: Tensor) -> Tensor:
    """Return the maximum [B, Q, C] over k of features [B, Q, k, C]."""
    if not features.requires_grad:
        return features.amax(2)
    # The same values, with a far cheaper backward pass.
    batch_size, group_count, k, width = features.shape
    pooled = functional.max_pool2d(features.view(1, batch_size * group_count, k, width).permute(0, 3, 1, 2), (1, k))
    return pooled.permute(0, 2, 3, 1).reshape(batch_size, group_count, width)


def interpolate_features(xyz: Tensor, coarse_xyz: Tensor, coarse_features: Tensor) -> Tensor:
    """Return features [B, N, C] at `xyz` [B, N, 3]: the inverse-distance mean of the 3 nearest coarse features."""
    squared_distances, neighbors = find_nearest_neighbors(xyz, coarse_xyz, 3)
    weights = functional.normalize(1 / (squared_distances.sqrt() + 1e-8), p=1, dim=-1).to(coarse_features.dtype)
    return (gather_points(coarse_features, neighbors) * weights[..., None]).sum(2)
