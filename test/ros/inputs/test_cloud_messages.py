import array

import numpy as np
import pytest
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import PointCloud2, PointField
from std_msgs.msg import Header

from fewshot3d_core import NONE, Frame, Result
from fewshot3d_core.formats.cloud_messages import read_cloud
from fewshot3d_ros.compat import serialize_cloud
from fewshot3d_ros.sensor_messages import build_cloud_message

XYZ = np.random.default_rng(0).uniform(0.5, 2, (4, 5, 3)).astype(np.float32)
RGB = np.random.default_rng(1).integers(0, 256, (4, 5, 3), np.uint8)
RGB[0, 0] = (130, 7, 9)  # with alpha 255, a NaN as a float
DATATYPES = {"u1": 2, "i2": 3, "u2": 4, "u4": 6, "f4": 7, "f8": 8}
PLAIN = {"x": ("f4", 0), "y": ("f4", 4), "z": ("f4", 8), "rgb": ("f4", 12)}


def build_cloud(layout=PLAIN, point_step=16, padding=0, order="<", xyz=XYZ, **changes):
    height, width = xyz.shape[:2]
    rgb = RGB.reshape(xyz.shape).astype(np.uint32)
    packed = 0xFF000000 | rgb[..., 0] << 16 | rgb[..., 1] << 8 | rgb[..., 2]
    values = dict(zip("xyzrgb", [*np.moveaxis(xyz, -1, 0), *np.moveaxis(rgb, -1, 0)], strict=True))
    values |= {"rgb": packed, "rgba": packed}
    points = np.full((height, width, point_step), 0xAB, np.uint8)
    for name, (kind, offset) in layout.items():
        column = values.get(name, packed % 7).astype(order + ("u4" if name.startswith("rgb") else kind))
        points[..., offset : offset + column.itemsize] = np.ascontiguousarray(column)[..., None].view(np.uint8)
    rows = np.pad(points.reshape(height, -1), ((0, 0), (0, padding)))
    fields = [PointField(name=n, offset=at, datatype=DATATYPES[kind], count=1) for n, (kind, at) in layout.items()]
    message = {"height": height, "width": width, "fields": fields, "point_step": point_step, "is_dense": True}
    message |= {"row_step": rows.shape[1], "is_bigendian": order == ">", "data": array.array("B", rows.tobytes())}
    return PointCloud2(**message | changes)


LAYOUTS = {
    "plain": build_cloud(),
    "gaps and extra fields": build_cloud(PLAIN | {"rgb": ("f4", 16), "intensity": ("f4", 20), "ring": ("u2", 24)}, 32),
    "another order": build_cloud({"rgb": ("u4", 0), "z": ("f4", 4), "x": ("f4", 8), "y": ("f4", 12)}),
    "unaligned": build_cloud(
        {"ring": ("u1", 0), "x": ("f4", 1), "y": ("f4", 5), "z": ("f4", 9), "rgb": ("f4", 13)}, 17
    ),
    "float64": build_cloud({"x": ("f8", 0), "y": ("f8", 8), "z": ("f8", 16), "rgba": ("u4", 24)}, 28),
    "separate channels": build_cloud(
        {n: PLAIN[n] for n in "xyz"} | {"r": ("u1", 12), "g": ("u1", 13), "b": ("u1", 14)}
    ),
    "row padding": build_cloud(padding=12),
    "row_step 0": build_cloud(row_step=0),
    "row_step left from before holes were removed": build_cloud(row_step=9999),
    "big-endian": build_cloud(order=">"),
}


@pytest.mark.parametrize("variant", LAYOUTS)
def test_every_layout_gives_the_same_points_and_colors(variant):
    frame = read_cloud(LAYOUTS[variant])
    np.testing.assert_array_equal(frame.xyz, XYZ)
    np.testing.assert_array_equal(frame.color, RGB)


@pytest.mark.parametrize("shape", [(1, 20, 3), (20, 1, 3)])
def test_a_single_row_or_column_is_unordered(shape):
    np.testing.assert_array_equal(read_cloud(build_cloud(xyz=XYZ.reshape(shape))).xyz, XYZ.reshape(20, 3))


