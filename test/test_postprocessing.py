import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from fewshot3d_core import NONE, Box, Frame
from fewshot3d_core.methods.prediction import BACKGROUND, Prediction, Proposal, Segmentation
from fewshot3d_core.methods.support import SupportSet
from fewshot3d_core.postprocessing import build_empty_result, build_result, merge_results

FRAME = Frame.from_points(np.arange(1.0, 19).reshape(6, 3))
CLASS_NAMES = {4: "sofa", 7: "mug"}
TILTED = Box([0, 0, 1], [1, 2, 3], rotation=Rotation.from_euler("x", 0.4).as_matrix())


def postprocess(prediction, min_score=0.3):
    return build_result(
        FRAME, prediction, CLASS_NAMES, min_score=min_score, label_min_score=0.3, aligned_to_output=np.eye(4)
    )


def predict_coarse_sofa():
    segmentation = Segmentation(np.array([0, BACKGROUND]), np.float32([0.5, 0]), np.int32([0, 0, 0, 1, 1, 2]))
    return Prediction([Proposal.from_box(0, 0.9, Box([0, 0, 0], [1, 1, 1]), np.array([0, 1]))], segmentation, 0.2)


def predict_fine_mug():
    class_indices = np.array([BACKGROUND, BACKGROUND, 0, 0, BACKGROUND, BACKGROUND])
    segmentation = Segmentation(class_indices, np.float32([0, 0, 0.75, 0.75, 0, 0]))
    return Prediction([Proposal.from_box(0, 0.6, TILTED, np.array([2, 3]))], segmentation).remap_classes([1])


def test_branches_of_different_resolutions_merge_with_priority_to_the_first():
    result = merge_results(postprocess(predict_fine_mug()), postprocess(predict_coarse_sofa()))
    assert [detection.name for detection in result.detections] == ["sofa", "mug"]
    assert result.labels.tolist() == [4, 4, 7, 7, NONE, NONE]
    assert result.instances.tolist() == [0, 0, 1, 1, NONE, NONE]
    assert result.confidence.tolist() == [0.5, 0.5, 0.75, 0.75, 0, 0]
    assert result.labels.dtype == result.instances.dtype == np.uint16
    assert result.detections[1].box.corners() == pytest.approx(TILTED.corners())


def test_empty_results_merge():
    result = merge_results(*(build_empty_result(FRAME, CLASS_NAMES) for _ in range(2)))
    assert result.detections == [] and result.instances.tolist() == [NONE] * 6


def test_min_score_removes_the_detection_and_keeps_its_labels():
    result = postprocess(predict_fine_mug(), min_score=0.7)
    assert result.detections == [] and (result.instances == NONE).all()
    assert result.labels.tolist() == [NONE, NONE, 7, 7, NONE, NONE]


def test_a_branch_receives_only_its_classes_and_all_global_negatives():
    support_set = SupportSet([["a"], ["b"], ["c"]], [["not a"], [], ["not c"]], ["none"], match_modes={2: "instance"})
    selected = support_set.select_classes([2, 1])
    assert (selected.positives, selected.negatives) == ([["c"], ["b"]], [["not c"], []])
    assert selected.global_negatives == ["none"]
    assert [selected.get_match_mode(index) for index in (0, 1)] == ["instance", "auto"]
