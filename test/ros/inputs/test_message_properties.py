"""Seeded property tests: any valid layout decodes exactly, and any damage gives a ValueError or a well-formed value."""

import array
import io
from contextlib import suppress

import numpy as np
import PIL.Image
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sensor_msgs.msg import CompressedImage, Image, PointCloud2, PointField

from fewshot3d_core.formats.cloud_messages import read_cloud
from fewshot3d_core.formats.image_messages import read_color, read_depth, read_mask

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=120)
sides, gaps, any_uint32 = st.integers(1, 6), st.integers(0, 5), st.integers(0, 40) | st.integers(0, 2**32 - 1)
generators = st.integers(0, 2**32).map(np.random.default_rng)
CHANNELS = {"rgb8": [0, 1, 2], "bgr8": [2, 1, 0], "rgba8": [0, 1, 2, 0], "bgra8": [2, 1, 0, 0]}


def pad_rows(values, padding):
    return b"".join(row.tobytes() + b"\xff" * padding for row in values)


@st.composite
def clouds(draw):
    """A message with its fields in any order, among gaps, and the points and colors in it."""
    rng, shape, order = draw(generators), (draw(sides), draw(sides)), draw(st.sampled_from("<>"))
    xyz, rgba = rng.normal(size=(*shape, 3)).astype(np.float32), rng.integers(0, 256, (*shape, 4), np.uint32)
    columns = [(name, draw(st.sampled_from([(7, "f4"), (8, "f8")])), xyz[..., i]) for i, name in enumerate("xyz")]
    columns.append(
        (
            draw(st.sampled_from(["rgb", "rgba"])),
            (draw(st.sampled_from([6, 7])), "u4"),
            rgba @ [1 << 16, 1 << 8, 1, 1 << 24],
        )
    )
    columns.append(("ring", (4, "u2"), rgba[..., 3]))
    parts, fields = [], []
    for name, (datatype, kind), values in draw(st.permutations(columns)):
        offset = sum(part.shape[-1] for part in parts)
        fields.append(PointField(name=name, offset=offset, datatype=datatype, count=1))
        parts += [values.astype(order + kind)[..., None].view(np.uint8), np.full((*shape, draw(gaps)), 255, np.uint8)]
    points = np.concatenate(parts, -1)
    data = array.array("B", pad_rows(points, draw(gaps)))
    message = PointCloud2(height=shape[0], width=shape[1], fields=fields, is_bigendian=order == ">", data=data)
    message.point_step, message.row_step = points.shape[-1], len(data) // shape[0]
    return message, xyz, rgba[..., :3]


@st.composite
def images(draw):
    """A message, its reader, and the metres or the RGB in it."""
    rng, shape, order = draw(generators), (draw(sides), draw(sides)), draw(st.sampled_from("<>"))
    encoding = draw(st.sampled_from(["16UC1", "mono16", "32FC1", *CHANNELS]))
    if encoding in CHANNELS:
        expected = rng.integers(0, 256, (*shape, 3), np.uint8)
        read, pixels = read_color, expected[..., CHANNELS[encoding]]
    else:
        millimetres = rng.integers(0, 2**16, shape)
        read, expected = read_depth, millimetres / 1000
        pixels = expected.astype(order + "f4") if encoding == "32FC1" else millimetres.astype(order + "u2")
    data = array.array("B", pad_rows(pixels, draw(gaps)))
    message = Image(height=shape[0], width=shape[1], encoding=encoding, is_bigendian=int(order == ">"), data=data)
    message.step = len(data) // shape[0]
    return message, read, expected


@seeded
@given(clouds())
def test_any_layout_of_a_cloud_gives_its_points_and_colors(cloud):
    message, xyz, rgb = cloud
    frame = read_cloud(message)
    np.testing.assert_array_equal(frame.xyz.reshape(xyz.shape), xyz)
    np.testing.assert_array_equal(frame.color.reshape(rgb.shape), rgb)


@seeded
@given(images())
def test_any_layout_of_an_image_gives_its_values(image):
    message, read, expected = image
    np.testing.assert_allclose(read(message), expected, rtol=1e-6)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # noise, read as float64, overflows a float32
@seeded
@given(clouds(), st.sampled_from(["height", "width", "point_step", "row_step", "offset", "data"]), any_uint32)
def test_a_cloud_with_a_wrong_header_is_refused_or_has_the_headers_size(cloud, member, value):
    message = cloud[0]
    setattr(
        message.fields[0] if member == "offset" else message,
        member,
        message.data[:value] if member == "data" else value,
    )
    with suppress(ValueError):
        assert read_cloud(message).valid.size == message.height * message.width


@seeded
@given(images(), st.sampled_from(["height", "width", "step", "data"]), any_uint32)
def test_an_image_with_a_wrong_header_is_refused_or_has_the_headers_size(image, member, value):
    message, read, _ = image
    setattr(message, member, message.data[:value] if member == "data" else value)
    with suppress(ValueError):
        assert read(message).shape[:2] == (message.height, message.width)


@seeded
@given(generators, st.sampled_from(["JPEG", "PNG", "depth"]), st.integers(0, 4), st.none() | st.integers(0, 300))
def test_a_damaged_compressed_image_is_refused_or_is_an_image(rng, kind, wrong_bytes, length):
    file, is_depth = io.BytesIO(), kind == "depth"
    pixels = rng.integers(0, 2**16, (8, 8), np.uint16) if is_depth else rng.integers(0, 256, (8, 8, 3), np.uint8)
    PIL.Image.fromarray(pixels).save(file, "PNG" if is_depth else kind)
    data = np.frombuffer(bytes(12 * is_depth) + file.getvalue(), np.uint8).copy()
    data[rng.integers(0, min(len(data), 200), wrong_bytes)] = rng.integers(0, 256, wrong_bytes)
    message = CompressedImage(format="16UC1; compressedDepth" if is_depth else kind, data=data[:length].tobytes())
    with suppress(ValueError):
        assert (read_depth(message) if is_depth else read_color(message)).ndim == 3 - is_depth


def test_an_image_over_the_pixel_limit_is_refused_before_decoding():
    file = io.BytesIO()
    PIL.Image.new("1", (5000, 4000)).save(file, "PNG")
    raw = Image(height=4000, width=5000, encoding="mono8", data=array.array("B", bytes(20_000_000)))
    for read, message in [
        (read_color, CompressedImage(format="png", data=file.getvalue())),
        (read_depth, CompressedImage(format="16UC1; compressedDepth", data=bytes(12) + file.getvalue())),
        (read_color, raw),
        (read_mask, raw),
    ]:
        with pytest.raises(ValueError, match="5000x4000 points or pixels, over the limit"):
            read(message)