def test_invalid_points_are_dropped_even_if_is_dense_is_set():
    xyz = XYZ.copy()
    xyz[0, :3] = [[np.nan, 1, 1], [1, np.inf, 1], [0, 0, 0]]
    assert np.flatnonzero(~read_cloud(build_cloud(xyz=xyz)).valid).tolist() == [0, 1, 2]


def test_a_cloud_may_lack_color_or_points():
    assert read_cloud(build_cloud({name: PLAIN[name] for name in "xyz"})).color is None
    assert read_cloud(PointCloud2()).shape == (0,)


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (build_cloud({name: PLAIN[name] for name in "xy"}), "no field 'z'"),
        (build_cloud(PLAIN | {"x": ("i2", 0)}), "'x' must be FLOAT32"),
        (build_cloud(data=array.array("B", bytes(319))), "319 bytes"),
        (build_cloud(fields=LAYOUTS["float64"].fields), "past its point_step"),
    ],
)
def test_an_invalid_cloud_is_refused_with_its_cause(message, cause):
    with pytest.raises(ValueError, match=cause):
        read_cloud(message)


def build_result(shape):
    labels = np.where(np.arange(20) % 2, 3, NONE).astype(np.uint16).reshape(shape)
    return Result(labels, labels // 2, np.float32(labels == 3) / 2, {3: "mug"}, [])


@pytest.mark.parametrize("shape", [(4, 5), (20,)])
def test_the_labeled_cloud_keeps_the_input_layout_and_applies_the_pose(shape):
    pose = np.eye(4)
    pose[2, 3] = 1
    frame = Frame.from_points(XYZ.reshape(*shape, 3), color=RGB.reshape(*shape, 3), pose=pose)
    message = build_cloud_message(Header(), frame, build_result(shape))
    assert [field.name for field in message.fields] == ["x", "y", "z", "rgb", "label", "instance", "confidence"]
    assert isinstance(message.data, array.array)
    np.testing.assert_allclose(read_cloud(message).xyz, frame.xyz + np.array([0, 0, 1]), rtol=1e-6)
    np.testing.assert_array_equal(read_cloud(message).color, frame.color)


@pytest.mark.parametrize("frame_id", ["", "a", "ab", "abc", "\x08the data"])
@pytest.mark.parametrize("shape", [(4, 5), (20,), (0,)])
def test_a_cloud_serialized_in_place_is_the_same_message(shape, frame_id):
    frame = Frame.from_points(np.resize(XYZ, (*shape, 3)), np.resize(RGB, (*shape, 3)))
    arguments = Header(frame_id=frame_id), frame, build_result(shape) if all(shape) else None
    assert deserialize_message(serialize_cloud(*arguments).tobytes(), PointCloud2) == build_cloud_message(*arguments)


@pytest.mark.parametrize("shape", [(301, 1000), (301_000,)])
def test_a_cloud_of_several_blocks_is_written_and_read_whole(shape):
    rng = np.random.default_rng(0)
    xyz, rgb = rng.random((*shape, 3), np.float32) + 1, rng.integers(0, 256, (*shape, 3), np.uint8)
    labels = rng.integers(0, NONE, shape, np.uint16)
    message = build_cloud_message(
        Header(), Frame.from_points(xyz, rgb), Result(labels, labels // 2, xyz[..., 0], {}, [])
    )
    frame, records = read_cloud(message), np.frombuffer(message.data, "V16, <u2, <u2, <f4").reshape(shape)
    assert frame.valid.all()
    read = frame.xyz, frame.color, records["f1"], records["f2"], records["f3"]
    for values, expected in zip(read, (xyz, rgb, labels, labels // 2, xyz[..., 0]), strict=True):
        np.testing.assert_array_equal(values, expected)


def test_the_labeled_cloud_reads_back_with_sensor_msgs_py():
    point_cloud2 = pytest.importorskip("sensor_msgs_py.point_cloud2")
    result = build_result((4, 5))
    points = point_cloud2.read_points(
        build_cloud_message(Header(), Frame.from_points(XYZ, RGB), result), skip_nans=True
    )
    np.testing.assert_array_equal(points["z"].ravel(), XYZ[..., 2].ravel())
    for name, values in {"label": result.labels, "instance": result.instances, "confidence": result.confidence}.items():
        np.testing.assert_array_equal(points[name].ravel(), values.ravel())
