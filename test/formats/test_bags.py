"""Bags written here with rosbags, in each container, from the generated scene."""

import io
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from mcap.writer import Writer
from PIL import Image
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from scipy.spatial.transform import Rotation

from fewshot3d_core.formats.cloud_messages import build_cloud_layout, build_cloud_records
from fewshot3d_core.formats.input_options import InputOptions
from fewshot3d_core.formats.inputs import open_input
from fewshot3d_core.formats.result_bag import build_message
from fewshot3d_core.simulation.demo_scene import render_demo

FRAMES = [render_demo(phase, 64, 48).frame for phase in (0, 0.02, 0.04)]
ROS1, ROS2 = get_typestore(Stores.ROS1_NOETIC), get_typestore(Stores.ROS2_HUMBLE)
ROS1.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", "tf2_msgs/msg/TFMessage"))
MOUNT = np.array([[0.0, 0, 1, 0.1], [-1, 0, 0, 0], [0, -1, 0, 0.3], [0, 0, 0, 1]])


def build_header(stamp_s, frame_id="optical"):
    return {"stamp": {"sec": int(stamp_s), "nanosec": round(stamp_s % 1 * 1e9)}, "frame_id": frame_id}


def build_image(header, pixels, encoding):
    layout = {"height": len(pixels), "width": pixels.shape[1], "step": pixels[0].nbytes, "encoding": encoding}
    return "sensor_msgs/msg/Image", {"header": header, "data": pixels.reshape(-1).view(np.uint8), **layout}


def build_png(header, pixels, format_name, prefix=b""):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    data = np.frombuffer(prefix + file.getvalue(), np.uint8)
    return "sensor_msgs/msg/CompressedImage", {"header": header, "format": format_name, "data": data}


def build_info(frame, scale=1):
    k = (frame.intrinsics * [[scale], [scale], [1]]).ravel()
    return "sensor_msgs/msg/CameraInfo", {"height": frame.shape[0], "width": frame.shape[1], "k": k, "K": k}


def build_transform(matrix):
    quaternion = Rotation.from_matrix(matrix[:3, :3]).as_quat()
    parts = {"translation": matrix[:3, 3], "rotation": quaternion}
    return {name: dict(zip("xyzw", values, strict=False)) for name, values in parts.items()}


def build_tf(stamp_s, parent, child, matrix):
    link = {"header": build_header(stamp_s, parent), "child_frame_id": child, "transform": build_transform(matrix)}
    return "tf2_msgs/msg/TFMessage", {"transforms": [link]}


def convert_to_mm(frame):
    return np.rint(frame.depth * 1000).astype("<u2")


