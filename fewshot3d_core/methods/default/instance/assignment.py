"""Turns matched proposals into detections: each input point belongs to at most one, and lies in its box."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from fewshot3d_core.frame import Frame
from fewshot3d_core.methods.default.instance.box_orientation import Boxes
from fewshot3d_core.methods.default.instance.candidates import Masks
from fewshot3d_core.methods.prediction import BACKGROUND, Prediction, Proposal, Segmentation

_MIN_FREE_FRACTION = 0.6
"""A mask of which less is left by better ones is another hypothesis of their objects."""
_MIN_POINT_COUNT = 5
_NO_OWNER = 255
BOX_TOLERANCE_M, BOX_TOLERANCE_PER_M = 0.003, 0.003
"""Sensor noise: how far a detection's point may lie outside its box is the first plus the second times the range."""


def suppress_overlaps(masks: Masks) -> list[int]:
    """Return the indices of the `masks`, which are best first, that the kept ones before them leave mostly free."""
    shared = (masks.values @ masks.values.T).numpy()
    covered, kept = np.zeros(len(shared)), []
    for index, row in enumerate(shared):
        if covered[index] < (1 - _MIN_FREE_FRACTION) * row[index]:
            covered += row
            kept.append(index)
    return kept


def rasterize_masks(masks: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """The first of the uint8 `masks` on each flat pixel at `shape`, plus an entry for inputs outside the view."""
    owners = np.full(shape[0] * shape[1] + 1, _NO_OWNER, np.uint8)
    for index in reversed(range(len(masks))):
        owners[:-1][cv2.resize(masks[index], shape[::-1]).ravel() > 127] = index
    return owners


def find_owned_points(frame: Frame, owner_of_input: np.ndarray, boxes: Boxes) -> list[np.ndarray]:
    """For each box, the flat indices of the inputs that its mask owns and that lie inside it."""
    assert frame.pose is not None
    center, size, rotation = (values.numpy() for values in boxes)
    indices = np.flatnonzero(owner_of_input != _NO_OWNER)
    owners, points, owned = owner_of_input[indices], _gather_points(frame, indices), []
    to_local = (rotation.transpose(0, 2, 1) @ frame.pose[:3, :3]).astype(np.float32)
    centers = (center[:, None] @ rotation).astype(np.float32)
    tolerances = BOX_TOLERANCE_M + BOX_TOLERANCE_PER_M * np.linalg.norm(center, axis=1, keepdims=True)
    for index, limit in enumerate((size / 2 + tolerances).astype(np.float32)):
        own = np.flatnonzero(owners == index)
        x, y, z = np.abs(to_local[index] @ points.take(own, 1) - centers[index].T) <= limit[:, None]
        owned.append(indices[own[x & y & z]])
    return owned


def build_prediction(detections: Sequence[Proposal], input_count: int, label_min_score: float) -> Prediction:
    """Merge the views' `detections`, whose `point_indices` are inputs, into a segmentation with one point for each."""
    inverse_indices, kept = np.full(input_count, len(detections), np.int32), list[Proposal]()
    class_indices, confidence = np.full(len(detections), BACKGROUND), np.zeros(len(detections), np.float32)
    for index, detection in enumerate(sorted(detections, key=lambda detection: -detection.score)):
        points = np.asarray(detection.point_indices)
        free = points[inverse_indices[points] == len(detections)]
        if len(free) >= max(_MIN_FREE_FRACTION * len(points), _MIN_POINT_COUNT):
            inverse_indices[free], class_indices[index], confidence[index] = (
                index,
                detection.class_index,
                detection.score,
            )
            kept.append(replace(detection, point_indices=np.array([index])))
    return Prediction(kept, Segmentation(class_indices, confidence, inverse_indices, label_min_score))


def _gather_points(frame: Frame, indices: np.ndarray) -> np.ndarray:
    """Float32 [3, M] in the sensor's frame at flat input `indices`; NaN for holes."""
    if frame.depth is None or frame.intrinsics is None:
        return np.ascontiguousarray(frame.xyz.reshape(-1, 3).take(indices, 0).T)
    (fx, _, cx), (_, fy, cy) = frame.intrinsics[:2].tolist()
    depth, rows = frame.depth.take(indices), indices // frame.depth.shape[1]
    depth[depth == 0] = np.nan
    columns = (indices - rows * frame.depth.shape[1]).astype(np.float32)
    return np.stack([(columns - cx) * depth / fx, (rows.astype(np.float32) - cy) * depth / fy, depth])
