from math import log, pi

import pytest
import torch

from fewshot3d_core.methods.metadet3d.proposal_head import BoxPredictions, encode_heading
from fewshot3d_core.postprocessing import select_proposals


def build_predictions(centers, objectness, classes, yaws, bins=6):
    """Return predictions for one cloud and two classes, whose boxes are twice as long as the anchors."""
    count = len(centers)
    bin_indices, residuals = encode_heading(torch.tensor(yaws), bins)
    return BoxPredictions(
        cluster_xyz=torch.zeros(1, count, 3),
        anchors=torch.tensor([[[1.0, 1, 1], [1.5, 1, 0.5]]]),
        objectness=torch.tensor([[[1 - p, p] for p in objectness]]).log(),
        classes=torch.tensor([classes]).log(),
        center=torch.tensor([centers]),
        log_size_ratios=torch.tensor([log(2), 0, 0]).expand(1, count, 2, 3),
        heading_bins=torch.eye(bins)[bin_indices][None],
        heading_residuals=residuals[None, :, None].expand(-1, -1, bins),
    )


@pytest.mark.parametrize("bins", [1, 2, 6])
@pytest.mark.parametrize("yaw", [0.0, 0.3, -0.2, 1.57, 3.1, -3.1, 4.5])
def test_a_heading_round_trips_modulo_pi(yaw, bins):
    periods = (build_predictions([[0.0, 0, 0]], [1.0], [[0.0, 1, 0]], [yaw], bins).decode_yaws().item() - yaw) / pi
    assert periods == pytest.approx(round(periods), abs=1e-5)


def test_boxes_suppress_only_those_of_their_own_class():
    boxes = build_predictions(
        centers=[[0.0, 0, 0], [0.1, 0, 0], [5, 0, 0], [9, 0, 0]],
        objectness=[0.9, 0.8, 0.5, 0.9],
        classes=[[0.0, 1, 0], [0, 0.5, 0.5], [0, 1, 0], [0.9, 0.1, 0]],
        yaws=[0.0] * 4,
    )
    proposals = select_proposals(boxes.to_proposals(), min_score=0.2, max_iou=0.25)
    assert [
        (proposal.class_index, round(proposal.score, 3), *proposal.box.size.round(3)) for proposal in proposals
    ] == [
        (0, 0.9, 2, 1, 1),
        (0, 0.5, 2, 1, 1),
        (1, 0.4, 3, 1, 0.5),
    ]
