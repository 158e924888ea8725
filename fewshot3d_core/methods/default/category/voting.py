"""Meta-Det3D's guided voting, in the unit of the examples' size, and the clusters that the votes form."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from fewshot3d_core.methods.common.pointnet_layers import shared_mlp
from fewshot3d_core.methods.default.category.detector_input import (
    DetectorInput,
    build_upright_axes,
    compute_scaled_logit,
)
from fewshot3d_core.methods.default.category.size_prior import PRIOR_CHANNELS
from fewshot3d_core.runtime.fixed_shapes import get_constant, select_indices

_FEATURE_COUNT = 39
_VOTE_BANDWIDTH, _MIN_CENTER_DISTANCE, _MAX_VOTE_DISTANCE = 0.22, 0.3, 0.9
"""In units: the mean-shift bandwidth, the minimum distance of two centers, and the maximum from vote to center."""
_MIN_DENSITY = 1.5
_KERNEL_COEFFICIENTS = tuple(
    (-near / math.log(2), -same / math.log(2)) for near, same in ((4, 0), (1 / 1.6, 0), (0.25, 1 / 0.12))
)
"""For three neighborhoods: log2 weight per squared distance between seeds, and between their region centers."""
_MIN_LOG2_WEIGHT = -29.0
"""Far smaller weights would be slow, as denormal floats."""


class Reweighting(nn.Module):
    """Meta-Det3D's channel weights, made from the examples' size and number."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.network = nn.Sequential(nn.Linear(PRIOR_CHANNELS, width), nn.ReLU(), nn.Linear(width, 2 * width))

    def forward(self, encoded: Tensor, support: Tensor) -> Tensor:
        """Scale and shift the channels of `encoded` [B, N, W], conditioned on `DetectorInput.support`."""
        weights, shifts = self.network(support)[:, None].chunk(2, -1)
        return torch.addcmul(shifts, encoded, 2 * weights.sigmoid())


class OffsetHead(nn.Module):
    """An MLP from seed features [B, M, W] to the offsets [B, M, 3] of their objects' centers."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.hidden = shared_mlp([width, width, width])
        self.offset = nn.Linear(width, 3)

    def forward(self, encoded: Tensor) -> Tensor:
        return self.offset(self.hidden(encoded))


class ScaledVoting(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.input_projection, self.reweighting, self.voting = (
            nn.Linear(_FEATURE_COUNT, width),
            Reweighting(width),
            OffsetHead(width),
        )

    def forward(self, inputs: DetectorInput) -> Tensor:
        """Return each seed's predicted object center [B, S, 3], in units."""
        xyz, axes, features = _compute_seed_features(inputs)
        encoded = self.reweighting(self.input_projection(features), inputs.support).relu()
        offsets = self.voting(encoded)
        return xyz + (axes * offsets[:, :, None]).sum(-1)


@torch.no_grad()
def _compute_seed_features(inputs: DetectorInput) -> tuple[Tensor, Tensor, Tensor]:
    """Return the seeds [B, S, 3] in units, view-aligned axes [B, S, 3, 3], and features [B, S, _FEATURE_COUNT]."""
    geometry, unit = inputs.geometry, inputs.unit[:, None, None]
    at = torch.arange(len(unit), device=unit.device)[:, None], inputs.seeds
    xyz = geometry.xyz[at] / unit
    centers, local = geometry.region_centers[at] / unit, xyz - xyz.mean(1, keepdim=True)
    gaps = torch.stack(
        [_compute_squared_distances(positions, positions) for positions in (local, centers - centers.mean(1, True))], 1
    )
    kernels = (get_constant(_KERNEL_COEFFICIENTS, gaps.device) @ gaps.flatten(2)).clamp_(min=_MIN_LOG2_WEIGHT).exp2_()
    moments = functional.pad(torch.cat([local, local.square()], -1), (1, 0), value=1.0)
    sums = (moments.mT @ kernels.view(len(xyz), -1, xyz.shape[1]).mT).unflatten(2, (3, -1)).permute(0, 3, 2, 1)
    means = sums[..., 1:] / sums[..., :1]
    variances = (means[..., 3:] - means[..., :3].square()).relu()
    area = (inputs.probabilities * geometry.areas).sum(1)[:, None, None] / unit.square() * 1e-6

    offsets = torch.cat([means[..., :3] - local[:, :, None], centers.unflatten(-1, (2, 3)) - xyz[:, :, None]], 2)
    axes = build_upright_axes(functional.normalize(xyz[..., :2] + 1e-9, dim=-1))
    vectors = torch.cat([2 * offsets.clamp(-2, 2), geometry.normals[at][:, :, None]], 2) @ axes
    distances = xyz.norm(dim=-1, keepdim=True)
    features = [
        vectors.flatten(2),
        (area * sums[..., 0] + 1e-3).log() / 2,
        3 * variances[..., :2].sum(-1).sqrt(),
        3 * variances[..., 2].sqrt(),
        geometry.region_shapes[at] - unit.log(),
        (geometry.heights[at][..., None] / unit).clamp(max=2),
        compute_scaled_logit(inputs.probabilities[at])[..., None],
        xyz[..., 2:] / (distances + 1e-12),
        distances.log1p() - 1.5,
    ]
    return xyz, axes, torch.cat(features, -1)


