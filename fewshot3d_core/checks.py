"""Argument checks that raise ValueError and name the cause."""

import math
import unicodedata

import numpy as np
from numpy.typing import ArrayLike

MAX_POINTS = 4096 * 4096
"""The maximum number of points or pixels in one frame or image."""


def check_finite_array(value: ArrayLike, name: str, *shapes: tuple[int, ...]) -> np.ndarray:
    """Return a float64 copy of `value`, which must be finite and have one of `shapes` (-1 is any length)."""
    try:
        array = np.array(value, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be numbers: {error}") from None
    if not any(len(s) == array.ndim and all(a in (-1, b) for a, b in zip(s, array.shape, strict=True)) for s in shapes):
        expected = " or ".join(str(shape).replace("-1", "N") for shape in shapes)
        raise ValueError(f"{name} must have shape {expected}, not {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, but holds NaN or infinity")
    return array


def check_rotation_matrix(value: ArrayLike, name: str) -> np.ndarray:
    """Return `value` as a 3x3 rotation."""
    rotation = check_finite_array(value, name, (3, 3))
    if np.abs(rotation @ rotation.T - np.eye(3)).max() > 1e-2 or np.linalg.det(rotation) < 0:
        raise ValueError(f"{name} must be a rotation: orthonormal, with no scaling or mirroring")
    return rotation


def check_rigid_transform(value: ArrayLike, name: str) -> np.ndarray:
    """Return `value` as a 4x4 rotation and translation."""
    transform = check_finite_array(value, name, (4, 4))
    if np.abs(transform[3] - [0, 0, 0, 1]).max() > 1e-6:
        raise ValueError(f"the last row of {name} must be 0 0 0 1, not {transform[3]}; is it transposed?")
    check_rotation_matrix(transform[:3, :3], f"the upper left 3x3 of {name}")
    return transform


def check_camera_matrix(value: ArrayLike, name: str) -> np.ndarray:
    """Return `value` as a 3x3 pinhole camera matrix."""
    matrix = check_finite_array(value, name, (3, 3))
    if min(matrix[0, 0], matrix[1, 1]) <= 0 or np.abs([matrix[1, 0], *(matrix[2] - [0, 0, 1])]).max() > 1e-5:
        raise ValueError(f"{name} must be [[fx, skew, cx], [0, fy, cy], [0, 0, 1]] with fx, fy > 0: {matrix.tolist()}")
    return matrix


def check_color_array(value: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    """Return `value` as contiguous uint8 RGB [*shape, 3]."""
    rgb = np.asarray(value)
    if rgb.shape != (*shape, 3):
        raise ValueError(f"color must have shape {(*shape, 3)}, one RGB value for each point, not {rgb.shape}")
    if rgb.dtype != np.uint8:
        raise ValueError(f"color must be uint8 RGB from 0 to 255, not {rgb.dtype}")
    return np.ascontiguousarray(rgb)


def check_point_count(shape: tuple[int, ...], name: str) -> None:
    """Raise ValueError if `shape` exceeds MAX_POINTS elements. Decoders call this on a header, before they allocate."""
    if math.prod(shape) > MAX_POINTS:
        size = "x".join(map(str, reversed(shape)))
        raise ValueError(f"{name} has {size} points or pixels, over the limit of {MAX_POINTS:,}; downsample it")


def check_class_name(name: str) -> str:
    """Return the normal form of `name`, which may be any text but blank."""
    if not isinstance(name, str):
        raise ValueError(f"the class name must be text, not {name!r}")
    if not name.strip():
        raise ValueError("the class name is empty")
    if any(character == "\0" or "\ud800" <= character <= "\udfff" for character in name):
        raise ValueError(f"the class name {name!r} is not valid text")
    return normalize_class_name(name)


def normalize_class_name(name: str) -> str:
    """Return `name` in Unicode NFC, without outer whitespace."""
    return unicodedata.normalize("NFC", name).strip()
