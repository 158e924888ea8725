"""The benchmarks' inputs: the objects of a frame folder, a 30 Hz stream of them, and support banks."""

import argparse
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.spatial.transform import Rotation

from fewshot3d_core import Box, FewShot3D, Frame, configure_process
from fewshot3d_core.datasets.dataset import DatasetConfig, open_dataset
from fewshot3d_core.datasets.scene import Scene
from fewshot3d_core.simulation.demo_scene import render_demo

RATE_HZ = 30
OBJECT_COUNT = 10
LARGE_BANK_CLASS_COUNT, LARGE_BANK_SHOT_COUNT = 200, 5
_MAX_OBJECT_FRACTION = 0.25  # of a frame's points; a larger instance is the background
_PAN_ANGLES_DEG = np.arange(-10, 10) * 0.5  # 15 degrees a second
_SEARCHED_SCENE_COUNT = 20


class Workload:
    """Of a split's first scenes, the one with the most objects is the support frame, and the next is the query."""

    def __init__(self, frame_folder: Path, split: str, device: str, work_directory: Path) -> None:
        self.device, self.work_directory = device, work_directory
        dataset = open_dataset(DatasetConfig(kind="frames", root=frame_folder, split=split), "evaluate")
        scenes = [dataset[index] for index in range(min(len(dataset), _SEARCHED_SCENE_COUNT))]
        candidates = [(scene.frame, extract_object_masks(scene, dataset.classes)) for scene in scenes]
        candidates.sort(key=lambda candidate: -len(candidate[1]))
        if len(candidates) < 2 or not candidates[0][1].keys() & candidates[1][1].keys():
            raise ValueError(f"the split {split!r} of {frame_folder} needs two frames with instance masks of one class")
        (self.support_frame, support_masks), (self.query_frame, self._query_masks) = candidates[:2]
        names = sorted(support_masks, key=lambda name: name not in self._query_masks)[:OBJECT_COUNT]
        self.support_masks = {name: support_masks[name] for name in names}

    def render_stream(self, width: int = 640, height: int = 480) -> list[Frame]:
        """Consecutive frames of a camera that pans across the query frame."""
        return [render_panned_frame(self.query_frame, angle_deg, width, height) for angle_deg in _PAN_ANGLES_DEG]

    @cached_property
    def query_boxes(self) -> dict[str, Box]:
        """The box of each taught object that the query frame shows, in the frame of its pose."""
        with closing(FewShot3D.load(device=self.device)) as model:
            names = [name for name in self.support_masks if name in self._query_masks]
            return {name: model.select(self.query_frame, mask=self._query_masks[name]).box for name in names}

    @cached_property
    def object_bank(self) -> Path:
        """One example of each object."""
        return self._write_bank("objects.bank", len(self.support_masks))

    @cached_property
    def one_class_bank(self) -> Path:
        return self._write_bank("one_class.bank", 1)

    @cached_property
    def large_bank(self) -> Path:
        """The class of `one_class_bank`, and copies of the demo scene's classes, which the query frame lacks."""
        path = self._write_bank("large.bank", 1, LARGE_BANK_SHOT_COUNT)
        views = [render_demo(shot / LARGE_BANK_SHOT_COUNT) for shot in range(LARGE_BANK_SHOT_COUNT)]
        with closing(FewShot3D.load(bank=path, device=self.device)) as model:
            labels = {
                model.add_support(f"demo {name}", view.frame, mask=view.mask(name)).label
                for view in views
                for name in view.names
            }
        copy_classes(path, sorted(labels), LARGE_BANK_CLASS_COUNT - len(labels) - 1)
        with closing(FewShot3D.load(bank=path, device=self.device)) as model:
            assert len(model.class_names) == LARGE_BANK_CLASS_COUNT
            assert len(model.list_supports()) == LARGE_BANK_CLASS_COUNT * LARGE_BANK_SHOT_COUNT
        return path

    def copy_bank(self, path: Path) -> Path:
        """A copy that a benchmark may modify."""
        return Path(shutil.copy(path, self.work_directory / "copy.bank"))

    def _write_bank(self, filename: str, class_count: int, shot_count: int = 1) -> Path:
        path = self.work_directory / filename
        with closing(FewShot3D.load(bank=path, device=self.device)) as model:
            for name in list(self.support_masks)[:class_count] * shot_count:
                model.add_support(name, self.support_frame, mask=self.support_masks[name])
        return path