def build_camera_rows(name="/camera", color_frame="optical", color_lag_s=0.004):
    """Rows of time, topic, type and fields."""
    rows = [(10, f"{name}/{kind}/camera_info", *build_info(FRAMES[0])) for kind in ("depth", "color")]
    rows.append((10, "/tf_static", *build_tf(0, "/base", "/optical", MOUNT)))
    for index, frame in enumerate(FRAMES):
        stamp_s = 10 + index / 4
        color = build_image(build_header(stamp_s + color_lag_s, color_frame), frame.color[..., ::-1].copy(), "bgr8")
        rows += [
            (
                stamp_s,
                f"{name}/depth/image_rect_raw",
                *build_image(build_header(stamp_s), convert_to_mm(frame), "16UC1"),
            ),
            (stamp_s, f"{name}/infra1/image_raw", *build_image(build_header(stamp_s), convert_to_mm(frame), "mono16")),
            (stamp_s, f"{name}/depth/image_colorized", *build_image(build_header(stamp_s), frame.color // 2, "rgb8")),
            (stamp_s + 0.2, f"{name}/color/image_raw", *color),  # logged later than the next depth nearly is
            (stamp_s + 0.1, "/tf", *build_tf(stamp_s, "map", "base", frame.pose @ np.linalg.inv(MOUNT))),
        ]
    return rows


def build_cloud_rows(topic="/points"):
    records = [build_cloud_records(frame.with_pose(None)) for frame in FRAMES]
    fields = [{"data": r.reshape(-1).view(np.uint8), **build_cloud_layout(r, dict)} for r in records]
    return [
        (10, topic, "sensor_msgs/msg/PointCloud2", f | {"header": build_header(10 + i / 4)})
        for i, f in enumerate(fields)
    ]


def write_bag(directory, rows, container="mcap"):
    path, types = (directory / "a.bag", ROS1) if container == "ros1" else (directory / "bag", ROS2)
    plugin = rosbag2.StoragePlugin.MCAP if container == "mcap" else rosbag2.StoragePlugin.SQLITE3
    with rosbag1.Writer(path) if container == "ros1" else rosbag2.Writer(path, version=8, storage_plugin=plugin) as bag:
        connections = {row[1]: row[2] for row in rows}
        connections = {topic: bag.add_connection(topic, name, typestore=types) for topic, name in connections.items()}
        serialize = types.serialize_ros1 if container == "ros1" else types.serialize_cdr
        for time_s, topic, name, fields in sorted(rows, key=lambda row: row[0]):
            bag.write(connections[topic], round(time_s * 1e9), serialize(build_message(name, fields, types), name))
    if container == "humble":
        with closing(sqlite3.connect(path / "bag.db3")) as db:
            db.executescript("DROP TABLE message_definitions; UPDATE schema SET schema_version = 3")
    return path


def remove_topics(rows, part):
    return [row for row in rows if part not in row[1]]


def assert_frames_match(recording, posed=False):
    np.testing.assert_allclose(recording.stamps_s, [10, 10.25, 10.5])
    for index in (2, 0, 1):
        frame, original = recording.read(index), FRAMES[index]
        np.testing.assert_allclose(frame.posed_xyz(), original.posed_xyz() if posed else original.xyz, atol=1e-3)
        np.testing.assert_array_equal(frame.color, original.color)


@pytest.mark.parametrize("container", ["ros1", "sqlite3", "humble", "mcap"])
def test_every_container_gives_the_same_frames_and_poses(tmp_path, container):
    path = write_bag(tmp_path, build_camera_rows() + build_cloud_rows(), container)
    assert_frames_match(images := open_input(path, InputOptions(fixed_frame="map")), posed=True)
    assert (images.frame_id, images.read(0).depth.shape) == ("map", (48, 64))
    file = path if path.is_file() else next(path.glob("bag.*"))
    assert_frames_match(open_input(file, InputOptions(points_topic="points")))  # all logged at one time


def test_compressed_images_give_the_same_frames(tmp_path):
    rows = remove_topics(build_camera_rows(), "image")
    for index, frame in enumerate(FRAMES):
        header = build_header(10 + index / 4)
        depth = build_png(header, convert_to_mm(frame), "16UC1; compressedDepth build_png", bytes(12))
        rows.append((index, "/camera/depth/image/compressedDepth", *depth))
        rows.append(
            (
                index,
                "/camera/color/image/compressed",
                *build_png(header, frame.color, "rgb8; build_png compressed bgr8"),
            )
        )
    assert_frames_match(open_input(write_bag(tmp_path, rows)))


def test_a_named_depth_topic_takes_the_color_of_its_own_camera(tmp_path):
    path = write_bag(
        tmp_path, build_camera_rows("/left") + remove_topics(build_camera_rows("/right", color_lag_s=5), "/tf")
    )
    with pytest.raises(ValueError, match="name one with --depth-topic: /left/depth/image_rect_raw, /right/depth"):
        open_input(path)
    assert_frames_match(open_input(path, InputOptions(depth_topic="/left/depth/image_rect_raw")))


def test_poses_are_interpolated_and_a_frame_beyond_them_is_refused(tmp_path):
    rotated = np.eye(4)
    rotated[:3, :3], rotated[0, 3] = Rotation.from_euler("z", 0.4).as_matrix(), 2
    links = [
        (10, "/tf", *build_tf(10.15, "map", "optical", np.eye(4))),
        (10, "/tf", *build_tf(10.35, "map", "optical", rotated)),
    ]
    recording = open_input(write_bag(tmp_path, build_cloud_rows() + links), InputOptions(fixed_frame="map"))
    pose = recording.read(1).pose
    np.testing.assert_allclose([pose[0, 3], np.arctan2(pose[1, 0], pose[0, 0])], [1, 0.2], atol=1e-6)
    with pytest.raises(ValueError, match=r"no transform from 'optical' to 'map' at 10\.500"):
        recording.read(2)


@pytest.mark.parametrize("recorder", ["ros", "librealsense"])
def test_color_from_another_camera_is_registered(tmp_path, recorder):
    depth, color = FRAMES[0], FRAMES[2]
    color_from_depth = np.linalg.inv(color.pose) @ depth.pose
    if recorder == "ros":
        rows = [
            (1, "/depth/camera_info", *build_info(depth)),
            (1, "/depth/image", *build_image(build_header(1), convert_to_mm(depth), "16UC1")),
            (1, "/color/camera_info", *build_info(color)),
            (1, "/color/image", *build_image(build_header(1, "color"), color.color, "rgb8")),
            (1, "/tf_static", *build_tf(0, "color", "optical", color_from_depth)),
        ]
    else:
        sensor, other = "/device_0/sensor_0", "/device_0/sensor_1"
        rows = [
            (1, f"{sensor}/option/Depth Units/value", "std_msgs/msg/Float32", {"data": 0.00025}),
            (1, f"{sensor}/Depth_0/info/camera_info", *build_info(depth)),
            (1, f"{sensor}/Depth_0/image/data", *build_image(build_header(1, "0"), convert_to_mm(depth) * 4, "mono16")),
            (1, f"{sensor}/Depth_0/tf/0", "geometry_msgs/msg/Transform", build_transform(np.eye(4))),
            (1, f"{other}/Color_0/info/camera_info", *build_info(color)),
            (1, f"{other}/Color_0/image/data", *build_image(build_header(1, "0"), color.color, "rgb8")),
            (1, f"{other}/Color_0/tf/0", "geometry_msgs/msg/Transform", build_transform(color_from_depth)),
        ]
    frame = open_input(write_bag(tmp_path, rows, "ros1")).read(0)
    errors_m = np.linalg.norm(frame.with_pose(depth.pose).posed_xyz() - color.posed_xyz(), axis=-1)
    assert frame.valid.mean() > 0.6 and np.nanmedian(errors_m) < 0.015
    np.testing.assert_array_equal(frame.color, color.color)


def test_color_that_cannot_be_registered_is_never_laid_over_the_depth_unasked(tmp_path):
    path = write_bag(tmp_path, build_camera_rows(color_frame="elsewhere"))
    with pytest.raises(ValueError, match=r"not registered.*'optical' to 'elsewhere'.*--color-is-registered"):
        open_input(path).read(0)
    assert_frames_match(open_input(path, InputOptions(color_is_registered=True)))
    assert open_input(path, InputOptions(no_color=True)).read(0).color is None


def test_color_on_another_clock_is_reported(tmp_path, caplog):
    assert open_input(write_bag(tmp_path, build_camera_rows(color_lag_s=100))).read(0).color is None
    assert "so there is no color" in caplog.text


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (
            remove_topics(build_camera_rows(), "image"),
            {},
            r"no depth image and no PointCloud2, only: .*/tf \(TFMessage\)",
        ),
        (remove_topics(build_camera_rows(), "camera_info"), {}, "no camera_info beside /camera/depth/image_rect_raw"),
        (build_camera_rows(), {"depth_topic": "/depth"}, "no image messages on /depth; it has them on: /camera/color"),
        (build_camera_rows(), {"fixed_frame": "odom"}, "no frame 'odom', only: base, map, optical"),
        (build_cloud_rows("/a") + build_cloud_rows("/b"), {}, "--points-topic: /a, /b"),
    ],
)
def test_a_bag_that_cannot_be_used_names_what_it_has(tmp_path, rows, options, cause):
    with pytest.raises(ValueError, match=cause):
        open_input(write_bag(tmp_path, rows), InputOptions(**options))


