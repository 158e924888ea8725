"""Meta-Det3D's voting and box regression on the segmenter's probabilities, normalized by the examples' size."""

from typing import Literal, NamedTuple

import numpy as np
import pydantic
import torch
from torch import Tensor, nn
from torch.nn import functional

from fewshot3d_core.geometry.transforms import build_yaw_rotation
from fewshot3d_core.methods.common.class_presence import select_present_classes
from fewshot3d_core.methods.default.category.box_features import SceneContext
from fewshot3d_core.methods.default.category.box_head import BoxPredictions, ScaledBoxes
from fewshot3d_core.methods.default.category.detector_input import DetectorInput, SceneGeometry
from fewshot3d_core.methods.default.category.lifted_points import LiftedPoints
from fewshot3d_core.methods.default.category.size_prior import SizePrior
from fewshot3d_core.methods.default.category.voting import Clusters, ScaledVoting, build_index_map, cluster_votes
from fewshot3d_core.methods.prediction import Proposal
from fewshot3d_core.runtime.fixed_shapes import select_indices, shapes_are_fixed
from fewshot3d_core.settings import Settings

_UNCLUSTERED_FACTOR = 0.05
"""The factor on the probability of a point that belongs to no cluster."""


class ScaledSettings(Settings):
    kind: Literal["scaled"] = "scaled"
    width: int = pydantic.Field(default=64, ge=2)
    objects: int = pydantic.Field(default=24, ge=1, le=128, description="Maximum detections of a class in a frame")
    max_iou: float = pydantic.Field(default=0.2, ge=0, le=1, description="Threshold of non-maximum suppression")
    agree: bool = pydantic.Field(default=True, description="Whether the boxes correct the labels")

    def build(self) -> "ScaledDetector":
        return ScaledDetector(self)


class ScaledDetector(nn.Module):
    """A class-agnostic, scale-invariant detector: its inputs are geometry and probabilities, never appearance."""

    def __init__(self, settings: ScaledSettings) -> None:
        super().__init__()
        self.settings = settings
        self.voting, self.boxes = ScaledVoting(settings.width), ScaledBoxes(settings.width)

    def forward(self, inputs: DetectorInput, merge: bool = True) -> tuple[Tensor, Clusters, BoxPredictions]:
        """Return the votes [B, S, 3], their clusters and the clusters' boxes. `merge` joins nested clusters."""
        votes, context = self.voting(inputs), SceneContext.from_inputs(inputs)
        clusters = cluster_votes(inputs, votes.detach(), self.settings.objects)
        with torch.set_grad_enabled(torch.is_grad_enabled() and not merge):
            predictions = self.boxes(inputs, context, clusters)
        # The parts of a large object may form several clusters. Merge them, and regress the box again.
        merged = _merge_clusters(clusters, predictions) if merge else clusters
        if len(merged.batch_indices) < len(clusters.batch_indices) or (merge and (self.training or shapes_are_fixed())):
            return votes, merged, self.boxes(inputs, context, merged)
        return votes, clusters, predictions

    def detect(
        self, points: LiftedPoints, probabilities: Tensor, priors: SizePrior
    ) -> tuple["Candidates | None", Tensor]:
        """Return the candidate boxes, None if no class is present, and the refined `probabilities` [M, 1 + K]."""
        classes, by_class = select_present_classes(probabilities), probabilities.T.clone()
        if self.settings.agree:
            by_class[0].div_(_UNCLUSTERED_FACTOR)
        candidates = None
        if len(classes):
            inputs = DetectorInput.from_probabilities(
                SceneGeometry.from_points(points), by_class.index_select(0, classes + 1), priors.select_rows(classes)
            )
            _, clusters, boxes = self(inputs)
            if self.settings.agree:
                by_class.index_copy_(0, classes + 1, _refine_probabilities(inputs, clusters, boxes))
            candidates = _build_candidates(inputs, clusters, boxes, classes, points.camera_origin)
        return candidates, by_class.div_(by_class.sum(0)).T


