import array
import io
import struct

import numpy as np
import PIL.Image
import pytest
from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import Header

from fewshot3d_core import Frame
from fewshot3d_core.formats.image_messages import read_color, read_depth
from fewshot3d_ros.sensor_messages import build_depth_message

MILLIMETRES = np.array([[0, 500, 1250], [40000, 0, 2000]], np.uint16)
METRES = MILLIMETRES / np.float32(1000)
RGB = np.broadcast_to(np.array([200, 90, 20], np.uint8), (2, 3, 3))
RGBA = np.dstack([RGB, np.full((2, 3), 255, np.uint8)])


def build_raw_image(pixels, encoding, padding=0, **changes):
    rows = [row.tobytes() + b"\xff" * padding for row in pixels]
    fields = {"height": 2, "width": 3, "step": len(rows[0]), "data": array.array("B", b"".join(rows))}
    return Image(encoding=encoding, **fields | changes)


def build_compressed_image(pixels, format_name, kind="PNG", prefix=b"", cut=None):
    file = io.BytesIO()
    PIL.Image.fromarray(pixels).save(file, kind)
    return CompressedImage(format=format_name, data=array.array("B", prefix + file.getvalue()[:cut]))


def build_inverse_depth_image(a=10100.0, b=-100.0):
    values = np.where(METRES > 0, np.rint(a / METRES.clip(0.1) + b), 0).astype(np.uint16)
    return build_compressed_image(values, "32FC1; compressedDepth png", prefix=struct.pack("<iff", 0, a, b))


DEPTHS = {
    "16UC1": build_raw_image(MILLIMETRES, "16UC1"),
    "mono16, padded": build_raw_image(MILLIMETRES, "mono16", padding=3),
    "big-endian": build_raw_image(MILLIMETRES.astype(">u2"), "16UC1", is_bigendian=1),
    "32FC1 with NaN": build_raw_image(np.where(METRES, METRES, np.float32("nan")), "32FC1", padding=4),
    "32FC1 with infinity": build_raw_image(np.where(METRES, METRES, np.float32([np.inf, -np.inf, 0])), "32FC1"),
    "compressed PNG": build_compressed_image(MILLIMETRES, "16UC1; png compressed "),
    "compressedDepth": build_compressed_image(MILLIMETRES, "16UC1; compressedDepth", prefix=bytes(12)),
    "compressedDepth 32FC1": build_inverse_depth_image(),
    "our own": build_depth_message(Header(), np.where(METRES, METRES, 70)),
}


@pytest.mark.parametrize("variant", DEPTHS)
def test_every_depth_encoding_gives_the_same_metres(variant):
    np.testing.assert_allclose(Frame.from_depth(read_depth(DEPTHS[variant]), np.eye(3)).depth, METRES, rtol=3e-3)


COLORS = {
    "rgb8": build_raw_image(RGB, "rgb8", padding=3),
    "bgr8": build_raw_image(RGB[..., ::-1], "bgr8"),
    "rgba8": build_raw_image(RGBA, "rgba8"),
    "bgra8": build_raw_image(RGBA[..., [2, 1, 0, 3]], "bgra8", padding=1),
    "PNG": build_compressed_image(RGB, "rgb8; png compressed bgr8"),
    "JPEG": build_compressed_image(RGB, "bgr8; jpeg compressed bgr8", "JPEG"),
}


@pytest.mark.parametrize("variant", COLORS)
def test_every_color_encoding_gives_rgb(variant):
    np.testing.assert_allclose(read_color(COLORS[variant]).astype(int), RGB, atol=2 if variant == "JPEG" else 0)


def test_mono_becomes_grey():
    np.testing.assert_array_equal(read_color(build_raw_image(RGB[..., 1], "mono8")), np.full((2, 3, 3), 90))


@pytest.mark.parametrize(
    ("read", "message", "cause"),
    [
        (read_depth, build_raw_image(RGB, "rgb8"), "'rgb8', but must be one of 16UC1"),
        (read_depth, build_raw_image(MILLIMETRES, "16UC1", height=3), "does not fit"),
        (read_depth, build_raw_image(MILLIMETRES, "16UC1", step=3), "does not fit"),
        (read_depth, Image(encoding="16UC1"), "empty"),
        (read_depth, CompressedImage(format="16UC1; compressedDepth rvl"), "RVL"),
        (read_depth, build_compressed_image(RGB[..., 0], "16UC1; jpeg compressed mono8", "JPEG"), "8-bit picture"),
        (read_color, build_raw_image(RGB[..., 0], "32FC3"), "'32FC3'"),
        (read_color, build_compressed_image(RGB, "png", cut=45), "not a whole"),
    ],
)
def test_an_unusable_image_is_refused_with_its_cause(read, message, cause):
    with pytest.raises(ValueError, match=cause):
        read(message)
