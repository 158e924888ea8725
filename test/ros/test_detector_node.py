"""Outputs and shutdown of a detector in a subprocess. Each test starts with an empty bank."""

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus
from fewshot3d_ros.srv import AddSupport, RemoveSupport
from sensor_msgs.msg import Image, PointCloud2

from fewshot3d_core.formats.cloud_messages import read_cloud
from fewshot3d_core.formats.image_messages import read_color
from fewshot3d_ros.sensor_messages import build_image_message


def test_labeled_cloud_and_debug_image_contain_each_detection(harness, scene):
    clouds, images = (
        harness.collect_messages(PointCloud2, "labeled_cloud", 2),
        harness.collect_messages(Image, "debug_image", 2),
    )
    harness.wait_until(lambda: harness.detect(scene.frame) and clouds and images, "discovery")
    labels = harness.add_mask_supports(scene, "mug", "cereal box")
    detected = harness.detect(scene.frame)
    harness.wait_until(lambda: clouds[-1].header == images[-1].header == detected.header, "the cloud and the picture")

    assert sorted(one.results[0].hypothesis.class_id for one in detected.detections) == ["cereal box", "mug"]
    np.testing.assert_allclose(read_cloud(clouds[-1]).xyz, scene.frame.xyz, atol=1e-3)
    label, instance = np.moveaxis(np.frombuffer(clouds[-1].data, "<u2").reshape(480, 640, -1)[..., 8:10], -1, 0)
    for detection in detected.detections:
        name, instance_mask = detection.results[0].hypothesis.class_id, instance == int(detection.id)
        assert (instance_mask & scene.mask(name)).sum() > 0.6 * (instance_mask | scene.mask(name)).sum()
        assert np.median(label[instance_mask]) == labels[name]
    assert (read_color(images[-1]) != scene.frame.color).any()
    for subscription in list(harness.node.subscriptions):
        if subscription.msg_type in (PointCloud2, Image):
            harness.node.destroy_subscription(subscription)


def test_labels_are_stable_when_other_classes_are_added_and_removed(harness, scene):
    first = harness.add_mask_supports(scene, "can", "mug")
    harness.call_service(RemoveSupport, "remove_support", class_name="can")
    second = harness.add_mask_supports(scene, "ball", "mug")
    assert second["mug"] == first["mug"] and second["ball"] not in first.values()
    assert [(s.class_name, s.label) for s in harness.list_supports()] == [
        (n, second[n]) for n in ("mug", "ball", "mug")
    ]


def test_an_invalid_frame_is_diagnosed_and_later_frames_are_processed(harness, scene):
    diagnostics, failed = harness.diagnostics, int(harness.wait_for_status()[1]["frames_failed"])
    depth, color = (p for name in ("depth", "color") for p in harness.node.publishers if p.topic == f"{name}/image")
    header = harness.build_header()
    color.publish(build_image_message(header, scene.frame.color, "rgb8"))
    depth.publish(build_image_message(header, scene.frame.color, "rgb8"))
    harness.wait_until(
        lambda: diagnostics and "must be one of 16UC1" in diagnostics[-1].status[0].message, "the diagnostic"
    )
    assert diagnostics[-1].status[0].level == DiagnosticStatus.ERROR
    harness.wait_until(
        lambda: harness.detect(scene.frame) and diagnostics[-1].status[0].level == DiagnosticStatus.OK, "recovery"
    )
    values = {pair.key: pair.value for pair in diagnostics[-1].status[0].values}
    assert (values["frames_failed"], values["missing"]) == (str(failed + 1), "")


def test_sigint_exits_with_status_0_and_the_class_persists(harness, scene, assert_box_matches):
    """The signal arrives during inference, while a request waits for its second view."""
    harness.set_parameters(views_timeout_s=600.0)
    harness.send_request(AddSupport, "add_support", class_name="mug", views=2)
    harness.wait_until(harness.list_supports, "the first view")
    harness.camera.publish_frame(scene.frame, harness.build_header().stamp)
    assert harness.stop_process(harness.detector) == 0
    harness.detector = harness.start_node("detector_node")
    harness.wait_until(lambda: not harness.node.count_publishers("detections"), "the old node to leave")
    harness.wait_for_detector()
    assert_box_matches(harness.detect(scene.frame).detections[0].bbox, scene, "mug")
    assert (harness.directory / "fewshot3d" / "default.bank").is_file()
