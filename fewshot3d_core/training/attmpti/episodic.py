"""Episodic training (attMPTI, equation 1): each step is one few-shot problem on base classes."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from fewshot3d_core.methods.attmpti.baselines import FineTuningSettings
from fewshot3d_core.network import Network
from fewshot3d_core.training.attmpti.block_dataset import (
    Augmentation,
    BlockDataset,
    BlockSettings,
    Episode,
    open_blocks,
)
from fewshot3d_core.training.attmpti.evaluation import compute_episode_logits, evaluate_episodes, get_block_encoder
from fewshot3d_core.training.losses import compute_labeled_cross_entropy
from fewshot3d_core.training.task import Task, TaskSettings


class EpisodicSettings(BlockSettings, TaskSettings):
    kind: Literal["episodic"] = "episodic"
    ways: PositiveInt = 2
    shots: PositiveInt = 1
    empty_queries: NonNegativeInt = 0
    """Additional query blocks that contain none of the episode's classes, like most blocks of a frame."""
    temperature: PositiveFloat = 1.0
    """Divides the logits in the loss. A value above 1 reduces overconfidence at the start of a short run."""
    augmentation: Augmentation = Augmentation()
    validation_episodes: PositiveInt = 500

    def build(self, network: Network) -> "EpisodicTask":
        return EpisodicTask(network, self)


class EpisodicTask(Task):
    def __init__(self, network: Network, settings: EpisodicSettings) -> None:
        super().__init__(network)
        if isinstance(network.config.segmenter, FineTuningSettings):
            raise ValueError("segmenter.kind finetuning cannot be trained on episodes; set the episodic phase to null")
        self.settings, encoder = settings, get_block_encoder(network).settings
        blocks, self.validation_blocks = open_blocks(settings, encoder.block_m, "train").split_validation()
        classes = blocks.list_eligible_classes(settings.ways, settings.shots)
        if len(classes) < settings.ways:
            counts = {blocks.class_names[label]: len(indices) for label, indices in blocks.indices_by_class.items()}
            raise ValueError(
                f"episodes with ways={settings.ways} and shots={settings.shots} need more blocks than {counts}"
            )
        self.draw_batch = _EpisodeSampler(blocks, classes, encoder.block_points, settings)
        self.steps_per_epoch = len(blocks.blocks) // (settings.ways * (settings.shots + 1))

    def forward(self, batch: Episode) -> dict[str, Tensor]:
        logits = compute_episode_logits(self.network, batch) / self.settings.temperature
        return {"labels": compute_labeled_cross_entropy(logits, batch.query_labels.flatten())}

    def validate(self) -> float | None:
        """Return the mIoU of base-class episodes on the validation scenes, or None if they have too few blocks."""
        ways, shots, rng = self.settings.ways, self.settings.shots, np.random.default_rng(0)
        classes = self.validation_blocks.list_eligible_classes(ways, shots)
        if len(classes) < ways:
            return None
        class_sets = [
            rng.choice(classes, ways, replace=False).tolist() for _ in range(self.settings.validation_episodes)
        ]
        return evaluate_episodes(self.network, self.validation_blocks, class_sets, shots).mean_iou(classes)


@dataclass(frozen=True)
class _EpisodeSampler:
    blocks: BlockDataset
    classes: list[int]
    point_count: int
    settings: EpisodicSettings

    def __call__(self, rng: np.random.Generator) -> Episode:
        settings = self.settings
        classes = rng.choice(self.classes, settings.ways, replace=False).tolist()
        return self.blocks.sample_episode(
            classes, settings.shots, self.point_count, rng, settings.augmentation, settings.empty_queries
        )
