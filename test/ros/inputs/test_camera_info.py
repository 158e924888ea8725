import numpy as np
import pytest
from sensor_msgs.msg import CameraInfo, RegionOfInterest
from std_msgs.msg import Header

from fewshot3d_core import Frame
from fewshot3d_core.formats.camera_messages import read_calibration
from fewshot3d_core.geometry.registration import register_color
from fewshot3d_ros.sensor_messages import build_camera_info_message

K = [500.0, 0.0, 320.0, 0.0, 510.0, 240.0, 0.0, 0.0, 1.0]
P = [480.0, 0.0, 310.0, 0.0, 0.0, 490.0, 250.0, 0.0, 0.0, 0.0, 1.0, 0.0]
CROP = RegionOfInterest(x_offset=100, y_offset=40, width=200, height=100)


@pytest.mark.parametrize(
    ("fields", "shape", "expected"),
    [
        ({}, (480, 640), [500, 510, 320, 240]),
        ({"p": P}, (480, 640), [480, 490, 310, 250]),
        ({"binning_x": 2, "binning_y": 2}, (240, 320), [250, 255, 160, 120]),
        ({"roi": CROP}, (100, 200), [500, 510, 220, 200]),
        ({"roi": CROP, "binning_x": 2, "binning_y": 2}, (50, 100), [250, 255, 110, 100]),
    ],
)
def test_camera_info_is_read_by_rep_104(fields, shape, expected):
    matrix = read_calibration(CameraInfo(width=640, height=480, k=K, **fields), shape, "depth").matrix
    assert matrix[[0, 1, 0, 1], [0, 1, 2, 2]].tolist() == expected


@pytest.mark.parametrize(
    ("info", "cause"),
    [
        (CameraInfo(width=640, height=480), "not calibrated"),
        (CameraInfo(width=1280, height=720, k=K), "for 1280x720, but the image is 640x480"),
    ],
)
def test_unusable_camera_info_is_refused_with_its_cause(info, cause):
    with pytest.raises(ValueError, match=cause):
        read_calibration(info, (480, 640), "depth")


@pytest.mark.parametrize("baseline_m", [0.1, -0.1])
def test_registration_gives_each_point_its_own_color_and_drops_hidden_ones(baseline_m):
    """A red plate at 1 m before a blue wall at 2 m, seen by a color camera of twice the resolution beside it."""
    depth = np.full((60, 80), 2, np.float32)
    depth[:, 30:50] = 1
    color = np.full((120, 160, 3), (0, 0, 255), np.uint8)
    shift = round(200 * baseline_m)
    color[:, 60 + shift : 100 + shift] = (255, 0, 0)
    color_from_depth = np.eye(4)
    color_from_depth[0, 3] = baseline_m
    depth_frame = Frame.from_depth(depth, [[100, 0, 39.5], [0, 100, 29.5], [0, 0, 1]])

    depth_info = build_camera_info_message(Header(), depth_frame.intrinsics, depth.shape)
    color_info = build_camera_info_message(Header(), np.array([[200, 0, 79.5], [0, 200, 59.5], [0, 0, 1]]), color.shape)
    depth_camera = read_calibration(depth_info, depth.shape, "depth")
    color_camera = read_calibration(color_info, color.shape, "color")

    frame = register_color(depth_frame, depth_camera, color, color_camera, color_from_depth)

    is_red = frame.color[frame.valid][:, 0] > 128
    np.testing.assert_array_equal(frame.xyz[frame.valid][:, 2], np.where(is_red, 1, 2))
    assert is_red.sum() == 60 * 20
    assert frame.xyz[frame.valid][is_red, 0].mean() == pytest.approx(0, abs=1e-6)  # still in the depth's frame
