"""`Stream`: detection and tracking on one sensor's frames, in time order."""

from dataclasses import dataclass, replace

import numpy as np

from fewshot3d_core.checks import check_finite_array, normalize_class_name
from fewshot3d_core.frame import MIN_POINTS, Frame
from fewshot3d_core.geometry.gravity import compute_alignment_from_up, estimate_up
from fewshot3d_core.model import FewShot3D
from fewshot3d_core.result import NONE, Result
from fewshot3d_core.stream.key_frames import KeyFrames
from fewshot3d_core.stream.settings import StreamSettings
from fewshot3d_core.stream.smoothing import GravityFilter
from fewshot3d_core.stream.stamps import RecentStamps
from fewshot3d_core.stream.tracker import Track, Tracker
from fewshot3d_core.stream.workspace import Workspace


@dataclass(frozen=True, eq=False)
class StreamResult(Result):
    """`instances` are still indices into `detections`; `track_ids()` has the ids."""

    detections: list[Track]  # type: ignore[assignment]
    frame: Frame
    """The input, with holes outside the workspace."""
    level: np.ndarray | None
    """For a frame with no pose, the rotation that put z up, as a 4x4."""

    def track_ids(self) -> np.ndarray:
        """Return the uint16 track id of each pixel or point, or NONE."""
        ids = np.array([*(track.id for track in self.detections), NONE], np.uint16)
        return ids.take(self.instances, mode="clip")


class Stream:
    """The state that spans one sensor's frames. It is not thread-safe; several streams may share a model."""

    def __init__(self, model: FewShot3D, settings: StreamSettings | None = None) -> None:
        self.model = model
        self.settings = settings or StreamSettings()
        """It may be replaced at any time."""
        self._tracker, self._gravity_filter = Tracker(), GravityFilter()
        self._key_frames = KeyFrames()
        self._stamps = RecentStamps()
        self._has_pose = False

    def __call__(self, frame: Frame, stamp_s: float, workspace: Workspace | None = None) -> StreamResult:
        """Detect and track the taught objects in `frame`, which was captured at `stamp_s` seconds."""
        if not isinstance(frame, Frame):
            raise ValueError(f"frame must be a Frame, not a {type(frame).__name__}")
        settings = self.settings
        elapsed_s = self._advance_time(float(check_finite_array(stamp_s, "stamp_s", ())), frame.pose is not None)
        if not settings.tracking:
            self._tracker, self._gravity_filter = Tracker(), GravityFilter()

        # Up comes from the whole frame: the workspace may hold no floor and no wall.
        level = None
        if frame.pose is None and np.count_nonzero(frame.valid) >= MIN_POINTS:
            level = compute_alignment_from_up(self._gravity_filter.update(estimate_up(frame), elapsed_s))
        frame = (workspace or Workspace()).crop(frame, settings.min_range_m, settings.max_range_m)
        aligned = frame if level is None else frame.with_pose(level)
        # A GPU has time to run every branch on every frame.
        max_age_s = settings.key_frame_s if settings.tracking and self.model.device.type == "cpu" else 0.0
        result = self._key_frames.detect(self.model, aligned, settings.min_score, elapsed_s, max_age_s)
        detections = result.detections
        if level is not None:
            detections = [replace(detection, box=detection.box.transformed(level.T)) for detection in detections]

        up = (np.eye(4) if level is None else level)[2, :3]
        smoothing, max_unseen_s = settings.smoothing, settings.max_unseen_s
        tracks = self._tracker.update(detections, elapsed_s, smoothing, max_unseen_s, self._has_pose, up)
        tracks = [t for t in tracks if not t.unseen_s or (settings.report_unseen and t.label in result.class_names)]
        tracked = StreamResult(
            result.labels, result.instances, result.confidence, result.class_names, tracks, frame, level
        )
        return _filter_classes(tracked, settings.classes) if settings.classes else tracked

    def reset(self) -> None:
        """Drop the tracks, the filtered up vector and the key frame. The sequence of ids continues."""
        self._tracker.reset()
        self._gravity_filter, self._key_frames = GravityFilter(), KeyFrames()

    def _advance_time(self, stamp_s: float, has_pose: bool) -> float:
        """Return the time since the previous frame. Reset if time has jumped back, or a pose is gained or lost."""
        self._stamps.add_stamp(stamp_s)
        if self._stamps.has_jumped_back or has_pose != self._has_pose:
            self.reset()
        self._has_pose = has_pose
        return self._stamps.elapsed_s


def _filter_classes(result: StreamResult, names: tuple[str, ...]) -> StreamResult:
    """Return `result` with the classes not in `names` as background. Its arrays are modified in place."""
    is_selected = np.zeros(NONE + 1, bool)
    normalized = set(map(normalize_class_name, names))
    is_selected[[label for label, name in result.class_names.items() if normalize_class_name(name) in normalized]] = (
        True
    )
    kept = [index for index, track in enumerate(result.detections) if is_selected[track.label]]
    new_indices = np.full(len(result.detections) + 1, NONE, np.uint16)
    new_indices[kept] = range(len(kept))

    labeled = np.flatnonzero(result.labels != NONE)
    others = labeled[~is_selected[result.labels.take(labeled)]]
    result.instances.put(labeled, new_indices.take(result.instances.take(labeled), mode="clip"))
    result.labels.put(others, NONE)
    result.confidence.put(others, 0)
    return replace(result, detections=[result.detections[index] for index in kept])
