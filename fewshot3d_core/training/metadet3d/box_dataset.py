"""Meta-Det3D's training data: gravity-aligned clouds with boxes, and object crops for use as support examples."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from fewshot3d_core.datasets.dataset import Dataset
from fewshot3d_core.datasets.scene import UNLABELED, Scene
from fewshot3d_core.methods.common.box_arrays import box_to_array
from fewshot3d_core.methods.metadet3d.encoder import PointNetSettings
from fewshot3d_core.methods.metadet3d.preprocessing import (
    CROP_MARGIN_M,
    compute_facing_yaw,
    estimate_floor_z,
    rotate_about_z,
    sample_indices,
    transform_to_box_frame,
)
from fewshot3d_core.progress import progress_bar

ClassGroup = Literal["base", "novel", "all"]

NO_CLASS = -2
"""The label of background points, of padding boxes, and of a way with no object to detect."""
MIN_EXAMPLE_POINTS = 10
OVERSAMPLING = 1.5
"""The stored point count as a multiple of a network's input size, so that samples differ between steps."""


def get_group_labels(dataset: Dataset, group: ClassGroup) -> list[int]:
    """Return the sorted labels of the base classes, the novel classes, or both."""
    labels = {"base": dataset.base_labels, "novel": dataset.novel_labels}
    return sorted(labels.get(group, dataset.base_labels + dataset.novel_labels))


@dataclass(frozen=True, eq=False)
class BoxScene:
    """A scene in the encoder's input frame: z is the height above the floor."""

    xyz: np.ndarray
    """[N, 3] shuffled."""
    point_labels: np.ndarray
    """[N]; UNLABELED points are ignored."""
    boxes: np.ndarray
    """[G, 7] as `box_to_array` gives them."""
    box_labels: np.ndarray
    """[G]"""

    @classmethod
    def from_scene(cls, scene: Scene, count: int, face_scene: bool) -> "BoxScene":
        """Sample at most `count` points, and transform them and the boxes as `PointNetEncoder.encode` does."""
        if scene.boxes is None:
            raise ValueError(f"scene {scene.name} has no boxes; set with_boxes to leave such scenes out")
        kept = sample_indices(len(scene.xyz), min(count, len(scene.xyz)), np.random.default_rng(0))
        xyz, origin = scene.xyz[kept], np.zeros(3, np.float32)
        if scene.frame is not None and scene.frame.pose is not None:
            origin[:] = scene.frame.pose[:3, 3]
        origin[2] = estimate_floor_z(xyz)
        yaw = compute_facing_yaw(xyz - origin) if face_scene else 0.0
        boxes = np.array([box_to_array(labeled.box) for labeled in scene.boxes], np.float32).reshape(-1, 7)
        boxes[:, :3], boxes[:, 6] = rotate_about_z(boxes[:, :3] - origin, yaw), boxes[:, 6] + yaw
        # Where only boxes are annotated, all that lies outside them is background.
        labels = scene.labels[kept] if (scene.labels != UNLABELED).any() else np.full(len(kept), NO_CLASS)
        box_labels = np.array([labeled.label for labeled in scene.boxes], np.int64)
        return cls(rotate_about_z(xyz - origin, yaw), labels.astype(np.int16), boxes, box_labels)


@dataclass(frozen=True, eq=False)
class ObjectCrop:
    """The points in one annotated box."""

    scene_index: int
    box_index: int
    label: int
    xyz: np.ndarray
    """[N, 3] shuffled, in the box's frame, with the floor at z = 0."""
    size: np.ndarray
    point_fraction: float
    """Its point count divided by its scene's."""


