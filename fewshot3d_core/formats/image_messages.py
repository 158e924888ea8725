"""Image and CompressedImage messages, of rclpy or of a bag, as numpy arrays."""

import io
import re
import struct
from typing import Any

import numpy as np
import PIL.Image

from fewshot3d_core.checks import check_point_count
from fewshot3d_core.formats.color_encodings import convert_yuv, demosaic_bayer
from fewshot3d_core.images import convert_depth_to_m, convert_to_rgb, decode_image, scale_to_uint8

_DEPTH_DTYPES = {"16UC1": "u2", "mono16": "u2", "16SC1": "i2", "32FC1": "f4", "64FC1": "f8"}
_OPENCV_ENCODINGS = {"8UC1": "mono8", "8UC3": "bgr8", "8UC4": "bgra8", "16UC3": "bgr16"}
_COLOR_ENCODING = re.compile(r"(rgba?|bgra?|mono|bayer_(?:rggb|bggr|gbrg|grbg))(8|16)")
_LUMA_CHANNELS = {"yuv422": 1, "uyvy": 1, "yuv422_yuy2": 0, "yuyv": 0}
_DEPTH_HEADER = struct.Struct("<iff")  # of compressedDepth: a format code, then A and B of depth = A / (value - B)


def read_depth(message: Any, units_per_m: float | None = None) -> np.ndarray:
    """Return [H, W] float32 metres. Without `units_per_m`, integers are millimetres and floats metres (REP 118)."""
    if _is_compressed(message):
        values = _decompress_depth(message)
    elif message.encoding in _DEPTH_DTYPES:
        values = _view_pixels(message, _DEPTH_DTYPES[message.encoding], 1)[..., 0]
    else:
        raise ValueError(f"the depth image is {message.encoding!r}, but must be one of {', '.join(_DEPTH_DTYPES)}")
    return convert_depth_to_m(values, units_per_m)


def read_color(message: Any) -> np.ndarray:
    """Return [H, W, 3] uint8 RGB. OpenCV's encodings, such as 8UC3, have its channel order, BGR."""
    if _is_compressed(message):
        image = _decompress_image(message.data, message.format)
        pattern = re.match(r"bayer_([rgb]{4})", message.format) if len(image.getbands()) == 1 else None
        return demosaic_bayer(scale_to_uint8(np.asarray(image)), pattern[1]) if pattern else convert_to_rgb(image)
    if message.encoding in (*_LUMA_CHANNELS, "nv12", "nv21"):
        return _read_yuv(message)
    if not (match := _COLOR_ENCODING.fullmatch(_OPENCV_ENCODINGS.get(message.encoding, message.encoding))):
        raise ValueError(f"the color image is {message.encoding!r}, but must be RGB, BGR, mono, Bayer, YUV422 or NV12")
    layout, bits = match.groups()
    channel_count = len(layout) if layout.startswith(("rgb", "bgr")) else 1
    pixels = scale_to_uint8(_view_pixels(message, "u1" if bits == "8" else "u2", channel_count))
    if layout == "rgb":
        return pixels
    if layout.startswith("bayer"):
        return demosaic_bayer(pixels[..., 0], layout[-4:])
    return np.stack([pixels[..., 0 if layout == "mono" else layout.index(name)] for name in "rgb"], axis=-1)


def read_mask(message: Any) -> np.ndarray:
    """Return [H, W] bool: true where the pixel is not zero."""
    if message.encoding not in ("mono8", "8UC1"):
        raise ValueError(f"the mask is {message.encoding!r}, but must be mono8")
    return _view_pixels(message, "u1", 1)[..., 0] > 0


def _is_compressed(message: Any) -> bool:
    return hasattr(message, "format")


def _view_pixels(message: Any, sample_dtype: str, channel_count: int, row_count: int | None = None) -> np.ndarray:
    """Return a [H, W, channel_count] view of the message's data, or one of `row_count` rows."""
    check_point_count((message.height, message.width), f"the {message.encoding} image")
    dtype = np.dtype((">" if message.is_bigendian else "<") + sample_dtype)
    row_count, pixel_step = row_count or message.height, channel_count * dtype.itemsize
    row_bytes = message.width * pixel_step
    step = message.step or row_bytes
    if not row_bytes * row_count:
        raise ValueError(f"the {message.encoding} image is empty")
    if step < row_bytes or len(message.data) < (row_count - 1) * step + row_bytes:
        raise ValueError(
            f"a {message.width}x{message.height} {message.encoding} image does not fit "
            f"in {len(message.data)} bytes with a step of {message.step}"
        )
    shape = (row_count, message.width, channel_count)
    return np.ndarray(shape, dtype, message.data, 0, (step, pixel_step, dtype.itemsize))


def _read_yuv(message: Any) -> np.ndarray:
    if min(message.width, message.height) < 2:
        raise ValueError(f"the {message.encoding} image is {message.width}x{message.height}, under 2x2")
    if message.encoding in _LUMA_CHANNELS:
        pixels, luma_channel = _view_pixels(message, "u1", 2), _LUMA_CHANNELS[message.encoding]
        luma, chroma = pixels[..., luma_channel], pixels[..., 1 - luma_channel]
    else:
        luma, chroma = np.split(_view_pixels(message, "u1", 1, message.height * 3 // 2)[..., 0], [message.height])
    first, second = chroma[:, ::2], chroma[:, 1::2]
    return convert_yuv(luma, second, first) if message.encoding == "nv21" else convert_yuv(luma, first, second)


def _decompress_image(data: bytes, format_name: str) -> PIL.Image.Image:
    try:
        return decode_image(io.BytesIO(data), f"the {format_name!r} image", ("JPEG", "PNG", "TIFF"))
    except OSError as error:
        raise ValueError(f"the {format_name!r} image is not a whole JPEG, PNG or TIFF file") from error


def _decompress_depth(message: Any) -> np.ndarray:
    """Return integer depth units or float metres. `format` is such as '32FC1; compressedDepth png'."""
    if "rvl" in message.format:
        raise ValueError("RVL depth is not supported: set the publisher's compressedDepth format to png")
    has_header = "compressedDepth" in message.format
    image = _decompress_image(message.data[_DEPTH_HEADER.size if has_header else 0 :], message.format)
    if not image.mode.startswith(("I", "F")):
        raise ValueError(f"{message.format!r} holds an 8-bit picture, not depth: use the topic's compressedDepth")
    values = np.asarray(image)
    if has_header and message.format.startswith("32FC1"):
        _, a, b = _DEPTH_HEADER.unpack_from(message.data)
        return np.divide(a, values - np.float32(b), out=np.zeros(values.shape, np.float32), where=values > 0)
    return values
