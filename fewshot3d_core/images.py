"""Decoding of color, depth and label images, with the size limit checked from the header."""

import re
import warnings
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image

from fewshot3d_core.checks import MAX_POINTS, check_point_count
from fewshot3d_core.files import translate_read_errors

_SATURATED_DEPTH = 65535


def decode_image(source: Path | BinaryIO, name: str, formats: tuple[str, ...] | None = None) -> Image.Image:
    """Return the decoded image. Raise ValueError, calling it `name`, if its header declares over MAX_POINTS pixels."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # MAX_POINTS is lower than Pillow's limit
            image = Image.open(source, formats=formats)
        with image:
            check_point_count(image.size[::-1], name)
            image.load()
    except Image.DecompressionBombError:
        raise ValueError(f"{name} is over the limit of {MAX_POINTS:,} pixels; downsample it") from None
    except SyntaxError as error:  # Pillow's error for a corrupt PNG chunk
        raise OSError(str(error)) from error
    return image


def scale_to_uint8(samples: np.ndarray) -> np.ndarray:
    """Return the 8 most significant bits in use, since sensors store 10 or 12 bits in 16-bit `samples`."""
    if samples.dtype == np.uint8:
        return samples
    bit_count = max(int(samples.max()).bit_length(), 8)
    return (samples >> (bit_count + bit_count % 2 - 8)).astype(np.uint8)


def convert_to_rgb(image: Image.Image) -> np.ndarray:
    """Return [H, W, 3] uint8. Pillow's own conversion would clip 16-bit and floating-point samples at 255."""
    if image.mode.startswith(("I", "F")):
        samples = np.nan_to_num(np.asarray(image)).clip(0, 65535)
        samples = samples * 255 if image.mode == "F" and samples.max() <= 1 else samples
        image = Image.fromarray(scale_to_uint8(samples.astype(np.uint16)))
    return np.array((image.convert("RGBA") if image.mode == "P" else image).convert("RGB"))


def convert_depth_to_m(values: np.ndarray, units_per_m: float | None = None) -> np.ndarray:
    """Return float32 metres, with 0 for the integer 65535. By default integers are millimetres, and floats metres."""
    if units_per_m is not None and not 0 < units_per_m < np.inf:
        raise ValueError(f"units_per_m must be a positive number, not {units_per_m}")
    if values.dtype.kind == "f":
        return (values if units_per_m is None else values / units_per_m).astype(np.float32, copy=False)
    depth_m = np.divide(values, np.float32(units_per_m or 1000), dtype=np.float32)
    if values.max(initial=0) == _SATURATED_DEPTH:
        depth_m[values == _SATURATED_DEPTH] = 0
    return depth_m


def read_color_image(path: Path) -> np.ndarray:
    """Return [H, W, 3] uint8 RGB."""
    with translate_read_errors(path, "a color image"):
        return convert_to_rgb(decode_image(path, "it"))


def read_image_samples(path: Path, expected: str) -> np.ndarray:
    """Return the samples [H, W] of a single-channel image as the file stores them; of a palette image, the indices."""
    with translate_read_errors(path, expected):
        image = decode_image(path, "it")
        if len(image.getbands()) != 1:
            raise ValueError(f"its mode is {image.mode}, which has several channels")
        samples, full_scale = np.array(image), 255 if image.mode == "L" else 65535
        if (max_value := _read_max_sample_value(path, image)) not in (None, full_scale):
            samples = np.rint(samples * (max_value / full_scale)).astype(samples.dtype)
        return samples


def read_depth_image(path: Path, units_per_m: float | None = None) -> np.ndarray:
    """Return [H, W] float32 metres, in the units of `convert_depth_to_m`."""
    samples = read_image_samples(path, "a 16-bit depth image")
    if samples.dtype.itemsize < 2:
        raise ValueError(f"{path} has 8 bits a pixel: depth must be 16-bit integers or floating-point")
    return convert_depth_to_m(samples, units_per_m)


def write_depth_image(path: Path, depth_m: np.ndarray, units_per_m: float) -> None:
    """Write a 16-bit image. Depth outside its range is stored as a hole."""
    units = np.rint(depth_m * units_per_m)
    is_in_range = (units > 0) & (units < _SATURATED_DEPTH)
    Image.fromarray(np.where(is_in_range, units, 0).astype(np.uint16)).save(path, compress_level=1)


def _read_max_sample_value(path: Path, image: Image.Image) -> int | None:
    """Return the maximum of a PGM's or grayscale PNG's sample range, which Pillow stretches to 8 or 16 bits."""
    if image.format not in ("PPM", "PNG") or image.mode in ("1", "P", "F"):
        return None
    with path.open("rb") as file:
        header = file.read(4096)
    return (1 << header[24]) - 1 if image.format == "PNG" else int(re.sub(rb"#[^\r\n]*", b"", header).split()[3])
