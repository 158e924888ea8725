import numpy as np
import pytest

from fewshot3d_core import Box
from fewshot3d_core.geometry.clusters import cluster_by_distance
from fewshot3d_core.geometry.fitting import fit_box
from fewshot3d_core.geometry.overlap import compute_upright_iou
from fewshot3d_core.methods.common.box_completion import VisibilityMap, complete_box

RNG = np.random.default_rng(0)
FLOOR = np.column_stack([RNG.uniform(-3, 3, 9000), RNG.uniform(0, 6, 9000), np.full(9000, -1.0)])
FLOOR = FLOOR[
    (FLOOR[:, 1] < 2.5) | (np.abs(FLOOR[:, 0] / FLOOR[:, 1]) > 0.4)
]  # without the area that an object occludes


@pytest.mark.parametrize("yaw", [0.0, 0.5, 1.2, -2.0])
def test_two_faces_seen_from_a_corner_give_the_full_box(yaw):
    box, local = Box([3, 4, 0.5], [2, 1, 1], yaw), RNG.uniform(-0.5, 0.5, (1000, 3))
    local[:500, 0] = local[500:, 1] = -0.5
    assert compute_upright_iou(fit_box(RNG.permutation(local) * box.size @ box.rotation.T + box.center), box) > 0.85


def test_a_front_face_is_extended_away_from_the_sensor_and_down_to_the_floor():
    face = RNG.uniform([-1, 2.5, -1], [1, 2.5, 0], (2000, 3))
    visibility = VisibilityMap(np.concatenate([FLOOR, face]))
    completed = complete_box(Box([0, 2.5, -0.35], [2, 0.02, 0.7]), np.array([[2.0, 1.0, 1.0]]), visibility).box
    assert compute_upright_iou(completed, Box([0, 3, -0.5], [2, 1, 1])) > 0.8


def test_an_object_truncated_by_the_field_of_view_is_extended_beyond_it():
    x, z = (values.ravel() for values in np.meshgrid(np.linspace(-3, 0.5, 200), np.linspace(-2, 1, 200)))
    wall = np.column_stack([x, np.full(len(x), 4), z])
    completed = complete_box(Box([0, 2, -0.5], [0.5, 1, 1]), np.array([[1.5, 1.0, 1.0]]), VisibilityMap(wall)).box
    assert completed.corners()[:, 0].min() == pytest.approx(-0.25, abs=0.05)
    assert completed.size.max() > 0.9


def test_an_object_on_its_side_keeps_its_extents():
    visible = Box([0, 2, -0.97], [0.3, 0.2, 0.06])
    assert (
        compute_upright_iou(complete_box(visible, np.array([[0.2, 0.06, 0.3]]), VisibilityMap(FLOOR)).box, visible)
        > 0.95
    )


def test_clusters_are_separated_by_the_gap():
    line = np.linspace([0, 0, 0], [1, 0, 0], 101)
    labels = cluster_by_distance(np.concatenate([line, line + [1.2, 0, 0]]), 0.1)  # noqa: RUF005
    assert labels.tolist() == [labels[0]] * 101 + [1 - labels[0]] * 101
