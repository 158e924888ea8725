"""Runs a method's slow branch on key frames only, and propagates its result to the frames between them."""

from dataclasses import dataclass, replace

import numpy as np

from fewshot3d_core.bank.fitted import FittedModel
from fewshot3d_core.frame import MIN_POINTS, Frame
from fewshot3d_core.geometry.gravity import compute_aligned_to_output, compute_gravity_alignment
from fewshot3d_core.geometry.transforms import build_yaw_rotation
from fewshot3d_core.model import FewShot3D
from fewshot3d_core.postprocessing import merge_results, upsample_values
from fewshot3d_core.result import NONE, Detection, Result
from fewshot3d_core.stream.correspondence import Correspondences, GridView, match_views, sample_grid_views
from fewshot3d_core.stream.flow import fill_from_nearest

MAX_UNMATCHED_FRACTION, MAX_UNMATCHED_CLASS_FRACTION = 0.15, 0.08
"""Of all valid points, and of each class's matched points: more unmatched ones force a key frame."""


@dataclass(frozen=True, eq=False)
class _SampledFrame:
    views: list[GridView]
    inverse_indices: np.ndarray
    """[N] indices among the views' M points, or M."""
    aligned_to_output: np.ndarray
    shape: tuple[int, ...]

    @classmethod
    def from_frame(cls, frame: Frame) -> "_SampledFrame":
        alignment = compute_gravity_alignment(frame)
        views, inverse_indices = sample_grid_views(frame.with_pose(alignment))
        return cls(views, inverse_indices, compute_aligned_to_output(frame, alignment), frame.shape)


class KeyFrames:
    """The latest key frame of one stream."""

    def __init__(self) -> None:
        self._key_frame: _KeyFrame | None = None
        self._age_s = 0.0

    def detect(
        self, model: FewShot3D, frame: Frame, min_score: float | None, elapsed_s: float, max_age_s: float
    ) -> Result:
        """Return the result of `frame`, which is `elapsed_s` after the previous one. `max_age_s` is `key_frame_s`."""
        fitted, thresholds = model.get_fitted(frame.color is not None), (min_score, model.min_score)
        fast_part, slow_part = fitted.stream_parts
        key_frame, self._key_frame = self._key_frame, None
        self._age_s += elapsed_s
        if slow_part.state is None or elapsed_s >= max_age_s or np.count_nonzero(frame.valid) < MIN_POINTS:
            return model(frame, min_score, fitted=fitted)

        sampled, result = _SampledFrame.from_frame(frame), None
        if key_frame and self._age_s < max_age_s and (key_frame.fitted, key_frame.thresholds) == (fitted, thresholds):
            result = key_frame.propagate(sampled)
        if result is None:
            result = model(frame, min_score, fitted=slow_part)
            key_frame, self._age_s = _KeyFrame(fitted, thresholds, sampled, result), 0.0
        self._key_frame = key_frame
        return result if fast_part.state is None else merge_results(model(frame, min_score, fitted=fast_part), result)


class _KeyFrame:
    """A result, sampled at the M grid points of its frame, with its boxes in the aligned frame."""

    def __init__(
        self, fitted: FittedModel, thresholds: tuple[float | None, float], frame: _SampledFrame, result: Result
    ) -> None:
        self.fitted, self.thresholds, self._views = fitted, thresholds, frame.views
        inputs = _select_representative_inputs(frame)
        self._labels, self._instances, self._confidence = (
            values.take(inputs) for values in (result.labels, result.instances, result.confidence)
        )
        to_aligned = np.linalg.inv(frame.aligned_to_output)
        self._detections = [replace(one, box=one.box.transformed(to_aligned)) for one in result.detections]

    def propagate(self, frame: _SampledFrame) -> Result | None:
        """Return the result for a later frame, or None if too much of that frame has no match in this one."""
        if (matches := match_views(self._views, frame.views)) is None:
            return None
        xyz = np.concatenate([view.xyz.reshape(-1, 3) for view in frame.views])
        valid, labels = ~np.isnan(xyz[:, 0]), self._labels[matches.source_indices]
        unmatched = valid & ~matches.matched
        if unmatched.sum() > MAX_UNMATCHED_FRACTION * valid.sum():
            return None
        for label, count in zip(*np.unique(labels[unmatched], return_counts=True), strict=True):
            if label != NONE and count > MAX_UNMATCHED_CLASS_FRACTION * (matches.matched & (labels == label)).sum() + 1:
                return None

        labels[~matches.matched] = NONE
        instances = np.where(matches.matched, self._instances[matches.source_indices], np.uint16(NONE))
        confidence = self._confidence[matches.source_indices] * matches.matched
        if (detections := self._move_detections(xyz, matches, instances, frame.aligned_to_output)) is None:
            return None
        labels, instances, confidence = (
            upsample_values(values, frame.inverse_indices, fill).reshape(frame.shape)
            for values, fill in ((labels, NONE), (instances, NONE), (confidence, 0))
        )
        return Result(labels, instances, confidence, dict(self.fitted.class_names), detections)

    def _move_detections(
        self, xyz: np.ndarray, matches: Correspondences, instances: np.ndarray, aligned_to_output: np.ndarray
    ) -> list[Detection] | None:
        """Rotate each box with the scene, and translate it with its own points. None if an object has lost them all."""
        if not self._detections:
            return []
        usable = np.flatnonzero(matches.matched & ~np.isnan(matches.source_xyz[:, 0]))
        if not len(usable):
            return None
        before, after, instances = matches.source_xyz[usable], xyz[usable], instances[usable]
        motion, detections = np.eye(4), []
        motion[:3, :3] = build_yaw_rotation(_estimate_yaw(before, after))
        shifts = after - before @ motion[:3, :3].T
        for index, detection in enumerate(self._detections):
            own_shifts = shifts[instances == index]
            if not len(own_shifts) and (self._instances == index).any():
                return None
            motion[:3, 3] = np.median(own_shifts if len(own_shifts) else shifts, 0)
            detections.append(replace(detection, box=detection.box.transformed(aligned_to_output @ motion)))
        return detections


def _select_representative_inputs(frame: _SampledFrame) -> np.ndarray:
    """Return one input index for each grid point [M]. A point with no input of its own takes its nearest point's."""
    sizes = [view.log_ranges.size for view in frame.views]
    inputs = np.full(sum(sizes) + 1, -1, np.int32)
    inputs[frame.inverse_indices] = np.arange(len(frame.inverse_indices), dtype=np.int32)
    grids = (
        part.reshape(view.log_ranges.shape)
        for part, view in zip(np.split(inputs, np.cumsum(sizes))[:-1], frame.views, strict=True)
    )
    return np.concatenate([fill_from_nearest(grid, grid < 0).ravel() for grid in grids])


def _estimate_yaw(before: np.ndarray, after: np.ndarray) -> float:
    """Return the least-squares rotation about z from points `before` [P, 3] to `after` [P, 3]."""
    (xx, xy), (yx, yy) = (before[:, :2] - before[:, :2].mean(0)).T @ (after[:, :2] - after[:, :2].mean(0))
    return float(np.arctan2(xy - yx, xx + yy))
