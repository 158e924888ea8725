import numpy as np
import pytest
from PIL import Image

from fewshot3d_core import Frame
from fewshot3d_core.datasets.recording import StampedFrame, open_recording, write_recording
from fewshot3d_core.simulation.demo_scene import render_demo, write_demo_recording


@pytest.fixture
def tum(tmp_path):
    for stamp, units in (("1.00", 5000), ("2.00", 7500)):
        Image.fromarray(np.full((480, 640), units, np.uint16)).save(tmp_path / f"d {stamp}.png")
    for name, red in (("early", 10), ("near", 20), ("far", 30)):
        image = Image.new("RGB", (1296, 968), (red, 0, 0))
        image.paste("blue", (600, 0, 1296, 968))
        image.save(tmp_path / f"{name}.png", compress_level=1)
    (tmp_path / "depth.txt").write_text("# depth maps\n# timestamp filename\n2.00 d 2.00.png\n1.00 d 1.00.png\n")
    (tmp_path / "rgb.txt").write_text("# color images\n0.97 early.png\n1.01 near.png\n2.50 far.png\n")
    (tmp_path / "groundtruth.txt").write_text(
        "# trajectory\n0.98 9 9 9 0 0 0 1\n1.005 1 2 3 0 0 0.7071 0.7071\n2 0 0 0 0 0 0 1\n"
    )
    return tmp_path


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\n" + text.replace("\n", "  \n\n  "),
        lambda text: text.replace("0 d", "0\td").rstrip(),
    ],
    ids=["clean", "windows", "blank lines", "tabs"],
)
def test_tum_lists_are_paired_by_nearest_stamp(tum, resave):
    for path in tum.glob("*.txt"):
        path.write_bytes(resave(path.read_text()).encode())
    first, second = open_recording(tum)
    assert (first.stamp_s, second.stamp_s) == (1, 2)
    assert (first.frame.depth[0, 0], second.frame.depth[0, 0]) == (1, 1.5)
    assert first.frame.color[0, 0].tolist() == [20, 0, 0]
    np.testing.assert_allclose(first.frame.pose @ [1, 0, 0, 1], [1, 3, 3, 1], atol=1e-6)
    assert second.frame.color is None


@pytest.mark.parametrize(
    "given, stored, expected",
    [
        (None, None, (525, 525, 319.5, 239.5)),
        (None, "# fx fy cx cy\n500 501 320 240\n", (500, 501, 320, 240)),
        (None, "500 0 320\n0 501 240\n0 0 1\n", (500, 501, 320, 240)),
        ((510, 520, 330, 240), "500 501 320 240", (510, 520, 330, 240)),
        ([[510, 0, 330], [0, 520, 240], [0, 0, 1]], None, (510, 520, 330, 240)),
    ],
)
def test_intrinsics_come_from_the_argument_the_folder_or_the_default(tum, given, stored, expected):
    if stored:
        (tum / "intrinsics.txt").write_text(stored)
    assert tuple(open_recording(tum, given)[0].frame.intrinsics[[0, 1, 0, 1], [0, 1, 2, 2]]) == expected


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("depth.txt", None, "Expected a recording: depth.txt"),
        ("depth.txt", "# nothing\n", "lists no frames"),
        ("depth.txt", "1.0\n", "'1.0' has one field"),
        ("depth.txt", "nan d 1.00.png\n", "not finite"),
        ("depth.txt", "1.0 gone.png\n", "gone.png is missing"),
        ("depth.txt", "1.0 near.png\n", "several channels"),
        ("rgb.txt", "1000000000 near.png\n", "rgb.txt is within.*same clock"),
        ("groundtruth.txt", "", "groundtruth.txt is within"),
        ("groundtruth.txt", "1 2 3\n", "3 numbers, not 8"),
        ("groundtruth.txt", "1 0 0 0 0 0 0 0\n", "groundtruth.txt.*quaternion"),
        ("intrinsics.txt", "525,0 525,0 319,5 239,5\n", "intrinsics.txt.*525,0"),
        ("intrinsics.txt", "1170 1170 646 490", "principal point at .*640x480"),
        ("intrinsics.txt", "262 262 160 120", "for about 320x240"),
        ("d 1.00.png", np.ones((480, 640), np.uint8), "8 bits"),
        ("d 1.00.png", np.ones((240, 320), np.uint16), "default intrinsics are for 640x480"),
    ],
)
def test_a_wrong_folder_is_refused_with_the_cause(tum, name, content, message):
    (tum / name).unlink(missing_ok=True)
    if isinstance(content, str):
        (tum / name).write_text(content)
    elif content is not None:
        Image.fromarray(content).save(tum / name)
    with pytest.raises(ValueError, match=message):
        open_recording(tum)[0]


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(ValueError, match="nowhere is not a directory"):
        open_recording(tmp_path / "nowhere")


def test_a_written_recording_reads_back(tmp_path):
    write_demo_recording(tmp_path, frames=4, rate_hz=2, width=64, height=48)
    recording, original = open_recording(tmp_path), render_demo(0.25, 64, 48).frame
    assert recording.stamps_s.tolist() == [0, 0.5, 1, 1.5]
    np.testing.assert_allclose(recording[1].frame.posed_xyz(), original.posed_xyz(), atol=2e-4)
    np.testing.assert_array_equal(recording[1].frame.color, original.color)


