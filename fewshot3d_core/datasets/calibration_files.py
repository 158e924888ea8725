"""Intrinsics as numbers, as a text file, or as the YAML of ROS's camera_calibration."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import yaml
from numpy.typing import ArrayLike

from fewshot3d_core.checks import check_camera_matrix
from fewshot3d_core.datasets.files import read_lines
from fewshot3d_core.files import translate_read_errors
from fewshot3d_core.geometry.calibration import Calibration, build_camera_matrix

IntrinsicsSource = ArrayLike | Path | str


@dataclass(frozen=True, eq=False)
class Intrinsics:
    """A camera matrix, with the image size and the distortion if its source states them."""

    matrix: np.ndarray
    name: str = "intrinsics"
    shape: tuple[int, ...] | None = None
    distortion: tuple[float, ...] = ()
    distortion_model: str = ""

    def build_calibration(self, shape: tuple[int, ...]) -> Calibration:
        """Return the calibration of an image of `shape` (H, W). Raise ValueError if it is for another size."""
        (height, width), (cx, cy) = shape, self.matrix[:2, 2]
        if self.shape not in (None, shape):
            size = "x".join(map(str, reversed(self.shape or ())))
            raise ValueError(f"{self.name} are for {size}, but the depth image is {width}x{height}")
        if self.shape is None and not (0 <= cx <= width * 0.9 and 0 <= cy <= height * 0.9):
            raise ValueError(
                f"{self.name} have their principal point at ({cx:g}, {cy:g}), but the depth image is {width}x{height}"
            )
        calibration = Calibration.from_matrix(self.matrix, shape, self.name, self.distortion, self.distortion_model)
        return replace(calibration, is_cropped=self.shape is not None)


def load_intrinsics(source: IntrinsicsSource) -> Intrinsics:
    """Return the intrinsics in fx, fy, cx, cy, in a 3x3, 3x4 or 4x4 matrix, or in a file with those or ROS's YAML."""
    if not isinstance(source, Path | str):
        return Intrinsics(_build_matrix(source))
    path = Path(source).expanduser()
    expected = "'fx fy cx cy', a camera matrix or a ROS calibration"
    with translate_read_errors(path, expected, yaml.YAMLError, TypeError, AttributeError):
        lines, name = read_lines(path), f"the intrinsics in {path}"
        if any(":" in line for line in lines):
            return _parse_ros_calibration(yaml.safe_load(path.read_bytes()), name)
        if any(re.search(r"\d,\d+[;\s]+-?\d", line) for line in lines):
            raise ValueError(f"{lines[0]!r} has decimal commas; write decimal points")
        return Intrinsics(_build_matrix(np.array(re.findall(r"[^\s,;\[\]\"]+", " ".join(lines)), float)), name)


def get_intrinsics_values(matrix: np.ndarray) -> tuple[float, float, float, float]:
    """Return fx, fy, cx, cy."""
    return float(matrix[0, 0]), float(matrix[1, 1]), float(matrix[0, 2]), float(matrix[1, 2])


def _build_matrix(numbers: ArrayLike) -> np.ndarray:
    values = np.asarray(numbers, float).ravel()
    if len(values) not in (4, 9, 12, 16):
        raise ValueError(f"intrinsics must be fx, fy, cx, cy or a camera matrix, not {values[:20].tolist()}")
    if len(values) == 4:
        return check_camera_matrix(build_camera_matrix(*values), "intrinsics")
    return check_camera_matrix(values.reshape(-1, 3 if len(values) == 9 else 4)[:3, :3], "intrinsics")


def _parse_ros_calibration(document: dict, name: str) -> Intrinsics:
    """Return the calibration of the raw image: `camera_matrix` with `distortion_coefficients`."""
    matrix = _build_matrix(document["camera_matrix"]["data"])
    shape = (int(document["image_height"]), int(document["image_width"])) if "image_width" in document else None
    distortion = tuple(map(float, document.get("distortion_coefficients", {"data": ()})["data"]))
    return Intrinsics(matrix, name, shape, distortion, document.get("distortion_model") or "")
