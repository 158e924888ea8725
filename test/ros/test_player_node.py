import numpy as np
from sensor_msgs.msg import CameraInfo, Image, PointCloud2
from tf2_msgs.msg import TFMessage

from fewshot3d_core.datasets.recording import StampedFrame, write_recording
from fewshot3d_core.formats.camera_messages import read_calibration
from fewshot3d_core.formats.cloud_messages import read_cloud
from fewshot3d_core.formats.image_messages import read_color, read_depth
from fewshot3d_core.formats.result_bag import open_mcap_writer
from fewshot3d_core.postprocessing import build_empty_result
from fewshot3d_core.simulation.demo_scene import render_demo
from fewshot3d_ros.conversions import read_transform
from fewshot3d_ros.tools.camera_publisher import BODY_FROM_OPTICAL


def test_a_recording_is_published_on_camera_topics_and_the_player_exits(sandbox, tmp_path):
    frames = [render_demo(phase, 64, 48).frame for phase in np.linspace(0, 0.2, 10)]
    write_recording(tmp_path / "scène 1", [StampedFrame(index / 10, frame) for index, frame in enumerate(frames)])
    topics = [(Image, "depth/image"), (Image, "color/image"), (CameraInfo, "depth/camera_info"), (TFMessage, "/tf")]
    depths, colors, infos, poses = (sandbox.collect_messages(*topic) for topic in topics)

    assert sandbox.start_node("player_node", folder=str(tmp_path / "scène 1"), loop=False).wait(120) == 0

    last = frames[-1]
    assert depths[-1].header == colors[-1].header == infos[-1].header
    assert poses[-1].transforms[0].header.stamp == depths[-1].header.stamp
    np.testing.assert_allclose(read_depth(depths[-1]), last.depth, atol=1e-3)
    np.testing.assert_array_equal(read_color(colors[-1]), last.color)
    np.testing.assert_allclose(read_calibration(infos[-1], last.shape, "depth").matrix, last.intrinsics)
    np.testing.assert_allclose(
        read_transform(poses[-1].transforms[0].transform) @ BODY_FROM_OPTICAL, last.pose, atol=1e-6
    )


def test_a_bag_of_clouds_is_published_as_clouds(sandbox, tmp_path):
    frame = render_demo(0, 64, 48).frame.with_pose(None)
    with open_mcap_writer(tmp_path / "a.mcap", "lidar") as add:
        for index in range(10):
            add(index / 20, frame, build_empty_result(frame, {}), [])
    clouds = sandbox.collect_messages(PointCloud2, "points")

    assert sandbox.start_node("player_node", bag=str(tmp_path / "a.mcap"), loop=False).wait(120) == 0

    np.testing.assert_array_equal(read_cloud(clouds[-1]).xyz, frame.xyz)
    np.testing.assert_array_equal(read_cloud(clouds[-1]).color, frame.color)
