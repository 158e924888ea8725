"""The region of space in which a stream detects objects."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fewshot3d_core.boxes import Box
from fewshot3d_core.frame import Frame, compute_pixel_tangents


@dataclass(frozen=True)
class Workspace:
    """A point is kept if it is in any `include` box, or there is none, and in no `exclude` box.

    The boxes are in the frame of all boxes: the pose's, or the sensor's without one.
    """

    include: Sequence[Box] = ()
    exclude: Sequence[Box] = ()

    def __post_init__(self) -> None:
        for name, boxes in vars(self).items():
            if not isinstance(boxes, Sequence) or not all(isinstance(box, Box) for box in boxes):
                raise ValueError(f"{name} must be a list of Box, not {boxes!r}")

    def crop(self, frame: Frame, min_range_m: float = 0.0, max_range_m: float = 0.0) -> Frame:
        """Return `frame` with holes for the points outside the workspace or the range. A range of 0 is no limit."""
        if not (self.include or self.exclude or min_range_m or max_range_m):
            return frame
        keep = np.full(frame.shape, not self.include)
        with np.errstate(invalid="ignore", over="ignore"):  # holes may be infinite
            for box in self.include:
                window, inside = _find_inside_points(frame, box)
                keep[window] |= inside
            for box in self.exclude:
                window, inside = _find_inside_points(frame, box)
                keep[window] &= ~inside
            if min_range_m or max_range_m:
                squared_ranges = _compute_squared_ranges(frame)
                keep &= (squared_ranges >= min_range_m**2) & (squared_ranges <= (max_range_m or np.inf) ** 2)
        return frame.mask_points(keep)


def _find_inside_points(frame: Frame, box: Box) -> tuple[tuple[slice, ...], np.ndarray]:
    """Return the slices of `frame` that may show `box`, and a bool for each of their points: true inside it."""
    box = box if frame.pose is None else box.transformed(np.linalg.inv(frame.pose))
    window = (slice(None),) if frame.intrinsics is None else _project_box_bounds(box, frame.intrinsics, frame.shape)
    coordinates = frame.iter_coordinates(np.column_stack([box.rotation.T, -box.center @ box.rotation]), window)
    x, y, z = (np.abs(offsets) <= half for offsets, half in zip(coordinates, (box.size / 2).tolist(), strict=True))
    return window, x & y & z


def _project_box_bounds(box: Box, intrinsics: np.ndarray, shape: tuple[int, ...]) -> tuple[slice, slice]:
    corners = box.corners()
    if corners[:, 2].min() < 1e-3:  # it extends behind the camera
        return slice(None), slice(None)
    pixels = np.clip(corners[:, :2] / corners[:, 2:] * intrinsics.diagonal()[:2] + intrinsics[:2, 2], 0, shape[::-1])
    (left, top), (right, bottom) = pixels.min(0).astype(int), pixels.max(0).astype(int) + 2
    return slice(top, bottom), slice(left, right)


def _compute_squared_ranges(frame: Frame) -> np.ndarray:
    if frame.points is not None:
        return np.square(frame.points) @ np.ones(3, np.float32)
    assert frame.depth is not None and frame.intrinsics is not None
    right, down = compute_pixel_tangents(frame.intrinsics, frame.shape)
    return np.square(frame.depth) * (np.square(right) + (np.square(down) + 1))
