"""Frame folders as labelled scenes: `index.json`, and for each frame its images under `frames/`."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path

import numpy as np
from PIL import Image

from fewshot3d_core.datasets import files
from fewshot3d_core.datasets.calibration_files import get_intrinsics_values
from fewshot3d_core.datasets.frame_index import (
    DEPTH_UNITS_PER_M,
    BoxEntry,
    FrameEntry,
    FrameIndex,
    frame_file,
    read_frame,
    read_index,
)
from fewshot3d_core.datasets.scene import UNLABELED, LabeledBox, Scene, SceneSource
from fewshot3d_core.files import write_atomically
from fewshot3d_core.images import read_image_samples, write_depth_image

TRAINABLE_SPLITS = ("train", "fit")
NO_LABEL, NO_INSTANCE = 255, 65535


def find_scenes(root: Path, stride: int = 1) -> SceneSource:
    if not (root / "index.json").is_file():
        raise files.make_layout_error(root, "a frame folder: index.json and frames/")
    index = read_index(root)
    splits: dict[str, list[str]] = {}
    for name, entry in index.frames.items():
        splits.setdefault(entry.split, []).append(name)
    without_boxes = frozenset(name for name, entry in index.frames.items() if entry.boxes is None)
    return SceneSource(
        tuple(index.classes), splits, TRAINABLE_SPLITS, partial(_read_scene, root, index, stride), without_boxes
    )


def write_scenes(folder: Path | str, classes: Sequence[str], scenes: Iterable[tuple[str, Scene]]) -> None:
    """Write (split, scene) pairs to a new or empty directory. Each scene must have its frame."""
    if len(classes) > NO_LABEL:
        raise ValueError(f"A frame folder holds at most {NO_LABEL} classes, not {len(classes)}")
    rest = iter(scenes)
    first = list(islice(rest, 1))  # a source that fails at once leaves nothing behind
    root = files.create_output_directory(folder)
    (root / "frames").mkdir()
    index = FrameIndex(classes=list(classes), frames={})
    try:
        for split, scene in chain(first, rest):
            if scene.name in index.frames:
                raise ValueError(f"Two scenes are named {scene.name!r}")
            index.frames[scene.name] = _write_scene(root, classes, split, scene)
    finally:  # an interrupted run leaves a directory that holds what was finished
        write_atomically(root / "index.json", index.model_dump_json(by_alias=True).encode())


def _read_scene(root: Path, index: FrameIndex, stride: int, name: str) -> Scene:
    entry = index.frames[name]

    def read_ids(kind: str, missing_id: int) -> np.ndarray:
        ids = read_image_samples(frame_file(root, name, f"{kind}.png"), f"an image of {kind} numbers")
        ids = ids[::stride, ::stride].astype(np.int64)
        return np.where(ids == missing_id, UNLABELED, ids)

    labels = read_ids("label", NO_LABEL)
    if labels.max() >= len(index.classes):
        raise ValueError(
            f"{frame_file(root, name, 'label.png')} holds the label {labels.max()}, but index.json lists "
            f"{len(index.classes)} classes; {NO_LABEL} marks unlabelled pixels"
        )
    instances = read_ids("instance", NO_INSTANCE) if frame_file(root, name, "instance.png").exists() else None
    if instances is not None and entry.instances is not None:
        instances = np.maximum(instances - 1, UNLABELED)
    boxes = None
    if entry.boxes is not None:
        boxes = tuple(
            LabeledBox(index.classes.index(box.class_name), box.build_box(), box.instance) for box in entry.boxes
        )
    return Scene.from_frame(name, read_frame(root, name, entry, stride), labels, instances, boxes)


def _write_scene(root: Path, classes: Sequence[str], split: str, scene: Scene) -> FrameEntry:
    frame = scene.frame
    if frame is None or frame.pose is None or len(frame.shape) != 2:
        raise ValueError(f"Scene {scene.name} is not a depth image or an organized cloud with a pose")
    if frame.depth is None:
        np.save(frame_file(root, scene.name, "xyz.npy"), frame.xyz)
    else:
        write_depth_image(frame_file(root, scene.name, "depth.png"), frame.depth, DEPTH_UNITS_PER_M)
    if frame.color is not None:
        Image.fromarray(frame.color).save(frame_file(root, scene.name, "color.jpg"), quality=92)
    for kind, ids, missing_id in (
        ("label", scene.labels, np.uint8(NO_LABEL)),
        ("instance", scene.instances, np.uint16(NO_INSTANCE)),
    ):
        if ids is not None:
            image = np.full(frame.shape, missing_id)
            image[frame.valid] = np.where(ids == UNLABELED, missing_id, ids)
            Image.fromarray(image).save(frame_file(root, scene.name, f"{kind}.png"))
    return FrameEntry(
        split=split,
        intrinsics=None if frame.intrinsics is None else get_intrinsics_values(frame.intrinsics),
        pose=frame.pose.round(8).tolist(),
        boxes=None if scene.boxes is None else [_build_box_entry(classes[box.label], box) for box in scene.boxes],
    )


def _build_box_entry(class_name: str, labeled: LabeledBox) -> BoxEntry:
    box = labeled.box
    center, size = box.center.round(6).tolist(), box.size.round(6).tolist()
    yaw, rotation = (box.yaw, None) if box.rotation[2, 2] > 1 - 1e-9 else (None, box.rotation.round(8).tolist())
    return BoxEntry(
        class_name=class_name, center=center, size=size, yaw=yaw, rotation=rotation, instance=labeled.instance
    )
