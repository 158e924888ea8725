"""Mean IoU of point labels and mean average precision of boxes, as fractions from 0 to 1."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from fewshot3d_core.boxes import Box
from fewshot3d_core.evaluation.matching import Overlaps, compute_average_precision
from fewshot3d_core.evaluation.overlap import compute_box_iou


class IouCounter:
    """Accumulates per-class intersections and unions over all scenes, and divides once at the end."""

    def __init__(self, num_classes: int) -> None:
        self.num_classes = num_classes
        self._intersections, self._predicted_counts, self._true_counts = np.zeros((3, num_classes), np.int64)

    def add(self, predicted: ArrayLike, true: ArrayLike) -> None:
        """Count one scene. Points with a negative `true` label are ignored; a prediction out of range is a miss."""
        predictions, targets = np.asarray(predicted), np.asarray(true)
        if predictions.shape != targets.shape:
            raise ValueError(f"predicted has shape {predictions.shape}, but true has shape {targets.shape}")
        predictions, targets = predictions[targets >= 0].astype(np.int64), targets[targets >= 0].astype(np.int64)
        if targets.max(initial=0) >= self.num_classes:
            raise ValueError(f"the true label {targets.max()} is out of range for num_classes={self.num_classes}")
        in_range = (predictions >= 0) & (predictions < self.num_classes)
        self._intersections += np.bincount(targets[predictions == targets], minlength=self.num_classes)
        self._predicted_counts += np.bincount(predictions[in_range], minlength=self.num_classes)
        self._true_counts += np.bincount(targets, minlength=self.num_classes)

    def iou(self) -> np.ndarray:
        """Return the IoU of each class, [num_classes]; NaN for a class with no ground-truth point."""
        unions = self._predicted_counts + self._true_counts - self._intersections
        return np.where(self._true_counts > 0, self._intersections / np.maximum(unions, 1), np.nan)

    def mean_iou(self, labels: Iterable[int] | None = None) -> float:
        """Return the mean IoU over those of `labels` (default: all) that have a ground-truth point, or NaN."""
        return compute_defined_mean(self.iou() if labels is None else self.iou()[list(labels)])


class BoxMatcher:
    """Average precision of oriented boxes as in PASCAL VOC 2010, which the SUN RGB-D and ScanNet benchmarks follow."""

    def __init__(self) -> None:
        self._scenes: dict[Hashable, list[Overlaps]] = defaultdict(list)

    def add(self, found: Iterable[tuple[Hashable, float, Box]], truth: Iterable[tuple[Hashable, Box]]) -> None:
        """Add one scene's (class, score, box) detections and (class, box) objects, in one coordinate frame."""
        detections, objects = list(found), list(truth)
        for name in dict.fromkeys(entry[0] for entry in (*objects, *detections)):
            scored_boxes = [(score, box) for other, score, box in detections if other == name]
            true_boxes = [box for other, box in objects if other == name]
            self._scenes[name].append(compute_box_overlaps(scored_boxes, true_boxes, [False] * len(true_boxes)))

    def average_precision(self, min_iou: float) -> dict[Hashable, float]:
        """Return the average precision of each class that has a ground-truth box."""
        precisions = {name: compute_average_precision(scenes, min_iou) for name, scenes in self._scenes.items()}
        return {name: value for name, value in precisions.items() if not np.isnan(value)}

    def mean_average_precision(self, min_iou: float, classes: Iterable[Hashable] | None = None) -> float:
        """Return the mean over those of `classes` (default: all) that have a ground-truth box, or NaN."""
        precisions = self.average_precision(min_iou)
        names = precisions if classes is None else classes
        return compute_defined_mean([precisions.get(name, np.nan) for name in names])


def compute_box_overlaps(
    scored_boxes: Sequence[tuple[float, Box]], true_boxes: Sequence[Box], hidden: Sequence[bool]
) -> Overlaps:
    """Compute the IoU of each (score, box) detection with each ground-truth box."""
    ious = [compute_box_iou(box, true_box) for _, box in scored_boxes for true_box in true_boxes]
    scores = np.array([score for score, _ in scored_boxes])
    return Overlaps(scores, np.reshape(ious, (len(scored_boxes), len(true_boxes))), np.array(hidden, bool))


def compute_defined_mean(values: ArrayLike) -> float:
    """Return the mean of the `values` that are not NaN, or NaN if there is none."""
    defined = np.asarray(values, float)[~np.isnan(values)]
    return float(defined.mean()) if len(defined) else float("nan")
