"""Tracks, live parameters and the workspace, on the shared detector."""

import numpy as np
from visualization_msgs.msg import MarkerArray

from fewshot3d_core.simulation.demo_objects import DEMO_OBJECTS
from fewshot3d_core.simulation.demo_scene import render_demo
from fewshot3d_ros.conversions import build_box_message, build_point_message
from fewshot3d_ros.tools.camera_publisher import OPTICAL_FRAME


def get_sensor_box(scene, name):
    return scene.box(name).transformed(np.linalg.inv(scene.frame.pose))


def format_workspace_box(scene, name, side_m=0.25):
    return [" ".join(map(str, [OPTICAL_FRAME, *get_sensor_box(scene, name).center, side_m, side_m, side_m]))]


def test_track_ids_persist_through_motion_and_occlusion_and_reset_on_a_time_jump(harness, scene, other_scene):
    harness.set_parameters(max_unseen_s=600.0)
    harness.add_mask_supports(scene, "mug", "cereal box")
    first = harness.detect_track_ids(scene.frame)
    assert len(set(first.values())) == 2
    assert harness.detect_track_ids(render_demo(objects=DEMO_OBJECTS[1:]).frame) == {"cereal box": first["cereal box"]}
    assert harness.detect_track_ids(other_scene.frame) == first

    def publish_earlier(header):
        header.stamp.sec -= 100
        harness.camera.publish_frame(other_scene.frame, header.stamp)

    harness.publish_until_detected(publish_earlier)  # A single earlier stamp is an outlier.
    looped = {detected.id for detected in harness.publish_until_detected(publish_earlier).detections}
    assert len(looped) == 2 and not looped & set(first.values())


def test_thresholds_range_classes_and_boxes_apply_from_the_next_frame(harness, scene):
    harness.add_mask_supports(scene, "mug", "cereal box")
    for change, expected in [
        ({"min_score": 1}, []),
        ({"classes": ["cereal box"]}, ["cereal box"]),
        ({"max_range_m": 0.5}, []),
        ({"min_range_m": 1.5}, []),
        ({"include_boxes": format_workspace_box(scene, "mug")}, ["mug"]),
        ({"exclude_boxes": format_workspace_box(scene, "mug")}, ["cereal box"]),
        ({}, ["cereal box", "mug"]),
    ]:
        harness.set_parameters(**harness.defaults | change)
        assert sorted(harness.detect_track_ids(scene.frame)) == expected, change


def test_teaching_is_cropped_to_the_workspace_and_markers_include_it(harness, scene, assert_box_matches):
    markers = harness.collect_messages(MarkerArray, "markers")
    harness.set_parameters(include_boxes=format_workspace_box(scene, "can", 0.22))
    harness.wait_until(
        lambda: harness.detect(scene.frame) and markers and markers[-1].markers[1].ns == "include", "the marker"
    )
    outside = harness.add_support("mug", box=build_box_message(get_sensor_box(scene, "mug")))
    assert not outside.success and "workspace" in outside.message
    assert_box_matches(
        harness.add_support("can", points=[build_point_message(get_sensor_box(scene, "can").center)]).box, scene, "can"
    )
    assert list(harness.detect_track_ids(scene.frame)) == ["can"]


def test_a_workspace_box_in_an_unknown_frame_skips_frames_with_a_diagnostic(harness, scene):
    harness.set_parameters(exclude_boxes=["gripper 0 0 0 1 1 1"])
    message_count = len(harness.detections)
    harness.wait_until(
        lambda: (
            harness.camera.publish_frame(scene.frame, harness.build_header().stamp)
            or "no transform from 'gripper'" in harness.wait_for_status()[0].message
        ),
        "the diagnostic",
    )
    assert len(harness.detections) == message_count
