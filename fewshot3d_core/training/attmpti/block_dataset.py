"""A data set split into blocks, and the sampling of N-way K-shot episodes from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor

from fewshot3d_core.datasets.dataset import DatasetConfig, Purpose, open_dataset
from fewshot3d_core.datasets.scene import UNLABELED
from fewshot3d_core.geometry.transforms import build_yaw_rotation
from fewshot3d_core.methods.attmpti.blocks import build_block_channels, sample_points, split_blocks
from fewshot3d_core.progress import progress_bar
from fewshot3d_core.settings import Settings

MAX_STORED_POINTS = 8192
"""Each block is subsampled to this size, so that S3DIS and ScanNet fit in memory."""


class BlockSettings(Settings):
    data: DatasetConfig
    least_block_points: PositiveInt = 1000
    least_class_points: PositiveInt = 100
    least_class_share: float = Field(default=0.05, ge=0, le=1)
    """A block contains a class if the class has both `least_class_points` and this fraction of its points."""


class Augmentation(Settings):
    """Each block is also rotated about z by a uniformly random angle."""

    jitter_m: NonNegativeFloat = 0.01
    colorless: float = Field(default=0.0, ge=0, le=1)
    """The probability that a batch's color is dropped."""


class Episode(NamedTuple):
    """Labels are 0 for the background, 1 + i for the episode's class i, or UNLABELED."""

    supports: Tensor
    """[ways * shots, N, 9]"""
    support_labels: Tensor
    """[ways * shots, N]. In each support block, all classes but its own are background."""
    queries: Tensor
    """[ways + E, N, 9]: one block that contains each class, then E empty blocks, which contain none of the classes."""
    query_labels: Tensor
    """[ways + E, N]"""
    classes: Tensor
    """[ways] labels of the data set."""


@dataclass(frozen=True, eq=False)
class Block:
    scene_index: int
    xyz: np.ndarray
    color: np.ndarray | None
    labels: np.ndarray
    contained_classes: frozenset[int]


