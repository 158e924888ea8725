"""Comparison of one frame's result with its ground truth, class by class."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fewshot3d_core.checks import check_class_name
from fewshot3d_core.datasets.frame_folder import NO_LABEL
from fewshot3d_core.evaluation.episodes import Target
from fewshot3d_core.evaluation.matching import Overlaps
from fewshot3d_core.evaluation.metrics import compute_box_overlaps
from fewshot3d_core.evaluation.samples import Sample, TrueObject
from fewshot3d_core.result import NONE, Detection, Result

MASK_IOU, BOX_IOU, STRICT_BOX_IOU = 0.5, 0.25, 0.5

# Areas are in pixels of a 640x480 image, and scale with the image.
_REFERENCE_AREA_PX = 640 * 480
_MIN_INSTANCE_AREA_PX = 200
_MIN_UNANNOTATED_AREA_PX = 3000


@dataclass(frozen=True, eq=False)
class ClassComparison:
    """One class in one frame. Masks are [H, W] bool; overlaps are None where that target is not scored."""

    class_name: str
    predicted_mask: np.ndarray
    true_mask: np.ndarray
    detections: list[Detection]
    detection_masks: list[np.ndarray]
    mask_objects: list[TrueObject]
    """The columns of `mask_overlaps`."""
    mask_overlaps: Overlaps | None
    box_objects: list[TrueObject]
    """The columns of `box_overlaps`."""
    box_overlaps: Overlaps | None


def compare_result(
    result: Result, sample: Sample, class_indices: dict[str, int], targets: Collection[Target]
) -> Iterator[ClassComparison]:
    """Compare each class of `class_indices`, which maps its name to its value in `sample.labels`."""
    is_labeled, area_scale = sample.labels != NO_LABEL, sample.labels.size / _REFERENCE_AREA_PX
    labels = np.where(is_labeled, sample.to_stored_layout(result.labels, NONE), NONE)
    instances = np.where(is_labeled, sample.to_stored_layout(result.instances, NONE), NONE)
    objects = sample.read_objects()
    for class_name, class_index in class_indices.items():
        model_labels = [label for label, name in result.class_names.items() if check_class_name(name) == class_name]
        indices = [index for index, detection in enumerate(result.detections) if detection.label in model_labels]
        detections, masks = [result.detections[index] for index in indices], [instances == index for index in indices]
        true_mask = sample.labels == class_index
        mask_objects = [entry for entry in objects if entry.class_name == class_name and entry.mask is not None]
        box_objects = [entry for entry in objects if entry.class_name == class_name and entry.box is not None]

        mask_overlaps = box_overlaps = None
        if "instances" in targets and sample.has_instances:
            mask_overlaps = _compute_mask_overlaps(detections, masks, mask_objects, _MIN_INSTANCE_AREA_PX * area_scale)
        # A class that is clearly visible but has no box is an annotation gap: its detections are not false positives.
        is_annotated = box_objects or np.count_nonzero(true_mask) < _MIN_UNANNOTATED_AREA_PX * area_scale
        if "boxes" in targets and sample.has_boxes and is_annotated:
            box_overlaps = compute_box_overlaps(
                [(detection.score, detection.box) for detection in detections],
                [entry.box for entry in box_objects if entry.box is not None],
                [entry.hidden for entry in box_objects],
            )
        yield ClassComparison(
            class_name=class_name,
            predicted_mask=np.isin(labels, model_labels),
            true_mask=true_mask,
            detections=detections,
            detection_masks=masks,
            mask_objects=mask_objects,
            mask_overlaps=mask_overlaps,
            box_objects=box_objects,
            box_overlaps=box_overlaps,
        )


def _compute_mask_overlaps(
    detections: Sequence[Detection], masks: Sequence[np.ndarray], objects: Sequence[TrueObject], min_area_px: float
) -> Overlaps:
    """Compute the mask IoU of each detection with each object. Objects under `min_area_px` count as hidden."""
    true_masks = [entry.mask for entry in objects if entry.mask is not None]
    ious = [np.count_nonzero(a & b) / (np.count_nonzero(a | b) or 1) for a in masks for b in true_masks]
    is_small = np.array([np.count_nonzero(mask) < min_area_px for mask in true_masks], bool)
    hidden = is_small | np.array([entry.hidden for entry in objects], bool)
    scores = np.array([detection.score for detection in detections])
    return Overlaps(scores, np.reshape(ious, (len(masks), len(true_masks))), hidden)
