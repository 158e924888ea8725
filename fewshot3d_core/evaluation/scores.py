"""Accumulation of comparisons into per-class scores, and their summary over the draws."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from fewshot3d_core.evaluation.comparison import BOX_IOU, MASK_IOU, STRICT_BOX_IOU, ClassComparison
from fewshot3d_core.evaluation.matching import MatchCounts, Overlaps, compute_average_precision, count_matches
from fewshot3d_core.evaluation.metrics import compute_defined_mean

AVERAGED_METRICS = ("mIoU", "maskAP", "mAP25", "mAP50", "F1")
METRICS = (*AVERAGED_METRICS, "precision", "recall", "box_precision", "box_recall")


class ClassScores:
    """The scores of one class over one episode's query frames."""

    def __init__(self, min_score: float, scores_labels: bool) -> None:
        self._min_score, self._scores_labels = min_score, scores_labels
        self._intersection_px = self._union_px = self._true_px = 0
        self._mask_overlaps: list[Overlaps] = []
        self._box_overlaps: list[Overlaps] = []

    def add_comparison(self, comparison: ClassComparison) -> None:
        if self._scores_labels:
            self._intersection_px += int(np.count_nonzero(comparison.predicted_mask & comparison.true_mask))
            self._union_px += int(np.count_nonzero(comparison.predicted_mask | comparison.true_mask))
            self._true_px += int(np.count_nonzero(comparison.true_mask))
        if comparison.mask_overlaps is not None:
            self._mask_overlaps.append(comparison.mask_overlaps)
        if comparison.box_overlaps is not None:
            self._box_overlaps.append(comparison.box_overlaps)

    def count_mask_matches(self) -> MatchCounts:
        return count_matches(self._mask_overlaps, MASK_IOU, self._min_score)

    def count_box_matches(self) -> MatchCounts:
        return count_matches(self._box_overlaps, BOX_IOU, self._min_score)

    def compute_metrics(self) -> dict[str, float]:
        """Return each of AVERAGED_METRICS as a fraction; NaN where the queries have no ground truth for it."""
        return {
            "mIoU": self._intersection_px / self._union_px if self._true_px else math.nan,
            "maskAP": compute_average_precision(self._mask_overlaps, MASK_IOU),
            "mAP25": compute_average_precision(self._box_overlaps, BOX_IOU),
            "mAP50": compute_average_precision(self._box_overlaps, STRICT_BOX_IOU),
            "F1": self.count_box_matches().f1,
        }


def summarize_scores(draws: Sequence[dict[str, ClassScores]]) -> dict[str, Any]:
    """Return the overall metrics in percent, with those of each class and each draw. Undefined metrics are omitted.

    AVERAGED_METRICS are averaged over the classes and then over the draws. Precision and recall pool all counts.
    """
    by_class = defaultdict(list)
    for draw in draws:
        for class_name, scores in draw.items():
            by_class[class_name].append(scores)
    draw_means = [_average_metrics([scores.compute_metrics() for scores in draw.values()]) for draw in draws]
    overall = _average_metrics(draw_means) | _pool_counts([scores for draw in draws for scores in draw.values()])
    classes = {
        class_name: _to_percent(_average_metrics([scores.compute_metrics() for scores in group]) | _pool_counts(group))
        for class_name, group in sorted(by_class.items())
    }
    return {**_to_percent(overall), "classes": classes, "draws": [_to_percent(means) for means in draw_means]}


def _average_metrics(rows: Sequence[dict[str, float]]) -> dict[str, float]:
    return {metric: compute_defined_mean([row[metric] for row in rows]) for metric in AVERAGED_METRICS}


def _pool_counts(group: Sequence[ClassScores]) -> dict[str, float]:
    masks = sum((scores.count_mask_matches() for scores in group), MatchCounts())
    boxes = sum((scores.count_box_matches() for scores in group), MatchCounts())
    return {
        "precision": masks.precision,
        "recall": masks.recall,
        "box_precision": boxes.precision,
        "box_recall": boxes.recall,
    }


def _to_percent(fractions: dict[str, float]) -> dict[str, float]:
    return {metric: round(100 * value, 1) for metric, value in fractions.items() if not math.isnan(value)}
