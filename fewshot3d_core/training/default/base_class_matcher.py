"""Trains the classifier that tests whether a taught class is a base class of the background pool."""

from typing import Literal

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn import functional

from fewshot3d_core.methods.default.category.base_class_matcher import compute_shape_vectors
from fewshot3d_core.network import Network
from fewshot3d_core.training.default.branches import get_category_branch
from fewshot3d_core.training.default.encoded_scenes import SceneSettings, SceneTask, SeedBatch
from fewshot3d_core.training.default.episodes import Episodes
from fewshot3d_core.training.task import TaskSettings


class BaseClassMatcherSettings(TaskSettings):
    kind: Literal["doubt"] = "doubt"
    source: SceneSettings
    """The source of the pool."""
    colored: bool = True
    """Which of the two heads to train."""
    batch_size: PositiveInt = 12

    def build(self, network: Network) -> "BaseClassMatcherTask":
        return BaseClassMatcherTask(network, self)


class BaseClassMatcherTask(SceneTask):
    def __init__(self, network: Network, settings: BaseClassMatcherSettings) -> None:
        super().__init__(network, {"source": settings.source}, settings.batch_size)
        self.background = get_category_branch(network).segmenter.get_head(settings.colored).background
        self.examples = Episodes(self.encoder, self.sources[0], settings.colored).encode_all_examples()
        for label, examples in self.examples.items():
            shape_statistics = compute_shape_vectors(examples)
            self.background.base_class_matcher.shape_statistics[:, label] = torch.stack(
                [shape_statistics.mean(0), shape_statistics.std(0) + 0.01]
            )

    def forward(self, batch: SeedBatch) -> dict[str, Tensor]:
        """Classify each sampled class with the whole pool, and again with its own prototypes removed."""
        rng, background, losses = np.random.default_rng(int(batch.seed)), self.background, []
        for label in rng.choice(list(self.examples), self.batch_size).tolist():
            examples = [self.examples[label][i] for i in rng.permutation(len(self.examples[label]))]
            examples = examples[: rng.choice([1, 1, 2, 3, 5, 5])]
            for excluded_labels in (None, background.pool_labels.new_tensor([label])):
                logits = background.match_base_classes(examples, excluded_labels)
                base_classes = background.pool_labels[background.get_pool_mask(excluded_labels)].unique()
                base_classes = base_classes[background.base_class_matcher.is_object_class[base_classes]]
                same = (base_classes == label).float()
                losses.append(functional.binary_cross_entropy_with_logits(logits[base_classes], same, reduction="sum"))
        return {"same_kind": torch.stack(losses).mean()}
