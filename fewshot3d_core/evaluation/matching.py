"""Assignment of detections to ground-truth objects, and the precision and recall that follow from it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

FALSE_POSITIVE, IGNORED = -1, -2
_MIN_IGNORED_IOU = 0.1


@dataclass(frozen=True, eq=False)
class Overlaps:
    """One class in one scene: D detections against G ground-truth objects, by box IoU or by mask IoU."""

    scores: np.ndarray
    """[D]."""
    ious: np.ndarray
    """[D, G]."""
    hidden: np.ndarray
    """[G] bool: objects that count neither as found nor as missed."""

    def match_detections(self, min_iou: float) -> np.ndarray:
        """Return [D]: the index of each detection's object, FALSE_POSITIVE, or IGNORED for one on a hidden object.

        As in PASCAL VOC, a detection can match only the object with which it has the highest IoU, and an object
        matches only the highest-scoring such detection that reaches `min_iou`.
        """
        matches = np.full(len(self.scores), FALSE_POSITIVE)
        if not self.ious.size:
            return matches
        for index in np.argsort(-self.scores, kind="stable"):
            closest = self.ious[index].argmax()
            if self.hidden[closest] and self.ious[index, closest] >= _MIN_IGNORED_IOU:
                matches[index] = IGNORED
            elif self.ious[index, closest] >= min_iou and closest not in matches:
                matches[index] = closest
        return matches


@dataclass(frozen=True)
class MatchCounts:
    """Counts at one score threshold. A ratio whose denominator is 0 is NaN."""

    true_positives: int = 0
    detections: int = 0
    objects: int = 0

    def __add__(self, other: "MatchCounts") -> "MatchCounts":
        return MatchCounts(
            self.true_positives + other.true_positives, self.detections + other.detections, self.objects + other.objects
        )

    @property
    def precision(self) -> float:
        return self.true_positives / self.detections if self.detections else math.nan

    @property
    def recall(self) -> float:
        return self.true_positives / self.objects if self.objects else math.nan

    @property
    def f1(self) -> float:
        """NaN without objects, like the average precision."""
        return 2 * self.true_positives / (self.detections + self.objects) if self.objects else math.nan


def count_matches(scenes: Sequence[Overlaps], min_iou: float, min_score: float) -> MatchCounts:
    """Count the detections that reach `min_score`, the true positives among them, and the objects."""
    scores, is_true_positive = _rank_detections(scenes, min_iou)
    accepted = is_true_positive[scores >= min_score]
    return MatchCounts(int(accepted.sum()), len(accepted), _count_objects(scenes))


def compute_average_precision(scenes: Sequence[Overlaps], min_iou: float) -> float:
    """Return the area under the interpolated precision-recall curve, or NaN if `scenes` hold no object."""
    if not (object_count := _count_objects(scenes)):
        return math.nan
    is_true_positive = _rank_detections(scenes, min_iou)[1]
    precision = np.cumsum(is_true_positive) / np.arange(1, len(is_true_positive) + 1)
    return float(np.maximum.accumulate(precision[::-1])[::-1][is_true_positive].sum() / object_count)


def _rank_detections(scenes: Sequence[Overlaps], min_iou: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the scores of all detections that are not ignored, descending, and whether each is a true positive."""
    scores = np.concatenate([[], *(scene.scores for scene in scenes)])
    matches = np.concatenate([[], *(scene.match_detections(min_iou) for scene in scenes)])
    order = np.argsort(-scores, kind="stable")
    order = order[matches[order] != IGNORED]
    return scores[order], matches[order] >= 0


def _count_objects(scenes: Sequence[Overlaps]) -> int:
    return sum(int(np.count_nonzero(~scene.hidden)) for scene in scenes)
