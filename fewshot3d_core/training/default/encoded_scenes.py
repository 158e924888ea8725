"""Data sets encoded once by the frozen DINOv2, and the base task that samples from them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from fewshot3d_core.boxes import Box
from fewshot3d_core.datasets.dataset import DatasetConfig, open_dataset
from fewshot3d_core.datasets.scene import UNLABELED, LabeledBox, Scene
from fewshot3d_core.frame import Frame
from fewshot3d_core.geometry.gravity import compute_aligned_to_output, compute_gravity_alignment
from fewshot3d_core.methods.default.category.encoder import LiftedEncoder
from fewshot3d_core.methods.default.category.lifted_points import LiftedPoints
from fewshot3d_core.network import Network
from fewshot3d_core.progress import progress_bar
from fewshot3d_core.settings import Settings
from fewshot3d_core.simulation.depth_noise import add_depth_noise
from fewshot3d_core.training.task import Task

_MIRROR = np.diag([-1.0, 1, 1, 1])
_ENCODED: dict[str, list["EncodedScene"]] = {}


class SceneSettings(Settings):
    data: DatasetConfig
    weight: PositiveFloat = 1.0
    """How often it is drawn from, relative to the other sources."""
    background_classes: tuple[str, ...] = ()
    """Classes that are never taught."""
    one_off_classes: tuple[str, ...] = ()
    """Classes whose every object is taught as a class of its own. It is known in other scenes by its box's size."""
    size_step: PositiveFloat = 1e-5
    """Objects of such a class whose extents agree to about this share count as one class."""
    unlabelled_is_background: bool = False
    """For simulation, where all objects have labels."""
    mirrored: bool = False
    """Whether each scene also comes mirrored, with the holes and noise of a raw depth camera."""
    plain_share: float = Field(default=1, ge=0, le=1, description="Of the scenes, those encoded without color too")


@dataclass(frozen=True, eq=False)
class EncodedScene:
    """One scene in the gravity-aligned frame."""

    points: LiftedPoints
    """With color."""
    plain_features: Tensor | None
    """[F, C] of the image of its normals."""
    labels: Tensor
    """[M] for the points; UNLABELED is to be ignored."""
    instances: Tensor | None
    boxes: tuple[LabeledBox, ...] | None
    origin: int
    """Its index in the data set."""

    def get_points(self, colored: bool) -> LiftedPoints:
        """Return the points with the features of the color image, or of the normal map."""
        if colored:
            return self.points
        assert self.plain_features is not None
        point_grids = [replace(point_grid, color=None) for point_grid in self.points.point_grids]
        return replace(self.points, features=self.plain_features, point_grids=point_grids)

    def get_feature_grid(self, colored: bool) -> Tensor:
        """The features [rows, columns, C] with or without color."""
        return self.points.split_patch_grids(self.get_points(colored).features.float())[0]

    @property
    def objects(self) -> Tensor:
        """[M] a number for each object where those are told apart, and else for each class; UNLABELED if unknown."""
        if self.instances is None:
            return self.labels
        return torch.where(self.instances < 0, self.labels, self.labels.max() + 1 + self.instances)


class Source(NamedTuple):
    scenes: list[EncodedScene]
    taught_labels: list[int]


class SeedBatch(NamedTuple):
    """The random seed that selects a batch. The encoded scenes are already on the device."""

    seed: Tensor


def draw_seed(rng: np.random.Generator) -> SeedBatch:
    return SeedBatch(torch.tensor(rng.integers(2**62)))


