"""Trains the detector on the frozen segmenter's output in episodes, including its errors."""

from typing import Literal, NamedTuple

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from fewshot3d_core.methods.common.box_arrays import box_to_array
from fewshot3d_core.methods.common.class_presence import select_present_classes
from fewshot3d_core.methods.default.category.descriptors import ClassDescriptors
from fewshot3d_core.methods.default.category.detector_input import DetectorInput, SceneGeometry
from fewshot3d_core.methods.default.category.lifted_points import LiftedPoints
from fewshot3d_core.methods.default.category.segmenter import RidgeSegmenter
from fewshot3d_core.methods.default.category.size_prior import SizePrior
from fewshot3d_core.network import Network
from fewshot3d_core.progress import progress_bar
from fewshot3d_core.training.default.branches import get_category_branch
from fewshot3d_core.training.default.detector_loss import (
    MAX_BOXES,
    NO_BOX,
    OTHER,
    UNKNOWN,
    Targets,
    compute_detector_loss,
)
from fewshot3d_core.training.default.encoded_scenes import EncodedScene, SceneSettings, SceneTask, SeedBatch
from fewshot3d_core.training.default.episodes import Episodes
from fewshot3d_core.training.default.segmenter import fit_episode_matcher
from fewshot3d_core.training.task import TaskSettings


class ScaledTaskSettings(TaskSettings):
    kind: Literal["scaled"] = "scaled"
    sources: dict[str, SceneSettings] = Field(min_length=1)
    """The first is the one that the segmenter's background came from."""
    episodes: PositiveInt = 1500
    """They are run once, before the first step."""
    plain_share: float = Field(default=0.15, ge=0, le=1, description="Of the episodes, those without color")
    most_ways: PositiveInt = 5
    queries: PositiveInt = 5
    batch_size: PositiveInt = 24

    def build(self, network: Network) -> "ScaledTask":
        return ScaledTask(network, self)


class DetectorSample(NamedTuple):
    """One row of a `DetectorInput`, and of its `Targets`."""

    geometry: SceneGeometry
    probabilities: Tensor
    seeds: Tensor
    seed_indices: Tensor
    assignments: Tensor
    boxes: Tensor
    prior: SizePrior


class ScaledTask(SceneTask):
    def __init__(self, network: Network, settings: ScaledTaskSettings) -> None:
        super().__init__(network, settings.sources, settings.batch_size)
        branch = get_category_branch(network)
        self.detector, self.samples = branch.detector, self._run_episodes(branch.segmenter, settings)
        if not self.samples:
            raise ValueError("the segmenter found nothing in these episodes; train it first")

    def forward(self, batch: SeedBatch) -> dict[str, Tensor]:
        rng = np.random.default_rng(int(batch.seed))
        geometries, *rest, priors = zip(
            *(self.samples[i] for i in rng.integers(len(self.samples), size=self.batch_size)), strict=True
        )
        probabilities, seeds, seed_indices, assignments, boxes = map(torch.stack, rest)
        geometry = SceneGeometry(*map(torch.stack, zip(*geometries, strict=True)))
        inputs = DetectorInput(
            geometry, probabilities.float(), seeds, seed_indices.long(), _augment(SizePrior.concatenate(priors))
        )
        return compute_detector_loss(
            inputs, Targets(assignments, boxes), *self.detector(inputs, merge=rng.random() < 0.6)
        )

    @torch.no_grad()
    def _run_episodes(self, segmenter: RidgeSegmenter, settings: ScaledTaskSettings) -> list[DetectorSample]:
        rng, samples = np.random.default_rng(0), []
        geometries: dict[tuple[int, bool], SceneGeometry] = {}
        base_classes = {
            colored: [Episodes(self.encoder, one, colored) for one in self.sources] for colored in (False, True)
        }
        with progress_bar("Running episodes", settings.episodes) as advance:
            for source in self.draw_sources(rng, settings.episodes):
                colored = bool(rng.random() >= settings.plain_share)
                head, boxed = segmenter.get_head(colored), bool(rng.random() < 0.55)
                episode = base_classes[colored][source].draw(rng, settings.most_ways, settings.queries, boxed)
                matcher, examples = fit_episode_matcher(head, episode, rng, source == 0), episode.support_set.positives
                descriptors, priors = (
                    ClassDescriptors.from_examples(examples),
                    SizePrior.from_examples(examples, colored),
                )
                for scene, points in episode.queries:
                    probabilities = head(points, matcher, descriptors).probabilities
                    if len(classes := select_present_classes(probabilities)):
                        geometry = geometries.setdefault((id(scene), colored), SceneGeometry.from_points(points))
                        inputs = DetectorInput.from_probabilities(
                            geometry, probabilities.T[classes + 1], priors.select_rows(classes)
                        )
                        rows = inputs.probabilities, inputs.seeds, inputs.seed_indices
                        for k, row_probabilities, seeds, seed_indices in zip(classes, *rows, strict=True):
                            ground_truth = _build_targets(scene, points, episode.labels[k])
                            samples.append(
                                DetectorSample(
                                    geometry,
                                    row_probabilities.half(),
                                    seeds,
                                    seed_indices.byte(),
                                    *ground_truth,
                                    priors.select_rows(k[None]),
                                )
                            )
                advance("")
        return samples


def _build_targets(scene: EncodedScene, points: LiftedPoints, label: int) -> Targets:
    """Build the targets of class `label` in one scene."""
    boxes = [one for one in scene.boxes or () if one.label == label][:MAX_BOXES]
    assignments = torch.where(scene.labels == label, NO_BOX, torch.where(scene.labels < 0, UNKNOWN, OTHER)).char()
    rows, xyz = torch.ones(MAX_BOXES, 7), points.xyz.cpu().numpy()
    # Real boxes and labels disagree slightly. The pass without a margin takes precedence.
    for margin in (0.2, 0.0) if scene.instances is None else (0.0,):
        for index, one in enumerate(boxes):
            rows[index] = torch.from_numpy(box_to_array(one.box))
            inside = torch.from_numpy(one.box.contains(xyz, margin * one.box.size.min())).to(assignments.device)
            assignments[
                (scene.labels == label) & (inside if scene.instances is None else scene.instances == one.instance)
            ] = index
    return Targets(assignments, rows.to(assignments.device))


def _augment(prior: SizePrior) -> SizePrior:
    """Add noise to `prior`, and permute the extents of a quarter of the small classes."""
    sizes = prior.log_size + 0.05 * (torch.randn_like(prior.log_size) + torch.randn_like(prior.bottom_z))
    tipped = sizes.gather(1, torch.rand_like(sizes).argsort(1))
    sizes = torch.where((sizes.amax(1, keepdim=True) < -0.9) & (torch.rand_like(sizes[:, :1]) < 0.25), tipped, sizes)
    return prior._replace(
        log_size=torch.cat([sizes[:, :2].sort(descending=True).values, sizes[:, 2:]], 1),
        occlusion=prior.occlusion + 0.15 * torch.randn_like(prior.occlusion),
        bottom_z=prior.bottom_z + 0.03 * torch.randn_like(prior.bottom_z),
    )
