"""Pre-training of attMPTI's feature extractor: supervised segmentation of the base classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from fewshot3d_core.datasets.scene import UNLABELED
from fewshot3d_core.evaluation.metrics import IouCounter
from fewshot3d_core.methods.attmpti.baselines import build_point_classifier
from fewshot3d_core.methods.attmpti.dgcnn import concatenate_context
from fewshot3d_core.network import Network
from fewshot3d_core.training.attmpti.block_dataset import Augmentation, BlockDataset, BlockSettings, open_blocks
from fewshot3d_core.training.attmpti.evaluation import get_block_encoder
from fewshot3d_core.training.losses import compute_labeled_cross_entropy
from fewshot3d_core.training.task import Task, TaskSettings


class PretrainingSettings(BlockSettings, TaskSettings):
    """It trains only the backbone, with its own block size, so that models with other block sizes share the phase."""

    kind: Literal["pretraining"] = "pretraining"
    block_m: PositiveFloat = 1.0
    block_points: PositiveInt = 2048
    batch: PositiveInt = 32
    balanced: bool = False
    """Sample a class uniformly, and then a block that contains it."""
    augmentation: Augmentation = Augmentation()

    def build(self, network: Network) -> "PretrainingTask":
        return PretrainingTask(network, self)


class PretrainingTask(Task):
    def __init__(self, network: Network, settings: PretrainingSettings) -> None:
        super().__init__(network)
        self.settings = settings
        blocks, self.validation_blocks = open_blocks(settings, settings.block_m, "train").split_validation()
        self.draw_batch = _BatchSampler(blocks, settings)
        self.steps_per_epoch = max(len(blocks.blocks) // settings.batch, 1)
        self.head = build_point_classifier(
            get_block_encoder(network).backbone.context_width, 1 + len(blocks.class_names)
        )

    def forward(self, batch: tuple[Tensor, Tensor]) -> dict[str, Tensor]:
        blocks, labels = batch
        return {"labels": compute_labeled_cross_entropy(self._compute_logits(blocks), self._build_targets(labels))}

    def validate(self) -> float | None:
        """Return the mIoU of the base classes on the validation scenes."""
        counter, rng = IouCounter(1 + len(self.validation_blocks.class_names)), np.random.default_rng(0)
        for index in range(len(self.validation_blocks.blocks)):
            block, labels = self.validation_blocks.sample_blocks([index], self.settings.block_points, rng)
            counter.add(
                self._compute_logits(block.to(next(self.parameters()))).argmax(1).cpu(), self._build_targets(labels)
            )
        return counter.mean_iou(range(1, counter.num_classes))

    def _compute_logits(self, blocks: Tensor) -> Tensor:
        return self.head(concatenate_context(*get_block_encoder(self.network).backbone(blocks))).flatten(0, 1)

    def _build_targets(self, labels: Tensor) -> Tensor:
        """Map labels [B, N] to targets [B * N]: 1 + i for base class i, 0 for any other class, or UNLABELED."""
        targets = torch.where(labels == UNLABELED, UNLABELED, 0)
        for index, label in enumerate(self.validation_blocks.class_names):
            targets[labels == label] = index + 1
        return targets.flatten()


@dataclass(frozen=True)
class _BatchSampler:
    blocks: BlockDataset
    settings: PretrainingSettings

    def __call__(self, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        pools: list[Sequence[int]] = [range(len(self.blocks.blocks))]
        if self.settings.balanced:
            pools = [pool for pool in self.blocks.indices_by_class.values() if pool]
        indices = [pools[i][rng.integers(len(pools[i]))] for i in rng.integers(len(pools), size=self.settings.batch)]
        return self.blocks.sample_blocks(indices, self.settings.block_points, rng, self.settings.augmentation)
