"""Conversion of a cloud file's named columns to a frame."""

from collections.abc import Mapping

import numpy as np

from fewshot3d_core.formats.cloud_messages import CHANNEL_NAMES
from fewshot3d_core.formats.color_encodings import convert_color_to_uint8
from fewshot3d_core.frame import Frame

_SPLAT_CHANNEL_NAMES = ("f_dc_0", "f_dc_1", "f_dc_2")
_SPHERICAL_HARMONIC_0 = 0.5 / np.sqrt(np.pi)


def build_cloud_frame(columns: Mapping[str, np.ndarray], units_per_m: float | None) -> Frame:
    """Return the frame of the columns `x y z`, with color if the other columns hold one."""
    xyz = np.stack([columns[name] for name in "xyz"], -1)
    return Frame.from_points(xyz, _extract_color(columns), units_per_m=units_per_m)


def _extract_color(columns: Mapping[str, np.ndarray]) -> np.ndarray | None:
    """Return uint8 RGB from a packed `rgb` or `rgba`, three channels, or a Gaussian splat's constant coefficients."""
    if (packed := columns.get("rgb", columns.get("rgba"))) is not None:
        if packed.itemsize != 4:
            raise ValueError(f"its packed color has {packed.itemsize} bytes, not 4")
        bits = packed.view(f"{packed.dtype.byteorder}u4")
        return np.stack([bits >> shift for shift in (16, 8, 0)], -1).astype(np.uint8)
    for names in (*CHANNEL_NAMES, _SPLAT_CHANNEL_NAMES):
        if all(name in columns for name in names):
            rgb = np.stack([columns[name] for name in names], -1)
            is_splat = names == _SPLAT_CHANNEL_NAMES
            return convert_color_to_uint8((0.5 + _SPHERICAL_HARMONIC_0 * rgb).clip(0, 1) if is_splat else rgb)
    return None
