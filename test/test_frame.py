import numpy as np
import pytest

from fewshot3d_core import Frame
from fewshot3d_core.checks import MAX_POINTS

K = np.array([[100.0, 0, 1], [0, 50, 0], [0, 0, 1]])
DEPTH = np.full((2, 3), 2.0, np.float32)


def test_depth_is_back_projected_through_the_intrinsics():
    assert Frame.from_depth(DEPTH, K).xyz[1, 2] == pytest.approx([0.02, 0.04, 2.0])


@pytest.mark.parametrize("hole", [0, -1, np.nan, np.inf, -np.inf, 3.4e38, 65535, 65.535])
def test_every_kind_of_depth_hole_is_invalid(hole):
    depth = DEPTH.copy()
    depth[0, 1] = hole
    frame = Frame.from_depth(depth, K)
    assert frame.valid.tolist() == [[True, False, True], [True] * 3]
    assert np.isnan(frame.xyz[0, 1]).all()


@pytest.mark.parametrize("hole", [[0, 0, 0], [1, np.nan, 1], [np.inf, 1, 1], [3.4e38] * 3])
def test_every_kind_of_cloud_hole_is_invalid(hole):
    frame = Frame.from_points([[0, 0, 1.0], hole])
    assert frame.valid.tolist() == [True, False]
    assert np.isnan(frame.xyz[1]).all()


def test_nan_holes_need_no_copy_and_others_leave_the_callers_points_alone():
    points = np.array([[0, 0, 1], [np.nan] * 3, [0, 0, 0]], np.float32)
    assert np.shares_memory(Frame.from_points(points[:2]).xyz, points)
    assert np.isnan(Frame.from_points(points).xyz[1:]).all()
    assert points[2].tolist() == [0, 0, 0]


@pytest.mark.parametrize("as_cloud", [False, True])
def test_coordinates_in_a_window_are_the_transformed_points_with_their_holes(as_cloud):
    frame = Frame.from_depth(np.array([[1.0, 2, 3], [4, 0, 6]]), K)
    frame = Frame.from_points(frame.xyz) if as_cloud else frame
    transform = np.random.default_rng(0).normal(size=(3, 4))
    actual = np.stack(list(frame.iter_coordinates(transform, (slice(1, 2), slice(1, 3)))), -1)
    np.testing.assert_allclose(actual, [[[np.nan] * 3, transform @ [0.06, 0.12, 6, 1]]], rtol=1e-5)


def test_the_pose_moves_points():
    pose = np.array([[0, -1, 0, 10], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    assert Frame.from_points([[1, 0, 2]], pose=pose).posed_xyz().tolist() == [[10, 1, 2]]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"depth": np.full((2, 3), 2000, np.uint16)}, "millimetres"),
        ({"depth": np.full((2, 3), 2000.0)}, "millimetres"),
        ({"depth": np.full((2, 3), 0.002)}, "check its unit"),
        ({"depth": np.ones((480, 640)), "intrinsics": [[640, 0, 640], [0, 640, 360], [0, 0, 1]]}, "about 1280x720"),
        ({"depth": np.ones((480, 640)), "intrinsics": [[0.8, 0, 0.5], [0, 1.1, 0.5], [0, 0, 1]]}, "in pixels"),
        ({"depth": np.ones(6)}, "HxW"),
        ({"intrinsics": [100, 50, 1, 0]}, "intrinsics must have shape"),
        ({"intrinsics": np.zeros((3, 3))}, "fx, fy > 0"),
        ({"intrinsics": K.T}, "intrinsics must be"),
        ({"color": np.zeros((3, 2, 3), np.uint8)}, "color must have shape"),
        ({"color": np.zeros((2, 3, 3))}, "uint8"),
        ({"pose": np.diag([2, 2, 2, 1])}, "no scaling"),
        ({"pose": np.diag([1, 1, -1, 1])}, "mirroring"),
        ({"pose": np.eye(4) + np.eye(4, k=-3)}, "transposed"),
        ({"pose": np.full((4, 4), np.nan)}, "finite"),
    ],
)
def test_a_bad_argument_is_named(changes, cause):
    with pytest.raises(ValueError, match=cause):
        Frame.from_depth(**{"depth": DEPTH, "intrinsics": K, **changes})


