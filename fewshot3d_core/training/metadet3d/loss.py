"""VoteNet's losses (Qi et al. 2019), for passes that each detect a subset of a scene's classes."""

from dataclasses import dataclass

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.nn import functional

from fewshot3d_core.geometry.grouping import gather_points
from fewshot3d_core.methods.metadet3d.detector import VoteNetOutput
from fewshot3d_core.methods.metadet3d.preprocessing import CROP_MARGIN_M
from fewshot3d_core.methods.metadet3d.proposal_head import encode_heading
from fewshot3d_core.settings import Settings
from fewshot3d_core.training.losses import compute_masked_mean

OBJECTNESS_WEIGHTS = (0.2, 0.8)
HEADING_BIN_WEIGHT = 0.1
MASKED_DISTANCE = 1e4
"""The distance to a box that is not a target. Infinity would give NaN gradients."""


@dataclass(frozen=True, eq=False)
class Targets:
    """The ground truth of P passes, each with M seeds and G boxes."""

    seeds: Tensor
    """[P, M, 3]"""
    is_ambiguous: Tensor
    """[P, M] true for seeds that may lie on a target object without an annotated box."""
    boxes: Tensor
    """[P, G, 7] as `box_to_array` gives them."""
    columns: Tensor
    """[P, G] columns of `BoxPredictions.classes`: 0 for a box of a non-target class, and -1 for padding."""

    def compute_membership(self) -> Tensor:
        """Return whether each seed lies in each box, as bool [P, M, G]."""
        boxes = self.boxes[:, None]
        x, y, z = (self.seeds[:, :, None] - boxes[..., :3]).unbind(-1)
        cos, sin = boxes[..., 6].cos(), boxes[..., 6].sin()
        local = torch.stack([x * cos + y * sin, y * cos - x * sin, z], -1)
        return (local.abs() <= boxes[..., 3:6] / 2 + CROP_MARGIN_M).all(-1) & (self.columns >= 0)[:, None]


class BoxLoss(Settings):
    """The defaults are VoteNet's."""

    near_m: PositiveFloat = 0.3
    far_m: PositiveFloat = 0.6
    """A cluster within `near_m` of a target's center is positive; one beyond `far_m` of all targets is negative."""
    objectness_weight: NonNegativeFloat = 0.5
    class_weight: NonNegativeFloat = 0.1
    huber_delta: PositiveFloat = 1.0

    def compute_terms(self, output: VoteNetOutput, targets: Targets) -> dict[str, Tensor]:
        """Return the weighted scalar losses by name: vote, objectness, class, center, size and heading."""
        predictions, is_target, inside = (
            output.predictions,
            (targets.columns > 0)[:, None],
            targets.compute_membership(),
        )
        centers, in_target = targets.boxes[:, None, :, :3], inside & is_target

        # A seed in several boxes may vote for any of them.
        vote_errors = (output.votes[:, :, None] - centers).abs().sum(-1).where(in_target, MASKED_DISTANCE).amin(-1)

        distances = (predictions.cluster_xyz.detach()[:, :, None] - centers).norm(dim=-1)
        min_distances, nearest = distances.where(is_target, MASKED_DISTANCE).min(-1)
        is_positive = min_distances < self.near_m
        is_negative = (min_distances > self.far_m) & ~(targets.is_ambiguous & ~in_target.any(-1)).gather(
            1, output.center_indices
        )
        in_other_class = is_negative & (inside.any(-1) & ~in_target.any(-1)).gather(1, output.center_indices)
        objectness = functional.cross_entropy(
            predictions.objectness.mT,
            is_positive.long(),
            min_distances.new_tensor(OBJECTNESS_WEIGHTS),
            reduction="none",
        )
        columns = targets.columns.gather(1, nearest) * is_positive
        classes = functional.cross_entropy(predictions.classes.mT, columns, reduction="none")

        # Chamfer distance between the positive proposals and the targets that contain a seed.
        squared_errors = (predictions.center[:, :, None] - centers).square().sum(-1).where(is_target, MASKED_DISTANCE)
        center = compute_masked_mean(squared_errors.amin(2), is_positive) + compute_masked_mean(
            squared_errors.amin(1), in_target.any(1)
        )

        passes, clusters = is_positive.nonzero(as_tuple=True)
        boxes, class_indices = gather_points(targets.boxes, nearest)[is_positive], columns[is_positive] - 1
        ratios = (boxes[:, 3:6] / predictions.anchors[passes, class_indices]).log()
        bins, residuals = encode_heading(boxes[:, 6], predictions.heading_bins.shape[-1])
        predicted_ratios = predictions.log_size_ratios[passes, clusters, class_indices]
        size = functional.smooth_l1_loss(predicted_ratios, ratios, reduction="sum", beta=self.huber_delta) / 3
        heading = functional.huber_loss(
            predictions.heading_residuals[passes, clusters, bins], residuals, reduction="sum"
        )
        heading_bin = functional.cross_entropy(predictions.heading_bins[is_positive], bins, reduction="sum")
        positive_count = max(len(boxes), 1)
        return {
            "vote": compute_masked_mean(vote_errors, in_target.any(-1)),
            "objectness": self.objectness_weight * compute_masked_mean(objectness, is_positive | is_negative),
            "class": self.class_weight * compute_masked_mean(classes, is_positive | in_other_class),
            "center": center,
            "size": size / positive_count,
            "heading": (HEADING_BIN_WEIGHT * heading_bin + heading) / positive_count,
        }
