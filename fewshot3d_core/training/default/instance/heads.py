"""Trains the instance branch's small networks on cached features of rendered scenes."""

from collections.abc import Iterator
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn import functional

from fewshot3d_core.datasets.dataset import DatasetConfig
from fewshot3d_core.methods.default.instance.box_completion import BoxCompletion
from fewshot3d_core.methods.default.instance.matcher import Matcher
from fewshot3d_core.methods.default.instance.runtime import InstanceRuntime
from fewshot3d_core.network import Network
from fewshot3d_core.progress import progress_bar
from fewshot3d_core.training.default.branches import get_instance_branch
from fewshot3d_core.training.default.instance.photos import load_photos
from fewshot3d_core.training.default.instance.pools import (
    LabeledView,
    MaskRecords,
    compute_overlaps,
    concatenate_records,
    record_masks,
    render_pool,
    select_rows,
)
from fewshot3d_core.training.task import Task, TaskSettings

_MIN_MATCH_IOU, _MIN_BOX_IOU, _MIN_EXAMPLE_CELLS = 0.5, 0.6, 50
_NEGATIVE_WEIGHT = 0.25
_QUALITY_BATCH_SIZE, _BOX_BATCH_SIZE = 512, 256


class PoolSettings(TaskSettings):
    photos: DatasetConfig
    pool_count: PositiveInt = 64
    pool_size: PositiveInt = 12
    """Scenes that share their objects."""


class QualityTaskSettings(PoolSettings):
    kind: Literal["proposal_quality"] = "proposal_quality"

    def build(self, network: Network) -> "QualityTask":
        return QualityTask(network, self)


class MatchingTaskSettings(PoolSettings):
    kind: Literal["matching"] = "matching"

    def build(self, network: Network) -> "MatchingTask":
        return MatchingTask(network, self)


class StepSeed(NamedTuple):
    seed: Tensor


class PoolTask(Task):
    """Features are computed on first use, when the networks are on the trainer's device, and cached on the CPU."""

    def __init__(self, network: Network, settings: PoolSettings) -> None:
        super().__init__(network)
        self.settings, self.steps_per_epoch, self.draw_batch = settings, settings.pool_count, _draw_seed
        self.branch = get_instance_branch(network)

    def render_pools(self) -> Iterator[tuple[InstanceRuntime, list[LabeledView]]]:
        """Yield the same pools in every phase, each with a snapshot of the networks as the phase began."""
        self.network.eval().method.warm_up()
        photos = load_photos(self.settings.photos)
        with progress_bar("Rendering", self.settings.pool_count) as advance:
            for index in range(self.settings.pool_count):
                with torch.random.fork_rng(devices=[]):
                    torch.default_generator.manual_seed(index)
                    views = list(render_pool(photos, index, self.settings.pool_size))
                if views:
                    yield self.branch.runtime, views
                advance("")


class QualityTask(PoolTask):
    """Learns whether a proposal is one whole object."""

    @cached_property
    @torch.no_grad()
    def samples(self) -> tuple[Tensor, Tensor]:
        """The proposals' features and IoUs."""
        features, overlaps = [], []
        for runtime, views in self.render_pools():
            for labeled in views:
                proposals = runtime.propose_objects(labeled.view, min_quality=0, max_count=1000)
                features.append(proposals.quality_features)
                overlaps.append(compute_overlaps(proposals, labeled)[0])
        return torch.cat(features), torch.cat(overlaps)

    def forward(self, batch: StepSeed) -> dict[str, Tensor]:
        features, iou = self.samples
        rows = torch.randint(len(iou), (_QUALITY_BATCH_SIZE,))
        logits = self.branch.networks.quality(features[rows].to(batch.seed.device)).cpu()
        return {"quality": functional.binary_cross_entropy_with_logits(logits, ((iou[rows] - 0.35) / 0.45).clamp(0, 1))}


class MatchingTask(PoolTask):
    """Learns the matcher, on pairs with absent objects, look-alikes and poor proposals, and the box completion."""

    @cached_property
    @torch.no_grad()
    def pools(self) -> list[MaskRecords]:
        return [
            concatenate_records([record_masks(runtime, labeled, index) for index, labeled in enumerate(views)])
            for runtime, views in self.render_pools()
        ]

    def forward(self, batch: StepSeed) -> dict[str, Tensor]:
        pool, networks = self.pools[int(batch.seed) % len(self.pools)], self.branch.networks
        pool = select_rows(pool, torch.randperm(len(pool.iou)), batch.seed.device)
        return {
            "match": _compute_match_loss(networks.matcher, pool),
            "box": _compute_box_loss(networks.box_completion, pool),
        }


def _compute_match_loss(matcher: Matcher, pool: MaskRecords) -> Tensor:
    """The cross entropy of every proposal against every true mask of another scene, with color and without."""
    queries = select_rows(pool, ~pool.is_true)
    examples = select_rows(pool, pool.is_true & (pool.area >= _MIN_EXAMPLE_CELLS))
    is_pair, losses = queries.scene_index[:, None] != examples.scene_index, []
    for descriptors in (queries.descriptors, queries.descriptors._replace(has_color=torch.zeros_like(queries.is_true))):
        is_same = torch.where(
            descriptors.has_color[:, None] & examples.descriptors.has_color,
            queries.objects.asset_id[:, None] == examples.objects.asset_id,
            queries.objects.shape_id[:, None] == examples.objects.shape_id,
        )
        labels = is_same & (queries.iou[:, None] > _MIN_MATCH_IOU)
        logits, weights = (
            matcher(descriptors, queries.quality_logits, examples.descriptors),
            torch.where(labels, 1, _NEGATIVE_WEIGHT),
        )
        losses.append(
            functional.binary_cross_entropy_with_logits(logits, labels.float(), weights * is_pair, reduction="sum")
        )
    return 10 * (losses[0] + losses[1]) / (is_pair.sum() + 1)


def _compute_box_loss(completion: BoxCompletion, pool: MaskRecords) -> Tensor:
    """One minus the IoU along each fitted axis. Most masks get their object's size, with noise, as a prior."""
    pool = select_rows(pool, (pool.iou > _MIN_BOX_IOU).nonzero()[:_BOX_BATCH_SIZE, 0])
    objects = pool.objects
    deviations = torch.where(torch.rand_like(objects.size[:, :1]) < 0.1, 0.4, 0.15)
    prior = objects.size * (deviations * torch.randn_like(objects.size)).exp() * (torch.rand_like(deviations) < 0.65)
    boxes = completion(pool.visible, pool.points, pool.normals, prior)
    # A fitted axis that is not one of the object's, as on a ball, is given the extent of the inscribed ellipsoid.
    size = (boxes.rotation.mT @ objects.rotation * objects.size[:, None]).norm(dim=2)
    offset = ((objects.center - boxes.center)[:, None] @ boxes.rotation)[:, 0].abs()
    shared = ((size + boxes.size) / 2 - offset).minimum(size).minimum(boxes.size)
    return (1 - shared / (size + boxes.size - shared)).sum() / (len(size) + 1)


def _draw_seed(rng: np.random.Generator) -> StepSeed:
    return StepSeed(torch.tensor(rng.integers(2**62)))
