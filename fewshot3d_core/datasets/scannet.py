"""ScanNet v2 (Dai et al. 2017), as downloaded or in VoteNet's or attMPTI's layout."""

import csv
import logging
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import BaseModel, Field

from fewshot3d_core.boxes import Box
from fewshot3d_core.datasets import files, point_tables
from fewshot3d_core.datasets.class_splits import SCANNET_CLASSES, SCANNET_OBJECT_CLASSES
from fewshot3d_core.datasets.point_records import read_ply_vertices
from fewshot3d_core.datasets.scene import MIN_BOX_SIZE_M, UNLABELED, LabeledBox, Scene, SceneSource
from fewshot3d_core.files import translate_read_errors
from fewshot3d_core.geometry.transforms import transform_points

_VOTENET_DIRECTORY = "scannet_train_detection_data"
_LABEL_MAP = "scannetv2-labels.combined.tsv"
_SCAN_NAME_LENGTH, _ROOM_NAME_LENGTH = len("scene0000_00"), len("scene0000")

# The label of each NYU40 id. Id 0 is no annotation, and the 20 ids that are not listed are `other`.
_LABELS = np.array([UNLABELED] + [0] * 40)
_LABELS[[1, 2, 5, 7, 14, 4, 10, 6, 34, 36, 33, 16, 12, 8, 9, 28, 24, 11, 3, 39]] = np.arange(1, len(SCANNET_CLASSES))


class _Segmentation(BaseModel):
    segment_of_vertex: list[int] = Field(alias="segIndices")


class _Object(BaseModel):
    id: int = Field(alias="objectId")
    label: str
    segments: list[int]


class _Aggregation(BaseModel):
    objects: list[_Object] = Field(alias="segGroups")


def find_scenes(root: Path) -> SceneSource:
    """`train` and `val` follow the benchmark's lists; `all` is for attMPTI's protocol, which divides only classes."""
    without_boxes: frozenset[str] = frozenset()
    if found := _find_votenet(root) or _find_votenet(root / _VOTENET_DIRECTORY):
        read = partial(_read_votenet, found)
    elif found := point_tables.find_tables(root, "scene"):
        read, without_boxes = partial(point_tables.read_table, found, SCANNET_CLASSES), frozenset(found)
    elif found := _find_scans(root) or _find_scans(root / "scans"):
        read = partial(_read_scan, found, _read_label_map(_find_metadata_file(root, _LABEL_MAP)))
    else:
        raise files.make_layout_error(
            root,
            f"ScanNet v2: scans/scene*/ and {_LABEL_MAP}, VoteNet's {_VOTENET_DIRECTORY}/, or {point_tables.EXPECTED}",
        )
    splits = {"all": list(found)}
    lists = {split: _read_scan_list(root, split) for split in ("train", "val", "test")}
    for split in ("train", "val"):
        if (listed := lists[split]) is not None:
            splits[split] = [name for name in found if name[:_SCAN_NAME_LENGTH] in listed]
    held_out_rooms = {scan[:_ROOM_NAME_LENGTH] for split in ("val", "test") for scan in lists[split] or ()}
    if leaked := {name for name in splits.get("train", ()) if name[:_ROOM_NAME_LENGTH] in held_out_rooms}:
        message = "`train` leaves out %d scans, such as %s, whose rooms the val or test list also names"
        logging.getLogger(__name__).warning(message, len(leaked), min(leaked))
        splits["train"] = [name for name in splits["train"] if name not in leaked]
    advice = f"`train` and `val` need scannetv2_train.txt and scannetv2_val.txt of the ScanNet repository in {root}"
    return SceneSource(SCANNET_CLASSES, splits, ("train", "all"), read, without_boxes, advice)


def _read_scan_list(root: Path, split: str) -> set[str] | None:
    path = _find_metadata_file(root, f"scannetv2_{split}.txt")
    with translate_read_errors(path, "one scan name a line"):
        return set(files.read_lines(path)) if path.exists() else None


def _find_metadata_file(root: Path, name: str) -> Path:
    """Return the path of `name` in the download, VoteNet or attMPTI; `root` may be their directory or a child."""
    paths = [
        directory / inside / name
        for directory in (root, root.absolute().parent)
        for inside in ("", "meta_data", "meta")
    ]
    return next((path for path in paths if path.is_file()), paths[0])


def _find_votenet(directory: Path) -> dict[str, Path]:
    return {path.name.removesuffix("_vert.npy"): directory for path in sorted(directory.glob("scene*_vert.npy"))}


