"""DGCNN (Wang et al. 2019), the feature extractor of attMPTI. All tensors are channels-last."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import leaky_relu_, max_pool2d

from fewshot3d_core.geometry.neighbors import find_nearest_neighbors
from fewshot3d_core.runtime.matmul import linear
from fewshot3d_core.settings import Settings

INPUT_CHANNELS = 9
NEGATIVE_SLOPE = 0.2


class DgcnnSettings(Settings):
    neighbours: PositiveInt = 20
    edge_widths: tuple[PositiveInt, ...] = Field(default=(64, 64, 64), min_length=1)
    """For each EdgeConv, the width of both its layers."""
    mlp_widths: tuple[PositiveInt, ...] = Field(default=(512, 256), min_length=1)


class NormedLinear(nn.Module):
    """Linear layer, batch normalization and leaky ReLU on [..., C]. `slope=1` omits the ReLU."""

    def __init__(self, in_channels: int, out_channels: int, slope: float = NEGATIVE_SLOPE) -> None:
        super().__init__()
        self.linear, self.norm, self.slope = (
            nn.Linear(in_channels, out_channels, bias=False),
            nn.BatchNorm1d(out_channels),
            slope,
        )

    def compute_affine(self) -> tuple[Tensor, Tensor | None]:
        """Return the weight and bias to apply before `activate`. In evaluation mode the normalization is folded in."""
        if self.training:
            return self.linear.weight, None
        assert self.norm.running_mean is not None and self.norm.running_var is not None
        scale = self.norm.weight * (self.norm.running_var + self.norm.eps).rsqrt()
        return self.linear.weight * scale[:, None], self.norm.bias - self.norm.running_mean * scale

    def activate(self, rows: Tensor) -> Tensor:
        """Apply the normalization, in training mode only, and the ReLU to the projected rows [R, C]."""
        rows = self.norm(rows) if self.training else rows
        return rows if self.slope == 1 else leaky_relu_(rows, self.slope)

    def forward(self, x: Tensor) -> Tensor:
        return self.activate(linear(x.flatten(0, -2), *self.compute_affine())).unflatten(0, x.shape[:-1])


class EdgeConv(nn.Module):
    """Two layers on (x_j - x_i, x_i) for each neighbor j of i in feature space, then the maximum over j."""

    def __init__(self, in_channels: int, width: int, neighbor_count: int) -> None:
        super().__init__()
        self.first, self.second = NormedLinear(2 * in_channels, width), NormedLinear(width, width, slope=1)
        self.neighbor_count = neighbor_count

    def forward(self, x: Tensor) -> Tensor:
        """Map features [B, N, in_channels] to [B, N, width]."""
        batch_size, point_count, _ = x.shape
        batch_offsets = torch.arange(batch_size, device=x.device)[:, None, None] * point_count
        neighbors = find_nearest_neighbors(x, x, self.neighbor_count)[1] + batch_offsets
        # The first layer is linear, so it runs once for each point and not for each edge.
        weight, bias = self.first.compute_affine()
        offset_weight, point_weight = weight.chunk(2, 1)
        rows = x.flatten(0, 1)
        edges = linear(rows, offset_weight).index_select(0, neighbors.flatten()).unflatten(0, (len(rows), -1))
        edges += linear(rows, point_weight - offset_weight, bias)[:, None]
        edges = self.second(self.first.activate(edges.flatten(0, 1))).unflatten(0, neighbors.shape)
        if edges.requires_grad:  # amax has a slow backward pass, and max_pool2d is the fastest argmax
            argmax = max_pool2d(edges.detach().permute(0, 3, 1, 2), (1, neighbors.shape[2]), return_indices=True)[1]
            pooled = edges.flatten(1, 2).gather(1, argmax[..., 0].mT)
        else:
            pooled = edges.amax(2)
        return nn.functional.leaky_relu(pooled, NEGATIVE_SLOPE)  # it is monotonic, so it commutes with the maximum


class Dgcnn(nn.Module):
    def __init__(self, settings: DgcnnSettings) -> None:
        super().__init__()
        channel_pairs = pairwise((INPUT_CHANNELS, *settings.edge_widths))
        self.edge_convs = nn.ModuleList(
            EdgeConv(in_channels, width, settings.neighbours) for in_channels, width in channel_pairs
        )
        self.mlp = build_mlp((sum(settings.edge_widths), *settings.mlp_widths))
        self.context_width = sum(settings.edge_widths) + settings.mlp_widths[-1]

    def forward(self, blocks: Tensor) -> tuple[list[Tensor], Tensor]:
        """For blocks [B, N, 9], return each EdgeConv's output [B, N, C] and the MLP's semantic features [B, N, C']."""
        edge_features = [blocks]
        for edge_conv in self.edge_convs:
            edge_features.append(edge_conv(edge_features[-1]))
        return edge_features[1:], self.mlp(torch.cat(edge_features[1:], -1))


def concatenate_context(edge_features: list[Tensor], semantic: Tensor) -> Tensor:
    """Concatenate the EdgeConv outputs [B, N, C] and each block's max-pooled `semantic` features [B, N, C']."""
    return torch.cat([*edge_features, semantic.max(1, keepdim=True).values.expand_as(semantic)], -1)


def build_mlp(widths: Sequence[int]) -> nn.Sequential:
    """Return a `NormedLinear` from each of the `widths` to the next."""
    return nn.Sequential(*(NormedLinear(in_channels, out_channels) for in_channels, out_channels in pairwise(widths)))
