import numpy as np
import pytest
from std_msgs.msg import Header

from fewshot3d_core import Frame
from fewshot3d_core.geometry.calibration import resize_intrinsics
from fewshot3d_ros.inputs.captures import CloudCapture, ImageCapture
from fewshot3d_ros.inputs.transforms import TransformProvider
from fewshot3d_ros.sensor_messages import (
    build_camera_info_message,
    build_cloud_message,
    build_depth_message,
    build_image_message,
)

INTRINSICS = np.array([[50, 0, 19.5], [0, 50, 14.5], [0, 0, 1.0]])


def decode_capture(sandbox, shape, color_frame="depth", color_intrinsics=None, **fields):
    header, color_header = Header(frame_id="depth"), Header(frame_id=color_frame)
    color = np.zeros((*shape, 3), np.uint8)
    color[:, shape[1] // 2 :] = 255
    capture = ImageCapture(
        header,
        build_depth_message(header, np.ones((30, 40))),
        build_camera_info_message(header, INTRINSICS, (30, 40)),
        build_image_message(color_header, color, "rgb8"),
        None if color_intrinsics is None else build_camera_info_message(color_header, color_intrinsics, shape),
        **fields,
    )
    return capture.decode(TransformProvider(sandbox.node))


@pytest.mark.parametrize(
    "variant",
    [
        {"shape": (30, 40)},
        {"shape": (60, 80)},
        {"shape": (30, 40), "color_frame": "/depth"},
        {"shape": (90, 120), "color_intrinsics": resize_intrinsics(INTRINSICS, (30, 40), (90, 120))},
        {"shape": (30, 40), "color_frame": "color", "color_is_registered": True},
        {"shape": (30, 60), "color_intrinsics": INTRINSICS + np.array([[0, 0, 10], [0, 0, 0], [0, 0, 0]])},
    ],
)
def test_color_of_any_size_is_registered_to_the_depth(sandbox, variant):
    decoded = decode_capture(sandbox, **variant)
    frame = decoded.frame
    assert (decoded.color_error, decoded.image_shape, frame.valid.sum()) == ("", variant["shape"], 1200)
    np.testing.assert_array_equal(frame.color[frame.valid][:, 0] > 0, frame.xyz[frame.valid][:, 0] > 0)


@pytest.mark.parametrize(
    ("variant", "cause"),
    [
        ({"shape": (30, 40), "color_frame": "color"}, "not registered"),
        ({"shape": (30, 60)}, "not registered"),
        ({"shape": (30, 40), "color_frame": "color", "color_intrinsics": INTRINSICS}, "from 'depth' to 'color'"),
    ],
)
def test_unregistered_color_is_omitted_with_the_cause(sandbox, variant, cause):
    decoded = decode_capture(sandbox, **variant)
    assert decoded.frame.color is None
    assert cause in decoded.color_error


def test_a_cloud_in_millimetres_is_refused_unless_units_per_m_is_set(scene):
    xyz = scene.frame.xyz[::4, ::4]
    cloud = build_cloud_message(Header(), Frame.from_points(xyz))
    np.frombuffer(cloud.data, np.float32)[:] *= 1000
    with pytest.raises(ValueError, match="units_per_m"):
        CloudCapture(cloud.header, cloud).decode(TransformProvider(None))
    decoded = CloudCapture(cloud.header, cloud, units_per_m=1000).decode(TransformProvider(None))
    np.testing.assert_allclose(decoded.frame.xyz, xyz, rtol=1e-5)
