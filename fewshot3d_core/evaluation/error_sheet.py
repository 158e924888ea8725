"""Collection and rendering of an evaluation's worst errors."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from fewshot3d_core.boxes import Box
from fewshot3d_core.drawing import build_contact_sheet, draw_overlay
from fewshot3d_core.evaluation.comparison import BOX_IOU, MASK_IOU, ClassComparison
from fewshot3d_core.evaluation.matching import FALSE_POSITIVE
from fewshot3d_core.evaluation.samples import Sample
from fewshot3d_core.result import NONE

ERRORS_PER_KIND = 12
# Labels that `get_label_color` draws in green, red and yellow.
TRUE_LABEL, PREDICTED_LABEL, BOTH_LABEL = 1, 15, 4


@dataclass(frozen=True, eq=False)
class ErrorRecord:
    """A false positive, a false negative, or one class's mislabeled pixels in one frame."""

    kind: str
    class_name: str
    frame_name: str
    severity: float
    """The score of a false positive; otherwise an area in pixels."""
    predicted_mask: np.ndarray
    true_mask: np.ndarray
    predicted_box: Box | None = None
    true_box: Box | None = None


class ErrorSheet:
    """Keeps the ERRORS_PER_KIND most severe errors of each kind, at most one for each class in each frame."""

    def __init__(self) -> None:
        self._errors: dict[str, list[ErrorRecord]] = defaultdict(list)

    def add_comparison(self, frame_name: str, comparison: ClassComparison, min_score: float) -> None:
        for error in _find_errors(frame_name, comparison, min_score):
            worst: dict[tuple[str, str], ErrorRecord] = {}
            for record in sorted([*self._errors[error.kind], error], key=lambda record: -record.severity):
                worst.setdefault((record.frame_name, record.class_name), record)
            self._errors[error.kind] = list(worst.values())[:ERRORS_PER_KIND]

    def list_errors(self) -> list[ErrorRecord]:
        """Return the errors grouped by kind, in descending severity."""
        return [error for kind in sorted(self._errors) for error in self._errors[kind]]

    def render_image(self, read_sample: Callable[[str], Sample]) -> np.ndarray:
        """Render one captioned tile for each error, or one empty tile if there is none."""
        tiles = [_render_tile(error, read_sample(error.frame_name)) for error in self.list_errors()]
        return build_contact_sheet(tiles or [(np.zeros((1, 1, 3), np.uint8), ["no errors"])])


def _find_errors(frame_name: str, comparison: ClassComparison, min_score: float) -> Iterator[ErrorRecord]:
    """Yield detection errors by mask IoU, or by box IoU without instances; with neither, yield the label error."""
    class_name, true_mask, predicted_mask = comparison.class_name, comparison.true_mask, comparison.predicted_mask
    overlaps, objects, min_iou = comparison.mask_overlaps, comparison.mask_objects, MASK_IOU
    if overlaps is None:
        overlaps, objects, min_iou = comparison.box_overlaps, comparison.box_objects, BOX_IOU
    if overlaps is None:
        if area_px := int(np.count_nonzero(true_mask != predicted_mask)):
            yield ErrorRecord("mislabeled", class_name, frame_name, area_px, predicted_mask, true_mask)
        return
    matches, is_accepted = overlaps.match_detections(min_iou), overlaps.scores >= min_score
    for index in np.flatnonzero(is_accepted & (matches == FALSE_POSITIVE)):
        detection, mask = comparison.detections[index], comparison.detection_masks[index]
        yield ErrorRecord("false positive", class_name, frame_name, detection.score, mask, true_mask, detection.box)
    for index in np.setdiff1d(np.flatnonzero(~overlaps.hidden), matches[is_accepted]):
        missed = objects[index]
        mask = true_mask if missed.mask is None else missed.mask
        area_px, predicted = int(mask.sum()), predicted_mask & (mask | ~true_mask)  # Omit the class's other objects.
        yield ErrorRecord("false negative", class_name, frame_name, area_px, predicted, mask, None, missed.box)


def _render_tile(error: ErrorRecord, sample: Sample) -> tuple[np.ndarray, list[str]]:
    predicted, true = error.predicted_mask, error.true_mask
    labels = np.select([predicted & true, predicted, true], [BOTH_LABEL, PREDICTED_LABEL, TRUE_LABEL], NONE)
    boxes = [(PREDICTED_LABEL, error.predicted_box), (TRUE_LABEL, error.true_box)]
    frame = sample.build_stored_frame()
    image = draw_overlay(frame, labels.astype(np.uint16), [(label, box) for label, box in boxes if box], crop=True)
    severity = f"{error.severity:.2f}" if error.kind == "false positive" else f"{error.severity:.0f} px"
    return image, [f"{error.kind}, {severity}", f"{error.frame_name}: {error.class_name}"]
