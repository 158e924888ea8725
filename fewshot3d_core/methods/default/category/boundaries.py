"""A class-agnostic network that predicts object boundaries."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fewshot3d_core.geometry.point_grid import PointGrid
from fewshot3d_core.runtime.matmul import autocast_cpu, get_compute_dtype

_FEATURE_COUNT = 20


def compute_boundary_features(point_grid: PointGrid, features: Tensor) -> Tensor:
    """Return scale-invariant edge features [_FEATURE_COUNT, R, C] from image `features` [rows, columns, C]."""
    valid = (point_grid.depth > 0).float()
    color = point_grid.xyz.new_zeros(point_grid.xyz.shape) if point_grid.color is None else point_grid.color
    source = torch.cat([point_grid.xyz, point_grid.normals, point_grid.depth[None], (color + 20).log(), valid[None]])
    padded = functional.pad(source, (0, 1, 0, 1))
    neighbor = torch.stack([padded[:, :-1, 1:], padded[:, 1:, :-1]], 1)
    is_valid, change = neighbor[10] * valid, neighbor[:10] - source[:10, None]
    step, jump, brightness = change[:3], change[6] / (point_grid.depth + neighbor[6] + 1e-6), change[7:].mean(0)
    direction = step * (step.square().sum(0) + 1e-12).rsqrt()
    edge_features = [
        (200 * jump.abs()).log1p() / 2,
        -2 * (change[3:6] * direction).sum(0),
        2 * change[3:6].abs().mean(0),
        2 * ((source[3:6, None] + neighbor[3:6]) * direction).sum(0).abs(),
        (10 * brightness.abs()).log1p(),
        (10 * (change[7:] - brightness).abs().sum(0)).log1p(),
        is_valid,
    ]
    dissimilarity = [
        functional.pad(1 - (features[:, 1:] * features[:, :-1]).sum(-1), (1, 1)).unfold(1, 2, 1).mean(-1),
        functional.pad(1 - (features[1:] * features[:-1]).sum(-1), (0, 0, 1, 1)).unfold(0, 2, 1).mean(-1),
    ]
    coarse = functional.interpolate(4 * torch.stack(dissimilarity)[None], valid.shape, mode="bilinear")[0]
    point_features = [
        point_grid.normals[2],
        valid,
        point_grid.depth.log1p(),
        torch.full_like(valid, point_grid.color is not None),
    ]
    return torch.cat([*(cue * is_valid for cue in edge_features), coarse, torch.stack(point_features)])


class Boundaries(nn.Sequential):
    """From features [B, _FEATURE_COUNT, R, C], the costs [B, 2, R, C] that `Regions` takes."""

    def __init__(self, width: int) -> None:
        super().__init__(
            nn.Conv2d(_FEATURE_COUNT, width, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(width, width, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(width, width, 3, padding=2, dilation=2),
            nn.ReLU(inplace=True),
            nn.Conv2d(width, 2, 3, padding=1),
        )

    def forward(self, inputs: Tensor) -> Tensor:
        with autocast_cpu(inputs):
            logits = super().forward(inputs.to(get_compute_dtype(inputs), memory_format=torch.channels_last))
        return functional.softplus(3 * logits.float() - 3)
