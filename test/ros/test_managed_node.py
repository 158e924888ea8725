"""A second camera's detector, which waits for a lifecycle manager and shares the first one's bank."""

import pytest
from fewshot3d_ros.srv import AddSupport, ListSupports, RemoveSupport
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from sensor_msgs.msg import PointCloud2
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import Detection3DArray, LabelInfo

from fewshot3d_core import Frame
from fewshot3d_ros.conversions import read_box, read_transform
from fewshot3d_ros.inputs.subscription import LATCHED
from fewshot3d_ros.sensor_messages import build_cloud_message


class WristDetectorClient:
    """A client of the detector in the namespace `wrist`."""

    def __init__(self, harness, scene):
        self.harness, self.cloud = harness, Frame.from_points(scene.frame.xyz, color=scene.frame.color)
        self.points = harness.node.create_publisher(PointCloud2, "wrist/points", 1)
        self.detections = harness.collect_messages(Detection3DArray, "wrist/detections")

    def detect(self):
        return self.harness.publish_until_detected(
            lambda header: self.points.publish(build_cloud_message(header, self.cloud)), self.detections
        )

    def change_state(self, transition):
        """Return the transition's success and the resulting state."""
        requested = Transition(id=getattr(Transition, f"TRANSITION_{transition.upper()}"))
        success = self.harness.call_service(ChangeState, "wrist/fewshot3d/change_state", transition=requested).success
        return success, self.harness.call_service(GetState, "wrist/fewshot3d/get_state").current_state.label

    def add_support(self, name):
        return self.harness.call_service(AddSupport, "wrist/add_support", class_name=name)


@pytest.fixture(scope="module")
def wrist(shared_harness, scene):
    process = shared_harness.start_node(
        "detector_node",
        sub_namespace="wrist",
        autostart=False,
        publish_tf=True,
        use_sim_time=True,
        input_timeout_s=600.0,
    )
    yield WristDetectorClient(shared_harness, scene)
    assert shared_harness.stop_process(process) == 0


@pytest.fixture
def active(harness, wrist):
    assert [wrist.change_state("configure"), wrist.change_state("activate")] == [(True, "inactive"), (True, "active")]
    yield wrist
    wrist.change_state("deactivate")
    assert wrist.change_state("cleanup") == (True, "unconfigured")


def test_by_default_the_node_activates_itself(harness):
    assert harness.call_service(GetState, "fewshot3d/get_state").current_state.label == "active"


def test_an_invalid_transition_fails_without_ending_the_node(harness, wrist):
    assert wrist.change_state("activate") == (False, "unconfigured")
    assert "the node is unconfigured" in wrist.add_support("mug").message


def test_an_inactive_node_reads_no_sensor_and_detects_again_once_activated(harness, active):
    harness.add_support("mug")
    (before,) = harness.wait_until(lambda: active.detect().detections, "the mug")
    future = harness.send_request(AddSupport, "wrist/add_support", class_name="mug", views=2)
    harness.wait_until(lambda: len(harness.list_supports()) == 2, "the first view")
    assert active.change_state("deactivate") == (True, "inactive")
    harness.wait_until(future.done, "the end of the request")
    assert "Kept 1 of 2 views: the node is no longer active" in future.result().message
    harness.wait_until(lambda: not active.points.get_subscription_count(), "the subscription to go")
    assert "the node is inactive" in active.add_support("mug").message
    assert len(harness.call_service(ListSupports, "wrist/list_supports").supports) == 2

    assert active.change_state("activate") == (True, "active")
    (after,) = active.detect().detections
    assert after.id != before.id


def test_two_cameras_share_a_bank_and_a_track_has_a_tf_frame(harness, active, scene, assert_box_matches):
    labels, frames = (
        harness.collect_messages(LabelInfo, "wrist/label_info", LATCHED),
        harness.collect_messages(TFMessage, "/tf"),
    )
    assert harness.add_support("mug").success
    harness.wait_until(lambda: labels and [known.class_name for known in labels[-1].class_map] == ["mug"], "label_info")
    (detected,) = active.detect().detections
    assert_box_matches(detected.bbox, scene, "mug")

    name = f"{harness.namespace[1:]}/wrist/fewshot3d/object_{detected.id}"
    (sent,) = harness.wait_until(
        lambda: [t for m in frames for t in m.transforms if (t.header, t.child_frame_id) == (detected.header, name)],
        name,
    )
    pose, box = read_transform(sent.transform), read_box(detected.bbox)
    assert (pose[:3, 3], pose[:3, :3]) == (pytest.approx(box.center), pytest.approx(box.rotation))

    assert harness.call_service(RemoveSupport, "wrist/remove_support", class_name="mug").success
    harness.wait_until(lambda: not harness.detect_track_ids(scene.frame), "the mug to go")
