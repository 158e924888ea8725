"""Teaching requests to a detector in a subprocess. Each test starts with an empty bank."""

import numpy as np
import pytest
from fewshot3d_ros.srv import RemoveSupport
from geometry_msgs.msg import Point, PointStamped
from rcl_interfaces.srv import GetParameters
from rclpy.duration import Duration
from sensor_msgs.msg import RegionOfInterest
from std_msgs.msg import Header
from vision_msgs.msg import BoundingBox3D, LabelInfo, VisionInfo
from visualization_msgs.msg import MarkerArray

from fewshot3d_core import Box, Frame
from fewshot3d_ros.conversions import build_box_message, build_point_message, build_stamp_message, read_box, read_vector
from fewshot3d_ros.inputs.subscription import LATCHED
from fewshot3d_ros.sensor_messages import build_cloud_message, build_image_message
from fewshot3d_ros.tools.camera_publisher import OPTICAL_FRAME


def get_click_point(scene, name):
    points = scene.frame.xyz[scene.mask(name)]
    return build_point_message(points[np.linalg.norm(points - points.mean(0), axis=1).argmin()])


def build_prompt(prompt_type, scene, name):
    mask = scene.mask(name)
    rows, columns = np.nonzero(mask)
    x, y, width, height = (int(v) for v in (columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1))
    object_cloud = Frame.from_points(scene.frame.xyz[mask], color=scene.frame.color[mask])
    return {
        "points": [get_click_point(scene, name)],
        "box": build_box_message(scene.box(name).transformed(np.linalg.inv(scene.frame.pose))),
        "roi": RegionOfInterest(x_offset=x, y_offset=y, width=width, height=height),
        "mask": build_image_message(Header(), mask * np.uint8(255), "mono8"),
        "cloud": build_cloud_message(Header(frame_id=OPTICAL_FRAME), object_cloud),
    }[prompt_type]


def test_add_support_is_refused_before_the_first_frame(harness):
    assert not harness.first_response.success
    assert "no frame has arrived yet" in harness.first_response.message


def test_a_request_without_a_prompt_teaches_the_central_object(harness, scene, other_scene, assert_box_matches):
    assert harness.get_class_names(scene.frame) == []
    response = harness.add_support("mug")
    assert (response.success, response.shots, response.header.frame_id) == (True, 1, OPTICAL_FRAME), response.message
    assert_box_matches(response.box, scene, "mug")

    detected = harness.detect(other_scene.frame)
    assert (len(detected.detections), detected.header.frame_id) == (1, OPTICAL_FRAME)
    assert detected.detections[0].results[0].hypothesis.class_id == "mug"
    assert_box_matches(detected.detections[0].bbox, other_scene, "mug")

    assert harness.call_service(RemoveSupport, "remove_support", class_name="mug").removed == 1
    assert harness.get_class_names(other_scene.frame) == []


@pytest.mark.parametrize("prompt_type", ["points", "box", "roi", "mask", "cloud"])
def test_each_prompt_type_teaches_its_object(harness, scene, other_scene, assert_box_matches, prompt_type):
    response = harness.add_support("cereal box", **{prompt_type: build_prompt(prompt_type, scene, "cereal box")})
    assert response.success, response.message
    assert_box_matches(harness.detect(other_scene.frame).detections[0].bbox, other_scene, "cereal box")


def test_a_nonzero_stamp_selects_that_frame(harness, scene, other_scene, assert_box_matches):
    stamp = harness.build_header().stamp
    harness.wait_until(
        lambda: harness.detections[-1].header.stamp == stamp or harness.camera.publish_frame(scene.frame, stamp),
        "a frame",
    )
    later = build_stamp_message(stamp.sec + stamp.nanosec * 1e-9 + 0.5)
    harness.wait_until(
        lambda: harness.detections[-1].header.stamp == later or harness.camera.publish_frame(other_scene.frame, later),
        "more",
    )
    response = harness.add_support(
        "can", header=Header(stamp=stamp), mask=build_prompt("mask", scene, "can"), dry_run=True
    )
    assert response.header.stamp == stamp
    assert_box_matches(response.box, scene, "can")


@pytest.mark.parametrize("dry_run", [True, False])
def test_the_selection_is_published_and_dry_run_stores_nothing(harness, scene, assert_box_matches, dry_run):
    markers = harness.collect_messages(MarkerArray, "markers")
    harness.wait_until(lambda: harness.detect(scene.frame) and markers, "discovery")
    response = harness.add_support("mug", dry_run=dry_run)
    assert (response.success, response.shots) == (True, 0 if dry_run else 1)
    assert response.support_ids == [support.id for support in harness.list_supports()]
    assert_box_matches(response.box, scene, "mug")

    def get_selection_markers():
        return [m for m in markers[-1].markers if (m.ns, m.type, m.header) == ("selection", m.POINTS, response.header)]

    points = np.array(
        [read_vector(point) for point in harness.wait_until(get_selection_markers, "the selection")[0].points]
    )
    assert read_box(response.box).contains(points, margin_m=0.01).mean() > 0.9


