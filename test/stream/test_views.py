import numpy as np
import pytest

from fewshot3d_core import Box, Frame, StreamResult, Track
from fewshot3d_core.simulation.camera import look_at
from fewshot3d_core.stream.views import ViewCollector

ELONGATED, SQUARE = [0.2, 0.1, 0.1], [0.1, 0.1, 0.1]


def build_result(size, posed, azimuth_deg=0, yaw_deg=0, height_m=0.5, track_id=4):
    """Return a result with an object at the origin, and an identical one nearby."""
    pose = look_at(np.array([np.cos(np.radians(azimuth_deg)), np.sin(np.radians(azimuth_deg)), height_m]), [0, 0, 0])
    to_output = np.eye(4) if posed else np.linalg.inv(pose)
    boxes = {9: Box([0, 0.15, 0], size), track_id: Box([0, 0, 0], size, np.radians(yaw_deg))}
    tracks = [Track("mug", 1, 0.9, box.transformed(to_output), box_id) for box_id, box in boxes.items()]
    frame = Frame.from_points(np.empty((0, 3)), pose=pose if posed else None)
    return StreamResult(*[np.empty(0)] * 3, {1: "mug"}, tracks, frame, None)


def collect_views(size, posed, name, values):
    first = build_result(size, posed, **{name: values[0]})
    collector = ViewCollector("mug", first.frame, first.detections[1].box)
    return [
        value for value in values if collector.select_new_view(build_result(size, posed, **{name: value})) is not None
    ]


@pytest.mark.parametrize(
    ("size", "posed", "motion"),
    [
        (ELONGATED, True, "azimuth_deg"),
        (ELONGATED, False, "azimuth_deg"),
        (ELONGATED, True, "yaw_deg"),
        (SQUARE, True, "azimuth_deg"),
    ],
)
def test_each_view_direction_is_collected_once(size, posed, motion):
    assert collect_views(size, posed, motion, [0, 0, 10, 30, 30, 40, 60, 30, 0, -30]) == [30, 60, -30]


@pytest.mark.parametrize("posed", [False, True])
def test_a_square_footprint_gets_new_views_from_elevation_but_not_yaw(posed):
    assert collect_views(SQUARE, posed, "yaw_deg", [0, 40, 80]) == []
    assert collect_views(SQUARE, posed, "height_m", [0.3, 0.4, 1.2]) == [1.2]


def test_only_the_taught_object_is_followed():
    first = build_result(ELONGATED, True)
    collector = ViewCollector("mug", first.frame, Box([0, 0, 0], [0.1, 0.2, 0.1], np.pi / 2))
    assert (collector.select_new_view(first), collector.track_id) == (None, 4)
    assert collector.select_new_view(build_result(ELONGATED, True, azimuth_deg=90, track_id=5)) is None
