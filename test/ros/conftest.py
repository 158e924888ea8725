"""Fixtures with real messages and DDS. `harness` runs the detector as a subprocess."""

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticArray
from fewshot3d_ros.srv import AddSupport, ListSupports, RemoveSupport
from rcl_interfaces.msg import Parameter as ParameterMessage
from rcl_interfaces.srv import GetParameters
from rclpy.parameter import Parameter
from std_msgs.msg import Header
from vision_msgs.msg import Detection3DArray

from fewshot3d_core.simulation.demo_scene import render_demo
from fewshot3d_ros.conversions import read_box
from fewshot3d_ros.parameters import LiveConfig
from fewshot3d_ros.sensor_messages import build_image_message
from fewshot3d_ros.tools.camera_publisher import OPTICAL_FRAME, CameraPublisher
from fewshot3d_ros.tools.sandbox import Sandbox


@pytest.fixture(scope="session")
def scene():
    return render_demo(0.0)


@pytest.fixture(scope="session")
def other_scene():
    return render_demo(0.06)


@pytest.fixture
def sandbox():
    with Sandbox() as sandbox:
        yield sandbox


class DetectorHarness(Sandbox):
    """A sandbox with a detector, and a camera that the test publishes through."""

    def __init__(self, own_process=True, **parameters):
        super().__init__()
        parameters.setdefault("input_timeout_s", 600.0)  # the tests publish single frames
        self.diagnostics = self.collect_messages(DiagnosticArray, "/diagnostics")
        self.environment["ROS_PYTHON_CHECK_FIELDS"] = "1"  # Humble always checks the types of message fields
        self.camera = CameraPublisher(self.node)
        self.detections = self.collect_messages(Detection3DArray, "detections")
        self.detector = self.start_node("detector_node", **parameters) if own_process else None

    def build_header(self, frame_id=OPTICAL_FRAME):
        return Header(stamp=self.node.get_clock().now().to_msg(), frame_id=frame_id)

    def publish_until_detected(self, publish, detections=None):
        """Call `publish(header)` until its detections arrive; frames published before discovery are lost."""
        stamps, detections = [], self.detections if detections is None else detections

        def get_matching_messages():
            return [message for message in detections if message.header.stamp in stamps[-1:]]

        for attempt in range(12):
            header = self.build_header()
            stamps.append(header.stamp)
            publish(header)
            try:
                return self.wait_until(get_matching_messages, "detections", timeout_s=1.0 + attempt)[-1]
            except TimeoutError:
                continue
        raise AssertionError("no detections arrived")

    def detect(self, frame):
        return self.publish_until_detected(lambda header: self.camera.publish_frame(frame, header.stamp))

    def wait_for_status(self):
        """The detector's next diagnostic status, with its values as a dictionary."""
        count, name = len(self.diagnostics), f"{self.namespace[1:]}/fewshot3d: detector"
        statuses = self.wait_until(
            lambda: [m.status[0] for m in self.diagnostics[count:] if m.status[0].name == name], name
        )
        return statuses[-1], {pair.key: pair.value for pair in statuses[-1].values}

    def wait_for_diagnostic(self, expected_text, frame=None):
        """The first diagnostic status that contains `expected_text`, while `frame` is published for each."""

        def find_status():
            if frame is not None:
                self.camera.publish_frame(frame, self.build_header().stamp)
            status, _ = self.wait_for_status()
            return status if expected_text in status.message else None

        return self.wait_until(find_status, repr(expected_text))

    def get_class_names(self, frame):
        """The sorted class names of the detections in `frame`."""
        return sorted(detection.results[0].hypothesis.class_id for detection in self.detect(frame).detections)

    def add_support(self, name, **fields):
        return self.call_service(AddSupport, "add_support", class_name=name, **fields)

    def add_mask_supports(self, scene, *names):
        masks = {name: build_image_message(Header(), scene.mask(name) * np.uint8(255), "mono8") for name in names}
        return {name: self.add_support(name, mask=mask).label for name, mask in masks.items()}

    def detect_track_ids(self, frame):
        """The track id of each class that the frame shows."""
        return {detected.results[0].hypothesis.class_id: detected.id for detected in self.detect(frame).detections}

    def list_supports(self):
        return self.call_service(ListSupports, "list_supports").supports

    def clear_bank(self):
        for support in self.list_supports():
            assert self.call_service(RemoveSupport, "remove_support", support_id=support.id).success


@pytest.fixture(scope="session")
def create_harness():
    return DetectorHarness


@pytest.fixture(scope="module")
def shared_harness():
    """A detector that the tests of one file share."""
    with DetectorHarness() as harness:
        harness.wait_for_detector()
        harness.first_response = harness.add_support("mug")
        names = list(LiveConfig.model_fields)
        values = harness.call_service(GetParameters, "fewshot3d/get_parameters", names=names).values
        harness.defaults = {
            name: Parameter.from_parameter_msg(ParameterMessage(name=name, value=value)).value
            for name, value in zip(names, values, strict=True)
        }
        yield harness


@pytest.fixture
def harness(shared_harness, scene):
    """The shared detector, with default parameters, an empty bank and one frame of `scene`."""
    shared_harness.set_parameters(**shared_harness.defaults)
    shared_harness.clear_bank()
    shared_harness.detect(scene.frame)
    return shared_harness


@pytest.fixture(scope="session")
def assert_box_matches():
    def assert_matches(box_message, scene, name, in_world=False):
        """Assert that the box is upright, with the named object's centre and height within 5 cm."""
        box, expected = read_box(box_message), scene.box(name)
        box = box if in_world else box.transformed(scene.frame.pose)
        assert np.linalg.norm(box.center - expected.center) < 0.05, f"{box} is not on the {name}, {expected}"
        assert box.rotation[2, 2] > 0.98
        assert box.size[2] == pytest.approx(expected.size[2], abs=0.05)

    return assert_matches
