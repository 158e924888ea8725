"""A class-agnostic U-Net in whose output any pixel of an object yields that object's mask."""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from fewshot3d_core.methods.default.instance.images import RgbdImages, compute_local_mean, compute_log_depth
from fewshot3d_core.methods.default.instance.layers import build_convolution, build_stage

_ENCODER_WIDTHS, _BLOCK_COUNTS = (9, 16, 32, 64, 128, 160), (0, 1, 2, 2, 1)
_DECODER_WIDTHS = (160, 96, 64, 48, 24)
_EMBEDDING_WIDTH = 12
_CELLS_PER_UNIT = 8
"""The unit of the predicted centers, in cells of the output."""


class ProposalMaps(NamedTuple):
    """Maps [B, channels, h / 2, w / 2] for a depth image [h, w]."""

    object_logit: Tensor
    iou_logit: Tensor
    """The expected IoU of the mask that this pixel yields."""
    log_precision: Tensor
    """How much the distance between `center`s counts for this pixel's mask."""
    center: Tensor
    """The 2D center of the pixel's object."""
    embedding: Tensor

    @classmethod
    def from_output(cls, output: Tensor) -> "ProposalMaps":
        """Name the channels of the network's output."""
        is_object, iou, precision, offset, embedding = output.split([1, 1, 1, 2, _EMBEDDING_WIDTH], 1)
        y, x = ((torch.arange(side, device=output.device) - side / 2) / _CELLS_PER_UNIT for side in output.shape[2:])
        position = torch.stack(torch.broadcast_tensors(y[:, None], x))
        return cls(is_object, iou, precision, position + offset, embedding)

    def select_cells(self, cells: Tensor) -> "ProposalMaps":
        """Return the maps at the flat indices `cells` [P], as [B, channels, P, 1]."""
        return ProposalMaps(*(values.flatten(2).index_select(2, cells)[..., None] for values in self))


class ProposalNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        stages = zip(pairwise(_ENCODER_WIDTHS), _BLOCK_COUNTS, strict=True)
        self.encoder = nn.ModuleList(build_stage(*widths, block_count) for widths, block_count in stages)
        self.reductions = nn.ModuleList(build_convolution(*pair, kernel_size=1) for pair in pairwise(_DECODER_WIDTHS))
        skips = zip(_ENCODER_WIDTHS[4:0:-1], _DECODER_WIDTHS[1:], strict=True)
        self.laterals = nn.ModuleList(build_convolution(*pair, kernel_size=1) for pair in skips)
        self.decoder = nn.ModuleList(build_convolution(width, width) for width in _DECODER_WIDTHS[1:])
        self.head = nn.Conv2d(_DECODER_WIDTHS[-1], 5 + _EMBEDDING_WIDTH, 1)

    def forward(self, features: Tensor) -> Tensor:
        """From the output of `build_proposal_input` to the input of `ProposalMaps.from_output`."""
        skips = []
        for stage in self.encoder:
            skips.append(features := stage(features))
        for skip, reduce, lateral, decode in zip(
            skips[-2::-1], self.reductions, self.laterals, self.decoder, strict=True
        ):
            upsampled = functional.interpolate(reduce(features), skip.shape[2:], mode="bilinear").to(skip.dtype)
            features = decode(upsampled + lateral(skip))
        with torch.autocast(features.device.type, enabled=False):
            return self.head(features.float()).contiguous()


def compute_pixel_vectors(maps: ProposalMaps) -> Tensor:
    """[B, K, pixels], whose product with `compute_mask_kernels` is a squared distance: under 1 inside the mask."""
    squares = [(values * values).sum(1, keepdim=True) for values in (maps.center, maps.embedding)]
    return torch.cat([maps.center, maps.embedding, *squares, torch.ones_like(squares[0])], 1).flatten(2)


def compute_mask_kernels(maps: ProposalMaps, seeds: Tensor) -> Tensor:
    """[B, S, K] for the flat pixel indices `seeds` [B, S]."""
    center, embedding = gather_pixels(maps.center, seeds), gather_pixels(maps.embedding, seeds)
    precision = gather_pixels(maps.log_precision, seeds).clamp(-4, 4).exp()
    constant = precision * (center * center).sum(2, keepdim=True) + (embedding * embedding).sum(2, keepdim=True)
    return torch.cat([-2 * precision * center, -2 * embedding, precision, torch.ones_like(precision), constant], 2)


def gather_pixels(values: Tensor, indices: Tensor) -> Tensor:
    """[B, S, C] from maps [B, C, h, w] at the flat pixel `indices` [B, S]."""
    return values.flatten(2).gather(2, indices[:, None].expand(-1, values.shape[1], -1)).transpose(1, 2)


def build_proposal_input(images: RgbdImages) -> Tensor:
    """[B, 9, h, w]: color, normals, validity, log depth and its local contrast."""
    log_depth, valid = compute_log_depth(images.depth)
    local_mean = compute_local_mean(log_depth, valid, (5, 5))
    return torch.cat(
        [images.color, images.normals, valid, log_depth, torch.tanh(60 * (log_depth - local_mean)) * valid], 1
    )
