"""The geometry encoder: predicts the DINOv2 features of a color image from depth alone."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fewshot3d_core.backbones.dinov2 import WIDTH
from fewshot3d_core.geometry.point_grid import PointGrid
from fewshot3d_core.methods.common.attention import SelfAttention
from fewshot3d_core.methods.common.pointnet_layers import Linear

_FEATURE_COUNT = 8


def compute_geometry_features(point_grid: PointGrid) -> Tensor:
    """Return [_FEATURE_COUNT, R, C]: normals, height features, log depth, depth offsets and validity."""
    valid, heights = point_grid.depth > 0, point_grid.heights
    channels = [
        heights.clamp(max=3),
        (8 * heights).tanh(),
        point_grid.depth.log1p(),
        (20 * point_grid.compute_depth_offsets()).log1p(),
        valid,
    ]
    return torch.cat([point_grid.normals, torch.stack([channel.view(valid.shape) for channel in channels])]) * valid


class GeometryEncoder(nn.Module):
    """Fuses convolutional geometry features with the DINOv2 features of the normal map, then applies attention."""

    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(_FEATURE_COUNT, width // 4, 4, 2, 1),
            nn.GELU(),
            nn.Conv2d(width // 4, width // 2, 4, 2, 1),
            nn.GELU(),
        )
        self.join = Linear(WIDTH + width // 2, width)
        self.blocks = nn.Sequential(*(_Block(width) for _ in range(blocks)))
        self.output = Linear(WIDTH + width, WIDTH)

    def forward(self, geometry: Tensor, features: Tensor) -> Tensor:
        """Return unit features shaped as `features` [B, rows, columns, C], given `geometry` [B, 8, R, C]."""
        geometry = functional.pad(
            geometry, (0, max(4 - geometry.shape[3], 0), 0, max(4 - geometry.shape[2], 0))
        )  # a sliver of a view
        stem = self.stem(geometry.contiguous(memory_format=torch.channels_last))
        shape = functional.interpolate(stem, features.shape[1:3], mode="bilinear").permute(0, 2, 3, 1)
        image_features = features.to(shape.dtype) * WIDTH**0.5
        tokens = self.blocks(self.join(torch.cat([image_features, shape], -1)))
        return functional.normalize(self.output(torch.cat([image_features, tokens], -1)).float(), dim=-1)


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.nearby = nn.Conv2d(width, width, 3, padding=1, groups=width)
        self.attention = nn.Sequential(
            nn.LayerNorm(width), SelfAttention(width, width // 2, 0), Linear(width // 2, width)
        )
        self.metric = nn.Sequential(nn.LayerNorm(width), Linear(width, 3 * width), nn.GELU(), Linear(3 * width, width))

    def forward(self, tokens: Tensor) -> Tensor:
        """[B, rows, columns, W] in and out."""
        tokens = tokens + self.nearby(tokens.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        tokens = tokens + self.attention(tokens.flatten(1, 2)).view_as(tokens)
        return tokens + self.metric(tokens)
