"""Trains the background of one head of the default segmenter: its metric by contrast, and the rest in closed form."""

from typing import Literal

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.nn import functional

from fewshot3d_core.methods.default.category.background import Background
from fewshot3d_core.methods.default.category.base_class_matcher import MAX_BASE_CLASSES
from fewshot3d_core.network import Network
from fewshot3d_core.runtime.matmul import linear
from fewshot3d_core.training.default.branches import get_category_branch
from fewshot3d_core.training.default.encoded_scenes import SceneSettings, SceneTask, SeedBatch
from fewshot3d_core.training.task import TaskSettings

_MAX_SCENES = 1000
_SHARPNESS = 10.0
_CLASSES = 28
"""In a step."""


class MetricSettings(TaskSettings):
    kind: Literal["metric"] = "metric"
    sources: dict[str, SceneSettings] = Field(min_length=1)
    """The whitening, the pool and the memory come from the first, which should be real."""
    colored: bool = True
    """Which of the two heads to train."""
    patches: PositiveInt = 16
    """Of each class in a step."""

    def build(self, network: Network) -> "MetricTask":
        return MetricTask(network, self)


class MetricTask(SceneTask):
    def __init__(self, network: Network, settings: MetricSettings) -> None:
        super().__init__(network, settings.sources, settings.patches)
        self.background = get_category_branch(network).segmenter.get_head(settings.colored).background
        self.patches = [self._patches(index, settings.colored) for index in range(len(self.scenes))]
        fit_background(self.background, *self.patches[0][:2])
        self.members = [
            [torch.nonzero(labels == k)[:, 0] for k in labels[labels >= 0].unique()] for _, labels, _ in self.patches
        ]

    def forward(self, batch: SeedBatch) -> dict[str, Tensor]:
        rng = np.random.default_rng(int(batch.seed))
        [source] = self.draw_sources(rng, 1)
        classes = [self.members[source][k] for k in rng.permutation(len(self.members[source]))[:_CLASSES]]
        sampled_indices = torch.cat([own[rng.integers(len(own), size=self.batch_size)] for own in classes])
        features, labels, scenes = (values[sampled_indices] for values in self.patches[source])
        embedded = self.background.embed(self.background.whiten(features.float()), 1)
        # A patch should lie nearest to those of its class in other scenes.
        logits = (_SHARPNESS * embedded @ embedded.T).masked_fill(scenes[:, None] == scenes, -_SHARPNESS)
        own = logits.masked_fill(labels[:, None] != labels, -2 * _SHARPNESS)
        return {"contrast": (logits.logsumexp(1) - own.logsumexp(1)).mean()}

    @torch.no_grad()
    def _patches(self, source: int, colored: bool) -> tuple[Tensor, ...]:
        """Features [F, C], labels [F] of those that lie within one class, and scenes [F]."""
        scenes = [one for one in self.scenes[source] if colored or one.plain_features is not None]
        rows = []
        for scene in scenes[:: len(scenes) // _MAX_SCENES + 1 | 1]:
            points = scene.points if colored else self.encoder.apply_networks(scene.get_points(colored))
            present, compact = scene.labels.unique(return_inverse=True)
            one_hot = functional.one_hot(compact).T.reshape(-1, *points.point_grids[0].depth.shape).float()
            fraction, column = functional.adaptive_avg_pool2d(one_hot, points.patch_grids[0]).flatten(1).max(0)
            labels = torch.where(fraction > 0.8, present[column], -1)
            rows.append((points.features.half(), labels, torch.full_like(labels, scene.origin)))
        return tuple(torch.cat(parts) for parts in zip(*rows, strict=True))


@torch.no_grad()
def fit_background(background: Background, features: Tensor, labels: Tensor) -> None:
    """Set all but the metric from features [F, C] and their labels [F], of which some are negative for none."""
    generator = torch.Generator().manual_seed(0)

    def sample(some: Tensor, count: int) -> Tensor:
        return some[torch.randint(len(some), (count,), generator=generator)].float()

    classes, counts = labels[labels >= 0].unique(return_counts=True)
    if not len(classes) or classes.max() >= MAX_BASE_CLASSES:
        raise ValueError(
            f"the first source, which gives the background, must have from 1 to {MAX_BASE_CLASSES} labelled classes"
        )
    samples = [sample(features[labels == k], 6000) for k in classes]
    background.center.copy_(sample(features, 50_000).mean(0))
    variances, axes = torch.linalg.eigh(torch.stack([own.T.cov() for own in samples]).mean(0))
    background.whitening.copy_(axes * (1 + 0.3 * variances / variances.mean()).rsqrt())

    # Classes share the pool by the square root of their size, so that walls do not fill it.
    ends = (counts.sqrt().cumsum(0) / counts.sqrt().sum() * len(background.pool)).round().long()
    quotas = ends.diff(prepend=ends.new_zeros(1))
    pairs = zip(samples, quotas.tolist(), strict=True)
    background.pool.copy_(torch.cat([_k_means(background.whiten(own), quota) for own, quota in pairs if quota]))
    background.pool_labels.copy_(classes.repeat_interleave(quotas))
    memories = len(background.memory)
    background.memory.copy_(_k_means(background.whiten(sample(features, 40 * memories)), memories))


def _k_means(points: Tensor, count: int) -> Tensor:
    """Unit centers [count, C] of shuffled unit points. Unlike far-apart seeds, they go where most points are."""
    centers = points[:count]
    for _ in range(8):
        centers = functional.normalize((1e-6 * centers).index_add(0, linear(points, centers).argmax(1), points), dim=1)
    return centers
