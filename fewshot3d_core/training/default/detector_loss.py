"""The detector's losses. Scenes with labels but no boxes supervise only the classification."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fewshot3d_core.methods.default.category.box_head import BoxPredictions
from fewshot3d_core.methods.default.category.detector_input import DetectorInput
from fewshot3d_core.methods.default.category.heading import compute_yaw_similarity
from fewshot3d_core.methods.default.category.voting import Clusters
from fewshot3d_core.training.losses import compute_masked_mean

MAX_BOXES = 13
NO_BOX, OTHER, UNKNOWN = range(MAX_BOXES, MAX_BOXES + 3)
"""The assignments of points of the class outside its boxes, of another class, and without a label."""


class Targets(NamedTuple):
    assignments: Tensor
    """[B, M] the index of each point's box, or one of the three above."""
    boxes: Tensor
    """[B, MAX_BOXES, 7] from `box_to_array`."""


def compute_detector_loss(
    inputs: DetectorInput, ground_truth: Targets, votes: Tensor, clusters: Clusters, predictions: BoxPredictions
) -> dict[str, Tensor]:
    boxes = torch.cat([ground_truth.boxes[..., :6] / inputs.unit[:, None, None], ground_truth.boxes[..., 6:]], -1)
    of_seed = ground_truth.assignments.gather(1, inputs.seeds).long()
    targets = boxes[..., :3].take_along_dim(of_seed.clamp(max=MAX_BOXES - 1)[..., None], 1)
    vote = compute_masked_mean(((votes - targets).square().sum(-1) + 1e-3).sqrt().clamp(max=2), of_seed < MAX_BOXES)

    row, point = torch.nonzero(clusters.members, as_tuple=True)
    bin_indices = row * (UNKNOWN + 1) + ground_truth.assignments[clusters.batch_indices[row], point]
    counts = torch.bincount(bin_indices, minlength=len(clusters.batch_indices) * (UNKNOWN + 1)).view(-1, UNKNOWN + 1)
    (overlap, index), own, total = counts[:, :NO_BOX].max(1), counts[:, :OTHER].sum(1), counts.sum(1)
    known, right = counts[:, UNKNOWN] < 0.6 * total, own > 0.6 * counts[:, OTHER]
    boxed = known & right & (overlap > counts[:, NO_BOX])

    # In its canonical frame, the true box is taken to lie along the nearer axes.
    box, canonical_frame = boxes[clusters.batch_indices, index], predictions.canonical_frame
    turn = box[:, 6] - canonical_frame.yaws
    along_y = turn.sin().abs() > turn.cos().abs()
    half = torch.where(along_y[:, None], box[:, [4, 3, 5]], box[:, 3:6])[:, None] / 2
    corners = canonical_frame.to_local(box[:, None, :3]) + half * half.new_tensor([[-1], [1]])
    elongation = (5 * (box[:, 3] / box[:, 4]).log()).clamp(0, 1)
    share_y = 0.5 + elongation * (along_y.float() - 0.5)
    errors = ((predictions.corners - corners[:, None]).abs() / (half[:, None] + 0.15)).clamp(max=3).mean((2, 3))
    errors = errors + 1 - _iou(predictions.corners, corners[:, None])

    # Of several clusters on one object, only the largest should be trusted.
    same = (clusters.batch_indices[:, None] == clusters.batch_indices) & (index[:, None] == index) & boxed
    first = overlap >= (same * overlap).amax(1)
    iou = _iou(predictions.best_corners.detach(), corners) * (1 - 0.3 * (2 * turn).sin().abs())
    hit = first * (0.75 * ((iou - 0.2) * 10).clamp(0, 1) + 0.25 * ((iou - 0.4) * 5).clamp(0, 1))
    weight = boxed * (0.3 + 0.7 * first)

    def binary(logits: Tensor, target: Tensor, mask: Tensor) -> Tensor:
        return compute_masked_mean(
            functional.binary_cross_entropy_with_logits(logits, target.float(), reduction="none"), mask
        )

    heading = functional.cross_entropy(
        predictions.headings, functional.normalize(compute_yaw_similarity(box[:, 6], 12), p=1), reduction="none"
    )
    return {
        "vote": 2 * vote,
        "heading": 0.3 * compute_masked_mean(heading * (0.3 + 0.7 * elongation), boxed & first),
        "box": 2 * (torch.lerp(errors[:, 0], errors[:, 1], share_y) * weight).sum() / weight.sum().clamp(min=1),
        "long_side": 0.3 * binary(predictions.along_y, share_y, boxed),
        "right_class": binary(predictions.class_logits, right, known),
        "right_box": binary(predictions.box_logits, hit, boxed),
    }


def _iou(a: Tensor, b: Tensor) -> Tensor:
    """Return the IoU of axis-aligned boxes, given as low and high corners [..., 2, 3]."""
    shared = (torch.minimum(a[..., 1, :], b[..., 1, :]) - torch.maximum(a[..., 0, :], b[..., 0, :])).relu().prod(-1)
    return shared / (a.diff(dim=-2).prod(-1)[..., 0] + b.diff(dim=-2).prod(-1)[..., 0] - shared + 1e-9)
