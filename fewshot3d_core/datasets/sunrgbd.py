"""SUN RGB-D (Song et al. 2015), as downloaded or in VoteNet's layout. Its scenes have boxes but no point labels."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from scipy.io import loadmat
from scipy.io.matlab import MatReadError

from fewshot3d_core.boxes import Box
from fewshot3d_core.datasets import files
from fewshot3d_core.datasets.class_splits import SUNRGBD_CLASSES
from fewshot3d_core.datasets.scene import MIN_BOX_SIZE_M, UNLABELED, LabeledBox, Scene, SceneSource
from fewshot3d_core.files import translate_read_errors
from fewshot3d_core.frame import Frame
from fewshot3d_core.images import read_color_image, read_image_samples

_METADATA = {1: "SUNRGBDtoolbox/Metadata/SUNRGBDMeta.mat", 2: "SUNRGBDMeta3DBB_v2.mat"}
_SPLITS = "SUNRGBDtoolbox/traintestSUNRGBD/allsplit.mat"
_MAX_DEPTH_M = 8.0  # the toolbox's limit
_OPTICAL_TO_Z_UP = np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]])


@dataclass(frozen=True, eq=False)
class _View:
    depth: Path
    color: Path
    intrinsics: np.ndarray
    pose: np.ndarray
    boxes: tuple[LabeledBox, ...]


def find_scenes(root: Path, label_version: int = 1) -> SceneSource:
    """Scenes are named as VoteNet numbers them, and `val` is the data set's test split."""
    prefix = f"sunrgbd_pc_bbox_votes_50k_v{label_version}"
    clouds = {split: sorted(root.glob(f"{prefix}_{split}/[0-9]*_pc.npz")) for split in ("train", "val")}
    splits = {split: [path.name.removesuffix("_pc.npz") for path in paths] for split, paths in clouds.items() if paths}
    if splits:
        found = {path.name.removesuffix("_pc.npz"): path for paths in clouds.values() for path in paths}
        return SceneSource(SUNRGBD_CLASSES, splits, ("train",), partial(_read_votenet, found))
    for download in (root, root / "OFFICIAL_SUNRGBD"):
        if (download / "SUNRGBD").is_dir():
            return _find_download(download, label_version)
    raise files.make_layout_error(
        root, f"SUN RGB-D: SUNRGBD/, {_METADATA[label_version]} and {_SPLITS}, or VoteNet's {prefix}_train/ and _val/"
    )


def _read_votenet(clouds: dict[str, Path], name: str) -> Scene:
    """Its colors range from 0 to 1, and its boxes are x y z, half sizes, a clockwise heading and a label."""
    table = files.read_array(clouds[name], 6, key="pc") * [1, 1, 1, 255, 255, 255]
    path = clouds[name].with_name(f"{name}_bbox.npy")
    rows = files.read_array(path, 8)
    if not np.isin(rows[:, 7], np.arange(len(SUNRGBD_CLASSES))).all():
        raise ValueError(f"The last column of {path} must hold labels from 0 to {len(SUNRGBD_CLASSES) - 1}")
    boxes = tuple(_build_box(int(row[7]), row[:3], row[3:6], -row[6]) for row in rows)
    return Scene.from_table(name, table, np.full(len(table), UNLABELED), boxes=boxes)


def _find_download(root: Path, label_version: int) -> SceneSource:
    with translate_read_errors(root / _SPLITS, "the splits of SUNRGBDtoolbox.zip", MatReadError):
        lists = _read_mat(root / _SPLITS)
        split_of = {
            _resolve_stored_path(root, directory): split
            for split, key in (("train", "alltrain"), ("val", "alltest"))
            for directory in np.atleast_1d(lists[key])
        }
    path = root / _METADATA[label_version]
    with translate_read_errors(path, "SUN RGB-D's metadata", MatReadError):
        views = {
            f"{i:06}": _parse_view(root, entry)
            for i, entry in enumerate(_list_structs(_read_mat(path)["SUNRGBDMeta"]), 1)
        }
    splits = {
        split: [name for name, view in views.items() if split_of.get(view.depth.parents[1]) == split]
        for split in ("train", "val")
    }
    return SceneSource(SUNRGBD_CLASSES, splits, ("train",), partial(_read_view, views))


def _parse_view(root: Path, entry: dict[str, Any]) -> _View:
    intrinsics, pose = np.array(entry["K"], float), np.eye(4)
    intrinsics[:2, 2] -= 1  # MATLAB counts pixels from 1
    pose[:3, :3] = entry["Rtilt"] @ _OPTICAL_TO_Z_UP
    boxes = tuple(
        # `orientation` points along the second of the half sizes.
        _build_box(
            SUNRGBD_CLASSES.index(box["classname"]),
            box["centroid"],
            np.abs(box["coeffs"])[[1, 0, 2]],
            np.arctan2(box["orientation"][1], box["orientation"][0]),
        )
        for box in _list_structs(entry["groundtruth3DBB"])
        if str(box["classname"]) in SUNRGBD_CLASSES
    )
    return _View(
        _resolve_stored_path(root, entry["depthpath"]),
        _resolve_stored_path(root, entry["rgbpath"]),
        intrinsics,
        pose,
        boxes,
    )


def _read_view(views: dict[str, _View], name: str) -> Scene:
    view = views[name]
    stored = read_image_samples(view.depth, "a 16-bit depth image").astype(np.uint16)
    depth = ((stored >> 3) | (stored << 13)) / np.float32(1000)  # millimetres, rotated left by three bits
    depth[depth > _MAX_DEPTH_M] = 0
    frame = Frame.from_depth(depth, view.intrinsics, color=read_color_image(view.color), pose=view.pose)
    return Scene.from_frame(name, frame, boxes=view.boxes)


def _build_box(label: int, center: np.ndarray, half_size: np.ndarray, yaw: float) -> LabeledBox:
    return LabeledBox(label, Box(center, np.maximum(2 * half_size, MIN_BOX_SIZE_M), yaw))


def _read_mat(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        return loadmat(file, simplify_cells=True)


def _list_structs(value: Any) -> list[dict[str, Any]]:
    """Return a MATLAB array of structs as a list. It loads as a bare struct when it has one element."""
    return [value] if isinstance(value, dict) else list(value)


def _resolve_stored_path(root: Path, stored: str) -> Path:
    """Return the path under `root` of an absolute path in the metadata."""
    parts = PurePosixPath(stored).parts
    return root.joinpath(*parts[parts.index("SUNRGBD") :])