def test_special_characters_are_preserved_and_negatives_are_not_shots(harness, scene):
    name = "tasse à café/../'; %s {0}"
    labels, infos = (
        harness.collect_messages(LabelInfo, "label_info", LATCHED),
        harness.collect_messages(VisionInfo, "vision_info", LATCHED),
    )
    version = harness.wait_until(lambda: infos, "vision_info")[-1].database_version
    taught = harness.add_support(name)
    negative = harness.add_support(name, negative=True, mask=build_prompt("mask", scene, "can"))
    global_negative = harness.add_support("", negative=True, mask=build_prompt("mask", scene, "ball"))
    assert (negative.success, negative.shots, negative.label, global_negative.success) == (True, 1, taught.label, True)
    assert name in taught.message
    assert [(s.class_name, s.negative) for s in harness.list_supports()] == [(name, False), (name, True), ("", True)]
    assert harness.list_supports()[0].added.sec == pytest.approx(harness.build_header().stamp.sec, abs=300)
    harness.wait_until(lambda: infos[-1].database_version >= version + 3, "vision_info")
    harness.wait_until(
        lambda: [(c.class_id, c.class_name) for c in labels[-1].class_map] == [(taught.label, name)], "labels"
    )
    assert harness.get_class_names(scene.frame) == [name]


def test_invalid_requests_are_refused_with_their_cause_and_store_nothing(harness, scene):
    box, non_unit, zero_size = (build_prompt("box", scene, "mug") for _ in range(3))
    non_unit.center.orientation.w, zero_size.size = 3.0, BoundingBox3D().size
    requests = [
        ("", {}, "name"),
        ("mug", {"views": 21}, "at most 20"),
        ("mug", {"views": 2, "negative": True}, "negative"),
        ("mug", {"views": 2, "cloud": build_prompt("cloud", scene, "mug")}, "cloud"),
        ("mug", {"box": build_box_message(Box([0, 0, 0.1], [0.05] * 3))}, "holds 0 points"),
        ("mug", {"points": [Point(z=0.1)]}, "click"),
        ("mug", {"points": [Point(z=float("nan"))]}, "finite"),
        ("mug", {"header": Header(frame_id="nowhere"), "box": box}, "no transform from 'nowhere'"),
        ("mug", {"box": box, "points": [get_click_point(scene, "mug")]}, "points and box"),
        ("mug", {"box": non_unit}, "unit"),
        ("mug", {"box": zero_size}, "size"),
        ("mug", {"roi": RegionOfInterest(x_offset=600, width=100, height=100)}, "640x480"),
        ("mug", {"roi": RegionOfInterest(x_offset=60)}, "must have a size"),
        ("mug", {"mask": build_image_message(Header(), np.ones((4, 4), np.uint8), "mono8")}, "4x4"),
        ("mug", {"header": Header(stamp=build_stamp_message(5))}, "no frame has the stamp 5"),
    ]
    for name, fields, cause in requests:
        response = harness.add_support(name, **fields)
        assert not response.success
        assert cause in response.message and f"'{name}'" in response.message
    assert harness.list_supports() == []

    assert harness.add_support("mug", box=box).success
    for fields in ({}, {"class_name": "mug", "support_id": "1"}, {"class_name": "jug"}, {"support_id": "none"}):
        assert not harness.call_service(RemoveSupport, "remove_support", **fields).success
    assert len(harness.list_supports()) == 1


def test_a_click_teaches_only_while_teach_class_is_set_and_only_once(harness, scene, assert_box_matches):
    clicks = harness.node.create_publisher(PointStamped, "clicked_point", 10)
    harness.wait_until(clicks.get_subscription_count, "discovery")
    click = PointStamped(
        header=Header(stamp=build_stamp_message(5), frame_id=OPTICAL_FRAME), point=get_click_point(scene, "ball")
    )
    clicks.publish(PointStamped(header=click.header, point=get_click_point(scene, "can")))
    assert clicks.wait_for_all_acked(Duration(seconds=60))
    assert harness.get_class_names(scene.frame) == []

    harness.set_parameters(teach_class="ball")
    clicks.publish(click)
    clicks.publish(click)
    harness.wait_until(harness.list_supports, "the click's example")
    assert_box_matches(harness.detect(scene.frame).detections[0].bbox, scene, "ball")
    assert [support.class_name for support in harness.list_supports()] == ["ball"]
    assert (
        harness.call_service(GetParameters, "fewshot3d/get_parameters", names=["teach_class"]).values[0].string_value
        == ""
    )


def test_a_negative_for_an_unknown_class_is_refused(harness):
    assert harness.add_support("mug").success
    response = harness.add_support("mgu", negative=True)
    assert not response.success and "mgu" in response.message
    assert len(harness.list_supports()) == 1


@pytest.mark.parametrize("dry_run", [False, True])
def test_a_name_is_normalized_and_one_that_differs_only_by_case_is_refused(harness, dry_run):
    label = harness.add_support("caf\u00e9").label
    response = harness.add_support(" cafe\u0301 ", dry_run=dry_run)
    assert (response.success, response.label, response.shots) == (True, label, 1 if dry_run else 2)
    response = harness.add_support("Caf\u00e9", dry_run=dry_run)
    assert not response.success and "caf\u00e9" in response.message
