"""Meta-Det3D's episodes: a query scene, K classes, and their support examples from other scenes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fewshot3d_core.methods.metadet3d.encoder import PointNetSettings
from fewshot3d_core.methods.metadet3d.preprocessing import sample_indices
from fewshot3d_core.settings import Settings
from fewshot3d_core.training.metadet3d.augmentation import BoxAugmentation, sample_log_uniform
from fewshot3d_core.training.metadet3d.box_dataset import NO_CLASS, ObjectCrop, ObjectCropPool
from fewshot3d_core.training.schedule import UnitInterval

DECOY_SCALE_RANGE = (1.8, 2.6)


class BoxEpisodeSettings(Settings):
    ways: PositiveInt = 3
    """If above 1, the last way is sampled from all classes, so that most episodes include an absent class."""
    shots: PositiveInt = 10
    class_balance: UnitInterval = 1.0
    """At 1 the anchor object's class is uniformly distributed; at 0 the anchor is uniform over all objects."""
    size_affinity: NonNegativeFloat = 0.0
    """Examples are sampled with the weight exp(-size_affinity * |log size ratios to the scene's object|²)."""
    decoys: UnitInterval = 0.0
    """The probability that the last way is a hard negative: one of the scene's classes with rescaled examples."""
    augmentation: BoxAugmentation = BoxAugmentation()


class BoxEpisode(NamedTuple):
    """K ways of S shots. In a batch each has one more leading dimension, and boxes are padded with NO_CLASS."""

    xyz: Tensor
    """[N, 3]"""
    point_labels: Tensor
    """[N]"""
    boxes: Tensor
    """[G, 7]"""
    box_labels: Tensor
    """[G]"""
    ways: Tensor
    """[K] labels; NO_CLASS for a decoy."""
    examples: Tensor
    """[K, S, P, 3]"""
    sizes: Tensor
    """[K, S, 3]"""


def collate_episodes(episodes: Sequence[BoxEpisode]) -> BoxEpisode:
    """Stack the episodes along a new first dimension, padded with NO_CLASS."""
    return BoxEpisode(*(pad_sequence(list(field), True, NO_CLASS) for field in zip(*episodes, strict=True)))


class BoxEpisodeSampler:
    """Samples an anchor object, and builds an episode on its scene and class."""

    def __init__(
        self, pool: ObjectCropPool, settings: BoxEpisodeSettings, encoder: PointNetSettings, fixed_labels: list[int]
    ) -> None:
        self.pool, self.settings, self.encoder, self.fixed_labels = pool, settings, encoder, fixed_labels
        self._labels = list(pool.crops)
        weights = np.array([len(crops) for crops in pool.crops.values()]) ** (1.0 - settings.class_balance)
        self._class_probabilities = weights / weights.sum()
        self._scene_indices = {
            label: np.array([crop.scene_index for crop in crops]) for label, crops in pool.crops.items()
        }

    def sample_episode(self, rng: np.random.Generator) -> BoxEpisode:
        candidates = self.pool.crops[rng.choice(self._labels, p=self._class_probabilities)]
        anchor = candidates[rng.integers(len(candidates))]
        scene, augmentation = self.pool.scenes[anchor.scene_index], self.settings.augmentation
        scale = augmentation.sample_episode_scale(rng)
        kept = sample_indices(len(scene.xyz), self.encoder.points, rng)
        xyz, boxes = augmentation.apply(scene.xyz[kept], scene.boxes, scale, rng)
        if self.fixed_labels:
            ways, sizes = np.array(self.fixed_labels), self.pool.compute_mean_sizes(self.fixed_labels)[:, None]
            examples = np.zeros((len(ways), 1, 0, 3), np.float32)
        else:
            ways, examples, sizes = map(np.array, zip(*self._sample_ways(anchor, scale, rng), strict=True))
        fields = xyz, scene.point_labels[kept].astype(np.int64), boxes, scene.box_labels, ways, examples, sizes
        return BoxEpisode(*map(torch.from_numpy, fields))

    def _sample_ways(
        self, anchor: ObjectCrop, scale: np.ndarray, rng: np.random.Generator
    ) -> list[tuple[int, np.ndarray, np.ndarray]]:
        """Return each way's label, examples [S, P, 3] and their sizes [S, 3]."""
        way_count, present = self.settings.ways, {anchor.label: anchor}
        # The scene's other classes, sampled in proportion to their objects' point counts.
        for crop in sorted(
            self.pool.crops_by_scene[anchor.scene_index], key=lambda crop: rng.exponential() / crop.point_fraction
        ):
            if len(present) < way_count - 1:
                present.setdefault(crop.label, crop)
        other_labels = [label for label in rng.permutation(self._labels).tolist() if label not in present]
        labels = np.resize([*present, *other_labels], way_count).tolist()
        scene_index = anchor.scene_index
        ways = [(label, *self._sample_examples(label, scene_index, present.get(label), scale, rng)) for label in labels]
        if way_count > 1 and rng.random() < self.settings.decoys:
            reference = list(present.values())[rng.integers(len(present))]
            axes = np.array([(1, 1, 1), (1, 1, 0), (0, 0, 1)], np.float32)[rng.integers(3)] * (-1) ** rng.integers(2)
            decoy_scale = (scale * sample_log_uniform(DECOY_SCALE_RANGE, rng) ** axes).astype(np.float32)
            ways[-1] = (NO_CLASS, *self._sample_examples(reference.label, scene_index, reference, decoy_scale, rng))
        return ways

    def _sample_examples(
        self, label: int, scene_index: int, reference: ObjectCrop | None, scale: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return augmented examples [S, P, 3] and sizes [S, 3], from outside `scene_index` if possible."""
        crops, augmentation = self.pool.crops[label], self.settings.augmentation
        in_other_scenes = np.flatnonzero(self._scene_indices[label] != scene_index)
        candidates = in_other_scenes if len(in_other_scenes) else np.arange(len(crops))
        # Sorting by log weights plus Gumbel noise draws without replacement.
        keys = rng.gumbel(size=len(candidates))
        if reference is not None:
            keys -= self.settings.size_affinity * (
                np.log(self.pool.sizes[label][candidates] / reference.size) ** 2
            ).sum(1)
        point_count = 1 if self.encoder.reweighting is None else self.encoder.reweighting.points
        clouds, sizes = [], []
        for index in np.resize(candidates[np.argsort(-keys)], self.settings.shots):
            crop = crops[index]
            # A box's heading is defined modulo pi, so rotate by pi at random.
            xyz = crop.xyz[sample_indices(len(crop.xyz), point_count, rng)]
            xyz[:, :2] *= (-1) ** int(rng.integers(2))
            xyz, box = augmentation.apply(xyz, np.array([[0, 0, 0, *crop.size, 0]], np.float32), scale, rng)
            clouds.append(xyz)
            sizes.append(box[0, 3:6])
        return np.stack(clouds), np.stack(sizes)
