import numpy as np
import pytest

from fewshot3d_core.boxes import Box
from fewshot3d_core.geometry.overlap import compute_upright_iou, non_max_suppression


@pytest.mark.parametrize("max_iou", [0.0, 0.1, 0.25, 0.5])
def test_suppression_equals_the_greedy_algorithm_with_exact_iou(max_iou):
    rng = np.random.default_rng(0)
    boxes = [Box(rng.uniform(0, [2, 2, 0.5]), rng.uniform(0.3, 2, 3), rng.uniform(-3, 3)) for _ in range(60)]
    scores, expected = rng.random(60).tolist(), []
    for i in np.argsort(scores)[::-1]:
        if all(compute_upright_iou(boxes[i], boxes[j]) <= max_iou for j in expected):
            expected.append(i)
    assert non_max_suppression(boxes, scores, max_iou) == expected


def test_crossed_boxes_with_equal_axis_aligned_bounds_are_both_kept():
    boxes = [Box([0, 0, 0], [2, 0.2, 1], yaw) for yaw in (np.pi / 4, -np.pi / 4, np.pi / 4 + 0.02)]
    assert non_max_suppression(boxes, [0.5, 0.7, 0.6], 0.25) == [1, 2]
    assert non_max_suppression([], [], 0.25) == []
