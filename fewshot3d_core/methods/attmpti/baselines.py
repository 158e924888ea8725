"""attMPTI's baseline classifiers (section 4.3)."""

from collections.abc import Sequence
from typing import Literal

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from fewshot3d_core.methods.attmpti.dgcnn import build_mlp
from fewshot3d_core.methods.attmpti.segmenter import BlockSegmenter, Classifier
from fewshot3d_core.settings import Settings


class ProtoNetSettings(Settings):
    kind: Literal["protonet"] = "protonet"

    def build(self) -> "ProtoNet":
        return ProtoNet()


class ProtoNet(BlockSegmenter):
    """The logits are the negative squared Euclidean distances to each group's mean."""

    def fit_classifier(self, groups: Sequence[Tensor]) -> Classifier:
        means = torch.stack([group.sum(0) / max(len(group), 1) for group in groups])
        is_empty = torch.tensor([not len(group) for group in groups], device=means.device)
        return lambda queries: -(queries[:, None] - means).square().sum(-1).masked_fill(is_empty, torch.inf)


class FineTuningSettings(Settings):
    kind: Literal["finetuning"] = "finetuning"
    steps: PositiveInt = 100
    learning_rate: PositiveFloat = 1e-3

    def build(self) -> "FineTuning":
        return FineTuning(self)


class FineTuning(BlockSegmenter):
    """The logits come from a three-layer MLP that is trained on the frozen support features."""

    def __init__(self, settings: FineTuningSettings) -> None:
        super().__init__()
        self.settings = settings

    @torch.inference_mode(False)
    @torch.enable_grad()
    def fit_classifier(self, groups: Sequence[Tensor]) -> Classifier:
        features = torch.cat([group.detach() for group in groups])
        labels = torch.cat([group.new_full((len(group),), index).long() for index, group in enumerate(groups)])
        head = build_point_classifier(features.shape[1], len(groups)).to(features.device)
        optimizer = torch.optim.Adam(head.parameters(), self.settings.learning_rate)
        for _ in range(self.settings.steps):
            optimizer.zero_grad()
            nn.functional.cross_entropy(head(features), labels).backward()
            optimizer.step()
        return head.eval().requires_grad_(False)


def build_point_classifier(in_channels: int, class_count: int) -> nn.Sequential:
    """Return the three-layer MLP that classifies point features in pre-training and in fine-tuning."""
    return nn.Sequential(*build_mlp((in_channels, 256, 128)), nn.Dropout(0.3), nn.Linear(128, class_count))