def _compute_squared_distances(some: Tensor, others: Tensor) -> Tensor:
    """[B, N, Q] between points [B, N, C] and [B, Q, C]."""
    norms = some.square().sum(2, keepdim=True) + others.square().sum(2)[:, None]
    return norms.baddbmm_(some, others.mT, alpha=-2)


class Clusters(NamedTuple):
    """P clusters over all B batch rows."""

    batch_indices: Tensor
    """[P] indices below B."""
    centers: Tensor
    """[P, 3] in units."""
    assignments: Tensor
    """[B, M] the cluster of each point, or -1. With fixed shapes, most clusters have no points."""
    features: Tensor
    """[P, 3] density per vote, density relative to the row's densest, and distance to the nearest denser cluster."""

    @property
    def members(self) -> Tensor:
        """[P, M] bool."""
        rows = torch.arange(len(self.batch_indices), dtype=torch.int16, device=self.batch_indices.device)
        return self.assignments.short().index_select(0, self.batch_indices) == rows[:, None]


def build_index_map(rows: Tensor, count: int) -> Tensor:
    """Return [count + 1]: the position of each index in `rows`, or -1. Index -1 maps to -1."""
    return rows.new_full((count + 1,), -1).index_copy_(0, rows, torch.arange(len(rows), device=rows.device))


@torch.no_grad()
def cluster_votes(inputs: DetectorInput, votes: Tensor, max_count: int) -> Clusters:
    """Find up to `max_count` modes of `votes` [B, S, 3] in each row by mean shift, and assign the points to them."""
    midpoint = votes.mean(1, keepdim=True)
    votes = shifted = votes - midpoint
    for _ in range(2):
        kernel = _compute_squared_distances(shifted, votes).mul_(-0.5 / _VOTE_BANDWIDTH**2 / math.log(2))
        kernel.clamp_(min=_MIN_LOG2_WEIGHT).exp2_()
        density = kernel.sum(2)
        shifted = (votes.mT @ kernel.mT).mT / density[..., None]
    density += torch.linspace(0, 0.01, votes.shape[1], device=votes.device)  # breaks ties
    nearby = density[:, None].where(_compute_squared_distances(shifted, shifted) < _MIN_CENTER_DISTANCE**2, 0)
    strength, peaks = (density * (density >= nearby.amax(2))).topk(max_count, 1)
    is_valid, centers = strength > _MIN_DENSITY, shifted.take_along_dim(peaks[..., None], 1)

    gaps, owner = _compute_squared_distances(votes, centers).masked_fill_(~is_valid[:, None], torch.inf).min(2)
    voted = gaps <= _MAX_VOTE_DISTANCE**2
    voters = torch.zeros_like(strength).scatter_add_(1, owner, voted.float())
    others = _compute_squared_distances(centers, centers).masked_fill_(
        ~is_valid[:, None] | (strength[:, None] <= strength[..., None]), 9
    )
    apart = others.amin(2).clamp_(0, 9).sqrt_() / 2
    features = torch.stack([strength / voters.clamp(min=1), strength / strength[:, :1], apart], -1)

    rows = select_indices(voters.flatten() > 0)
    owner += torch.arange(0, voters.numel(), max_count, device=owner.device)[:, None]
    of_seed = build_index_map(rows, voters.numel())[functional.pad(owner.where(voted, -1), (0, 1), value=-1)]
    centers, features = ((centers + midpoint).flatten(0, 1)[rows], features.flatten(0, 1)[rows])
    return Clusters(rows // max_count, centers, of_seed.gather(1, inputs.seed_indices), features)
