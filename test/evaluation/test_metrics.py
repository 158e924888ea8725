import numpy as np
import pytest

from fewshot3d_core import NONE, Box
from fewshot3d_core.evaluation.metrics import BoxMatcher, IouCounter


def build_cube(x):
    """Return a unit cube. Two at distance d have an IoU of (1 - d) / (1 + d)."""
    return Box([x, 0, 0], [1, 1, 1])


@pytest.mark.parametrize(
    "scenes, expected",
    [
        ([([0, 0, 1, 1], [0, 1, 1, 1])], [1 / 2, 2 / 3, np.nan]),
        ([([0, 0, 0], [0, -1, -1])], [1, np.nan, np.nan]),
        ([([NONE, -1, 0, 2], [0, 0, 0, 0])], [1 / 4, np.nan, np.nan]),
        ([([1], [1]), ([0, 0, 0], [1, 1, 1])], [np.nan, 1 / 4, np.nan]),
    ],
    ids=["plain", "unlabeled points", "no prediction", "pooled over scenes"],
)
def test_iou(scenes, expected):
    counter = IouCounter(3)
    for predicted, true in scenes:
        counter.add(predicted, true)
    np.testing.assert_allclose(counter.iou(), expected)
    assert counter.mean_iou() == pytest.approx(np.nanmean(expected))


def test_mean_iou_of_selected_classes():
    counter = IouCounter(3)
    counter.add([0, 0, 1, 1], [0, 1, 1, 1])
    assert counter.mean_iou([1, 2]) == pytest.approx(2 / 3)
    assert np.isnan(counter.mean_iou([2]))


@pytest.mark.parametrize(
    "predicted, true, message", [([0], [0, 1], "predicted has shape"), ([0], [255], "255 is out of range")]
)
def test_invalid_labels_are_rejected(predicted, true, message):
    with pytest.raises(ValueError, match=message):
        IouCounter(3).add(predicted, true)


@pytest.mark.parametrize(
    "scenes, at_25, at_50",
    [
        ([([(0.7, 5), (0.9, 0), (0.8, 9)], [0, 5])], (1 + 2 / 3) / 2, (1 + 2 / 3) / 2),
        ([([(0.9, 9), (0.8, 0), (0.7, 5)], [0, 5])], 2 / 3, 2 / 3),
        ([([(0.9, 0), (0.8, 0.1)], [0, 0.3])], 1 / 2, 1 / 2),
        ([([(0.9, 0.5), (0.8, 0)], [0])], 1, 1 / 2),
        ([([(0.9, 0)], []), ([(0.8, 0)], [0]), ([(0.7, 0)], [0]), ([], [0])], 4 / 9, 4 / 9),
        ([([], [0])], 0, 0),
    ],
    ids=["hit miss hit", "precision is raised", "a duplicate", "IoU of a third", "several scenes", "nothing found"],
)
def test_average_precision(scenes, at_25, at_50):
    matcher = BoxMatcher()
    for detections, truth in scenes:
        matcher.add([("a", score, build_cube(x)) for score, x in detections], [("a", build_cube(x)) for x in truth])
    assert matcher.average_precision(0.25) == pytest.approx({"a": at_25})
    assert matcher.average_precision(0.5) == pytest.approx({"a": at_50})


def test_the_mean_is_over_classes_that_have_a_true_box():
    matcher = BoxMatcher()
    matcher.add([("a", 0.5, build_cube(0)), ("c", 0.9, build_cube(5))], [("a", build_cube(0)), ("b", build_cube(5))])
    assert matcher.mean_average_precision(0.25) == 0.5
    assert matcher.mean_average_precision(0.25, ["a", "c"]) == 1
