"""Trains the boundary network from labels, and the geometry encoder by distillation."""

from typing import Literal

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.nn import functional

from fewshot3d_core.geometry.regions import compute_path_costs
from fewshot3d_core.methods.default.category.boundaries import compute_boundary_features
from fewshot3d_core.methods.default.category.geometry_encoder import compute_geometry_features
from fewshot3d_core.network import Network
from fewshot3d_core.training.default.encoded_scenes import EncodedScene, SceneSettings, SceneTask, SeedBatch
from fewshot3d_core.training.task import TaskSettings

_SPANS = (1, 2, 3, 5, 8, 13)
"""Grid distances of the supervised pairs. Labels are off by a cell or two, so adjacent pairs are not enough."""


class DistillationSettings(TaskSettings):
    kind: Literal["distillation"] = "distillation"
    sources: dict[str, SceneSettings] = Field(min_length=1)
    batch_size: PositiveInt = 8

    def build(self, network: Network) -> "DistillationTask":
        return DistillationTask(network, self)


class DistillationTask(SceneTask):
    def __init__(self, network: Network, settings: DistillationSettings) -> None:
        super().__init__(network, settings.sources, settings.batch_size)
        self.scenes = [[one for one in scenes if one.plain_features is not None] for scenes in self.scenes]
        # What all patches share is easy to predict and tells no object from another, so it is left out.
        self.center = torch.stack([one.points.features.float().mean(0) for one in self.scenes[0]]).mean(0)

    def forward(self, batch: SeedBatch) -> dict[str, Tensor]:
        scenes = self.draw_scenes(np.random.default_rng(int(batch.seed)))
        features = torch.stack([compute_geometry_features(one.points.point_grids[0]) for one in scenes])
        plain = torch.stack([one.get_feature_grid(colored=False) for one in scenes])
        with torch.autocast(features.device.type, torch.bfloat16):
            predicted = self.encoder.geometry(features, functional.dropout(plain, 0.05))
        ground_truth = torch.stack([one.get_feature_grid(colored=True) for one in scenes])
        coverage = functional.adaptive_avg_pool2d(features[:, -1], (ground_truth.shape[1], ground_truth.shape[2]))
        similarity = functional.cosine_similarity(predicted - self.center, ground_truth - self.center, dim=-1)
        return {"distillation": 1 - (similarity * coverage).sum() / coverage.sum()}


class BoundarySettings(TaskSettings):
    kind: Literal["boundaries"] = "boundaries"
    sources: dict[str, SceneSettings] = Field(min_length=1)
    batch_size: PositiveInt = 6
    plain_share: float = Field(default=0.25, ge=0, le=1, description="Of the scenes, those shown without color")

    def build(self, network: Network) -> "BoundaryTask":
        return BoundaryTask(network, self)


class BoundaryTask(SceneTask):
    def __init__(self, network: Network, settings: BoundarySettings) -> None:
        super().__init__(network, settings.sources, settings.batch_size)
        self.plain_share = settings.plain_share

    def forward(self, batch: SeedBatch) -> dict[str, Tensor]:
        rng = np.random.default_rng(int(batch.seed))
        scenes = self.draw_scenes(rng)
        features = torch.stack([_compute_scene_features(one, rng.random() >= self.plain_share) for one in scenes])
        costs = self.encoder.boundaries(features)
        objects = torch.stack([one.objects for one in scenes]).view_as(costs[:, 0])
        return {
            "rows": _compute_pair_loss(costs[:, 0], objects),
            "columns": _compute_pair_loss(costs[:, 1].mT, objects.mT),
        }


def _compute_scene_features(scene: EncodedScene, colored: bool) -> Tensor:
    colored = colored or scene.plain_features is None
    return compute_boundary_features(scene.get_points(colored).point_grids[0], scene.get_feature_grid(colored))


def _compute_pair_loss(costs: Tensor, objects: Tensor) -> Tensor:
    """Return the cross-entropy of path `costs` [..., N] against whether both ends have the same id in `objects`."""
    along = compute_path_costs(costs)
    changes = functional.pad((objects[..., 1:] != objects[..., :-1]).cumsum(-1), (1, 0))
    total = costs.new_zeros(())
    for span in _SPANS:
        cost, here, there = along[..., span:] - along[..., :-span], objects[..., :-span], objects[..., span:]
        known = (here >= 0) & (there >= 0)
        apart, together = known & (here != there), known & (changes[..., span:] == changes[..., :-span])
        leak = -torch.log(1e-3 - torch.expm1(-cost.clamp(0, 20)))
        total = total + (2 * leak * apart + cost * together).sum() / known.sum().clamp(min=1)
    return total / len(_SPANS)