def test_depth_beyond_the_format_becomes_a_hole_and_does_not_wrap(tmp_path):
    write_recording(tmp_path, [StampedFrame(0, Frame.from_depth([[13.0, 14.0]], np.eye(3)))])
    assert open_recording(tmp_path)[0].frame.depth.tolist() == [[13, 0]]


def test_writing_never_overwrites(tum):
    with pytest.raises(ValueError, match="not an empty directory"):
        write_demo_recording(tum)
    assert len(open_recording(tum)) == 2


def test_a_real_stream_keeps_its_floor_level(shared_data):
    recording = open_recording(shared_data / "streams/cabinet", (535.4, 539.2, 320.1, 247.6))
    floors = [np.nanpercentile(recording[i].frame.posed_xyz()[300:, :, 2], 20) for i in (0, 20, 40)]
    np.testing.assert_allclose(floors, 0, atol=0.06)


def test_a_frame_without_a_pose_is_skipped(tum, caplog):
    (tum / "groundtruth.txt").write_text("2 0 0 0 0 0 0 1\n")
    assert [stamped.stamp_s for stamped in open_recording(tum)] == [2]
    assert "Skipped frame 0" in caplog.text and "Assuming TUM's default intrinsics" in caplog.text
    assert len(list(open_recording(tum, use_poses=False))) == 2


def test_millimetres_are_refused_until_they_are_declared(tum):
    for path in tum.glob("d *.png"):
        Image.fromarray(np.full((480, 640), 1200, np.uint16)).save(path)
    with pytest.raises(ValueError, match="--units-per-m 1000"):
        open_recording(tum)
    assert open_recording(tum, units_per_m=1000).read(0).depth[0, 0] == pytest.approx(1.2)


def test_a_written_close_range_recording_declares_its_unit(tmp_path):
    write_recording(tmp_path, [StampedFrame(0, Frame.from_depth([[0.1, 0.2]], np.eye(3)))])
    np.testing.assert_allclose(open_recording(tmp_path).read(0).depth, [[0.1, 0.2]])


@pytest.mark.parametrize("layout", ["scannet", "scannet_frames_25k", "scannet_cpp", "7-scenes"])
def test_numbered_frames_open_as_downloaded(tmp_path, layout):
    frame, is_flat = render_demo(0, 160, 120).frame, layout in ("scannet_cpp", "7-scenes")
    pose = np.eye(4) if layout == "7-scenes" else frame.pose
    for number in (10, 2, 5):
        kinds = {"depth": "pgm" if layout == "scannet_cpp" else "png", "color": "png", "pose": "txt"}
        paths = [
            tmp_path / (f"frame-{number:06}.{k}.{s}" if is_flat else f"{k}/{number}.{s}") for k, s in kinds.items()
        ]
        for path in paths:
            path.parent.mkdir(exist_ok=True)
        Image.fromarray(np.rint(frame.depth * 1000).astype(np.uint16)).save(paths[0])
        Image.fromarray(frame.color).resize((324, 242)).save(paths[1])
        np.savetxt(paths[2], np.full((4, 4), -np.inf) if number == 5 else pose)
    matrix = " ".join(map(str, np.pad(frame.intrinsics, (0, 1)).ravel()))
    name = {"scannet": "intrinsic/intrinsic_depth.txt", "scannet_cpp": "_info.txt", "7-scenes": "camera-intrinsics.txt"}
    (tmp_path / "intrinsic").mkdir()
    prefix = "m_calibrationDepthIntrinsic = " * (layout == "scannet_cpp")
    (tmp_path / name.get(layout, "intrinsics_depth.txt")).write_text(prefix + matrix)

    first, last = open_recording(tmp_path)
    assert (first.stamp_s, last.stamp_s) == (2 / 30, 10 / 30)
    np.testing.assert_allclose(last.frame.xyz, frame.xyz, atol=1e-3)
    np.testing.assert_allclose(last.frame.pose[2, :3], frame.pose[2, :3], atol=0.02)
    assert np.abs(last.frame.color.astype(int) - frame.color).mean() < 5


def test_seven_scenes_color_is_cropped_to_the_depth_cameras_field_of_view(tmp_path):
    (tmp_path / "seq-01").mkdir()
    Image.fromarray(np.full((480, 640), 1000, np.uint16)).save(tmp_path / "seq-01/frame-000000.depth.png")
    color = np.zeros((480, 640, 3), np.uint8)
    color[:, round(320 + 525 * 0.4) :] = 255  # an edge at x / z = 0.4
    Image.fromarray(color).save(tmp_path / "seq-01/frame-000000.color.png")
    frame = open_recording(tmp_path).read(0)
    assert frame.xyz[frame.color[..., 0] > 128][:, 0].min() == pytest.approx(0.4, abs=0.004)
    (tmp_path / "seq-02").mkdir()
    with pytest.raises(ValueError, match="2 sequences; name one"):
        open_recording(tmp_path)
