"""The entry point to every data set. It keeps held-out scenes and novel classes out of training."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Literal, get_args

from pydantic import PositiveInt, model_validator

from fewshot3d_core.datasets import frame_folder, s3dis, scannet, sunrgbd
from fewshot3d_core.datasets.class_splits import CLASS_SPLITS
from fewshot3d_core.datasets.scene import Scene, SceneSource
from fewshot3d_core.settings import Settings

Purpose = Literal["train", "finetune", "evaluate"]
_ALL_SCENE_CLASS_SPLITS = ("scannet-s0", "scannet-s1")
"""attMPTI's protocol holds out classes, and trains on every scene."""


class DatasetConfig(Settings):
    kind: Literal["frames", "s3dis", "scannet", "sunrgbd"]
    root: Path
    split: str | list[str] = "train"
    class_split: str | None = None
    """A published division into base and novel classes, in place of the two lists."""
    base_classes: tuple[str, ...] = ()
    """Empty: every class that is not novel."""
    novel_classes: tuple[str, ...] = ()
    stride: PositiveInt = 1
    """Of a frame folder's images, take every nth row and column."""
    with_boxes: bool = False
    """Keep only the scenes whose boxes are annotated."""
    label_version: Literal[1, 2] = 1
    """Of SUN RGB-D's boxes. VoteNet's published figures use the first."""

    @model_validator(mode="after")
    def _check_consistency(self) -> "DatasetConfig":
        if self.class_split is not None:
            known = [name for name, split in CLASS_SPLITS.items() if split.kind == self.kind]
            if self.class_split not in known:
                raise ValueError(f"class_split {self.class_split!r} is not one of those for {self.kind}: {known}")
            if self.base_classes or self.novel_classes:
                raise ValueError("give either class_split or base_classes and novel_classes, not both")
        if both := sorted(set(self.base_classes) & set(self.novel_classes)):
            raise ValueError(f"{both} cannot be both base and novel")
        if self.stride != 1 and self.kind != "frames":
            raise ValueError(f"stride is for frame folders, not for {self.kind}")
        return self


@dataclass(frozen=True)
class Dataset:
    """Scenes that are read from disk on demand. Labels are indices into `classes`."""

    classes: tuple[str, ...]
    base_classes: tuple[str, ...]
    novel_classes: tuple[str, ...]
    names: tuple[str, ...]
    purpose: Purpose
    _read: Callable[[str], Scene]

    @property
    def base_labels(self) -> tuple[int, ...]:
        return tuple(map(self.classes.index, self.base_classes))

    @property
    def novel_labels(self) -> tuple[int, ...]:
        return tuple(map(self.classes.index, self.novel_classes))

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> Scene:
        scene = self._read(self.names[index])
        return scene.without_labels(self.novel_labels) if self.purpose == "train" and self.novel_classes else scene

    def __iter__(self) -> Iterator[Scene]:
        return (self[index] for index in range(len(self)))


def open_dataset(config: DatasetConfig, purpose: Purpose = "train") -> Dataset:
    """Open a data set. Only "evaluate" may read held-out splits, and "train" sees no label or box of a novel class."""
    if purpose not in get_args(Purpose):
        raise ValueError(f"purpose must be one of {get_args(Purpose)}, not {purpose!r}")
    source = _find_scenes(config)
    return Dataset(
        source.classes,
        *_resolve_classes(config, source),
        _select_scene_names(config, source, purpose),
        purpose,
        source.read,
    )


def _find_scenes(config: DatasetConfig) -> SceneSource:
    root = config.root.expanduser()
    if config.kind == "frames":
        return frame_folder.find_scenes(root, config.stride)
    if config.kind == "sunrgbd":
        return sunrgbd.find_scenes(root, config.label_version)
    return {"s3dis": s3dis, "scannet": scannet}[config.kind].find_scenes(root)


def _resolve_classes(config: DatasetConfig, source: SceneSource) -> tuple[tuple[str, ...], tuple[str, ...]]:
    if config.class_split is not None:
        return CLASS_SPLITS[config.class_split].base, CLASS_SPLITS[config.class_split].novel
    # A misspelt novel class would otherwise be trained on.
    if unknown := [name for name in (*config.base_classes, *config.novel_classes) if name not in source.classes]:
        raise ValueError(f"{config.root} has no classes {unknown}; it has {list(source.classes)}")
    base = config.base_classes or [name for name in source.classes if name not in config.novel_classes]
    return tuple(dict.fromkeys(base)), tuple(dict.fromkeys(config.novel_classes))


def _select_scene_names(config: DatasetConfig, source: SceneSource, purpose: Purpose) -> tuple[str, ...]:
    splits = [config.split] if isinstance(config.split, str) else config.split
    for split in splits:
        if split not in source.splits:
            raise ValueError(
                f"{config.root} has no split {split!r}; it has {sorted(source.splits)}. {source.split_advice}".strip()
            )
        if purpose != "evaluate" and split not in source.trainable_splits:
            raise ValueError(
                f"The split {split!r} of {config.root} is held out for evaluation; "
                f"only {list(source.trainable_splits)} may be trained on"
            )
    names = dict.fromkeys(name for split in splits for name in source.splits[split])
    if purpose != "evaluate" and config.class_split not in _ALL_SCENE_CLASS_SPLITS:
        held_out = (source.splits[split] for split in source.splits if split not in source.trainable_splits)
        for name in chain.from_iterable(held_out):
            names.pop(name, None)
    kept = tuple(name for name in names if not (config.with_boxes and name in source.without_boxes))
    if not kept:
        raise ValueError(f"{config.root} has no scene{' with boxes' if config.with_boxes else ''} in {splits}")
    return kept
