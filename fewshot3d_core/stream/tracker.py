"""Associates detections across frames, so that each object keeps one id."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import linear_sum_assignment

from fewshot3d_core.boxes import Box
from fewshot3d_core.result import NONE, Detection
from fewshot3d_core.stream.smoothing import align_box_axes, smooth_box

_GATE_DIAGONALS = 0.75
"""The maximum distance from a track to its detection, in box diagonals, before motion is added."""
_MAX_SPEED_M_PER_S, _MAX_STEP_M = 1.5, 0.3
"""Limits on the motion of an object, or of the sensor, between two frames."""
_MAX_SIZE_RATIO, _SIZE_TOLERANCE_M = 1.5, 0.02
"""The largest ratio between a detection's and its track's sorted extents, after the tolerance is added to both."""
_MIN_SCORE_RATIO = 0.6
"""A detection is another object if it scores less than this fraction of the track's filtered score."""
_DIAGONALS_PER_SCORE = 0.5
_VELOCITY_TIME_CONSTANT_S = 0.5
_UNPOSED_TIME_CONSTANT_S = 0.3
"""Without a pose the sensor may have moved, so the weight of a previous box decays on this time scale."""
_FORBIDDEN_COST = 1e9
_Z_AXIS = np.array([0.0, 0.0, 1.0])


@dataclass(frozen=True)
class Track(Detection):
    """A detection with an id and a smoothed box. The score is that of the latest detection."""

    id: int
    """Below NONE. An id is reused only after all others have been used."""
    unseen_s: float = 0.0
    """The time since the latest detection; 0 if this frame shows the object."""


@dataclass(eq=False)
class _TrackState:
    id: int
    detection: Detection
    """The latest one, unfiltered."""
    box: Box
    filtered_score: float
    velocity: np.ndarray = field(default_factory=lambda: np.zeros(3))
    unseen_s: float = 0.0

    def update(self, detection: Detection, smoothing: float, has_pose: bool, up: np.ndarray) -> None:
        velocity = (detection.box.center - self.detection.box.center) / self.unseen_s
        self.velocity += (velocity - self.velocity) * -math.expm1(-self.unseen_s / _VELOCITY_TIME_CONSTANT_S)
        decay = 1.0 if has_pose else math.exp(-((self.unseen_s / _UNPOSED_TIME_CONSTANT_S) ** 2))
        self.box = smooth_box(self.box, detection.box, decay * smoothing, up)
        self.filtered_score += (detection.score - self.filtered_score) * (1 - smoothing)
        self.detection, self.unseen_s = detection, 0.0

    def to_track(self) -> Track:
        return Track(self.detection.name, self.detection.label, self.detection.score, self.box, self.id, self.unseen_s)


class Tracker:
    """A track keeps its label: a detection of another class always starts a new one."""

    def __init__(self) -> None:
        self._states: list[_TrackState] = []
        self._last_id = -1

    def update(
        self,
        detections: Sequence[Detection],
        elapsed_s: float,
        smoothing: float,
        max_unseen_s: float,
        has_pose: bool = True,
        up: np.ndarray = _Z_AXIS,
    ) -> list[Track]:
        """Return one track for each detection, in their order, followed by the unseen tracks.

        `elapsed_s` must be positive. `up` is a unit vector in the frame of the boxes.
        """
        self._states = [s for s in self._states if not s.unseen_s or s.unseen_s + elapsed_s <= max_unseen_s]
        for state in self._states:
            state.unseen_s += elapsed_s
        matches = self._associate(detections, elapsed_s)
        for index, state in matches.items():
            state.update(detections[index], smoothing, has_pose, up)
        seen = [matches.get(index) or self._start_track(detection, up) for index, detection in enumerate(detections)]
        self._states = seen + [state for state in self._states if 0 < state.unseen_s <= max_unseen_s]
        return [state.to_track() for state in self._states]

    def reset(self) -> None:
        """Drop all tracks. The sequence of ids continues."""
        self._states = []

    def _start_track(self, detection: Detection, up: np.ndarray) -> _TrackState:
        used_ids = {state.id for state in self._states}
        self._last_id = (self._last_id + 1) % NONE
        while self._last_id in used_ids:
            self._last_id = (self._last_id + 1) % NONE
        box = align_box_axes(detection.box, detection.box, up)
        self._states.append(_TrackState(self._last_id, detection, box, detection.score))
        return self._states[-1]

    def _associate(self, detections: Sequence[Detection], elapsed_s: float) -> dict[int, _TrackState]:
        """Return the matched tracks by detection index. With squared distances, a shift of the scene swaps no ids."""
        if not detections or not self._states:
            return {}
        centers = np.array([detection.box.center for detection in detections])[:, None]
        diagonals = np.linalg.norm([detection.box.size for detection in detections], axis=1)[:, None]
        track_diagonals = np.linalg.norm([state.box.size for state in self._states], axis=1)
        previous = np.array([state.detection.box.center for state in self._states])
        predicted = previous + [state.velocity * state.unseen_s for state in self._states]
        to_previous, to_predicted = (np.linalg.norm(centers - targets, axis=2) for targets in (previous, predicted))

        step_m = min(_MAX_SPEED_M_PER_S * elapsed_s, _MAX_STEP_M)
        gates_m = _GATE_DIAGONALS * np.maximum(diagonals, track_diagonals) + step_m
        is_allowed = (np.minimum(to_previous, to_predicted) < gates_m) & _find_similar_pairs(detections, self._states)
        # The score breaks ties between tracks at one position, such as an object's and a false detection's.
        score_steps = np.subtract.outer([d.score for d in detections], [s.filtered_score for s in self._states])
        distances_m = np.hypot(to_predicted, _DIAGONALS_PER_SCORE * diagonals * score_steps)
        # No match costs as much as the farthest one, so a new object cannot shift the ids of a row of objects.
        costs = np.where(is_allowed, np.minimum(distances_m, 0.99 * gates_m) ** 2, _FORBIDDEN_COST)
        no_match_costs = np.where(np.eye(len(detections)), (_GATE_DIAGONALS * diagonals + step_m) ** 2, _FORBIDDEN_COST)
        rows, columns = linear_sum_assignment(np.hstack([costs, no_match_costs]))
        pairs = zip(rows.tolist(), columns.tolist(), strict=True)
        return {row: self._states[column] for row, column in pairs if column < len(self._states)}


def _find_similar_pairs(detections: Sequence[Detection], states: Sequence[_TrackState]) -> np.ndarray:
    """Return [D, T] whether a detection agrees with a track in label, score and size, at any rotation."""
    has_label = np.equal.outer([one.label for one in detections], [state.detection.label for state in states])
    min_scores = [_MIN_SCORE_RATIO * state.filtered_score for state in states]
    has_score = np.greater_equal.outer([one.score for one in detections], min_scores)
    extents = np.sort([one.box.size for one in detections])[:, None] + _SIZE_TOLERANCE_M
    track_extents = np.sort([state.box.size for state in states]) + _SIZE_TOLERANCE_M
    has_size = np.abs(np.log(extents / track_extents)).max(2) <= math.log(_MAX_SIZE_RATIO)
    return np.asarray(has_label & has_score & has_size)
