"""Tracks a newly taught object, and selects the frames that show it from a new direction."""

import math

import numpy as np

from fewshot3d_core.boxes import Box
from fewshot3d_core.frame import Frame
from fewshot3d_core.stream.smoothing import align_box_axes
from fewshot3d_core.stream.stream import StreamResult

VIEW_STEP_DEG = 20
_MIN_ASPECT_RATIO = 1.2
"""A footprint with a lower aspect ratio may be circular, and then the box's yaw is noise."""


class ViewCollector:
    """A view is new if the sensor has moved around the object, or the object has turned, since every earlier one.

    Without a pose, the azimuth around a circular object is unobservable, so only the elevation counts.
    """

    def __init__(self, name: str, frame: Frame, box: Box) -> None:
        """Start from the view that has been taught: an example of `name`, in `box` of `frame`."""
        self._class_name, self._taught_pose, self._taught_box = name, frame.pose, box
        self._is_elongated = max(box.size[:2]) > _MIN_ASPECT_RATIO * min(box.size[:2])
        self._views: list[np.ndarray] = []
        self.track_id: int | None = None
        """None until the object has been detected."""

    def select_new_view(self, result: StreamResult) -> Box | None:
        """Record the view and return the object's box if the view is new; otherwise return None."""
        boxes_by_id = {
            track.id: track.box for track in result.detections if track.name == self._class_name and not track.unseen_s
        }
        if self.track_id is None:
            distances_m = {
                track_id: math.dist(box.center, self._taught_box.center) for track_id, box in boxes_by_id.items()
            }
            nearby_ids = [
                track_id for track_id in boxes_by_id if distances_m[track_id] < math.hypot(*self._taught_box.size)
            ]
            self.track_id = min(nearby_ids, key=distances_m.__getitem__, default=None)
        if self.track_id is None or (box := boxes_by_id.get(self.track_id)) is None:
            return None
        if not self._views:  # the track may label its axes differently
            self._views.append(self._compute_view_directions(self._taught_pose, align_box_axes(self._taught_box, box)))
        view = self._compute_view_directions(result.frame.pose, box)
        if any((view * earlier).sum(1).min() > math.cos(math.radians(VIEW_STEP_DEG)) for earlier in self._views):
            return None
        self._views.append(view)
        return box

    def _compute_view_directions(self, pose: np.ndarray | None, box: Box) -> np.ndarray:
        """Return unit vectors [2, 3] from the object to the sensor: in the box's frame, and in the pose's frame."""
        to_sensor = -box.center if pose is None else pose[:3, 3] - box.center
        to_sensor = to_sensor / (np.linalg.norm(to_sensor) + 1e-9)
        x, y, z = to_sensor @ box.rotation
        local = [x, y, z] if self._is_elongated else [math.hypot(x, y), 0, z]
        return np.array([local, local if pose is None else to_sensor])
