"""The box head's input features for each cluster. Lengths are in `DetectorInput.unit`."""

import math
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from fewshot3d_core.methods.common.visibility import compute_range_bins
from fewshot3d_core.methods.default.category.canonical_frame import CanonicalFrame
from fewshot3d_core.methods.default.category.detector_input import (
    DetectorInput,
    compute_scaled_logit,
    sample_stratified,
)
from fewshot3d_core.methods.default.category.heading import compute_normal_histogram
from fewshot3d_core.methods.default.category.voting import Clusters
from fewshot3d_core.runtime.fixed_shapes import cache_tensors

CLUSTER_POINTS, CONTEXT_POINTS = 64, 48


class SceneContext(NamedTuple):
    """The features shared by all clusters of each of B batch rows."""

    normal_histogram: Tensor
    """[B, BINS, 1] over the whole frame."""
    levels: Tensor
    """[B, 2] the z of the ground, and of the examples' bottoms."""
    flat: Tensor
    """[B, 1] the visible fraction of ground, scaled and saturated at 1."""
    class_features: Tensor
    """[B, 2] the class's maximum probability as a scaled logit, and its inverse shot count."""

    @classmethod
    def from_inputs(cls, inputs: DetectorInput) -> "SceneContext":
        geometry = inputs.geometry
        xyz, normals, heights = (values[:, ::23] for values in (geometry.xyz, geometry.normals, geometry.heights))
        flat = ((heights.abs() < 0.05) & (normals[..., 2] > 0.8)).float().mean(1, keepdim=True)
        levels = torch.stack([xyz[:, 0, 2] - heights[:, 0], inputs.prior.bottom_z[:, 0]], 1) / inputs.unit[:, None]
        class_features = torch.stack(
            [compute_scaled_logit(inputs.probabilities.amax(1)), inputs.prior.inverse_shot_count[:, 0]], 1
        )
        return cls(compute_normal_histogram(normals, [normals.shape[1]]), levels, (30 * flat).tanh(), class_features)


def sample_points(inputs: DetectorInput, clusters: Clusters, members: Tensor) -> Tensor:
    """Return point indices [P, CLUSTER_POINTS + CONTEXT_POINTS]: samples of each cluster, then of its surroundings."""
    batch_indices, unit = clusters.batch_indices, inputs.unit[clusters.batch_indices, None]
    own = sample_stratified(inputs.probabilities.index_select(0, batch_indices).mul_(members), CLUSTER_POINTS)
    xyz = inputs.geometry.xyz[:, ::3].mT.index_select(0, batch_indices)
    others = ~members[:, ::3] & (xyz[:, 1] != 0)
    gaps = xyz.sub_((clusters.centers * unit)[..., None]).square_().sum(1)
    surrounding = gaps.mul_(-0.6 / math.log(2) / unit.square()).clamp_(min=-26).exp2_().mul_(others)
    return torch.cat([own, 3 * sample_stratified(surrounding, CONTEXT_POINTS)], 1)


def compute_confidence_features(
    clusters: Clusters, sizes: Tensor, point_logits: Tensor, class_features: Tensor
) -> Tensor:
    """Compute classification features [P, 6] from the point counts `sizes` [P] and sampled `point_logits` [P, N]."""
    count = sizes + 1
    area = 2e-4 * count * clusters.centers.square().sum(1)
    peak, shots = class_features.unbind(1)
    features = [point_logits.mean(1), point_logits.amax(1), peak, count.log() / 2 - 2, (area + 0.01).log() / 2, shots]
    return torch.stack(features, 1)


def compute_visibility_features(
    inputs: DetectorInput, batch_indices: Tensor, canonical_frame: CanonicalFrame, low: Tensor, high: Tensor
) -> Tensor:
    """Compute the occlusion and out-of-view fractions [P, 36] beyond the faces of boxes `low` to `high` [P, 1, 3]."""
    fractions, steps = _get_probe_points(low.device)
    directions, distances = compute_range_bins(canonical_frame.to_aligned(torch.lerp(low, high, fractions).add_(steps)))
    ranges = inputs.geometry.ranges[batch_indices[:, None], directions] / inputs.unit[batch_indices, None]
    hidden = (4 * (distances - ranges)).tanh() * (ranges > 0)
    return torch.cat([hidden, ranges == 0], 1).unflatten(1, (-1, 4)).mean(2)


@cache_tensors
def _get_probe_points(device: torch.device) -> tuple[Tensor, Tensor]:
    """Return 4 probes at 3 distances beyond each face, as box fractions [72, 3] plus offsets [72, 3] in units."""
    probes = torch.zeros(3, 2, 3, 4, 6)
    for axis, side, far, spot in product(range(3), range(2), range(3), range(4)):
        sign, across = 2 * side - 1, [other for other in range(3) if other != axis]
        values = [sign / 2, spot % 2 * 0.5 - 0.25, spot // 2 * 0.5 - 0.25, sign * (0.12, 0.35, 0.7)[far]]
        probes[axis, side, far, spot, [axis, *across, 3 + axis]] = torch.tensor(values)
    fractions, steps = probes.flatten(0, 3).to(device).split(3, 1)
    return fractions + 0.5, steps.contiguous()
