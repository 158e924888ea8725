"""Scores of constructed results, whose correct values follow from their areas and volumes."""

import numpy as np
import pytest

from fewshot3d_core import NONE, Box, Detection, Result
from fewshot3d_core.drawing import get_label_color
from fewshot3d_core.evaluation.comparison import compare_result
from fewshot3d_core.evaluation.episodes import ALL_TARGETS, read_annotated_index
from fewshot3d_core.evaluation.error_sheet import BOTH_LABEL, PREDICTED_LABEL, TRUE_LABEL, ErrorSheet
from fewshot3d_core.evaluation.samples import Sample
from fewshot3d_core.evaluation.scores import ClassScores, summarize_scores
from fewshot3d_core.evaluation.settings import EvaluatorSettings, InputKind

TILTED = [[1, 0, 0], [0, 0.6, -0.8], [0, 0.8, 0.6]]
FIRST_MUG, SECOND_MUG, WALL = np.s_[:100, :100], np.s_[:100, 200:300], np.s_[300:, 500:600]
FAR_BOX = Box([500, 0, 0], [1, 1, 1])


def build_boxes(hidden=False):
    boxes = [
        {"class": name, "center": [x, 0, 1], "size": [0.1, 0.4, 0.1]} for x, name in enumerate(["mug", "mug", "can"])
    ]
    return [boxes[0] | {"rotation": TILTED}, boxes[1] | {"yaw": 1, "hidden": hidden}, boxes[2] | {"yaw": 0}]


def read_sample(root, **settings):
    return Sample(root, read_annotated_index(root), "f", EvaluatorSettings(**settings))


def score_mugs(sample, detections):
    """Score (score, window, box) detections of the class 'mug', with min_score=0.5."""
    instances = np.full((480, 640), NONE, np.uint16)
    for index, (_, window, _) in enumerate(detections):
        instances[window] = index
    labels = np.where(instances == NONE, NONE, 7).astype(np.uint16)
    result = Result(labels, instances, labels, {7: "mug"}, [Detection("mug", 7, s, box) for s, _, box in detections])
    scores, sheet = {name: ClassScores(0.5, True) for name in ("mug", "can")}, ErrorSheet()
    for comparison in compare_result(result, sample, {"mug": 1, "can": 2}, ALL_TARGETS):
        scores[comparison.class_name].add_comparison(comparison)
        sheet.add_comparison("f", comparison, 0.5)
    return summarize_scores([scores]), sheet


def test_scores_of_a_false_positive_a_true_positive_and_a_low_scoring_detection(write_frame_directory):
    sample = read_sample(write_frame_directory(boxes=build_boxes()))
    first, second, _ = (entry.box for entry in sample.read_objects())
    enlarged = Box(second.center, second.size * [3, 1, 1], rotation=second.rotation)
    summary, sheet = score_mugs(sample, [(0.9, WALL, FAR_BOX), (0.8, FIRST_MUG, first), (0.2, SECOND_MUG, enlarged)])
    # Of the false positive's 18,000 pixels, 8,000 are unlabeled and do not count.
    expected = {"mIoU": 66.7, "maskAP": 66.7, "mAP25": 66.7, "mAP50": 25, "F1": 50}
    expected |= dict.fromkeys(["precision", "recall", "box_precision", "box_recall"], 50)
    assert summary["classes"]["mug"] == expected
    assert set(summary["classes"]["can"].values()) == {0} and "precision" not in summary["classes"]["can"]
    assert (summary["mIoU"], summary["precision"], summary["recall"]) == (33.3, 50, 33.3)
    assert [(error.kind, error.class_name, error.severity) for error in sheet.list_errors()] == [
        ("false negative", "mug", 10_000),
        ("false negative", "can", 10_000),
        ("false positive", "mug", 0.9),
    ]
    image = sheet.render_image(lambda _: sample)
    for label, dominant_channels in ((TRUE_LABEL, [1]), (PREDICTED_LABEL, [0]), (BOTH_LABEL, [0, 1])):
        color = np.array(get_label_color(label))
        assert np.flatnonzero(color > 180).tolist() == dominant_channels
        assert (np.abs(image - (color // 2 + 64)).max(-1) < 4).sum() > 200


def test_a_hidden_object_is_neither_missed_nor_a_false_positive(write_frame_directory):
    sample = read_sample(write_frame_directory(boxes=build_boxes(hidden=True)))
    first, second, _ = (entry.box for entry in sample.read_objects())
    for extra in ([], [(0.9, SECOND_MUG, second)]):
        scores = score_mugs(sample, [*extra, (0.8, FIRST_MUG, first)])[0]["classes"]["mug"]
        assert [scores[key] for key in ("maskAP", "mAP50", "F1", "precision", "recall")] == [100] * 5


@pytest.mark.parametrize("boxes", [None, build_boxes()[2:]], ids=["frame without boxes", "class without boxes"])
def test_a_visible_object_without_a_box_is_not_a_false_positive(write_frame_directory, boxes):
    summary = score_mugs(read_sample(write_frame_directory(boxes=boxes)), [(0.9, FIRST_MUG, FAR_BOX)])[0]
    assert "box_precision" not in summary and summary["precision"] == 100


def test_instances_without_a_list_take_their_majority_label_and_pair_with_boxes_by_id(write_frame_directory):
    boxes = [build_boxes()[2] | {"instance": 3}]
    objects = read_sample(write_frame_directory(instances=None, boxes=boxes)).read_objects()
    assert [(entry.class_name, entry.box is not None) for entry in objects] == [
        ("can", True),
        ("wall", False),
        ("mug", False),
        ("mug", False),
    ]
    assert objects[0].mask[200:300, :100].all() and objects[0].mask.sum() == 10_000


@pytest.mark.parametrize("kind", list(InputKind))
def test_every_input_kind_holds_the_same_posed_points(write_frame_directory, kind):
    sample = read_sample(write_frame_directory(), input_kind=kind)
    frame, expected = sample.build_frame(), sample.build_stored_frame().posed_xyz()
    for axis in range(3):
        actual = sample.to_stored_layout(frame.posed_xyz()[..., axis], 0)
        np.testing.assert_allclose(actual, expected[..., axis], atol=1e-4)
    assert (frame.color is None) == (kind.value in ("depth", "xyz"))
    assert (frame.depth is not None) == (kind.value in ("rgbd", "depth"))
    assert np.array_equal(frame.pose, np.eye(4)) == (kind is InputKind.MAP)
