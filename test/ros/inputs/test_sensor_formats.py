"""One scene in each format that drivers publish, across processes. Each gives the same box."""

import io
import time

import numpy as np
import PIL.Image
import pytest
from geometry_msgs.msg import Point
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, PointCloud2
from std_msgs.msg import Header
from vision_msgs.msg import Detection3DArray

from fewshot3d_core import Frame
from fewshot3d_core.geometry.calibration import resize_intrinsics
from fewshot3d_core.geometry.transforms import transform_points
from fewshot3d_ros.conversions import build_box_message, read_box
from fewshot3d_ros.inputs.subscription import LATCHED
from fewshot3d_ros.sensor_messages import build_camera_info_message, build_cloud_message, build_image_message
from fewshot3d_ros.tools.camera_publisher import BODY_FRAME, BODY_FROM_OPTICAL, OPTICAL_FRAME


@pytest.fixture(scope="module")
def shared_harness(create_harness, scene):
    with create_harness(input_timeout_s=3.0) as harness:
        harness.wait_for_detector()
        harness.detect(scene.frame)
        harness.wait_until(lambda: harness.detect(scene.frame) and harness.add_support("mug").success, "teaching")
        yield harness


@pytest.fixture
def harness(shared_harness):
    """The shared detector, after the previous test's sensor publishers are destroyed."""
    for publisher in list(shared_harness.node.publishers):
        if publisher.msg_type in (CameraInfo, CompressedImage, Image, PointCloud2):
            shared_harness.node.destroy_publisher(publisher)
    return shared_harness


def test_missing_input_is_diagnosed_and_a_stale_frame_is_refused(harness):
    harness.wait_for_diagnostic(
        f"nobody publishes {harness.namespace}/depth/image; nobody publishes {harness.namespace}/points"
    )
    stamp = harness.detections[-1].header.stamp
    for fields in ({}, {"points": [Point(z=0.85)]}, {"header": Header(stamp=stamp)}):
        response = harness.add_support("jug", **fields)
        assert not response.success and "input_timeout_s is 3" in response.message


@pytest.mark.parametrize("variant", ["organised", "unordered", "body frame"])
def test_a_cloud_gives_the_same_box_as_the_images(harness, other_scene, assert_box_matches, variant):
    frame = other_scene.frame
    rotation = BODY_FROM_OPTICAL if variant == "body frame" else np.eye(4)
    kept = np.s_[:] if variant == "organised" else frame.valid
    cloud = Frame.from_points(transform_points(rotation, frame.xyz)[kept], color=frame.color[kept])
    points = harness.node.create_publisher(PointCloud2, "points", 1)
    frame_id = BODY_FRAME if variant == "body frame" else OPTICAL_FRAME
    response = harness.publish_until_detected(
        lambda header: points.publish(build_cloud_message(Header(stamp=header.stamp, frame_id=frame_id), cloud))
    )
    (detection,) = response.detections
    assert_box_matches(build_box_message(read_box(detection.bbox).transformed(rotation.T)), other_scene, "mug")


@pytest.mark.parametrize("count", [0, 2])
def test_a_cloud_of_too_few_points_gives_an_empty_result(harness, count):
    points = harness.node.create_publisher(PointCloud2, "points", qos_profile_sensor_data)
    cloud = Frame.from_points(np.ones((count, 3)))
    response = harness.publish_until_detected(lambda header: points.publish(build_cloud_message(header, cloud)))
    assert response == Detection3DArray(header=response.header)


def test_input_faster_than_inference_drops_all_but_the_newest_frame(harness, other_scene):
    frame, points = other_scene.frame, harness.node.create_publisher(PointCloud2, "points", 2)
    cloud = build_cloud_message(Header(), Frame.from_points(frame.xyz[::2, ::2], color=frame.color[::2, ::2]))

    def publish(header):
        cloud.header = header
        points.publish(cloud)

    harness.publish_until_detected(publish)
    message_count = len(harness.detections)
    for _ in range(40):
        publish(harness.build_header())
    newest = harness.publish_until_detected(publish)
    assert harness.detections[-1] == newest and len(harness.detections) - message_count < 40


def test_float_depth_with_latched_info_and_larger_best_effort_jpeg_color(harness, other_scene, assert_box_matches):
    frame, jpeg = other_scene.frame, io.BytesIO()
    PIL.Image.fromarray(frame.color).resize((960, 720)).save(jpeg, "JPEG", quality=90)
    for topic, info in {
        "depth/camera_info": build_camera_info_message(harness.build_header(), frame.intrinsics, frame.shape),
        "color/camera_info": build_camera_info_message(
            harness.build_header(), resize_intrinsics(frame.intrinsics, frame.shape, (720, 960)), (720, 960)
        ),
    }.items():
        harness.node.create_publisher(CameraInfo, topic, LATCHED).publish(info)
    color = harness.node.create_publisher(CompressedImage, "color/image", qos_profile_sensor_data)
    depth = harness.node.create_publisher(Image, "depth/image", 1)
    harness.wait_until(color.get_subscription_count, "a subscriber of compressed images")

    def publish(header):
        color.publish(CompressedImage(header=header, format="jpeg", data=jpeg.getvalue()))
        depth.publish(build_image_message(header, frame.depth, "32FC1"))

    harness.publish_until_detected(publish)
    (detection,) = harness.publish_until_detected(publish).detections
    assert_box_matches(detection.bbox, other_scene, "mug")

    harness.publish_until_detected(lambda header: depth.publish(build_image_message(header, frame.depth, "32FC1")))
    harness.wait_until(
        lambda: (
            depth.publish(build_image_message(harness.build_header(), frame.depth, "32FC1"))
            or time.sleep(0.2)
            or f"without color: nothing arrives on {harness.namespace}/color/image"
            in harness.diagnostics[-1].status[0].message
        ),
        "the diagnostic",
    )
