"""Training episodes: support examples from some encoded scenes, and other scenes as queries."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage

from fewshot3d_core.geometry.fitting import fit_box
from fewshot3d_core.methods.common.features import get_sorted_extents
from fewshot3d_core.methods.default.category.descriptors import CategoryFeatures, get_bottom_z
from fewshot3d_core.methods.default.category.encoder import LiftedEncoder
from fewshot3d_core.methods.default.category.lifted_points import SHAPE_CHANNELS, LiftedPoints
from fewshot3d_core.methods.support import SupportSet
from fewshot3d_core.training.default.encoded_scenes import EncodedScene, Source

_MIN_OBJECT_POINTS = 24
"""The minimum point count of a support example."""
_MAX_EXAMPLES = 48
"""For each class. Each is encoded once."""
_SMALL_M = 0.45
"""Smaller things get carried about, so they are often taught at another height than they are found at."""


class Episode(NamedTuple):
    labels: list[int]
    """Of the support_set's classes, in the source."""
    support_set: SupportSet[CategoryFeatures]
    queries: list[tuple[EncodedScene, LiftedPoints]]


class Episodes:
    """Samples episodes from one source. The encoder is frozen, so its outputs are cached."""

    def __init__(self, encoder: LiftedEncoder, source: Source, colored: bool) -> None:
        self._encoder, self._colored = encoder, colored
        self.scenes = [one for one in source.scenes if colored or one.plain_features is not None]
        self._get_cached_points, self._get_example = cache(self._apply_networks), cache(self._encode_example)
        self._scenes_by_label: dict[int, list[int]] = {}
        taught = set(source.taught_labels)
        for index, scene in enumerate(self.scenes):
            for label in torch.nonzero(torch.bincount(scene.labels + 1)[1:] >= _MIN_OBJECT_POINTS)[:, 0].tolist():
                if label in taught:
                    self._scenes_by_label.setdefault(label, []).append(index)
        self._scenes_by_label = {label: scenes for label, scenes in self._scenes_by_label.items() if len(scenes) > 1}
        if not self._scenes_by_label:
            raise ValueError("no base class is shown in two scenes, so none can be taught in one and found in another")
        boxed = {
            label: [i for i in scenes if any(one.label == label for one in self.scenes[i].boxes or ())]
            for label, scenes in self._scenes_by_label.items()
        }
        self._boxed = {label: scenes for label, scenes in boxed.items() if len(scenes) > 1}

    def get_points(self, index: int, colored: bool) -> LiftedPoints:
        """Return a new object on each call, so that its large cached regions are not retained."""
        points = self._get_cached_points(index, colored)
        return replace(points, features=points.features.float())

    def encode_all_examples(self) -> dict[int, list[CategoryFeatures]]:
        """Return the support examples of each label."""
        return {
            label: [self._get_example(i, label, self._colored)[i % 2] for i in _subsample_scenes(scenes)]
            for label, scenes in self._scenes_by_label.items()
        }

    def draw(self, rng: np.random.Generator, most_ways: int, queries: int, boxed: bool = False) -> Episode:
        """Sample an episode. `boxed` restricts it to classes and scenes with boxes, if there are any."""
        scenes = (boxed and self._boxed) or self._scenes_by_label
        labels = self._draw_labels(rng, int(rng.integers(1, most_ways + 1)), list(scenes))
        shots = rng.choice([1, 1, 1, 2, 3, 5, 5, 8])
        offered = [_subsample_scenes(scenes[k]) for k in labels]
        taught = [rng.permutation(own)[: min(shots, len(own) - 1)].tolist() for own in offered]
        indices = []
        for way in rng.integers(len(labels), size=queries):
            used = {self.scenes[i].origin for i in taught[way]}
            containing = [i for i in scenes[labels[way]] if self.scenes[i].origin not in used] or taught[way]
            # Scenes in a row often show one place, and so the very object that was taught.
            beside = [i for i in containing if min(abs(self.scenes[i].origin - other) for other in used) <= 2]
            choices = [range(len(self.scenes)), containing, beside or containing][rng.choice(3, p=[0.42, 0.4, 0.18])]
            indices.append(choices[rng.integers(len(choices))])
        whole = bool(rng.random() < 0.6)
        # A class may be taught by a sensor without color, and looked for by one with.
        colored = self._colored and rng.random() > 0.06
        examples = [
            _augment(
                [self._get_example(i, k, colored or self.scenes[i].plain_features is None)[whole] for i in own], rng
            )
            for k, own in zip(labels, taught, strict=True)
        ]
        query_items = [(self.scenes[i], self.get_points(i, self._colored)) for i in indices]
        return Episode(labels, SupportSet(examples, [[] for _ in labels], colored=self._colored), query_items)

    def _draw_labels(self, rng: np.random.Generator, count: int, among: list[int]) -> list[int]:
        """Some are drawn from one scene, since a user teaches things that lie together."""
        weights = np.array([min(len(self._scenes_by_label[k]), 30) for k in among]) ** 0.7
        drawn = rng.choice(among, min(count, len(among)), replace=False, p=weights / weights.sum()).tolist()
        beside = np.intersect1d(self.scenes[rng.choice(self._scenes_by_label[drawn[0]])].labels.unique().cpu(), among)
        return list(dict.fromkeys([drawn[0], *rng.permutation(beside)[: count // 3].tolist(), *drawn]))[:count]

    @torch.no_grad()
    def _apply_networks(self, index: int, colored: bool) -> LiftedPoints:
        points = self._encoder.apply_networks(self.scenes[index].get_points(colored))
        return replace(points, features=points.features.half())

    @torch.no_grad()
    def _encode_example(self, index: int, label: int, colored: bool) -> tuple[CategoryFeatures, CategoryFeatures]:
        """Encode the class's largest component twice: with its visible size, and with its annotated box's."""
        scene, points = self.scenes[index], self.get_points(index, colored)
        shape, own = points.point_grids[0].depth.shape, (scene.labels == label).cpu().numpy()
        pieces = ndimage.label(own.reshape(shape))[0].ravel() if scene.instances is None else scene.instances.cpu() + 1
        mask = own & (np.asarray(pieces) == np.bincount(pieces[own]).argmax())
        object_xyz = points.xyz.cpu().numpy()[mask]
        boxes = [
            one.box for one in scene.boxes or () if one.label == label and one.box.contains(object_xyz).mean() > 0.3
        ]
        object_mask = torch.from_numpy(mask).view(shape).to(points.xyz.device)
        example = self._encoder.encode_object(points, object_mask, fit_box(object_xyz, 0.03))
        if not boxes:
            return example, example
        bottom_z = example.bottom_z.new_tensor([get_bottom_z(boxes[0])])
        return example, replace(example, size=get_sorted_extents(boxes[0]), bottom_z=bottom_z)


def _subsample_scenes(scenes: list[int]) -> list[int]:
    return scenes[:: len(scenes) // _MAX_EXAMPLES + 1]


def _augment(examples: list[CategoryFeatures], rng: np.random.Generator) -> list[CategoryFeatures]:
    """Offset the heights and region shapes at random: real examples predict them worse than simulated ones."""
    is_small = examples[0].size.max() < _SMALL_M
    height_offset, shape_offsets = 0.0, torch.zeros_like(examples[0].region_shapes)
    if rng.random() < (0.4 if is_small else 0.07):
        height_offset = rng.normal(0, 0.5)
    if rng.random() < (0.7 if is_small else 0.2):
        shape_offsets = shape_offsets.new_tensor(rng.normal(rng.normal(0, 0.3), 0.12, SHAPE_CHANNELS))
    return [
        replace(
            example,
            height_range=example.height_range + height_offset,
            bottom_z=example.bottom_z + height_offset,
            region_shapes=example.region_shapes + shape_offsets,
        )
        for example in examples
    ]