@pytest.mark.parametrize("container", ["ros1", "sqlite3", "mcap"])
def test_a_bag_that_was_cut_off_is_refused_by_name(tmp_path, container):
    path = write_bag(tmp_path, build_camera_rows(), container)
    file = path if path.is_file() else next(path.glob("bag.*"))
    file.write_bytes(file.read_bytes()[:30000])
    with pytest.raises(ValueError, match=f"Cannot read {path} as a ROS bag that was closed properly"):
        open_input(path)


def test_each_image_uses_the_camera_info_of_its_time(tmp_path):
    rows = remove_topics(build_camera_rows(), "camera_info")
    rows += [
        (time_s, "/camera/depth/camera_info", *build_info(FRAMES[0], scale))
        for time_s, scale in [(9, 0), (10.2, 1), (10.4, 1.1)]
    ]
    recording = open_input(write_bag(tmp_path, rows))
    with pytest.raises(ValueError, match="not calibrated"):
        recording.read(0)
    assert [recording.read(i).intrinsics[0, 0] / FRAMES[0].intrinsics[0, 0] for i in (1, 2)] == pytest.approx([1, 1.1])


@pytest.mark.parametrize("shared_tree", [False, True])
def test_another_robots_tf_is_ignored(tmp_path, shared_tree):
    rows = [(row[0], "/a" + row[1], *row[2:]) for row in build_camera_rows()]
    other_topic = "/tf" if shared_tree else "/b/tf"
    rows += [(10.1, other_topic, *build_tf(10 + index / 4 - 1e-9, "map", "base", np.eye(4))) for index in range(3)]
    rows += [(11, f"{other_topic}_static", *build_tf(0, "base", "optical", np.eye(4)))]
    assert_frames_match(open_input(write_bag(tmp_path, rows), InputOptions(fixed_frame="map")), posed=True)


