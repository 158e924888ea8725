"""Pinhole calibrations with lens distortion, and back-projection through them."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from fewshot3d_core.checks import check_camera_matrix, check_finite_array
from fewshot3d_core.frame import Frame

_FISHEYE_MODELS = ("equidistant", "fisheye")
_POLYNOMIAL_MODELS = ("", "plumb_bob", "rational_polynomial")
MAX_IGNORED_DISTORTION = 0.012
"""In tangents: 12 mm at a depth of 1 m. A lens that displaces no pixel further is treated as a pinhole."""


@dataclass(frozen=True)
class Calibration:
    """The intrinsics of images of one size. It is hashable, so that its rays are computed once."""

    shape: tuple[int, ...]
    """(H, W)"""
    coefficients: tuple[float, ...]
    """The 3x3 camera matrix, by rows."""
    distortion: tuple[float, ...] = ()
    """In OpenCV's order; empty for a rectified image."""
    is_fisheye: bool = False
    is_cropped: bool = False

    @classmethod
    def from_matrix(
        cls, matrix: ArrayLike, shape: tuple[int, ...], name: str, distortion: ArrayLike = (), model: str = ""
    ) -> "Calibration":
        """Validate a calibration that errors call `name`. Distortion under MAX_IGNORED_DISTORTION is dropped."""
        pinhole = cls(tuple(shape[:2]), tuple(check_camera_matrix(matrix, name).ravel().tolist()))
        values = check_finite_array(distortion, f"the distortion of {name}", (-1,))
        is_fisheye = model in _FISHEYE_MODELS
        if not values.any():
            return pinhole
        if not (is_fisheye or model in _POLYNOMIAL_MODELS) or values[4 if is_fisheye else 8 :].any():
            raise ValueError(f"{name} has the unsupported distortion model {model!r}; rectify the image first")
        distorted = replace(pinhole, distortion=(*values.tolist(), *[0.0] * 8)[:8], is_fisheye=is_fisheye)
        return distorted if _is_distortion_significant(distorted) else pinhole

    @property
    def matrix(self) -> np.ndarray:
        """The 3x3 camera matrix."""
        return np.reshape(self.coefficients, (3, 3))

    def resize(self, shape: tuple[int, ...]) -> "Calibration":
        """Return the calibration of the same image resized to `shape` (H, W)."""
        matrix = resize_intrinsics(self.matrix, self.shape, shape)
        return replace(self, shape=tuple(shape[:2]), coefficients=tuple(matrix.ravel().tolist()))

    def build_frame(self, depth_m: np.ndarray) -> Frame:
        """Return the frame of a depth image [H, W]. With distortion it is an organized cloud in the same pixels."""
        frame = Frame.from_depth(depth_m, self.matrix, is_cropped=self.is_cropped)
        if not self.distortion:
            return frame
        return Frame.from_points(_compute_rays(self) * frame.xyz[..., 2:], units_per_m=1)

    def distort_tangents(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Map x / z and y / z of rays to their normalized coordinates in the distorted image."""
        if not self.distortion:
            return x, y
        r2 = x * x + y * y
        if self.is_fisheye:
            radius = np.sqrt(r2) + 1e-12
            angle = np.arctan(radius)
            scale = angle * np.polyval([*self.distortion[3::-1], 1], angle * angle) / radius
            return x * scale, y * scale
        k1, k2, p1, p2, k3, k4, k5, k6 = self.distortion
        scale = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
        return x * scale + 2 * p1 * x * y + p2 * (r2 + 2 * x * x), y * scale + 2 * p2 * x * y + p1 * (r2 + 2 * y * y)

    def compute_max_tangent(self) -> float:
        """Return the largest tangent of the angle between a pixel's ray and the optical axis."""
        return float(np.nanmax(np.linalg.norm(_compute_rays(self.resize((24, 32)))[..., :2], axis=-1), initial=0))


def build_camera_matrix(fx: float, fy: float, cx: float, cy: float) -> np.ndarray:
    """Return the 3x3 camera matrix with no skew."""
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], float)


def resize_intrinsics(intrinsics: np.ndarray, shape: tuple[int, ...], new_shape: tuple[int, ...]) -> np.ndarray:
    """Return the 3x3 camera matrix of an image of `shape` (H, W) after it is resized to `new_shape`."""
    x, y = new_shape[1] / shape[1], new_shape[0] / shape[0]
    return build_camera_matrix(x, y, (x - 1) / 2, (y - 1) / 2) @ intrinsics


def _compute_image_tangents(calibration: Calibration) -> np.ndarray:
    """Return the normalized coordinates [2, H, W] of each pixel."""
    rows, columns = np.indices(calibration.shape)
    return np.tensordot(np.linalg.inv(calibration.matrix)[:2], [columns, rows, np.ones_like(rows)], 1)


@lru_cache(maxsize=8)
def _is_distortion_significant(calibration: Calibration) -> bool:
    tangents = _compute_image_tangents(calibration.resize((24, 32)))
    displacement = np.linalg.norm(calibration.distort_tangents(*tangents) - tangents, axis=0)
    return not displacement.max() <= MAX_IGNORED_DISTORTION


@lru_cache(maxsize=4)
def _compute_rays(calibration: Calibration) -> np.ndarray:
    """Return (x / z, y / z, 1) [H, W, 3] of each pixel by Newton's method; NaN where the model has no inverse."""
    target, step = _compute_image_tangents(calibration), 1e-6
    x, y = target
    with np.errstate(all="ignore"):
        for _ in range(12):
            distorted = np.array(calibration.distort_tangents(x, y))
            error = distorted - target
            if not (np.abs(error) > 1e-6).any():
                break
            a, c = (calibration.distort_tangents(x + step, y) - distorted) / step
            b, d = (calibration.distort_tangents(x, y + step) - distorted) / step
            determinant = a * d - b * c
            x, y = x - (d * error[0] - b * error[1]) / determinant, y - (a * error[1] - c * error[0]) / determinant
        is_solved = (np.abs(error).max(0) < 1e-4) & (x * target[0] + y * target[1] >= 0)
        return np.where(is_solved[..., None], np.dstack([x, y, np.ones_like(x)]), np.nan).astype(np.float32)