def _find_scans(directory: Path) -> dict[str, Path]:
    return {path.name: path for path in sorted(directory.glob("scene????_??")) if path.is_dir()}


def _read_votenet(directories: dict[str, Path], name: str) -> Scene:
    """Its boxes are x y z, full sizes and an NYU40 id; its instances count from 1."""
    directory = directories[name]
    rows = files.read_array(directory / f"{name}_bbox.npy", 7)
    labels = _convert_nyu40_ids(
        files.read_array(directory / f"{name}_sem_label.npy"), directory / f"{name}_sem_label.npy"
    )
    box_labels = _convert_nyu40_ids(rows[:, 6], directory / f"{name}_bbox.npy")
    boxes = _build_boxes([(label, row[:3], row[3:6], UNLABELED) for label, row in zip(box_labels, rows, strict=True)])
    instances = files.read_array(directory / f"{name}_ins_label.npy").astype(np.int64) - 1
    return Scene.from_table(name, files.read_array(directory / f"{name}_vert.npy", 6), labels, instances, boxes)


def _read_scan(directories: dict[str, Path], label_map: dict[str, int], name: str) -> Scene:
    """Return the mesh's vertices, rotated by its axis alignment. A box encloses an object's vertices."""
    directory = directories[name]
    table = _read_vertices(directory / f"{name}_vh_clean_2.ply")
    table[:, :3] = transform_points(_read_alignment(directory / f"{name}.txt"), table[:, :3])
    segments_file = directory / f"{name}_vh_clean_2.0.010000.segs.json"
    segments = np.array(files.read_json(segments_file, _Segmentation, "a scan's segmentation").segment_of_vertex)
    if len(segments) != len(table):
        raise ValueError(f"{segments_file} has {len(segments)} entries for a mesh of {len(table)} vertices")

    labels, instances = np.full((2, len(table)), UNLABELED)
    for annotation in files.read_json(directory / f"{name}.aggregation.json", _Aggregation, "a scan's objects").objects:
        if annotation.label not in label_map:
            raise ValueError(f"Scan {name} has the label {annotation.label!r}, which {_LABEL_MAP} lacks")
        is_member = np.isin(segments, annotation.segments)
        labels[is_member], instances[is_member] = label_map[annotation.label], annotation.id
    extents = []
    for instance, vertex in zip(*np.unique(instances, return_index=True), strict=True):
        xyz = table[instances == instance, :3]
        extents.append((labels[vertex], (xyz.min(axis=0) + xyz.max(axis=0)) / 2, np.ptp(xyz, axis=0), int(instance)))
    return Scene.from_table(name, table, labels, instances, _build_boxes(extents))


def _build_boxes(extents: list[tuple[int, np.ndarray, np.ndarray, int]]) -> tuple[LabeledBox, ...]:
    """Return the boxes of those (label, center, size, instance) whose class is in the detection benchmark."""
    return tuple(
        LabeledBox(int(label), Box(center, np.maximum(size, MIN_BOX_SIZE_M)), instance)
        for label, center, size, instance in extents
        if label != UNLABELED and SCANNET_CLASSES[label] in SCANNET_OBJECT_CLASSES
    )


def _convert_nyu40_ids(ids: np.ndarray, path: Path) -> np.ndarray:
    if not np.isin(ids, np.arange(len(_LABELS))).all():
        raise ValueError(f"{path} must hold NYU40 ids, from 0 to 40")
    return _LABELS[ids.astype(np.int64)]


def _read_vertices(path: Path) -> np.ndarray:
    """Return [N, 6]: x y z r g b."""
    with translate_read_errors(path, "a mesh with colored vertices", TypeError), path.open("rb") as file:
        vertices = read_ply_vertices(file)
        return np.column_stack([vertices[field] for field in ("x", "y", "z", "red", "green", "blue")]).astype(float)


def _read_alignment(path: Path) -> np.ndarray:
    with translate_read_errors(path, "a scan's description, with 'axisAlignment = ' and 16 numbers"):
        return files.parse_numbers([files.read_assignments(path)["axisAlignment"]], 16).reshape(4, 4)


def _read_label_map(path: Path) -> dict[str, int]:
    with translate_read_errors(path, "ScanNet's label map, with the tab-separated columns raw_category and nyu40id"):
        rows = csv.DictReader(files.read_lines(path), delimiter="\t", restval="")
        return {row["raw_category"]: int(_LABELS[int(row["nyu40id"])]) for row in rows}