def test_tf_trees_of_unknown_owner_are_named(tmp_path):
    rows = [(10, f"/{robot}/tf_static", *build_tf(0, "map", "optical", np.eye(4))) for robot in "ab"]
    with pytest.raises(ValueError, match="/a/tf_static, /b/tf_static"):
        open_input(write_bag(tmp_path, rows + build_cloud_rows()), InputOptions(fixed_frame="map"))


def test_iteration_skips_frames_in_a_tf_outage(tmp_path):
    rows = [(10, "/tf", *build_tf(stamp_s, "map", "optical", pose)) for stamp_s, pose in [(10, MOUNT), (30, np.eye(4))]]
    recording = open_input(write_bag(tmp_path, rows + build_cloud_rows()), InputOptions(fixed_frame="map"))
    assert [stamped.stamp_s for stamped in recording] == [10]


@pytest.mark.parametrize(("topic", "encoding"), [("/webcam/image_raw", "rgb8"), ("/thermal/image_raw", "mono16")])
def test_another_cameras_images_change_nothing(tmp_path, topic, encoding):
    pixels = FRAMES[0].color if encoding == "rgb8" else convert_to_mm(FRAMES[0])
    other = [(10, topic, *build_image(build_header(10, "other"), pixels, encoding))]
    frame = open_input(write_bag(tmp_path, remove_topics(build_camera_rows(), "/color/") + other)).read(0)
    assert frame.color is None
    np.testing.assert_allclose(frame.xyz, FRAMES[0].xyz, atol=1e-3)


def test_an_unknown_definition_in_sqlite_is_ignored(tmp_path):
    path = write_bag(tmp_path, [*build_camera_rows(), (10, "/state", "std_msgs/msg/Float32", {})], "sqlite3")
    with closing(sqlite3.connect(path / "bag.db3")) as db:
        db.executescript("UPDATE message_definitions SET encoding = 'unknown' WHERE topic_type LIKE '%Float32'")
    assert_frames_match(open_input(path))


@pytest.mark.parametrize(
    ("encoding", "definition"), [("unknown", b""), ("ros2msg", b"a\n---\nb"), ("jsonschema", b"{}")]
)
def test_an_unparsable_definition_in_mcap_is_ignored(tmp_path, encoding, definition):
    rows = [(10, "/state", "other/msg/State", b"{}")]
    rows += [(*row[:3], bytes(ROS2.serialize_cdr(build_message(*row[2:], ROS2), row[2]))) for row in build_cloud_rows()]
    with (tmp_path / "a.mcap").open("wb") as file:
        writer = Writer(file)
        writer.start(profile="ros2")
        channels = {topic: name for _, topic, name, _ in rows}
        channels = {
            t: writer.register_channel(t, "cdr", writer.register_schema(n, encoding, definition))
            for t, n in channels.items()
        }
        for time_ns, (_, topic, _, data) in enumerate(rows):
            writer.add_message(channels[topic], time_ns, data, time_ns)
        writer.finish()
    assert_frames_match(open_input(tmp_path / "a.mcap"))


def test_the_depth_unit_of_a_realsense_db3_is_applied(tmp_path):
    stream = "/device_0/sensor_0/Depth_0/image"
    depth = build_png(build_header(1), convert_to_mm(FRAMES[0]) * 10, "16UC1; compressedDepth png", bytes(12))
    rows = [
        (1, "/device_0/sensor_0/option/Depth_Units/value", "std_msgs/msg/String", {"data": "0.000100"}),
        (1, f"{stream}/camera_info", *build_info(FRAMES[0])),
        (1, f"{stream}/data/compressedDepth", *depth),
    ]
    np.testing.assert_allclose(
        open_input(write_bag(tmp_path, rows, "sqlite3")).read(0).depth, FRAMES[0].depth, atol=1e-3
    )


def test_clouds_in_millimetres_need_their_unit(tmp_path):
    rows = build_cloud_rows()
    for row in rows:
        row[3]["data"].view("<f4").reshape(-1, 4)[:, :3] *= 1000
    path = write_bag(tmp_path, rows)
    with pytest.raises(ValueError, match="--units-per-m 1000"):
        open_input(path).read(0)
    assert_frames_match(open_input(path, InputOptions(units_per_m=1000)))
