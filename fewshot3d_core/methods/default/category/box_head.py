"""The box head: regresses an amodal box and a score from a cluster's points and their surroundings."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional

from fewshot3d_core.methods.default.category.box_features import (
    CLUSTER_POINTS,
    CONTEXT_POINTS,
    SceneContext,
    compute_confidence_features,
    compute_visibility_features,
    sample_points,
)
from fewshot3d_core.methods.default.category.canonical_frame import CanonicalFrame
from fewshot3d_core.methods.default.category.detector_input import DetectorInput, compute_scaled_logit
from fewshot3d_core.methods.default.category.heading import Heading, compute_normal_histogram
from fewshot3d_core.methods.default.category.voting import Clusters, Reweighting
from fewshot3d_core.runtime.fixed_shapes import get_constant

_POINT_CHANNELS, _OBJECT_CHANNELS = 12, 73
_CLUSTER, _CONTEXT = slice(CLUSTER_POINTS), slice(CLUSTER_POINTS, None)
_MIN_EXTENT = 0.03


@dataclass(frozen=True, eq=False)
class BoxPredictions:
    canonical_frame: CanonicalFrame
    headings: Tensor
    """[P, BINS] logits."""
    corners: Tensor
    """[P, 2, 2, 3] the low and high corner in the canonical frame, for a long side along x and along y."""
    along_y: Tensor
    """[P] logits that the long side is along y."""
    class_logits: Tensor
    """[P] logits that the cluster is of its class."""
    box_logits: Tensor
    """[P] logits that the box is accurate, given the class."""
    is_valid: Tensor
    """[P] whether the cluster has any points."""

    @cached_property
    def best_corners(self) -> Tensor:
        """[P, 2, 3] the two hypotheses of `corners`, interpolated by the sharpened probability of `along_y`."""
        return torch.lerp(self.corners[:, 0], self.corners[:, 1], (3 * self.along_y).sigmoid()[:, None, None])

    @cached_property
    def scores(self) -> Tensor:
        return self.class_logits.sigmoid() * self.box_logits.sigmoid()

    def compute_signed_distance(self, xyz: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        """Return the Chebyshev distance [P, N] of `xyz` [P, N, 3] to the boxes of `rows`; negative inside."""
        local, corners = (
            CanonicalFrame(*(values[rows] for values in self.canonical_frame)).to_local(xyz),
            self.best_corners[rows],
        )
        return torch.maximum(corners[:, :1] - local, local - corners[:, 1:]).amax(-1)


class ScaledBoxes(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.heading = Heading(width // 2)
        self.points = nn.Sequential(nn.Linear(_POINT_CHANNELS, width), nn.ReLU(True), nn.Linear(width, width // 2))
        self.join, self.reweighting = nn.Linear(2 * width + _OBJECT_CHANNELS, 2 * width), Reweighting(2 * width)
        self.hidden = nn.Sequential(nn.ReLU(), nn.Linear(2 * width, 2 * width), nn.ReLU())
        self.output = nn.Linear(2 * width, 30)
        self.confidence_head = nn.Linear(6, 1)

    def forward(self, inputs: DetectorInput, context: SceneContext, clusters: Clusters) -> BoxPredictions:
        geometry, batch_indices, members = inputs.geometry, clusters.batch_indices, clusters.members
        context, support = SceneContext(*(values[batch_indices] for values in context)), inputs.support[batch_indices]
        at, sizes = (
            (batch_indices[:, None], sample_points(inputs, clusters, members)),
            members.sum(1, dtype=torch.int32),
        )
        xyz = geometry.xyz[at] / inputs.unit[batch_indices, None, None] - clusters.centers[:, None]
        normals, point_logits = geometry.normals[at], compute_scaled_logit(inputs.probabilities[at])

        # Estimate the heading, and bound the visible points in the canonical frame.
        normal_histograms = torch.cat(
            [compute_normal_histogram(normals, [CLUSTER_POINTS, CONTEXT_POINTS]), context.normal_histogram], -1
        )
        headings, yaws = self.heading(xyz[:, _CLUSTER], normal_histograms, torch.atan2(*clusters.centers.T[:2].flip(0)))
        canonical_frame = CanonicalFrame.from_yaws(clusters.centers, yaws)
        xyz = canonical_frame.rotate_to_local(xyz)
        ordered = xyz[:, _CLUSTER].sort(1).values
        low, high = ordered[:, 1:2], ordered[:, -2:-1]

        # Assemble the cluster's feature vector.
        visible_size, expected = (
            (high - low)[:, 0],
            support[:, get_constant(((0, 1, 2), (1, 0, 2)), support.device)].exp(),
        )
        missing = (expected - visible_size[:, None]).clamp(min=-2)
        confidence_features = compute_confidence_features(
            clusters, sizes, point_logits[:, _CLUSTER], context.class_features
        )
        drops = (low[:, 0, 2:] + clusters.centers[:, 2:] - context.levels).clamp(-0.5, 2)
        features = [
            *self._pool_points(xyz, canonical_frame.rotate_to_local(normals), point_logits, low, high),
            *(
                visible_size.clamp(max=4),
                (visible_size + 0.1).log(),
                (low + high)[:, 0].clamp(-3, 3),
                missing.flatten(1),
            ),
            *(
                drops,
                context.flat,
                functional.normalize(canonical_frame.rotate_to_local(clusters.centers[:, None])[:, 0], dim=1),
            ),
            compute_visibility_features(inputs, batch_indices, canonical_frame, low, high),
            *(clusters.features, confidence_features, headings.detach().softmax(1).amax(1, keepdim=True)),
            3 * torch.cat([ordered[:, 8] - low[:, 0], ordered[:, -9] - high[:, 0]], 1).clamp(-1, 1),
        ]
        hidden = self.reweighting(self.join(torch.cat(features, 1))[:, None], support)[:, 0]
        free, gates, bottom_logits, logits = self.output(self.hidden(hidden)).split([12, 12, 3, 3], 1)

        # Extend each face by a gated fraction of the missing extent. The bottom may extend to the ground.
        growth = free.view(-1, 2, 2, 3) / 3 + (2 * gates - 1).sigmoid().view(-1, 2, 2, 3) * missing[:, :, None]
        downs = torch.cat([growth[:, :, 0, 2:], drops[:, None].expand(-1, 2, -1)], -1)
        down = (downs * (2 * bottom_logits).softmax(1)[:, None]).sum(-1, keepdim=True)
        lows, highs = low - torch.cat([growth[:, :, 0, :2], down], -1), high + growth[:, :, 1]
        corners = torch.stack([lows, torch.maximum(highs, lows + _MIN_EXTENT)], 2)
        along_y, class_logits, box_logits = logits.T
        class_logits = class_logits + self.confidence_head(confidence_features)[:, 0] + 2 * confidence_features[:, 0]
        return BoxPredictions(canonical_frame, headings, corners, along_y, class_logits, box_logits, sizes > 0)

    def _pool_points(
        self, xyz: Tensor, normals: Tensor, point_logits: Tensor, low: Tensor, high: Tensor
    ) -> list[Tensor]:
        """Apply a PointNet, and return its max and mean pools [P, W] over the cluster and the context points."""
        is_own = get_constant((1.0,) * CLUSTER_POINTS + (0.0,) * CONTEXT_POINTS, xyz.device).expand_as(point_logits)
        within = torch.cat([xyz - low, high - xyz], -1).clamp(-3, 3)
        channels = torch.stack([point_logits, is_own, (-4 * within.amin(-1)).tanh()], -1)
        points = self.points(torch.cat([within, normals, channels], -1))
        parts = points[:, _CLUSTER], points[:, _CONTEXT]
        return [*(part.amax(1) for part in parts), *(part.mean(1) for part in parts)]
