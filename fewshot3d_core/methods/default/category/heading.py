"""Estimates a box's yaw modulo 90 degrees, from normal directions and rectangle fits."""

import math

import torch
from torch import Tensor, nn

from fewshot3d_core.runtime.fixed_shapes import cache_tensors

BINS = 18
_SHARPNESS = 6.0


@cache_tensors
def _get_bins(device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """Return the bins' yaws [BINS], their phases [2, BINS], and their two unit axes [2 * BINS, 2]."""
    yaws = torch.arange(2 * BINS, device=device) * (math.pi / 2 / BINS)
    return yaws[:BINS], _compute_phases(yaws[:BINS]).T.contiguous(), torch.stack([yaws.cos(), yaws.sin()], 1)


def compute_yaw_similarity(yaws: Tensor, sharpness: float = _SHARPNESS) -> Tensor:
    """Return the von Mises kernel [..., BINS] between `yaws` [...] and the bins, with a period of 90 degrees."""
    return (_compute_phases(yaws) @ _get_bins(yaws.device)[1]).sub_(1).mul_(sharpness / math.log(2)).exp2_()


def _compute_phases(yaws: Tensor) -> Tensor:
    turns = 4 * yaws
    return torch.stack([turns.cos(), turns.sin()], -1)


def compute_normal_histogram(normals: Tensor, counts: list[int]) -> Tensor:
    """Return yaw histograms [P, BINS, G] of `normals` [P, N, 3], for G consecutive groups of the sizes `counts`."""
    x, y = normals[..., :2].movedim(-1, 0).contiguous()
    weights = compute_yaw_similarity(torch.atan2(y, x)).mul_((x * x).addcmul_(y, y)[..., None])
    return 2 * torch.stack([run.mean(1) for run in weights.split(counts, 1)], -1)


class Heading(nn.Module):
    """Scores each yaw bin with one shared MLP, which makes the estimate rotation-equivariant."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.bin_mlp = nn.Sequential(nn.Linear(10, width), nn.ReLU(), nn.Linear(width, 1))

    def forward(self, xyz: Tensor, normal_histograms: Tensor, view: Tensor) -> tuple[Tensor, Tensor]:
        """Return logits [P, BINS] and yaws [P], from `xyz` [P, N, 3], histograms [P, BINS, 3] and view yaws [P]."""
        yaws, phases, axes = _get_bins(xyz.device)
        along = axes @ xyz[..., :2].mT
        low, high = along.amin(2, keepdim=True), along.amax(2, keepdim=True)
        sides = (high - low)[..., 0].unflatten(1, (2, BINS)) + 0.02
        gaps = torch.minimum(along - low, high - along).unflatten(1, (2, BINS)).amin(1).mean(2)
        fits = torch.stack([3 * sides.prod(1).log(), 20 * gaps / sides.mean((1, 2))[:, None]], -1)
        relative = torch.cat(
            [fits - fits.amin(1, keepdim=True), 3 * (normal_histograms - normal_histograms.mean(1, keepdim=True))], -1
        )
        elongation = (sides[:, 0] / sides[:, 1]).log().abs()
        features = torch.cat(
            [relative, normal_histograms, torch.stack([compute_yaw_similarity(view, 2), elongation], -1)], -1
        )
        logits = 3 * self.bin_mlp(features)[..., 0]

        weights = logits.detach().softmax(1) * compute_yaw_similarity(yaws[logits.argmax(1)], 2)
        cos, sin = phases @ weights.T
        return logits, torch.atan2(sin, cos) / 4
