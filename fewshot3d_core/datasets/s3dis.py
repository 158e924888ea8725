"""S3DIS v1.2 (Armeni et al. 2016), as downloaded or in attMPTI's layout."""

import re
from functools import partial
from pathlib import Path

import numpy as np

from fewshot3d_core.datasets import files, point_tables
from fewshot3d_core.datasets.class_splits import S3DIS_CLASSES
from fewshot3d_core.datasets.scene import Scene, SceneSource
from fewshot3d_core.files import translate_read_errors

_DOWNLOAD = "Stanford3dDataset_v1.2_Aligned_Version"
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")


def find_scenes(root: Path) -> SceneSource:
    """The splits are the areas, and `all`. None is held out: the few-shot protocol divides classes, not rooms."""
    if found := point_tables.find_tables(root, "Area_"):
        read = partial(point_tables.read_table, found, S3DIS_CLASSES)
    elif found := _find_rooms(root) or _find_rooms(root / _DOWNLOAD):
        read = partial(_read_room, found)
    else:
        raise files.make_layout_error(root, f"S3DIS: Area_*/ROOM/Annotations/*.txt, or {point_tables.EXPECTED}")
    splits = {"all": list(found)}
    for name in found:
        splits.setdefault("_".join(name.split("_")[:2]), []).append(name)
    return SceneSource(S3DIS_CLASSES, splits, tuple(splits), read, without_boxes=frozenset(found))


def _find_rooms(root: Path) -> dict[str, Path]:
    return {"_".join(path.parts[-3:-1]): path for path in sorted(root.glob("Area_*/*/Annotations"))}


def _read_room(rooms: dict[str, Path], name: str) -> Scene:
    """Each file is one object, named CLASS_NUMBER. `stairs`, which the benchmark lacks, counts as clutter."""
    paths = sorted(rooms[name].glob("[!.]*.txt"))
    if not paths:
        raise files.make_layout_error(rooms[name], "one CLASS_NUMBER.txt for each object")
    objects = [_read_object(path) for path in paths]
    classes = [path.stem.split("_")[0] for path in paths]
    labels = np.array([S3DIS_CLASSES.index(name if name in S3DIS_CLASSES else "clutter") for name in classes])
    instances = np.repeat(np.arange(len(objects)), [len(points) for points in objects])
    return Scene.from_table(name, np.vstack(objects), labels[instances], instances)


def _read_object(path: Path) -> np.ndarray:
    with translate_read_errors(path, "lines of 'x y z r g b'"):
        text = path.read_text(encoding="utf-8-sig")
        lines = text.split("\n")
        if _CONTROL_CHARACTER.search(text):  # the download has one inside a point of Area_5/hallway_6
            lines = [line for line in lines if not _CONTROL_CHARACTER.search(line)]
        return files.parse_numbers(lines, 6)
