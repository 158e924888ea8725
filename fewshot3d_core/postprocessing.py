"""From predictions to a `Result`: thresholding, non-maximum suppression, upsampling to the inputs, and merging."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch

from fewshot3d_core.frame import Frame
from fewshot3d_core.geometry.overlap import non_max_suppression
from fewshot3d_core.methods.prediction import BACKGROUND, Prediction, Proposal, Segmentation
from fewshot3d_core.result import NONE, Detection, Result


def build_empty_result(frame: Frame, class_names: dict[int, str]) -> Result:
    """Return a result with no labels and no detections."""
    labels = np.full(frame.shape, NONE, np.uint16)
    return Result(labels, labels.copy(), np.zeros(frame.shape, np.float32), dict(class_names), [])


def select_proposals(proposals: Sequence[Proposal], min_score: float, max_iou: float | None) -> list[Proposal]:
    """Apply `min_score`, then non-maximum suppression within each class. Return the rest by descending score."""
    by_class = defaultdict(list)
    for proposal in proposals:
        if proposal.score >= min_score:
            by_class[proposal.class_index].append(proposal)
    selected = []
    for group in by_class.values():
        if max_iou is not None:
            kept = non_max_suppression([one.box for one in group], [one.score for one in group], max_iou)
            group = [group[index] for index in kept]
        selected += group
    return sorted(selected, key=lambda proposal: -proposal.score)


def build_result(
    frame: Frame,
    prediction: Prediction,
    class_names: dict[int, str],
    *,
    min_score: float,
    label_min_score: float,
    aligned_to_output: np.ndarray,
) -> Result:
    """Build the result of one prediction for an aligned `frame`.

    Without a segmentation, the boxes that reach `label_min_score` label their points, whatever `min_score` is.
    """
    if (segmentation := prediction.segmentation) is None:
        proposals = select_proposals(prediction.proposals, min(min_score, label_min_score), prediction.max_iou)
        xyz = frame.posed_xyz().reshape(-1, 3)
        members = [proposal.box.find_inside_indices(xyz) for proposal in proposals]
        segmentation = _label_box_points(len(xyz), proposals, members, label_min_score)
        proposals = [proposal for proposal in proposals if proposal.score >= min_score]
    else:
        proposals = select_proposals(prediction.proposals, min_score, prediction.max_iou)
        members = [np.asarray(proposal.point_indices) for proposal in proposals]

    label_by_class = np.array([*class_names, NONE], np.uint16)
    instances, detections = np.full(len(segmentation.class_indices), NONE, np.uint16), []
    for index, (proposal, points) in enumerate(zip(proposals, members, strict=False)):
        points = points[instances[points] == NONE]
        instances[points[segmentation.class_indices[points] == proposal.class_index]] = index
        label = int(label_by_class[proposal.class_index])
        box = proposal.box.transformed(aligned_to_output)
        detections.append(Detection(class_names[label], label, proposal.score, box))

    is_labeled = segmentation.confidence >= segmentation.min_confidence
    labels, input_instances, confidence = (
        upsample_values(values, segmentation.inverse_indices, fill).reshape(frame.shape)
        for values, fill in (
            (label_by_class[np.where(is_labeled, segmentation.class_indices, BACKGROUND)], NONE),
            (instances, NONE),
            (segmentation.confidence * is_labeled, 0),
        )
    )
    return Result(labels, input_instances, confidence, dict(class_names), detections)


def upsample_values(values: np.ndarray, inverse_indices: np.ndarray | None, fill: float) -> np.ndarray:
    """Return `values` [M] at `inverse_indices` [N], with `fill` for the index M. None is the identity mapping."""
    if inverse_indices is None:
        return values
    # torch indexes by int32 without converting the indices, but has no such kernel for unsigned values.
    table = torch.from_numpy(np.append(values, values.dtype.type(fill)).view(f"i{values.itemsize}"))
    return table.index_select(0, torch.from_numpy(inverse_indices)).numpy().view(values.dtype)


def merge_results(first: Result, second: Result) -> Result:
    """Merge two branches' results for one frame. `first` has priority at the inputs that it labels.

    Of two detections that share most of their points, only `first`'s is kept if its points have a label, and otherwise
    only `second`'s.
    """
    owned = np.flatnonzero((first.labels != NONE) | (first.instances != NONE))
    is_labeled, first_count = first.labels.take(owned) != NONE, len(first.detections)
    detections = [*first.detections, *second.detections]
    is_kept = _find_distinct_detections(first, second, owned, is_labeled)
    order = sorted(np.flatnonzero(is_kept), key=lambda index: -detections[index].score)
    new_indices = np.full(len(detections) + 1, NONE, np.uint16)
    new_indices[order] = np.arange(len(order))

    labels, confidence = second.labels.copy(), second.confidence.copy()
    instances = new_indices[first_count:].take(second.instances, mode="clip")
    labeled, claimed = owned[is_labeled], owned[is_labeled | (instances.take(owned) == NONE)]
    labels.put(labeled, first.labels.take(labeled))
    confidence.put(labeled, first.confidence.take(labeled))
    first_indices = np.append(new_indices[:first_count], np.uint16(NONE))
    instances.put(claimed, first_indices.take(first.instances.take(claimed), mode="clip"))
    return Result(labels, instances, confidence, first.class_names, [detections[index] for index in order])


def _find_distinct_detections(first: Result, second: Result, owned: np.ndarray, is_labeled: np.ndarray) -> np.ndarray:
    """Which detections of `first`, then of `second`, `merge_results` keeps. `owned` are the inputs of `first`'s."""
    is_kept = np.ones(len(first.detections) + len(second.detections), bool)
    own, other = first.instances.take(owned), second.instances.take(owned)
    for index in np.unique(other[other != NONE]):
        shared_counts = np.bincount(own[(other == index) & (own != NONE)], minlength=1)
        best = shared_counts.argmax()
        if 2 * shared_counts[best] > np.count_nonzero(second.instances == index):
            is_kept[len(first.detections) + int(index) if is_labeled[own == best].any() else best] = False
    return is_kept


def _label_box_points(
    point_count: int, proposals: Sequence[Proposal], members: Sequence[np.ndarray], min_score: float
) -> Segmentation:
    """Give each point the class and score of the best proposal that contains it and reaches `min_score`."""
    class_indices, confidence = np.full(point_count, BACKGROUND), np.zeros(point_count, np.float32)
    for proposal, points in reversed(list(zip(proposals, members, strict=True))):
        if proposal.score >= min_score:
            class_indices[points], confidence[points] = proposal.class_index, proposal.score
    return Segmentation(class_indices, confidence)
