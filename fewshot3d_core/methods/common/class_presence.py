"""Which classes are present in a frame, and at which points, by a segmenter's probabilities."""

import torch
from torch import Tensor

from fewshot3d_core.runtime.fixed_shapes import select_indices

MAX_CLASSES_PER_FRAME = 32
"""A bank may hold many more."""
_PEAK_FRACTION, _THRESHOLD_RANGE = 0.35, (0.03, 0.3)
_MIN_POINTS = 4


def select_present_classes(probabilities: Tensor) -> Tensor:
    """Return the indices of the most probable classes that have foreground points, from probabilities [M, 1 + K]."""
    by_class = probabilities.T[1:]
    classes = by_class.amax(1).topk(min(len(by_class), MAX_CLASSES_PER_FRAME)).indices
    return classes[select_indices(compute_foreground_mask(by_class.index_select(0, classes)).any(1))]


def compute_foreground_mask(probabilities: Tensor) -> Tensor:
    """Threshold each class's probabilities [B, M]. A class with fewer than _MIN_POINTS such points gets none."""
    mask = probabilities > compute_probability_threshold(probabilities.amax(1, keepdim=True))
    return mask & (mask.sum(1, keepdim=True, dtype=torch.int32) >= _MIN_POINTS)


def compute_probability_threshold(peak: Tensor) -> Tensor:
    """Scale the threshold with a class's `peak` probability, so that a weak class is still found, with a low score."""
    return (_PEAK_FRACTION * peak).clamp(*_THRESHOLD_RANGE)
