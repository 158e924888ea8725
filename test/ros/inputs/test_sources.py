import numpy as np
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Header

from fewshot3d_core import Frame
from fewshot3d_ros.inputs.captures import CloudCapture, ImageCapture
from fewshot3d_ros.inputs.sources import SourceSelector
from fewshot3d_ros.parameters import NodeConfig
from fewshot3d_ros.sensor_messages import build_camera_info_message, build_depth_message
from fewshot3d_ros.tools.camera_publisher import CameraPublisher

FRAME = Frame.from_depth(np.ones((6, 8)), np.diag([9.0, 9, 1]))


def create_sources(sandbox, **settings):
    captures = []
    sources = SourceSelector(sandbox.node, NodeConfig(**settings), captures.append)
    sandbox.node.create_timer(0.05, sources.poll)
    return sources, captures


def test_clouds_are_ignored_while_images_arrive(sandbox):
    _, captures = create_sources(sandbox)
    clouds, images = CameraPublisher(sandbox.node, as_cloud=True), CameraPublisher(sandbox.node, has_color=False)

    def publish_frames(*cameras):
        for camera in cameras:
            camera.publish_frame(FRAME, sandbox.node.get_clock().now().to_msg())
        return [type(capture) for capture in captures]

    sandbox.wait_until(lambda: CloudCapture in publish_frames(clouds), "a cloud")
    sandbox.wait_until(lambda: publish_frames(clouds, images).count(ImageCapture) > 10, "images")
    capture_types = publish_frames()
    assert set(capture_types[capture_types.index(ImageCapture) :]) == {ImageCapture}
    assert captures[-1].color_error == ""


def test_missing_camera_info_is_reported_and_pending_depth_is_released_when_it_arrives(sandbox):
    sources, captures = create_sources(sandbox, input_timeout_s=0.3)
    depth = sandbox.node.create_publisher(Image, "depth/image", 1)
    expected_text = f"depth arrives, but nobody publishes {sandbox.namespace}/depth/camera_info"
    sandbox.wait_until(
        lambda: (
            depth.publish(build_depth_message(Header(), FRAME.depth)) or expected_text in sources.describe_timeout()
        ),
        expected_text,
    )
    assert captures == []
    info = sandbox.node.create_publisher(CameraInfo, "depth/camera_info", 1)
    sandbox.wait_until(
        lambda: info.publish(build_camera_info_message(Header(), FRAME.intrinsics, FRAME.shape)) or captures,
        "a capture",
    )
