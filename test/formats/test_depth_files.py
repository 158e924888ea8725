import numpy as np
import pytest
from PIL import Image

from fewshot3d_core import Frame
from fewshot3d_core.formats.input_options import InputOptions
from fewshot3d_core.formats.inputs import open_input
from fewshot3d_core.geometry.registration import fit_projection
from fewshot3d_core.simulation.demo_scene import render_demo

MILLIMETRES = np.arange(24 * 32, dtype=np.uint16).reshape(24, 32) * 3
INTRINSICS = (30, 30, 15.5, 11.5)


def read_file(directory, name, values, color=None, **options):
    np.save(directory / name, values) if name.endswith(".npy") else Image.fromarray(values).save(directory / name)
    if color is not None:
        Image.fromarray(color).save(directory / "color.png")
        options["color"] = directory / "color.png"
    return open_input(directory / name, InputOptions(**{"intrinsics": INTRINSICS} | options)).read(0)


@pytest.mark.parametrize(
    ("name", "values", "options"),
    [
        ("d.png", MILLIMETRES, {}),
        ("d.png", MILLIMETRES * 5, {"units_per_m": 5000}),
        ("d.tiff", MILLIMETRES / np.float32(1000), {}),
        ("d.npy", MILLIMETRES[..., None], {}),
        ("d.npy", np.where(MILLIMETRES, MILLIMETRES / 1000, np.nan), {}),
    ],
)
def test_every_form_of_depth_gives_metres(tmp_path, name, values, options):
    frame = read_file(tmp_path, name, values, np.full((48, 64, 4), 200, np.uint8), **options)
    np.testing.assert_allclose(frame.depth, MILLIMETRES / 1000, rtol=1e-6)
    assert (frame.color == 200).all()


@pytest.mark.parametrize(
    ("values", "options", "cause"),
    [
        (MILLIMETRES, {"intrinsics": None}, "needs --intrinsics"),
        (MILLIMETRES, {"intrinsics": (525, 525, 319.5, 239.5)}, "principal point at .* is 32x24"),
        (MILLIMETRES, {"color": np.zeros((18, 32, 3), np.uint8)}, "not registered"),
        (MILLIMETRES, {"depth_topic": "/depth"}, "--depth-topic does not apply to a depth image"),
        (MILLIMETRES, {"pose": (0, 0, 0, 0, 0, 0, 0)}, "quaternion"),
        (MILLIMETRES.astype(np.uint8), {}, "uint8 values"),
        (np.zeros((24, 32, 3), np.uint8), {}, "several channels"),
    ],
)
def test_unusable_depth_is_refused_with_the_cause(tmp_path, values, options, cause):
    with pytest.raises(ValueError, match=cause):
        read_file(tmp_path, "d.png", values, **options)


def test_the_camera_of_an_organized_cloud_is_found_in_any_frame_and_none_is_made_up():
    frame = render_demo(0.1, 160, 120).frame
    expected = np.c_[frame.intrinsics, np.zeros(3)] @ np.linalg.inv(frame.pose)
    np.testing.assert_allclose(fit_projection(Frame.from_points(frame.posed_xyz())), expected, atol=0.01)
    plane = Frame.from_depth(np.ones((120, 160)), frame.intrinsics).xyz
    for xyz in (plane, frame.xyz.reshape(-1, 3), np.roll(frame.xyz, 50, 1)):
        assert fit_projection(Frame.from_points(xyz)) is None


@pytest.mark.parametrize("max_value", [4095, 10_000, 65535])
def test_pgm_samples_are_not_rescaled(tmp_path, max_value):
    (tmp_path / "d.pgm").write_bytes(
        f"P5\n# depth 1\n32 24\n{max_value}\n".encode() + MILLIMETRES.astype(">u2").tobytes()
    )
    frame = open_input(tmp_path / "d.pgm", InputOptions(intrinsics=INTRINSICS)).read(0)
    np.testing.assert_allclose(frame.depth, MILLIMETRES / 1000, rtol=1e-6)


@pytest.mark.parametrize("units_per_m", [None, 2000])
def test_65535_is_a_hole(tmp_path, units_per_m):
    values = np.where(MILLIMETRES < 300, 65535, MILLIMETRES).astype(np.uint16)
    np.testing.assert_array_equal(read_file(tmp_path, "d.png", values, units_per_m=units_per_m).valid, values < 65535)


@pytest.mark.parametrize("factor", [16, 257])
def test_16_bit_gray_color_is_scaled_not_clipped(tmp_path, factor):
    gray = (np.arange(24 * 32) % 256).astype(np.uint16).reshape(24, 32)
    np.testing.assert_array_equal(read_file(tmp_path, "d.png", MILLIMETRES, gray * factor).color[..., 1], gray)


ROS_CALIBRATION = "image_width: 32\nimage_height: 24\ncamera_matrix: {data: [30, 0, 15.5, 0, 30, 11.5, 0, 0, 1]}\n"


def read_with_intrinsics_file(directory, content):
    (directory / "camera").write_text(content, encoding="utf-8")
    return read_file(directory, "d.png", MILLIMETRES, intrinsics=directory / "camera")


@pytest.mark.parametrize(
    "content",
    [
        "30,30,15.5,11.5",
        "\ufeff# fx fy cx cy\r\n30, 30, 15.5, 11.5\r\n",
        "30,0,15.5\n0,30,11.5\n0,0,1\n",
        "[[30, 0, 15.5], [0, 30, 11.5], [0, 0, 1]]",
        "30 0 15.5 0\n0 30 11.5 0\n0 0 1 0\n0 0 0 1\n",
        ROS_CALIBRATION,
    ],
)
def test_every_intrinsics_file_gives_the_same_matrix(tmp_path, content):
    assert read_with_intrinsics_file(tmp_path, content).intrinsics.tolist() == [[30, 0, 15.5], [0, 30, 11.5], [0, 0, 1]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("30 30 15,5 11,5", "decimal commas"),
        ("30 nan 15.5 11.5", "finite"),
        (ROS_CALIBRATION.replace("32", "64"), "are for 64x24, but the depth image is 32x24"),
        (ROS_CALIBRATION + "distortion_model: omni\ndistortion_coefficients: {data: [1]}", "model 'omni'"),
        ("width: 32", "has no 'camera_matrix'"),
    ],
)
def test_an_unusable_intrinsics_file_is_refused_with_the_cause(tmp_path, content, cause):
    with pytest.raises(ValueError, match=cause):
        read_with_intrinsics_file(tmp_path, content)


def test_a_corrupt_calibration_raises_only_value_error(tmp_path):
    rng, error_count = np.random.default_rng(0), 0
    for offset in range(len(ROS_CALIBRATION)):
        content = ROS_CALIBRATION[:offset] + rng.choice(list("{[:-.&*!e9 \n")) + ROS_CALIBRATION[offset + 1 :]
        try:
            assert read_with_intrinsics_file(tmp_path, content).shape == (24, 32)
        except ValueError as error:
            assert "\n" not in str(error)
            error_count += 1
    assert error_count > 30


@pytest.mark.parametrize("side_px", [5000, 14_000])
def test_an_oversized_image_is_refused_from_its_header(tmp_path, side_px):
    (tmp_path / "d.pgm").write_text(f"P5 {side_px} {side_px} 65535\n")
    with pytest.raises(ValueError, match="over the limit of 16,777,216"):
        open_input(tmp_path / "d.pgm", InputOptions(intrinsics=INTRINSICS))