class ObjectCropPool:
    """The crops of the classes `labels`: all of a base class, and `shots` of a novel class, selected by `seed`.

    Fine-tuning and evaluation thus use the same examples. Other boxes and point labels of novel classes are removed.
    """

    def __init__(
        self,
        dataset: Dataset,
        labels: Collection[int],
        shots: int,
        seed: int,
        encoder: PointNetSettings,
        keep_scenes: bool = True,
    ) -> None:
        self.crops: dict[int, list[ObjectCrop]] = defaultdict(list)
        self.scenes: list[BoxScene] = []
        example_points = 1 if encoder.reweighting is None else encoder.reweighting.points
        with progress_bar("Reading scenes", len(dataset)) as advance:
            for index, scene in enumerate(dataset):
                for crop in _crop_objects(scene, index, labels, round(OVERSAMPLING * example_points)):
                    self.crops[crop.label].append(crop)
                if keep_scenes:
                    self.scenes.append(
                        BoxScene.from_scene(scene, round(OVERSAMPLING * encoder.points), encoder.face_scene)
                    )
                advance("")
        for label in set(labels) & set(dataset.novel_labels):
            if len(self.crops[label]) < shots:
                count, name = len(self.crops[label]), dataset.classes[label]
                raise ValueError(f"shots={shots} exceeds the {count} objects of class {name} in the data")
            self.crops[label] = self.select_examples(label, shots, seed)
        self.crops = dict(sorted(self.crops.items()))
        if not self.crops:
            raise ValueError(f"the data has no box of {[dataset.classes[label] for label in labels]}")
        self.crops_by_scene: dict[int, list[ObjectCrop]] = defaultdict(list)
        for crops in self.crops.values():
            for crop in crops:
                self.crops_by_scene[crop.scene_index].append(crop)
        self.sizes = {label: np.stack([crop.size for crop in crops]) for label, crops in self.crops.items()}
        base = list(set(labels) - set(dataset.novel_labels))
        self.scenes = [
            self._remove_unused_annotations(index, base, dataset.novel_labels) for index in range(len(self.scenes))
        ]

    def select_examples(self, label: int, shots: int, seed: int) -> list[ObjectCrop]:
        """Return at most `shots` crops of a class. The result for fewer shots is a prefix of it."""
        crops = self.crops[label]
        return [crops[i] for i in np.random.default_rng([seed, label]).permutation(len(crops))[:shots]]

    def compute_mean_sizes(self, labels: Collection[int]) -> np.ndarray:
        """Return each class's mean extents [K, 3], or ones for a class without crops."""
        return np.stack([self.sizes.get(label, np.ones((1, 3), np.float32)).mean(0) for label in labels])

    def _remove_unused_annotations(self, index: int, base: list[int], novel: tuple[int, ...]) -> BoxScene:
        """Return scene `index` with only the boxes of `base` classes and of the pool's crops, and no `novel` label."""
        scene = self.scenes[index]
        kept = np.isin(scene.box_labels, base)
        kept[[crop.box_index for crop in self.crops_by_scene.get(index, [])]] = True
        point_labels = np.where(np.isin(scene.point_labels, novel), np.int16(UNLABELED), scene.point_labels)
        return replace(scene, point_labels=point_labels, boxes=scene.boxes[kept], box_labels=scene.box_labels[kept])


def _crop_objects(scene: Scene, index: int, labels: Collection[int], count: int) -> list[ObjectCrop]:
    """Return a crop of at most `count` points for each box of `labels` that has MIN_EXAMPLE_POINTS or more."""
    crops, floor = [], np.array([0, 0, estimate_floor_z(scene.xyz)], np.float32)
    for box_index, labeled in enumerate(scene.boxes or ()):
        if labeled.label not in labels:
            continue
        inside, box_array = np.flatnonzero(labeled.box.contains(scene.xyz, CROP_MARGIN_M)), box_to_array(labeled.box)
        if len(inside) >= MIN_EXAMPLE_POINTS:
            kept = inside[sample_indices(len(inside), min(count, len(inside)), np.random.default_rng(0))]
            xyz = transform_to_box_frame(scene.xyz[kept], box_array) - floor
            crops.append(ObjectCrop(index, box_index, labeled.label, xyz, box_array[3:6], len(inside) / len(scene.xyz)))
    return crops
