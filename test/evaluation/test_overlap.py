import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from fewshot3d_core import Box
from fewshot3d_core.evaluation.overlap import compute_box_iou
from fewshot3d_core.geometry.overlap import compute_upright_iou

CUBE = Box([0, 0, 0], [1, 1, 1])


@pytest.mark.parametrize(
    ("box", "expected"),
    [
        (CUBE, 1),
        (Box([0.5, 0, 0], [1, 1, 1]), 1 / 3),
        (Box([1, 0, 0], [1, 1, 1]), 0),
        (Box([1, 1, 0], [1, 1, 1]), 0),
        (Box([0, 0, 1.2], [1, 1, 1]), 0),
        (Box([0, 0, 0], [1, 1, 1], rotation=Rotation.from_euler("x", np.pi / 4).as_matrix()), 0.5**0.5),
        (Box([0, 0, 0], [0.1, 0.2, 0.3], rotation=Rotation.from_rotvec([1, 2, 3]).as_matrix()), 0.006),
    ],
    ids=["identical", "shifted", "shared face", "shared edge", "disjoint", "tilted", "contained"],
)
def test_iou_with_a_unit_cube(box, expected):
    assert [compute_box_iou(CUBE, box), compute_box_iou(box, CUBE)] == pytest.approx([expected] * 2, abs=1e-6)


def test_iou_is_invariant_to_rigid_transforms_and_matches_the_upright_formula():
    rng, ious = np.random.default_rng(0), []
    for _ in range(100):
        a, b = (Box(rng.normal(0, 0.3, 3), rng.uniform(0.1, 1.5, 3), rng.uniform(-4, 4)) for _ in range(2))
        transform = np.eye(4)
        transform[:3] = np.c_[Rotation.from_rotvec(rng.normal(size=3)).as_matrix(), rng.uniform(-1000, 1000, 3)]
        ious.append(compute_box_iou(a.transformed(transform), b.transformed(transform)))
        assert ious[-1] == pytest.approx(compute_upright_iou(a, b), abs=1e-6)
    assert 50 < np.count_nonzero(ious) < 100
