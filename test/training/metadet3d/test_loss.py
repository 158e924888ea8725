from dataclasses import replace
from math import log, pi

import pytest
import torch

from fewshot3d_core.methods.metadet3d.detector import VoteNetOutput
from fewshot3d_core.methods.metadet3d.proposal_head import BoxPredictions
from fewshot3d_core.training.metadet3d.loss import BoxLoss, Targets

# A target box along y, a box of another class, and padding. Each has one seed; the fourth seed is in no box.
TARGETS = Targets(
    seeds=torch.tensor([[[0.0, 0.9, 0], [5, 0, 0], [-2, -2, -2], [0.9, 0, 0]]]),
    is_ambiguous=torch.zeros(1, 4, dtype=torch.bool),
    boxes=torch.tensor([[[0.0, 0, 0, 2, 1, 1, pi / 2], [5, 0, 0, 1, 1, 1, 0], [-2] * 7]]),
    columns=torch.tensor([[1, 0, -1]]),
)


def build_output(first_vote=(0.0, 0, 0), **changes):
    """Return an output with zero loss and one cluster at each vote, before the `changes`."""
    votes = torch.cat([torch.tensor([[first_vote]]), TARGETS.seeds[:, 1:]], 1)
    logits = 50 * torch.eye(2)[None, [1, 0, 0, 0]]
    predictions = BoxPredictions(
        cluster_xyz=votes,
        anchors=torch.ones(1, 1, 3),
        objectness=logits,
        classes=logits,
        center=torch.cat([torch.zeros(1, 1, 3), votes[:, 1:]], 1),
        log_size_ratios=torch.tensor([log(2), 0, 0]).expand(1, 4, 1, 3),
        heading_bins=50 * torch.eye(6)[None, [3] * 4],
        heading_residuals=torch.zeros(1, 4, 6),
    )
    return VoteNetOutput(votes, torch.arange(4)[None], replace(predictions, **changes))


def compute_nonzero_terms(output, targets=TARGETS):
    return {name: value.item() for name, value in BoxLoss().compute_terms(output, targets).items() if not value < 1e-6}


@pytest.mark.parametrize(
    "changes, expected",
    [
        ({}, {}),
        ({"first_vote": (0.1, -0.1, 0)}, {"vote": 0.2}),
        ({"objectness": torch.zeros(1, 4, 2)}, {"objectness": 0.5 * log(2) * (0.8 + 3 * 0.2) / 4}),
        # Between 0.3 and 0.6 m a cluster is neither the object nor background.
        ({"first_vote": (0.4, 0, 0), "objectness": torch.zeros(1, 4, 2)}, {"vote": 0.4, "objectness": 0.1 * log(2)}),
        ({"classes": torch.tensor([0.0, 50]).expand(1, 4, 2)}, {"class": 0.1 * 50 / 2}),
        ({"center": torch.full((1, 4, 3), 0.1)}, {"center": 2 * 0.03}),
        ({"log_size_ratios": torch.zeros(1, 4, 1, 3)}, {"size": log(2) ** 2 / 2 / 3}),
        ({"heading_bins": torch.zeros(1, 4, 6)}, {"heading": 0.1 * log(6)}),
        ({"heading_residuals": torch.full((1, 4, 6), 0.5)}, {"heading": 0.125}),
    ],
)
def test_each_error_has_votenets_loss(changes, expected):
    assert compute_nonzero_terms(build_output(**changes)) == pytest.approx(expected, rel=1e-4)


def test_a_detection_on_unlabeled_points_has_no_loss():
    false_positive = build_output(objectness=50 * torch.eye(2)[None, [1, 0, 0, 1]])
    assert list(compute_nonzero_terms(false_positive)) == ["objectness"]
    assert (
        compute_nonzero_terms(
            false_positive, replace(TARGETS, is_ambiguous=torch.tensor([[False, False, False, True]]))
        )
        == {}
    )


def test_an_absent_class_has_only_classification_losses():
    assert list(compute_nonzero_terms(build_output(), replace(TARGETS, columns=torch.tensor([[0, 0, -1]])))) == [
        "objectness",
        "class",
    ]
