"""Trains one head of the default segmenter in episodes."""

from typing import Literal

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.nn import functional

from fewshot3d_core.methods.default.category.descriptors import ClassDescriptors
from fewshot3d_core.methods.default.category.prototype_matcher import PrototypeMatcher
from fewshot3d_core.methods.default.category.segmenter import RidgeHead
from fewshot3d_core.network import Network
from fewshot3d_core.training.default.branches import get_category_branch
from fewshot3d_core.training.default.encoded_scenes import SceneSettings, SceneTask, SeedBatch
from fewshot3d_core.training.default.episodes import Episode, Episodes
from fewshot3d_core.training.task import TaskSettings

_NOVEL_PROBABILITY = 0.7


class RidgeTaskSettings(TaskSettings):
    kind: Literal["ridge"] = "ridge"
    sources: dict[str, SceneSettings] = Field(min_length=1)
    """The first is the one that the background came from."""
    colored: bool = True
    """Which of the two heads to train."""
    from_colored: bool = False
    """Whether its networks start as copies of those of the head for color."""
    most_ways: PositiveInt = 8
    queries: PositiveInt = 5

    def build(self, network: Network) -> "RidgeTask":
        return RidgeTask(network, self)


class RidgeTask(SceneTask):
    def __init__(self, network: Network, settings: RidgeTaskSettings) -> None:
        super().__init__(network, settings.sources, settings.queries)
        self.settings, self.head = settings, get_category_branch(network).segmenter.get_head(settings.colored)
        if settings.from_colored:
            self.head.calibration_mlp.load_state_dict(
                get_category_branch(network).segmenter.get_head(True).calibration_mlp.state_dict()
            )
            self.head.propagation.load_state_dict(
                get_category_branch(network).segmenter.get_head(True).propagation.state_dict()
            )
        self.episodes = [Episodes(self.encoder, source, settings.colored) for source in self.sources]

    def forward(self, batch: SeedBatch) -> dict[str, Tensor]:
        rng = np.random.default_rng(int(batch.seed))
        [source] = self.draw_sources(rng, 1)
        episode = self.episodes[source].draw(rng, self.settings.most_ways, self.settings.queries)
        matcher = fit_episode_matcher(self.head, episode, rng, in_pool=source == 0)
        descriptors = ClassDescriptors.from_examples(episode.support_set.positives)

        outputs = [(points, self.head(points, matcher, descriptors)) for _, points in episode.queries]
        log_probabilities = torch.cat([logits.points for _, logits in outputs], 1).log_softmax(0)
        coarse = functional.pad(torch.cat([points.lift(logits.patches) for points, logits in outputs], 1), (0, 0, 1, 0))
        labels = torch.cat([scene.labels for scene, _ in episode.queries])
        known, ground_truth = labels >= 0, (labels == labels.new_tensor(episode.labels)[:, None]).float()
        probabilities = log_probabilities[1:].exp() * known
        shared = (probabilities * ground_truth).sum(1)
        overlap = (shared + 10) / (probabilities.sum(1) + ground_truth.sum(1) - shared + 10)
        ground_truth = torch.cat([known * (1 - ground_truth.sum(0, keepdim=True)), ground_truth]) / known.sum().clamp(
            min=1
        )
        return {
            "cross_entropy": -2 * (log_probabilities.clamp(min=-12) * ground_truth).sum(),
            "overlap": 1 - overlap.mean(),
            "patches": -(coarse.log_softmax(0) * ground_truth).sum(),
        }


@torch.no_grad()
def fit_episode_matcher(head: RidgeHead, episode: Episode, rng: np.random.Generator, in_pool: bool) -> PrototypeMatcher:
    """Fit a matcher to the episode, usually as for novel classes: removed from the pool, with a weaker metric."""
    background, settings = head.background, head.settings
    unseen = background.pool_labels.new_tensor(
        [k for k in episode.labels if in_pool and rng.random() < _NOVEL_PROBABILITY]
    )
    metric = settings.metric * (rng.uniform(0, 0.5) if rng.random() < _NOVEL_PROBABILITY else 1)
    return PrototypeMatcher(episode.support_set, background, metric, settings.recall, excluded_labels=unseen)