class SceneTask(Task):
    """A task of the default preset, on several sources of encoded scenes."""

    def __init__(self, network: Network, sources: Mapping[str, SceneSettings], batch_size: int) -> None:
        super().__init__(network)
        if not isinstance(network.encoder, LiftedEncoder):
            raise ValueError("this task needs a model whose encoder is of the kind lifted")
        self.encoder, self.batch_size, self.draw_batch = network.encoder, batch_size, draw_seed
        self.sources = [_open_source(network.encoder, settings) for settings in sources.values()]
        self.scenes = [source.scenes for source in self.sources]
        weights = np.array([settings.weight for settings in sources.values()])
        self.fractions = weights / weights.sum()
        self.steps_per_epoch = max(sum(map(len, self.scenes)) // batch_size, 1)

    def draw_sources(self, rng: np.random.Generator, count: int) -> list[int]:
        return list(rng.choice(len(self.fractions), count, p=self.fractions))

    def draw_scenes(self, rng: np.random.Generator) -> list[EncodedScene]:
        return [self.scenes[i][rng.integers(len(self.scenes[i]))] for i in self.draw_sources(rng, self.batch_size)]


def _get_cached_scenes(encoder: LiftedEncoder, settings: SceneSettings) -> list[EncodedScene]:
    """The phases of one run share their scenes, which take longer to encode than most phases take to train."""
    key = f"{settings.model_dump(include={'data', 'mirrored', 'plain_share'})} {encoder.settings.patches}"
    if key not in _ENCODED:
        _ENCODED[key] = encode_scenes(encoder, settings)
    return _ENCODED[key]


def _open_source(encoder: LiftedEncoder, settings: SceneSettings) -> Source:
    dataset = open_dataset(settings.data)
    if unknown := {*settings.background_classes, *settings.one_off_classes} - set(dataset.classes):
        raise ValueError(f"{settings.data.root} has no classes {sorted(unknown)}")
    one_off_labels: dict[tuple[float, ...], int] = {}

    def relabel(scene: EncodedScene) -> EncodedScene:
        labels, boxes = scene.labels.clone(), []
        if settings.unlabelled_is_background:
            labels[(labels < 0) & scene.points.valid] = len(dataset.classes)
        for one in scene.boxes or ():
            if scene.instances is not None and dataset.classes[one.label] in settings.one_off_classes:
                unused = len(dataset.classes) + 1 + len(one_off_labels)
                size_key = (one.label, *(np.log(np.sort(one.box.size)) / settings.size_step).round())
                one = replace(one, label=one_off_labels.setdefault(size_key, unused))
                labels[scene.instances == one.instance] = one.label
            boxes.append(one)
        return replace(scene, labels=labels, boxes=scene.boxes and tuple(boxes))

    scenes = [relabel(scene) for scene in _get_cached_scenes(encoder, settings)]
    untaught = (*settings.background_classes, *settings.one_off_classes)
    return Source(
        scenes, [*(k for k in dataset.base_labels if dataset.classes[k] not in untaught), *one_off_labels.values()]
    )


@torch.no_grad()
def encode_scenes(encoder: LiftedEncoder, settings: SceneSettings) -> list[EncodedScene]:
    dataset, encoded = open_dataset(settings.data), []
    with progress_bar("Encoding scenes", len(dataset)) as advance:
        for index, scene in enumerate(dataset):
            plain = index < settings.plain_share * len(dataset)
            encoded.append(encode_scene(encoder, scene, plain, index))
            if settings.mirrored:
                encoded.append(encode_scene(encoder, mirror_scene(scene, np.random.default_rng(index)), plain, index))
            advance("")
    return encoded


def encode_scene(encoder: LiftedEncoder, scene: Scene, plain: bool, origin: int) -> EncodedScene:
    if scene.frame is None or scene.frame.depth is None or scene.frame.color is None:
        raise ValueError(f"the default preset trains on depth images with color, which scene {scene.name} is not")
    level = compute_gravity_alignment(scene.frame)
    frame, to_level = scene.frame.with_pose(level), np.linalg.inv(compute_aligned_to_output(scene.frame, level))
    points = encoder.lift_frame(frame)
    assignments = points.inverse_indices.cpu().numpy()[frame.valid.ravel()].astype(np.int64)

    def majority(values: np.ndarray) -> Tensor:
        columns = int(values.max()) + 2
        votes = np.bincount(assignments * columns + values + 1, minlength=(len(points.xyz) + 1) * columns)
        return torch.from_numpy(votes.reshape(-1, columns)[:-1].argmax(1) - 1).to(points.xyz.device)

    return EncodedScene(
        replace(points, inverse_indices=torch.zeros(0), features=points.features.half()),
        encoder.lift_frame(frame.without_color()).features.half() if plain else None,
        majority(scene.labels),
        None if scene.instances is None else majority(scene.instances),
        scene.boxes and tuple(replace(one, box=one.box.transformed(to_level).upright()) for one in scene.boxes),
        origin,
    )


def mirror_scene(scene: Scene, rng: np.random.Generator) -> Scene:
    """Return the scene mirrored in x, with simulated depth noise and holes."""
    frame = scene.frame
    assert frame is not None and frame.depth is not None and frame.intrinsics is not None and frame.pose is not None
    intrinsics = frame.intrinsics.copy()
    intrinsics[0, 2] = frame.shape[1] - 1 - intrinsics[0, 2]
    color = None if frame.color is None else frame.color[:, ::-1]
    flipped = Frame.from_depth(
        add_depth_noise(frame.depth[:, ::-1], rng), intrinsics, color, _MIRROR @ frame.pose @ _MIRROR
    )

    def image(values: np.ndarray) -> np.ndarray:
        whole = np.full(frame.shape, UNLABELED)
        whole[frame.valid] = values
        return whole[:, ::-1]

    boxes = scene.boxes and tuple(
        replace(one, box=Box(one.box.center * _MIRROR.diagonal()[:3], one.box.size, -one.box.yaw))
        for one in scene.boxes
    )
    instances = None if scene.instances is None else image(scene.instances)
    return Scene.from_frame(scene.name, flipped, image(scene.labels), instances, boxes)
