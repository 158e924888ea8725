"""Conversion of the `teach` options that select an object into `add_support` arguments."""

from pathlib import Path
from typing import Any

import numpy as np

from fewshot3d_core.boxes import Box
from fewshot3d_core.cli.options import parse_numbers
from fewshot3d_core.datasets.masks import read_mask
from fewshot3d_core.frame import Frame
from fewshot3d_core.geometry.transforms import build_pose_matrix

_CLICK_RADIUS_PX = 3


def parse_prompt(frame: Frame, image_shape: tuple[int, ...], option: str, value: Any) -> dict[str, Any]:
    """Return the keyword argument for `option`. Pixel coordinates refer to `frame` resized to `image_shape`."""
    if option == "--cut-out":
        return {"mask": frame.valid}
    if option == "--point":
        return {"point": [parse_numbers(text, option, 3) for text in value]}
    if option == "--box":
        return {"box": _build_box(parse_numbers(value, option, 6, 7, 10))}
    if option == "--mask":
        return {"mask": _read_resized_mask(value, frame, image_shape)}
    if len(frame.shape) != 2:
        raise ValueError(f"{option} needs an image or an organized cloud; use --point, --box or --mask on this cloud")
    scale = np.divide(frame.shape, image_shape)[::-1]
    if option == "--rect":
        return {"roi": parse_numbers(value, option, 4) * np.tile(scale, 2)}
    pixels = [np.array(parse_numbers(text, option, 2)) for text in value]
    return {"point": [_find_clicked_point(frame, pixel, scale, image_shape) for pixel in pixels]}


def _build_box(values: list[float]) -> Box:
    """Build a box from its center, its size, and optionally a yaw or a quaternion (x, y, z, w)."""
    center, size, orientation = values[:3], values[3:6], values[6:]
    if len(orientation) == 4:
        return Box(center, size, rotation=build_pose_matrix(center + orientation)[:3, :3])
    return Box(center, size, *orientation)


def _find_clicked_point(frame: Frame, pixel: np.ndarray, scale: np.ndarray, image_shape: tuple[int, ...]) -> np.ndarray:
    """Return the posed 3D point of the nearest valid pixel within _CLICK_RADIUS_PX of `pixel` (x, y)."""
    if not ((pixel >= 0) & (pixel < image_shape[::-1])).all():
        raise ValueError(f"--pixel {pixel[0]:g},{pixel[1]:g} is outside the {image_shape[1]}x{image_shape[0]} image")
    target = ((pixel + 0.5) * scale - 0.5)[::-1]
    top, left = np.maximum(target.astype(int) - _CLICK_RADIUS_PX, 0)
    window = np.s_[top : top + 2 * _CLICK_RADIUS_PX + 2, left : left + 2 * _CLICK_RADIUS_PX + 2]
    indices = np.argwhere(frame.valid[window])
    distances_px = np.linalg.norm(indices + np.array([top, left]) - target, axis=1)
    if distances_px.min(initial=np.inf) > _CLICK_RADIUS_PX:
        raise ValueError(f"--pixel {pixel[0]:g},{pixel[1]:g} has no valid depth within {_CLICK_RADIUS_PX} pixels")
    return np.stack(list(frame.iter_coordinates(frame.pose, window)), -1)[tuple(indices[distances_px.argmin()])]


def _read_resized_mask(path: Path, frame: Frame, image_shape: tuple[int, ...]) -> np.ndarray:
    """Read a mask, and resample it to `frame.shape` by nearest neighbor if it has `image_shape`."""
    mask = read_mask(path)
    if mask.shape != image_shape or image_shape == frame.shape:
        return mask
    rows, columns = ((np.arange(n) + 0.5) * full / n for n, full in zip(frame.shape, image_shape, strict=True))
    return mask[rows.astype(int)[:, None], columns.astype(int)]
