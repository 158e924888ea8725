"""Samples a batch of scenes on the CPU, as the ray tracer's input and the ground truth."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from fewshot3d_core.geometry.transforms import build_yaw_rotation
from fewshot3d_core.simulation.tabletop.assets import Asset, place_shape, sample_assets
from fewshot3d_core.simulation.tabletop.environment import sample_environment, sample_hand
from fewshot3d_core.simulation.tabletop.layout import Layout
from fewshot3d_core.simulation.tabletop.primitives import IDENTITY, Primitives, sample_log_uniform
from fewshot3d_core.simulation.tabletop.textures import Photos, sample_palette, sample_texture

MAX_OBJECTS, MAX_PRIMITIVES = 18, 64
_HAND_PRIMITIVES = 5
_SKIN_COLORS = np.array([[0.3, 0.2, 0.14], [0.92, 0.72, 0.62]])


class Objects(NamedTuple):
    """The ground truth, as tensors [B, MAX_OBJECTS, ...]. Boxes are in the camera's frame; unused slots are zero."""

    asset_id: Any
    shape_id: Any
    appearance_id: Any
    center: Any
    rotation: Any
    size: Any


class Scenes(NamedTuple):
    primitives: Primitives
    objects: Objects
    camera_poses: Tensor
    """[B, 4, 4]"""
    textures: Tensor
    """[T, height, width, 3] uint8"""

    def select_scene(self, index: int) -> "Scenes":
        """Return a batch of one."""
        primitives, objects = ([field[index, None] for field in group] for group in (self.primitives, self.objects))
        return Scenes(Primitives(*primitives), Objects(*objects), self.camera_poses[index, None], self.textures)


def sample_scenes(rng: Generator, photos: Photos, scene_count: int, assets_per_scene: float = 2.8) -> Scenes:
    """Sample scenes from one pool of assets. With the default `assets_per_scene`, each appears about four times."""
    assets = sample_assets(rng, photos, max(MAX_OBJECTS, round(assets_per_scene * scene_count)))
    backgrounds = [sample_texture(rng, sample_palette(rng), photos, 0.7) for _ in range(scene_count + 3)]
    scenes = [_sample_scene(rng, assets, len(backgrounds)) for _ in range(scene_count)]
    primitives, objects, poses = zip(*scenes, strict=True)
    return Scenes(
        Primitives(*(_pad_and_stack(field, MAX_PRIMITIVES) for field in zip(*primitives, strict=True))),
        Objects(*(_pad_and_stack(field, MAX_OBJECTS) for field in zip(*objects, strict=True))),
        torch.tensor(np.stack(poses), dtype=torch.float32),
        torch.from_numpy(np.stack([asset.texture for asset in assets] + backgrounds)),
    )


def _sample_scene(rng: Generator, assets: list[Asset], background_count: int) -> tuple[Primitives, Objects, np.ndarray]:
    environment = sample_environment(rng)
    count = len(environment.shape.centers)
    fixtures = place_shape(environment.shape, IDENTITY, np.zeros(3), np.zeros((1, 3)), 0)._replace(
        texture_index=len(assets) + rng.integers(background_count, size=count),
        specularity=0.4 * rng.random(count) ** 2,
        tile_counts=np.linalg.norm(environment.shape.axes, axis=1) * sample_log_uniform(rng, 0.7, 8, count)[:, None],
    )
    groups, layout = [fixtures], Layout(rng, environment.half_area_m)
    objects: list[Objects] = []
    to_camera, camera_origin = environment.camera_pose[:3, :3].T, environment.camera_pose[:3, 3]
    for index in rng.permutation(len(assets))[: rng.integers(4, MAX_OBJECTS + 1)]:
        index = objects[-1].asset_id if objects and rng.random() < 0.07 else index
        asset, part_count = assets[index], len(assets[index].shape.centers)
        if count + part_count > MAX_PRIMITIVES - _HAND_PRIMITIVES or (pose := layout.add_shape(asset.shape)) is None:
            continue
        (rotation, translation), (low, high) = pose, asset.shape.bounds
        if not objects and rng.random() < 0.08:  # held above the table
            translation = translation + np.array([0, 0, rng.uniform(0.05, 0.2)])
            hand, skin = sample_hand(rng, np.median(high - low) / 2), _SKIN_COLORS.T @ rng.dirichlet([1, 2])
            palette, grip = np.array([skin, rng.random(3)]), translation + rotation @ (low + high) / 2
            groups.append(place_shape(hand, build_yaw_rotation(rng.uniform(0, 7)), grip, palette, 0))
        center = to_camera @ (translation + rotation @ (low + high) / 2 - camera_origin)
        objects.append(Objects(index, asset.shape_id, asset.appearance_id, center, to_camera @ rotation, high - low))
        groups.append(
            place_shape(asset.shape, rotation, translation, asset.palette, index)._replace(
                instance=np.full(part_count, len(objects)),
                specularity=np.full(part_count, asset.specularity),
                has_depth=rng.random(part_count) > 0.02,
            )
        )
        count += part_count
    primitives = Primitives(*map(np.concatenate, zip(*groups, strict=True)))
    return primitives, Objects(*map(np.array, zip(*objects, strict=True))), environment.camera_pose


def _pad_and_stack(arrays: tuple[np.ndarray, ...], length: int) -> Tensor:
    """Float32 [B, length, ...], padded with zeros."""
    stacked = np.zeros((len(arrays), length, *arrays[0].shape[1:]), np.float32)
    for row, array in zip(stacked, arrays, strict=True):
        row[: len(array)] = array
    return torch.from_numpy(stacked)