class Candidates(NamedTuple):
    """The boxes of P clusters over B classes, on the device."""

    batch_indices: Tensor
    """[P] indices below B."""
    class_indices: Tensor
    """[P]"""
    scores: Tensor
    """[P]; negative for a cluster with no points."""
    centers: Tensor
    """[P, 3]"""
    sizes: Tensor
    """[P, 3]"""
    yaws: Tensor
    """[P]"""
    point_clusters: Tensor
    """[B, M] the cluster of each point, or -1."""

    def to_proposals(self) -> list[Proposal]:
        """Return the clusters that have points."""
        batch_indices, class_indices, scores, centers, sizes, yaws, point_clusters = (
            values.cpu().numpy() for values in self
        )
        return [
            Proposal(
                int(class_indices[index]),
                float(scores[index]),
                centers[index],
                sizes[index],
                build_yaw_rotation(float(yaws[index])),
                np.flatnonzero(point_clusters[batch_indices[index]] == index),
            )
            for index in np.flatnonzero(scores >= 0).tolist()
        ]


def _build_candidates(
    inputs: DetectorInput, clusters: Clusters, boxes: BoxPredictions, classes: Tensor, camera_origin: Tensor
) -> Candidates:
    """Convert the boxes from each class's unit and canonical frame to metres in the aligned frame."""
    corners, batch_indices, unit = boxes.best_corners, clusters.batch_indices, inputs.unit[clusters.batch_indices, None]
    centers = torch.addcmul(camera_origin, boxes.canonical_frame.to_aligned(corners.mean(1, keepdim=True))[:, 0], unit)
    scores, sizes = boxes.scores.where(boxes.is_valid, -1), corners.diff(dim=1)[:, 0] * unit
    return Candidates(
        batch_indices,
        classes[batch_indices],
        scores,
        centers,
        sizes,
        boxes.canonical_frame.yaws,
        clusters.assignments.short(),
    )


def _merge_clusters(clusters: Clusters, predictions: BoxPredictions) -> Clusters:
    """Merge each cluster into the first stronger one of its class whose box contains its center."""
    batch_indices, order = (
        clusters.batch_indices,
        torch.arange(len(clusters.batch_indices), device=clusters.batch_indices.device),
    )
    within = predictions.compute_signed_distance(clusters.centers.expand(len(order), -1, -1)) < 0
    within = (within & (batch_indices[:, None] == batch_indices) & predictions.is_valid[:, None]).triu_(1)
    within &= ~within.any(0)[:, None]
    joins = order[:, None].where(within, order).amin(0) if len(order) else order
    rows = select_indices(joins == order)
    renumbered = build_index_map(rows, len(order))[functional.pad(joins, (0, 1), value=-1)]
    return Clusters(
        batch_indices[rows], clusters.centers[rows], renumbered[clusters.assignments], clusters.features[rows]
    )


def _refine_probabilities(inputs: DetectorInput, clusters: Clusters, predictions: BoxPredictions) -> Tensor:
    """Return unnormalized probabilities [B, M]: scaled up inside high-scoring boxes, and down outside them."""
    assignments = clusters.assignments.flatten()
    pairs = select_indices(assignments >= 0)
    row, batch_indices, point = (
        assignments[pairs],
        pairs // inputs.probabilities.shape[1],
        pairs % inputs.probabilities.shape[1],
    )
    xyz = inputs.geometry.xyz[batch_indices, point] / inputs.unit[batch_indices, None]
    outside = predictions.compute_signed_distance(xyz[:, None], row)[:, 0]
    change = (0.7 * torch.logit(predictions.scores, 0.03) - 0.3)[row] - 4 * (outside - 0.1).clamp(0, 1)
    factors = torch.ones_like(inputs.probabilities.flatten()).index_copy_(
        0, pairs, (change.exp() / _UNCLUSTERED_FACTOR).where(row >= 0, 1)
    )
    return inputs.probabilities * factors.view_as(inputs.probabilities)
