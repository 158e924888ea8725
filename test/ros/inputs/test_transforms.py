"""Everything that needs tf2_ros, which only an installed ROS 2 has."""

from contextlib import suppress
from functools import partial

import numpy as np
import pytest
from geometry_msgs.msg import PointStamped, TransformStamped
from std_msgs.msg import Header
from tf2_msgs.msg import TFMessage

from fewshot3d_core import Frame
from fewshot3d_ros.conversions import (
    build_box_message,
    build_point_message,
    build_stamp_message,
    build_transform_message,
    read_box,
)
from fewshot3d_ros.inputs.captures import ImageCapture
from fewshot3d_ros.inputs.subscription import LATCHED
from fewshot3d_ros.inputs.transforms import TransformError, TransformProvider
from fewshot3d_ros.sensor_messages import build_camera_info_message, build_depth_message, build_image_message
from fewshot3d_ros.tools.camera_publisher import BODY_FRAME, OPTICAL_FRAME, WORLD_FRAME, CameraPublisher

pytest.importorskip("tf2_ros")


def test_a_transform_is_looked_up_at_its_stamp_and_again_after_time_jumps_back(sandbox, scene, other_scene):
    transforms, camera = TransformProvider(sandbox.node), CameraPublisher(sandbox.node, as_cloud=True)

    def pose_after_publishing(frame, stamp):
        camera.publish_frame(Frame.from_points(np.ones((1, 3)), pose=frame.pose), stamp)
        with suppress(TransformError):
            return [transforms.lookup_transform(WORLD_FRAME, f"/{OPTICAL_FRAME}", stamp)]

    for frame, stamp_s in [(scene.frame, 100), (other_scene.frame, 101), (scene.frame, 5)]:
        if stamp_s == 5:
            transforms.clear_buffer()
        (pose,) = sandbox.wait_until(partial(pose_after_publishing, frame, build_stamp_message(stamp_s)), "the pose")
        np.testing.assert_allclose(pose, frame.pose, atol=1e-6)


def test_outputs_are_in_the_fixed_frame_and_a_frame_without_tf_is_skipped(
    create_harness, scene, other_scene, assert_box_matches
):
    with create_harness(fixed_frame=WORLD_FRAME, publish_tf=True) as harness:
        diagnostics, transforms = harness.diagnostics, TransformProvider(harness.node, timeout_s=30)
        transforms.start_listener()
        harness.wait_for_detector()
        harness.detect(scene.frame)
        in_sensor = build_box_message(scene.box("mug").transformed(np.linalg.inv(scene.frame.pose)))
        for header, box in [(Header(), in_sensor), (Header(frame_id=WORLD_FRAME), build_box_message(scene.box("mug")))]:
            response = harness.add_support("mug", header=header, box=box)
            assert (response.success, response.header.frame_id) == (True, WORLD_FRAME), response.message
            assert_box_matches(response.box, scene, "mug", in_world=True)
        detected = harness.detect(other_scene.frame)
        assert detected.header.frame_id == WORLD_FRAME
        assert_box_matches(detected.detections[0].bbox, scene, "mug", in_world=True)

        pose = transforms.lookup_transform(
            WORLD_FRAME, f"{harness.namespace}/fewshot3d/object_0", detected.header.stamp
        )
        np.testing.assert_allclose(pose[:3, 3], read_box(detected.detections[0].bbox).center, atol=1e-9)

        # A gripper rides on the camera: it hides the mug in the middle of the view, wherever the camera goes.
        harness.set_parameters(exclude_boxes=[f"{BODY_FRAME} 0.87 0 0 0.3 0.25 0.25"])
        assert (harness.detect_track_ids(scene.frame), harness.detect_track_ids(other_scene.frame)) == ({}, {})
        harness.set_parameters(exclude_boxes=[""], include_boxes=[f"{WORLD_FRAME} 0 0 0.85 0.3 0.3 0.3"])
        detected = harness.detect(other_scene.frame)
        assert_box_matches(detected.detections[0].bbox, scene, "mug", in_world=True)

        harness.camera.publish_frame(scene.frame.with_pose(None), harness.build_header().stamp)
        expected_text = f"Skipped a frame: no transform from '{OPTICAL_FRAME}' to '{WORLD_FRAME}'"
        harness.wait_until(lambda: diagnostics and expected_text in diagnostics[-1].status[0].message, expected_text)
        assert harness.detections[-1] == detected


def test_a_click_in_rvizs_frame_is_transformed_with_no_fixed_frame(create_harness, scene, assert_box_matches):
    with create_harness(teach_class="ball") as harness:
        clicks = harness.node.create_publisher(PointStamped, "clicked_point", 1)
        harness.wait_for_detector()
        harness.wait_until(clicks.get_subscription_count, "discovery")
        harness.detect(scene.frame)
        top = scene.box("ball").center + np.array([0, 0, 0.06])
        clicks.publish(PointStamped(header=harness.build_header(WORLD_FRAME), point=build_point_message(top)))
        detected = harness.wait_until(lambda: harness.detect(scene.frame).detections, "the taught ball")
        assert_box_matches(detected[0].bbox, scene, "ball")


def test_color_from_another_camera_is_registered_through_tf(sandbox, scene, other_scene):
    mount = build_transform_message(np.linalg.inv(scene.frame.pose) @ other_scene.frame.pose)
    depth, color = Header(frame_id="depth"), Header(frame_id="color")
    static = TFMessage(transforms=[TransformStamped(header=depth, child_frame_id="color", transform=mount)])
    sandbox.node.create_publisher(TFMessage, "/tf_static", LATCHED).publish(static)
    capture = ImageCapture(
        depth,
        build_depth_message(depth, scene.frame.depth),
        build_camera_info_message(depth, scene.frame.intrinsics, scene.frame.shape),
        build_image_message(color, other_scene.frame.color, "rgb8"),
        build_camera_info_message(color, other_scene.frame.intrinsics, other_scene.frame.shape),
    )
    view = capture.decode(TransformProvider(sandbox.node, timeout_s=30))
    on_ball = view.frame.with_pose(scene.frame.pose).posed_xyz()[other_scene.mask("ball") & view.frame.valid]
    assert (view.color_error, view.header.frame_id) == ("", "depth")
    assert scene.box("ball").contains(on_ball, margin_m=0.005).mean() > 0.9
