"""Conversion of YUV, Bayer and per-point colors to uint8 RGB."""

import numpy as np
import PIL.Image

# BT.601 with luma from 16 to 235, as OpenCV and therefore cv_bridge decode camera YUV.
_RGB_FROM_YUV = np.array([[1.164, 0, 1.596], [1.164, -0.392, -0.813], [1.164, 2.017, 0]])
_YUV_MATRIX = tuple(np.column_stack([_RGB_FROM_YUV, _RGB_FROM_YUV @ [-16, -128, -128]]).ravel().tolist())


def convert_yuv(luma: np.ndarray, u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """Return RGB [H, W, 3] from uint8 `luma` [H, W] and the chroma planes `u` and `v` at any lower resolution."""
    size = luma.shape[::-1]
    planes = [PIL.Image.fromarray(plane).resize(size, PIL.Image.Resampling.NEAREST) for plane in (luma, u, v)]
    return np.asarray(PIL.Image.merge("RGB", planes).convert("RGB", _YUV_MATRIX))


def demosaic_bayer(mosaic: np.ndarray, pattern: str) -> np.ndarray:
    """Return RGB [H, W, 3] from a uint8 `mosaic` [H, W] by bilinear interpolation. `pattern` is such as "rggb"."""
    padded = np.pad(mosaic, 1, "reflect")
    planes = np.zeros((3, *padded.shape), np.uint16)
    for index, channel in enumerate(pattern):
        sites = np.s_[1 - index // 2 :: 2, 1 - index % 2 :: 2]  # the padding shifts the pattern by one pixel
        planes["rgb".index(channel)][sites] = padded[sites]
    planes = planes[:, :-2] + 2 * planes[:, 1:-1] + planes[:, 2:]
    planes = planes[..., :-2] + 2 * planes[..., 1:-1] + planes[..., 2:]
    return np.stack([planes[0] >> 2, planes[1] >> 3, planes[2] >> 2], -1).astype(np.uint8)


def convert_color_to_uint8(rgb: np.ndarray) -> np.ndarray:
    """Return uint8 from colors whose range is 0 to 1 as floats, 0 to 255, or 0 to 65535."""
    if rgb.dtype == np.uint8:
        return rgb
    rgb = np.nan_to_num(rgb)
    low, high = rgb.min(initial=0), rgb.max(initial=0)
    if low < 0 or high > 65535:
        raise ValueError(f"the colors range from {low:.3g} to {high:.3g}, not from 0 to 1 or to 255; are they normals?")
    full_scale = 1 if rgb.dtype.kind == "f" and high <= 1.001 else 255 if high <= 255 else 65535
    return np.rint(rgb * (255 / full_scale)).astype(np.uint8)
