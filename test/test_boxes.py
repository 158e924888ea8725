import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from fewshot3d_core import Box
from fewshot3d_core.geometry.overlap import compute_upright_iou

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)


def draw_vectors(low, high):
    return st.tuples(*[st.floats(low, high)] * 3).map(np.array)


rotations = draw_vectors(-4, 4).map(lambda vector: Rotation.from_rotvec(vector).as_matrix())
boxes = st.builds(Box, draw_vectors(-50, 50), draw_vectors(0.01, 5), rotation=rotations)
upright_boxes = st.builds(Box, draw_vectors(-0.5, 0.5), draw_vectors(0.2, 2), st.floats(-7, 7))
UNIT_POINTS = np.random.default_rng(0).uniform(-1, 1, (20_000, 3))
"""Points in and around a box, in units of its size."""


def test_yaw_is_counter_clockwise_and_size_is_full_extents():
    box = Box([0, 0, 0.5], [4, 1, 1], np.pi / 4)
    points = np.array([[1.4, 1.4, 0.99], [1.4, -1.4, 0.5], [1.5, 1.5, 0.5], [np.nan] * 3])
    assert box.contains(points).tolist() == [True, False, False, False]
    assert box.find_inside_indices(points).tolist() == [0]


def test_edges_join_neighbouring_corners():
    corners = Box([1, 2, 3], [1, 2, 3], 0.7).corners()
    lengths = sorted(np.linalg.norm(corners[a] - corners[b]) for a, b in Box.EDGES)
    assert lengths == pytest.approx([1] * 4 + [2] * 4 + [3] * 4)


@pytest.mark.parametrize("axis", ["x", "y", "z"])
def test_a_box_on_its_side_is_the_same_solid_when_made_upright(axis):
    rotation = (Rotation.from_euler("z", 0.4) * Rotation.from_euler(axis, np.pi / 2)).as_matrix()
    box = Box([1, 2, 3], [1, 2, 3], rotation=rotation)
    assert box.upright().rotation[2, 2] == 1
    assert box.upright().contains(box.corners(), 1e-9).all()
    assert box.upright().size.prod() == 6


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"size": [1, 0, 1]}, "positive"),
        ({"center": [0, 0]}, "shape"),
        ({"center": "here"}, "numbers"),
        ({"yaw": np.nan}, "finite"),
        ({"rotation": np.zeros((3, 3))}, "rotation"),
        ({"yaw": 0.0, "rotation": np.eye(3)}, "not both"),
    ],
)
def test_a_bad_argument_is_named(changes, cause):
    with pytest.raises(ValueError, match=cause):
        Box(**{"center": [0, 0, 0], "size": [1, 1, 1], **changes})


@seeded
@given(boxes, rotations, draw_vectors(-50, 50))
def test_a_box_holds_the_same_points_in_every_frame(box, rotation, shift):
    transform = np.block([[rotation, shift[:, None]], [np.eye(4)[3]]])
    points = (UNIT_POINTS * box.size) @ box.rotation.T + box.center
    expected = np.abs(UNIT_POINTS).max(1) < 0.5
    for candidate, xyz in ((box, points), (box.transformed(transform), points @ rotation.T + shift)):
        np.testing.assert_array_equal(candidate.contains(xyz), expected)
        np.testing.assert_array_equal(candidate.find_inside_indices(xyz), np.flatnonzero(expected))


@seeded
@given(boxes)
def test_any_box_made_upright_keeps_its_center_and_its_sides(box):
    upright = box.upright()
    assert (upright.rotation[2, 2], sorted(upright.size)) == (1, sorted(box.size))
    np.testing.assert_allclose(upright.corners().mean(0), box.center, atol=1e-9)


@seeded
@given(upright_boxes, upright_boxes)
def test_overlap_is_symmetric_and_agrees_with_counting_points(a, b):
    shared = a.size.prod() * b.contains((UNIT_POINTS / 2 * a.size) @ a.rotation.T + a.center).mean()
    assert compute_upright_iou(a, b) == pytest.approx(shared / (a.size.prod() + b.size.prod() - shared), abs=0.02)
    assert (compute_upright_iou(b, a), compute_upright_iou(a, a)) == pytest.approx(
        (compute_upright_iou(a, b), 1), abs=1e-6
    )