def extract_object_masks(scene: Scene, class_names: tuple[str, ...]) -> dict[str, np.ndarray]:
    """The [H, W] mask of one instance of each class in `scene`, by class name."""
    masks = {}
    for instance in () if scene.instances is None else np.unique(scene.instances[scene.instances >= 0]):
        point_mask = scene.instances == instance
        label = int(np.median(scene.labels[point_mask]))
        if label >= 0 and point_mask.mean() <= _MAX_OBJECT_FRACTION:
            masks[class_names[label]] = mask = np.zeros(scene.frame.shape, bool)
            mask[scene.frame.valid] = point_mask
    return masks


def render_panned_frame(frame: Frame, angle_deg: float, width: int, height: int) -> Frame:
    """Resample `frame` for a camera of the same horizontal field of view, rotated about its y axis by `angle_deg`."""
    source_height, source_width = frame.shape
    intrinsics = np.diag([width / source_width, width / source_width, 1]) @ frame.intrinsics
    intrinsics[1, 2] += (height - source_height * width / source_width) / 2
    source_from_camera = np.eye(4)
    source_from_camera[:3, :3] = Rotation.from_euler("y", angle_deg, degrees=True).as_matrix()
    homography = frame.intrinsics @ source_from_camera[:3, :3] @ np.linalg.inv(intrinsics)
    rows, columns = np.indices((height, width))
    u, v, z = np.tensordot(homography, [columns, rows, np.ones_like(rows)], 1)
    rows, columns = np.rint([v / z, u / z]).astype(int)
    pixels = rows.clip(0, source_height - 1), columns.clip(0, source_width - 1)
    depth = np.where((pixels[0] == rows) & (pixels[1] == columns), frame.depth[pixels] / z, 0).astype(np.float32)
    return Frame.from_depth(depth, intrinsics, frame.color[pixels], frame.pose @ source_from_camera)


def sample_unorganized_cloud(frame: Frame, point_count: int) -> Frame:
    """`point_count` of the frame's colored points in random order, with 1 mm of Gaussian noise."""
    rng = np.random.default_rng(0)
    indices = rng.choice(np.flatnonzero(frame.valid), point_count)
    xyz = frame.xyz.reshape(-1, 3)[indices] + np.float32(0.001) * rng.standard_normal((point_count, 3), np.float32)
    return Frame.from_points(xyz, frame.color.reshape(-1, 3)[indices], frame.pose)


def cycle_indices(frame_count: int) -> Iterator[int]:
    """Frame indices that run forwards and backwards indefinitely, so that the motion is continuous."""
    return cycle([*range(frame_count), *range(frame_count - 2, 0, -1)])


def copy_classes(bank_path: Path, labels: list[int], copy_count: int) -> None:
    """Add `copy_count` classes to a bank by copying the rows of `labels` in turn, cached features included.

    This depends on the bank's schema, but takes seconds where 1,000 calls of `add_support` take minutes.
    """
    with closing(sqlite3.connect(bank_path)) as database, database:
        columns = {
            name: [column[1] for column in database.execute(f"PRAGMA table_info({name})")]
            for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        }
        for index, label in zip(range(1, copy_count + 1), cycle(labels)):
            overrides = {
                "id": f"printf('%04x', {index}) || substr(id, 5)",
                "label": f"{max(labels) + index}",
                "name": f"name || ' {index}'",
                "position": f"position + {1000 * index}",
            }
            for name, column_names in columns.items():
                if {"id", "label"} & set(column_names):
                    values = ", ".join(overrides.get(column, column) for column in column_names)
                    condition = (
                        "id IN (SELECT id FROM supports WHERE label = ?)" if "id" in column_names else "label = ?"
                    )
                    database.execute(f"INSERT INTO {name} SELECT {values} FROM {name} WHERE {condition}", [label])


def build_argument_parser(description: str) -> argparse.ArgumentParser:
    """A parser with the arguments of `open_workload`."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("frame_folder", type=Path, help="with instance masks of the same objects in two frames")
    parser.add_argument("--split", default="dev")
    parser.add_argument("--device", default="auto")
    return parser


@contextmanager
def open_workload(arguments: argparse.Namespace) -> Iterator[Workload]:
    configure_process()
    with TemporaryDirectory(prefix="fewshot3d-benchmark-") as directory:
        yield Workload(arguments.frame_folder, arguments.split, arguments.device, Path(directory))
