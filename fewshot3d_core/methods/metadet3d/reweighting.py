"""Meta-Det3D's class-specific re-weighting module: one vector of channel weights for each example."""

from typing import cast

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from fewshot3d_core.geometry.grouping import gather_points
from fewshot3d_core.geometry.sampling import sample_farthest_points
from fewshot3d_core.methods.common.pointnet_layers import LevelSettings, SetAbstraction
from fewshot3d_core.settings import Settings

SIZE_OCTAVES = 4


class ReweightingSettings(Settings):
    points: PositiveInt = 256
    levels: tuple[LevelSettings, ...] = Field(
        default=(
            LevelSettings(centers=24, radius_m=0.3, neighbours=12, widths=(32, 1024)),
            LevelSettings(centers=8, radius_m=0.5, neighbours=8, widths=(64, 512)),
            LevelSettings(centers=4, radius_m=1.0, neighbours=8, widths=(128, 256)),
        ),
        min_length=1,
    )
    hidden: PositiveInt = 512


class Reweighting(nn.Module):
    """Set abstractions, global max pooling, and an MLP."""

    def __init__(self, settings: ReweightingSettings, width: int) -> None:
        super().__init__()
        self.settings = settings
        widths = [1, *(level.widths[-1] for level in settings.levels)]
        self.levels = nn.ModuleList(map(SetAbstraction, widths, settings.levels))
        self.shape_projection = nn.Linear(widths[-1], settings.hidden)
        self.size_projection = nn.Linear(3 * 2 * SIZE_OCTAVES, settings.hidden, bias=False)
        self.output = nn.Sequential(nn.ReLU(), nn.Linear(settings.hidden, width))

    def forward(self, xyz: Tensor, size: Tensor) -> Tensor:
        """Return weights [B, W] in 0..2, for points [B, N, 3] in their box's frame and the box's `size` [B, 3]."""
        centers = sample_farthest_points(xyz, self.settings.levels[0].centers)
        first, *others = cast(list[SetAbstraction], self.levels)
        xyz, features = gather_points(xyz, centers), first(xyz, xyz[..., 2:], centers)
        for level in others:
            xyz, features = level.downsample(xyz, features)
        # Fourier features of the log size add the extents that a partial view lacks.
        phases = (size.log()[..., None] * 2.0 ** torch.arange(-1, SIZE_OCTAVES - 1, device=size.device)).flatten(1)
        hidden = self.shape_projection(features.amax(1)) + self.size_projection(
            torch.cat([phases.sin(), phases.cos()], 1)
        )
        return 2 * self.output(hidden).float().sigmoid()
