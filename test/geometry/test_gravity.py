import numpy as np
import pytest

from fewshot3d_core import Frame
from fewshot3d_core.geometry.cameras import create_virtual_cameras
from fewshot3d_core.geometry.gravity import estimate_up

MIN_COSINE = np.cos(np.radians(3))


@pytest.mark.parametrize("quarter_turns", [0, 1, 2, 3])
def test_up_is_found_for_a_rolled_camera(later_view, quarter_turns):
    frame = later_view.frame
    rotation = np.linalg.matrix_power(np.array([[0, 1, 0], [-1, 0, 0], [0, 0, 1]]), quarter_turns)
    assert estimate_up(Frame.from_points(frame.xyz @ rotation.T)) @ rotation @ frame.pose[2, :3] > MIN_COSINE


def test_up_is_found_in_an_opengl_camera_frame(later_view):
    frame, signs = later_view.frame, np.array([1, -1, -1])
    assert estimate_up(Frame.from_points(frame.xyz * signs)) @ (frame.pose[2, :3] * signs) > MIN_COSINE


@pytest.mark.parametrize("origin", ["table", "camera"])
@pytest.mark.parametrize("up_axis", [1, 2])
def test_up_is_found_in_a_world_frame(later_view, up_axis, origin):
    frame = later_view.frame
    xyz = frame.posed_xyz() - frame.pose[:3, 3] * (origin == "camera")
    assert estimate_up(Frame.from_points(np.roll(xyz, up_axis - 2, -1)))[up_axis] > MIN_COSINE


@pytest.mark.parametrize("outlier", [(1e6, -1e6, 1e6), (0, 0, -50), (30, 0, 1)])
def test_an_outlier_does_not_widen_the_virtual_camera(later_view, outlier):
    xyz = later_view.frame.xyz[later_view.frame.valid]
    (expected,) = create_virtual_cameras(xyz, None)
    xyz[0] = outlier
    (actual,) = create_virtual_cameras(xyz, None)
    np.testing.assert_allclose(actual.tangent_span, expected.tangent_span, rtol=0.01)
