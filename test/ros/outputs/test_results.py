from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from std_msgs.msg import Header
from visualization_msgs.msg import Marker

from fewshot3d_core import Box, Track
from fewshot3d_ros.conversions import read_box, read_transform, read_vector
from fewshot3d_ros.outputs.markers import build_detection_markers, build_marker_array
from fewshot3d_ros.outputs.results import build_detections_message, build_tf_message

CUBE = Track("tasse à café/'..'", 7, np.float32(0.75), Box([2, 0, 0.5], [1, 1, 1], yaw=np.pi / 2), id=41)


def test_a_cube_on_the_floor_is_published_as_vision_msgs_defines_it():
    message = build_detections_message(Header(frame_id="map"), [CUBE, CUBE])
    detection = message.detections[1]
    (result,) = detection.results
    rotation = detection.bbox.center.orientation
    assert read_vector(detection.bbox.center.position).tolist() == [2, 0, 0.5]
    assert read_vector(detection.bbox.size).tolist() == [1, 1, 1]
    assert [rotation.x, rotation.y, rotation.z, rotation.w] == pytest.approx([0, 0, 0.5**0.5, 0.5**0.5])
    assert (result.hypothesis.class_id, result.hypothesis.score) == (CUBE.name, 0.75)
    assert (result.pose.pose, detection.id, detection.header) == (detection.bbox.center, "41", message.header)


def test_each_marker_array_replaces_the_previous_one():
    displayed = {}
    for count in (3, 1, 0):
        markers = build_marker_array(
            build_detection_markers(Header(), [replace(CUBE, id=key) for key in range(count)])
        ).markers
        assert len({(marker.ns, marker.id) for marker in markers}) == len(markers)  # RViz refuses repeats
        for marker in markers:
            displayed = {} if marker.action == Marker.DELETEALL else displayed | {(marker.ns, marker.id): marker}
        assert [marker.text for marker in displayed.values() if marker.text] == [
            rf"tasse \xe0 caf\xe9/'..' #{key} 0.75" for key in range(count)
        ]
        assert [len(marker.points) for marker in displayed.values() if marker.points] == [24] * count


def test_detections_markers_and_tf_carry_the_full_rotation_of_a_tilted_box():
    box = Box([1, 2, 3], [0.1, 0.2, 0.3], rotation=Rotation.from_euler("xyz", [0.5, -0.7, 2.0]).as_matrix())
    tracks = [replace(CUBE, box=box)]
    detections = build_detections_message(Header(), tracks)
    np.testing.assert_allclose(read_box(detections.detections[0].bbox).corners(), box.corners())
    pose = read_transform(build_tf_message(detections, "node").transforms[0].transform)
    np.testing.assert_allclose(pose[:3], np.c_[box.rotation, box.center])
    wireframe, _ = build_detection_markers(Header(), tracks)
    np.testing.assert_allclose([read_vector(point) for point in wireframe.points], box.corners()[np.ravel(Box.EDGES)])


def test_a_caption_sets_a_space_width_in_proportion_to_its_height():
    _, caption = build_detection_markers(Header(), [CUBE])
    assert 0 < caption.scale.x < caption.scale.z
