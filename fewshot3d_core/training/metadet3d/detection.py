"""Base training and fine-tuning of Meta-Det3D and its VoteNet baselines."""

from typing import Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator
from torch import Tensor

from fewshot3d_core.datasets.dataset import DatasetConfig, open_dataset
from fewshot3d_core.datasets.scene import UNLABELED
from fewshot3d_core.geometry.grouping import gather_points
from fewshot3d_core.network import Network
from fewshot3d_core.settings import Settings
from fewshot3d_core.training.metadet3d.box_dataset import NO_CLASS, ClassGroup, ObjectCropPool, get_group_labels
from fewshot3d_core.training.metadet3d.episodes import (
    BoxEpisode,
    BoxEpisodeSampler,
    BoxEpisodeSettings,
    collate_episodes,
)
from fewshot3d_core.training.metadet3d.evaluation import (
    DetectionEvaluation,
    DetectionEvaluator,
    get_detection_modules,
    get_fixed_labels,
)
from fewshot3d_core.training.metadet3d.loss import BoxLoss, Targets
from fewshot3d_core.training.task import Task, TaskSettings


class SourceSettings(Settings):
    data: DatasetConfig
    weight: PositiveFloat = 1.0
    """Its sampling weight, relative to the other sources'."""


class DetectionSettings(TaskSettings):
    kind: Literal["detection"] = "detection"
    sources: tuple[SourceSettings, ...] = Field(min_length=1)
    classes: ClassGroup = "base"
    novel_shots: PositiveInt = 10
    seed: NonNegativeInt = 0
    """With `novel_shots`, it selects the objects of the novel classes that fine-tuning uses."""
    batch_size: PositiveInt = 8
    episodes: BoxEpisodeSettings = BoxEpisodeSettings()
    loss: BoxLoss = BoxLoss()
    validation: DetectionEvaluation | None = None

    @model_validator(mode="after")
    def _check_validation_classes(self) -> "DetectionSettings":
        if self.validation is not None and self.validation.classes != "base":
            raise ValueError("checkpoints are chosen on base classes: set validation.classes to base")
        return self

    def build(self, network: Network) -> "DetectionTask":
        return DetectionTask(self, network)


class DetectionTask(Task):
    def __init__(self, settings: DetectionSettings, network: Network) -> None:
        super().__init__(network)
        self.settings, self.samplers = settings, []
        encoder, detector = get_detection_modules(network)
        for source in settings.sources:
            dataset = open_dataset(source.data, "train" if settings.classes == "base" else "finetune")
            labels, fixed_class_labels = (
                get_group_labels(dataset, settings.classes),
                get_fixed_labels(detector, dataset),
            )
            pool = ObjectCropPool(dataset, labels, settings.novel_shots, settings.seed, encoder.settings)
            self.samplers.append(BoxEpisodeSampler(pool, settings.episodes, encoder.settings, fixed_class_labels))
        self.steps_per_epoch = max(
            sum(len(sampler.pool.crops_by_scene) for sampler in self.samplers) // settings.batch_size, 1
        )
        self.evaluator = None if settings.validation is None else DetectionEvaluator(settings.validation, network)

    def draw_batch(self, rng: np.random.Generator) -> BoxEpisode:
        weights = np.array([source.weight for source in self.settings.sources])
        source_indices = rng.choice(len(weights), self.settings.batch_size, p=weights / weights.sum())
        return collate_episodes([self.samplers[index].sample_episode(rng) for index in source_indices])

    def forward(self, batch: BoxEpisode) -> dict[str, Tensor]:
        encoder, detector = get_detection_modules(self.network)
        seeds, features = encoder(batch.xyz)
        xyz = gather_points(batch.xyz, seeds)
        vectors = encoder.compute_reweighting_vectors(batch.examples.flatten(0, 2), batch.sizes.flatten(0, 2))
        output = detector(xyz, features, vectors.unflatten(0, batch.sizes.shape[:3]).mean(2), batch.sizes.mean(2))
        return self.settings.loss.compute_terms(output, _build_targets(batch, seeds, len(output.votes)))

    def validate(self) -> float | None:
        return None if self.evaluator is None else self.evaluator.compute_metrics()["mAP25"]


def _build_targets(batch: BoxEpisode, seeds: Tensor, pass_count: int) -> Targets:
    """Return the targets of the `seeds` [B, M] for each pass. A scene's ways are divided evenly among its passes."""
    xyz, seed_labels, boxes, box_labels = (
        values.repeat_interleave(pass_count // len(seeds), 0)
        for values in (
            gather_points(batch.xyz, seeds),
            batch.point_labels.gather(1, seeds),
            batch.boxes,
            batch.box_labels,
        )
    )
    ways = batch.ways.view(pass_count, 1, -1)
    is_class = ways != NO_CLASS
    is_ambiguous = (seed_labels == UNLABELED) | ((seed_labels[..., None] == ways) & is_class).any(-1)
    is_target, way_indices = ((box_labels[..., None] == ways) & is_class).max(-1)
    return Targets(xyz, is_ambiguous, boxes, torch.where(box_labels == NO_CLASS, -1, (1 + way_indices) * is_target))
