"""Clouds that no single camera could have taken, with no pose."""

import numpy as np
import pytest

from fewshot3d_core import Box, FewShot3D, Frame, Stream
from fewshot3d_core.simulation.demo_scene import render_demo

SENSOR_HEIGHT_M, CRATE_SIZE = 1.0, np.array([0.8, 0.5, 0.6])


def build_crate(x, y, yaw):
    return Box([x, y, CRATE_SIZE[2] / 2 - SENSOR_HEIGHT_M], CRATE_SIZE, yaw)


def simulate_lidar_scan(crate):
    """Return a 360-degree scan of a 64-ring LiDAR, in a room that holds only `crate`."""
    azimuth, elevation = np.meshgrid(np.radians(np.arange(0.1, 360, 0.35)), np.radians(np.linspace(-35, 11, 64)))
    rays = np.stack([np.cos(azimuth), np.sin(azimuth), np.tan(elevation)], -1).reshape(-1, 3)
    room = (np.where(rays > 0, [5, 4, 1.5], [4, 5, SENSOR_HEIGHT_M]) / np.abs(rays)).min(1)
    faces = (crate.center @ crate.rotation + [[[-0.5]], [[0.5]]] * crate.size) / (rays @ crate.rotation)
    entry_distance, exit_distance = faces.min(0).max(1), faces.max(0).min(1)
    return Frame.from_points(
        rays * np.where((entry_distance > 0) & (entry_distance < exit_distance), entry_distance, room)[:, None]
    )


def assert_found(result, expected_box, tolerance_m):
    assert result.detections
    box = result.detections[0].box
    assert box.rotation[2, 2] > 0.99 and np.linalg.norm(box.center - expected_box.center) < tolerance_m


@pytest.fixture(scope="module")
def model():
    return FewShot3D.load()


def test_an_object_taught_ahead_of_a_lidar_is_found_behind_it(model):
    ahead, behind = build_crate(2.2, 0.3, 0.5), build_crate(-2.3, -0.4, 0.9)
    model.add_support("crate", simulate_lidar_scan(ahead), box=ahead)
    result = Stream(model)(simulate_lidar_scan(behind), 0)
    model.remove_class("crate")
    assert_found(result, behind, 0.2)


def test_an_object_taught_from_a_camera_is_found_in_a_scan_fused_in_the_worlds_frame(model, taught_view, later_view):
    frames = [taught_view.frame, later_view.frame, render_demo(-0.15).frame]
    xyz = np.concatenate([frame.posed_xyz()[frame.valid] for frame in frames]) + np.array([0.2, 0.9, 0])
    scan = Frame.from_points(xyz, np.concatenate([frame.color[frame.valid] for frame in frames]))
    expected_box = taught_view.box("cereal box")
    model.add_support("cereal box", taught_view.frame, box=expected_box)
    result = Stream(model)(scan, 0)
    model.remove_class("cereal box")
    assert_found(result, Box(expected_box.center + np.array([0.2, 0.9, 0]), expected_box.size), 0.05)
