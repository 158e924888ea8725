"""Random sampling of the objects that a config allows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fewshot3d_core.boxes import Box
from fewshot3d_core.simulation.config import ObjectClass, Placement, SimulationConfig
from fewshot3d_core.simulation.library import MeshAsset, find_mesh_assets
from fewshot3d_core.simulation.mesh import MeshInstance
from fewshot3d_core.simulation.shapes import sample_packaging_texture, sample_shape_mesh


class AssetSampler:
    def __init__(self, config: SimulationConfig) -> None:
        self._config = config
        self._classes = list(config.classes.values())
        assets = [asset for path in config.libraries for asset in find_mesh_assets(path, config.mesh_up)]
        # A misspelt exclusion would otherwise let its mesh into the training data.
        if unknown := set(config.exclude) - {asset.id for asset in assets}:
            raise ValueError(f"exclude names {sorted(unknown)}, which no library has")
        allowed_assets = [asset for asset in assets if asset.id not in config.exclude]
        self.assets = [_select_by_name(allowed_assets, entry.meshes) for entry in self._classes]

    def sample_instance(
        self, placements: Sequence[Placement], rng: np.random.Generator
    ) -> tuple[MeshInstance, Placement] | None:
        """Sample an object at the origin from the classes with one of `placements`; None if there is no such class."""
        weights = np.array([entry.weight * (entry.place in placements) for entry in self._classes])
        if not weights.any():
            return None
        label = int(rng.choice(len(weights), p=weights / weights.sum()))
        entry = self._classes[label]
        if entry.shape is None:
            mesh = self.assets[label][rng.integers(len(self.assets[label]))].mesh
            size = mesh.size * (1 + rng.uniform(-1, 1, 3) * self._config.stretch)
        else:
            mesh, size = sample_shape_mesh(entry.shape, rng), _sample_size(entry, rng)
            if entry.printed:
                mesh = replace(mesh, textures=sample_packaging_texture(rng)[None])
        red, green, blue = rng.uniform(0.6, 1.1) * rng.uniform(0.85, 1.1, 3)
        return MeshInstance(mesh, Box(np.zeros(3), size), label, tint=(red, green, blue)), entry.place


def _select_by_name(assets: list[MeshAsset], names: Sequence[str]) -> list[MeshAsset]:
    if missing := [name for name in names if all(asset.name.casefold() != name.casefold() for asset in assets)]:
        raise ValueError(f"no library has a mesh named {missing} that is not excluded")
    return [asset for asset in assets if asset.name.casefold() in map(str.casefold, names)]


def _sample_size(entry: ObjectClass, rng: np.random.Generator) -> np.ndarray:
    """Sample a size log-uniformly from `size_m`. The radial axes of a round shape are correlated."""
    low, high = np.log(np.array(entry.size_m)).T
    quantiles = rng.random(3)
    correlated_axis_count = {"ellipsoid": 3, "cylinder": 2, "vase": 2}.get(str(entry.shape), 1)
    quantiles[:correlated_axis_count] = 0.9 * quantiles[0] + 0.1 * quantiles[:correlated_axis_count]
    return np.exp(low + quantiles * (high - low))