def test_a_cloud_needs_three_coordinates():
    with pytest.raises(ValueError, match="Nx3"):
        Frame.from_points(np.ones((5, 4)))


@pytest.mark.parametrize(
    "build_frame",
    [
        lambda: Frame.from_points(np.broadcast_to(1.0, (MAX_POINTS + 1, 3))),
        lambda: Frame.from_depth(np.broadcast_to(1.0, (100_000, 100_000)), K),
    ],
)
def test_a_frame_over_the_limit_is_refused_before_it_is_copied(build_frame):
    with pytest.raises(ValueError, match="over the limit of 16,777,216"):
        build_frame()


def test_skew_is_applied():
    skewed = np.array([[100.0, 20, 1], [0, 50, 0], [0, 0, 1]])
    np.testing.assert_allclose(skewed @ Frame.from_depth(DEPTH, skewed).xyz[1, 2] / 2, [2, 1, 1], rtol=1e-6)


def test_a_crop_is_accepted(taught_view):
    frame = taught_view.frame
    cropped = Frame.from_depth(frame.depth[200:, 350:], frame.intrinsics - [[0, 0, 350], [0, 0, 200], [0, 0, 0]])
    np.testing.assert_allclose(cropped.xyz, frame.xyz[200:, 350:], atol=1e-6)
    assert Frame.from_depth(frame.depth[:240, :320], frame.intrinsics, is_cropped=True).shape == (240, 320)


@pytest.mark.parametrize("subject", ["sensor frame", "world frame", "one object"])
def test_a_cloud_in_millimetres_needs_its_unit(taught_view, subject):
    frame = taught_view.frame
    xyz = {
        "sensor frame": frame.xyz,
        "world frame": frame.posed_xyz(),
        "one object": frame.xyz[taught_view.mask("mug")],
    }
    with pytest.raises(ValueError, match="millimetres"):
        Frame.from_points(xyz[subject] * 1000)
    np.testing.assert_allclose(Frame.from_points(xyz[subject] * 1000, units_per_m=1000).xyz, xyz[subject], atol=1e-6)


@pytest.mark.parametrize("offset_m", [(0, 0, 0), (300, 500, 20), (500_000, 5_400_000, 1500)])
@pytest.mark.parametrize("extent_m", [(1, 1, 0.3), (200, 200, 30)])
def test_a_cloud_in_metres_keeps_its_precision_at_any_offset(offset_m, extent_m):
    xyz = np.random.default_rng(0).random((1000, 3)) * extent_m + offset_m
    xyz[0] = 0
    frame = Frame.from_points(xyz)
    assert np.flatnonzero(~frame.valid).tolist() == [0]
    np.testing.assert_allclose(frame.posed_xyz()[1:], xyz[1:], rtol=0, atol=1e-4)


def test_float32_utm_coordinates_are_refused():
    xyz = np.add(np.random.default_rng(0).random((100, 3)), [500_000, 5_400_000, 0])
    with pytest.raises(ValueError, match=r"precision of 0\.5 m"):
        Frame.from_points(xyz.astype(np.float32))


def test_a_utm_pose_keeps_its_precision():
    pose = np.eye(4)
    pose[:3, 3] = 500_000.123, 5_400_000.456, 0
    frame = Frame.from_depth(DEPTH, K, pose=pose)
    np.testing.assert_allclose(frame.posed_xyz() - pose[:3, 3], frame.xyz, atol=1e-6)


def test_constant_color_is_dropped_and_nearly_constant_color_is_kept():
    xyz, color = np.ones((5000, 3)), np.full((5000, 3), 255, np.uint8)
    xyz[0], color[0] = np.nan, 0
    assert Frame.from_points(xyz, color).color is None
    color[1] = 0
    np.testing.assert_array_equal(Frame.from_points(xyz, color).color, color)