@dataclass(frozen=True, eq=False)
class BlockDataset:
    blocks: list[Block]
    class_names: dict[int, str]
    """By label: the base classes for training, or the novel classes for evaluation."""

    @cached_property
    def indices_by_class(self) -> dict[int, list[int]]:
        """For each label, the indices of the blocks that contain that class."""
        return {
            label: [index for index, block in enumerate(self.blocks) if label in block.contained_classes]
            for label in self.class_names
        }

    def split_validation(self) -> tuple["BlockDataset", "BlockDataset"]:
        """Split the scenes 9:1 into training and validation, in consecutive runs, which often show one room."""
        run_length = max((self.blocks[-1].scene_index + 1) // 100, 1)
        training, validation = (
            [block for block in self.blocks if (block.scene_index // run_length % 10 == 9) == is_validation]
            for is_validation in (False, True)
        )
        return BlockDataset(training, self.class_names), BlockDataset(validation, self.class_names)

    def list_eligible_classes(self, ways: int, shots: int) -> list[int]:
        """Return the labels with enough blocks for an episode, whichever blocks its other classes use."""
        return [label for label, indices in self.indices_by_class.items() if len(indices) >= ways * (shots + 1)]

    def sample_blocks(
        self,
        indices: Sequence[int],
        point_count: int,
        rng: np.random.Generator,
        augmentation: Augmentation | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Return the channels [B, point_count, 9] and labels [B, point_count] of the blocks at `indices`."""
        drop_color = augmentation is not None and rng.random() < augmentation.colorless
        channels, labels = [], []
        for block in (self.blocks[index] for index in indices):
            sample = sample_points(len(block.xyz), point_count, rng)
            xyz = block.xyz[sample]
            if augmentation is not None:
                jitter = rng.standard_normal(xyz.shape).clip(-5, 5) * augmentation.jitter_m
                xyz = xyz @ build_yaw_rotation(rng.uniform(0, 2 * np.pi)).T + jitter
            channels.append(
                build_block_channels(xyz, None if drop_color or block.color is None else block.color[sample])
            )
            labels.append(block.labels[sample])
        return torch.from_numpy(np.stack(channels)), torch.from_numpy(np.stack(labels)).long()

    def sample_episode(
        self,
        classes: Sequence[int],
        shots: int,
        point_count: int,
        rng: np.random.Generator,
        augmentation: Augmentation | None = None,
        empty_queries: int = 0,
    ) -> Episode:
        """Sample distinct blocks: 1 query and `shots` supports for each class, and up to `empty_queries` with none."""
        indices: list[int] = []
        for label in classes:
            unused = np.setdiff1d(self.indices_by_class[label], indices)
            if len(unused) <= shots:
                name = self.class_names[label]
                raise ValueError(f"episodes with shots={shots} need more blocks of {name} than {len(unused)}")
            indices += rng.choice(unused, shots + 1, replace=False).tolist()
        # The way of each support block, and 0 for the query blocks.
        support_ways = [way if shot else 0 for way in range(1, len(classes) + 1) for shot in range(shots + 1)]
        if empty_queries:
            empty = [index for index, block in enumerate(self.blocks) if block.contained_classes.isdisjoint(classes)]
            indices += rng.choice(empty, min(empty_queries, len(empty)), replace=False).tolist()
        ways = torch.tensor(support_ways + [0] * (len(indices) - len(support_ways)))

        channels, dataset_labels = self.sample_blocks(indices, point_count, rng, augmentation)
        labels, is_query = torch.where(dataset_labels == UNLABELED, UNLABELED, 0), ways == 0
        for way, label in enumerate(classes, 1):
            labels[(dataset_labels == label) & (is_query | (ways == way))[:, None]] = way
        return Episode(
            channels[~is_query], labels[~is_query], channels[is_query], labels[is_query], torch.tensor(classes)
        )


def open_blocks(settings: BlockSettings, side_m: float, purpose: Purpose) -> BlockDataset:
    """Return the blocks that contain a novel class if `purpose` is "evaluate", and otherwise a base class."""
    return _read_blocks(settings.model_dump_json(include=set(BlockSettings.model_fields)), side_m, purpose)


@lru_cache(maxsize=2)  # the cells of a table alternate between two class splits
def _read_blocks(settings_json: str, side_m: float, purpose: Purpose) -> BlockDataset:
    settings = BlockSettings.model_validate_json(settings_json)
    dataset, rng, blocks = open_dataset(settings.data, purpose), np.random.default_rng(0), []
    role, class_labels = ("novel", dataset.novel_labels) if purpose == "evaluate" else ("base", dataset.base_labels)
    if not class_labels:
        raise ValueError(f"the data at {settings.data.root} has no {role} classes; set class_split or {role}_classes")
    with progress_bar(f"Reading {settings.data.root}", len(dataset)) as advance:
        for scene_index, scene in enumerate(dataset):
            for indices in split_blocks(scene.xyz, side_m):
                labels = scene.labels[indices]
                counts = np.bincount(labels[labels != UNLABELED], minlength=len(dataset.classes))
                min_count = max(settings.least_class_points, settings.least_class_share * len(indices))
                contained = frozenset(label for label in class_labels if counts[label] >= min_count)
                if contained and len(indices) >= settings.least_block_points:
                    sample = scene.select(
                        indices[sample_points(len(indices), min(len(indices), MAX_STORED_POINTS), rng)]
                    )
                    blocks.append(
                        Block(scene_index, sample.xyz, sample.color, sample.labels.astype(np.int16), contained)
                    )
            advance(scene.name)
    if not blocks:
        raise ValueError(f"no block of {settings.data.root} has enough points of a {role} class")
    return BlockDataset(blocks, {label: dataset.classes[label] for label in class_labels})
