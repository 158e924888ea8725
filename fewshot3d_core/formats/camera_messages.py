"""Depth and color messages with their CameraInfo, of rclpy or of a bag, as one frame."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fewshot3d_core.formats.image_messages import read_color, read_depth
from fewshot3d_core.frame import Frame
from fewshot3d_core.geometry.calibration import Calibration
from fewshot3d_core.geometry.registration import has_same_aspect_ratio, register_color, resize_image


@dataclass(frozen=True, eq=False)
class CameraImage:
    """An Image or CompressedImage with what is needed to interpret it."""

    message: Any
    info: Any = None
    """Its CameraInfo, if there is one."""
    topic: str = ""
    """Its resolved topic, whose name tells a rectified image from a raw one."""
    build_calibration: Callable[[tuple[int, ...]], Calibration] | None = None
    """Replaces `info`: it returns the calibration for an image shape (H, W)."""

    @property
    def frame_id(self) -> str:
        return str(self.message.header.frame_id).lstrip("/")

    def get_calibration(self, shape: tuple[int, ...], role: str) -> Calibration:
        """Return the calibration of the decoded image, of `shape` (H, W). Errors call it the `role` image."""
        if self.build_calibration is not None:
            return self.build_calibration(shape[:2])
        return read_calibration(self.info, shape, role, self.topic)


def read_calibration(info: Any, shape: tuple[int, ...], role: str, topic: str = "") -> Calibration:
    """Return the calibration of the `role` image of `shape` (H, W), with the ROI and binning of REP 104 applied.

    A rectified image uses `p`, and a raw one `k` and `d`. An image is raw if its `topic` does not contain "rect", and
    either contains "raw" or has a `p` that does not differ from `k`.
    """
    name = f"the {role} CameraInfo"
    if not info.k[0]:
        raise ValueError(f"{name} has k[0] = 0, which means that the camera is not calibrated")
    raw_matrix = np.reshape(info.k, (3, 3))
    matrix = np.reshape(info.p, (3, 4))[:, :3] if info.p[0] else raw_matrix
    is_raw = not re.search("(?<![a-z])rect|undistort", topic) and any(info.d)
    is_raw = is_raw and ("raw" in topic or np.abs(matrix - raw_matrix).max() < 0.01)
    binning = np.array([max(info.binning_x, 1), max(info.binning_y, 1)])
    width, height = np.array([info.roi.width or info.width, info.roi.height or info.height]) // binning
    if (height, width) != shape[:2]:
        raise ValueError(f"{name} is for {width}x{height}, but the image is {shape[1]}x{shape[0]}")
    matrix = np.array([*(raw_matrix if is_raw else matrix)[:2], [0, 0, 1]], float)
    matrix[:2, 2] -= (info.roi.x_offset, info.roi.y_offset)
    matrix[:2] /= binning[:, None]
    calibration = Calibration.from_matrix(matrix, shape, name, info.d if is_raw else (), info.distortion_model)
    return replace(calibration, is_cropped=0 < info.roi.width * info.roi.height < info.width * info.height)


def read_depth_frame(depth: CameraImage, units_per_m: float | None = None) -> Frame:
    """Return the frame of a depth message, without color. `units_per_m` overrides the unit of REP 118."""
    depth_m = read_depth(depth.message, units_per_m)
    return depth.get_calibration(depth_m.shape, "depth").build_frame(depth_m)


def add_color_message(
    frame: Frame,
    depth: CameraImage,
    color: CameraImage,
    lookup_transform: Callable[[str, str], np.ndarray],
    is_registered: bool = False,
    color_from_depth: np.ndarray | None = None,
) -> tuple[Frame, tuple[int, ...]]:
    """Return the `frame` of `depth` with `color`, and the (H, W) of the color image.

    `lookup_transform(target, source)` gives the 4x4 transform between two frame ids, or raises ValueError.
    `is_registered` declares the images aligned, whatever their headers say. `color_from_depth` replaces the lookup.
    """
    rgb = read_color(color.message)
    is_same_camera = color.frame_id in ("", depth.frame_id)
    if is_registered or (color.info is None and is_same_camera and has_same_aspect_ratio(frame.shape, rgb.shape)):
        return frame.with_color(resize_image(rgb, frame.shape)), rgb.shape[:2]
    if color.info is None:
        raise ValueError(
            f"the color ({color.frame_id!r}, {rgb.shape[1]}x{rgb.shape[0]}) is not registered to the depth "
            f"({depth.frame_id!r}, {frame.shape[1]}x{frame.shape[0]}), and has no camera_info"
        )
    color_camera, depth_camera = color.get_calibration(rgb.shape, "color"), depth.get_calibration(frame.shape, "depth")
    if color_from_depth is None:
        color_from_depth = np.eye(4) if is_same_camera else lookup_transform(color.frame_id, depth.frame_id)
    return register_color(frame, depth_camera, rgb, color_camera, color_from_depth), rgb.shape[:2]
