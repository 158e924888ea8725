"""Depth and color image files with poses, in whichever layout they were found, as a recording."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fewshot3d_core.datasets.calibration_files import Intrinsics
from fewshot3d_core.datasets.frame_sequence import Recording
from fewshot3d_core.frame import Frame
from fewshot3d_core.geometry.registration import attach_registered_color
from fewshot3d_core.images import read_color_image, read_depth_image


@dataclass(frozen=True, eq=False)
class ImageSequence:
    stamps_s: np.ndarray
    depth_paths: Sequence[Path]
    color_paths: Sequence[Path | None]
    intrinsics: Intrinsics
    units_per_m: float
    read_pose: Callable[[int], np.ndarray] | None
    """Returns the 4x4 pose of a frame, or raises MissingPoseError."""
    color_field_of_view: float = 1.0
    """The central fraction of the color image's width and height that the depth image covers."""

    def read_frame(self, index: int) -> Frame:
        """Return the frame at `index`, with its color and its pose."""
        pose = None if self.read_pose is None else self.read_pose(index)
        depth_m = read_depth_image(self.depth_paths[index], self.units_per_m)
        frame = self.intrinsics.build_calibration(depth_m.shape).build_frame(depth_m).with_pose(pose)
        if (color_path := self.color_paths[index]) is None:
            return frame
        color = read_color_image(color_path)
        top, left = (round(length * (1 - self.color_field_of_view) / 2) for length in color.shape[:2])
        return attach_registered_color(frame, color[top : -top or None, left : -left or None], str(color_path))

    def build_recording(self) -> Recording:
        """Return the recording, whose `image_shape` is that of the first color image."""
        image_shape = None
        if self.color_field_of_view == 1 and (color_path := next(filter(None, self.color_paths), None)):
            with suppress(ValueError):  # reading that frame reports it
                image_shape = read_color_image(color_path).shape[:2]
        return Recording(self.stamps_s, self.read_frame, image_shape=image_shape)
