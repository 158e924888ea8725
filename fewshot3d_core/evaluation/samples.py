"""A stored frame as the model's input, with its ground truth."""

import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fewshot3d_core.boxes import Box
from fewshot3d_core.datasets.frame_folder import NO_INSTANCE, NO_LABEL
from fewshot3d_core.datasets.frame_index import frame_file, read_frame
from fewshot3d_core.datasets.masks import read_mask
from fewshot3d_core.evaluation.episodes import AnnotatedIndex, SupportEntry
from fewshot3d_core.evaluation.settings import EvaluatorSettings, InputKind
from fewshot3d_core.frame import Frame
from fewshot3d_core.geometry.transforms import build_yaw_rotation, transform_points
from fewshot3d_core.images import read_image_samples

_MAX_OFFSET_M = (20, 20, 2)


@dataclass(frozen=True, eq=False)
class TrueObject:
    """A ground-truth object. It has a mask [H, W], a box in the model's output frame, or both."""

    class_name: str
    mask: np.ndarray | None
    box: Box | None
    hidden: bool


class Sample:
    """One frame of a frame folder. Ground-truth arrays have the stored shape [H, W], whatever the input kind."""

    def __init__(self, root: Path, index: AnnotatedIndex, name: str, settings: EvaluatorSettings) -> None:
        self.root, self.name, self._classes, self._entry = root, name, index.classes, index.frames[name]
        self._stored = read_frame(root, name, self._entry)
        self._to_map = np.eye(4) if self._entry.pose is None else _sample_map_transform(name)
        # A cloud far from its origin is recentered when it is read, and its pose then includes the offset.
        pose = self._entry.pose if self._stored.points is None else self._stored.pose
        self._pose = None if pose is None or settings.no_pose else self._to_map @ pose
        self.labels = np.where(self._stored.valid, self._read_ids("label"), NO_LABEL)
        if (invalid := self.labels[(self.labels >= len(index.classes)) & (self.labels != NO_LABEL)]).size:
            raise ValueError(f"frame {name} has the label {invalid[0]}, but 'classes' has {len(index.classes)} names")
        self.has_boxes = self._entry.boxes is not None
        self.has_instances = self._entry.instances is not None or frame_file(root, name, "instance.png").exists()

        # The input arrays are prepared here, so that `build_frame` is the only conversion that is timed.
        kind = settings.input_kind
        self._color = None if kind in (InputKind.DEPTH, InputKind.XYZ) else self._stored.color
        self._points, self._input_pose, self._order = self._stored.points, self._pose, None
        if kind not in (InputKind.RGBD, InputKind.DEPTH):
            self._order = np.random.default_rng(0).permutation(np.flatnonzero(self._stored.valid))
            self._points = self._to_input_layout(self._compute_points())
            self._color = None if self._color is None else self._to_input_layout(self._color)
        if kind is InputKind.MAP:
            if self._pose is None or self._points is None:
                raise ValueError(f"--input map needs a pose, and frame {name} has none")
            self._points = transform_points(self._pose, self._points.astype(float)).astype(np.float32)
            self._input_pose = np.eye(4)

    def build_frame(self) -> Frame:
        """Build the model's input from arrays, as an application would."""
        if self._points is not None:
            return Frame.from_points(self._points, color=self._color, pose=self._input_pose)
        assert self._stored.depth is not None and self._stored.intrinsics is not None
        return Frame.from_depth(self._stored.depth, self._stored.intrinsics, color=self._color, pose=self._input_pose)

    def build_stored_frame(self) -> Frame:
        """Return the frame with its stored layout and color, posed in the model's output frame."""
        return self._stored.with_pose(self._pose)

    def build_prompt(self, support: SupportEntry) -> dict[str, Any]:
        """Return the `add_support` keyword argument that selects the object of `support`."""
        if support.box is not None:
            if self._pose is None and self._entry.pose is not None:
                raise ValueError("--no-pose cannot be used with box supports, which are in the upright frame")
            return {"box": support.box.build_box().transformed(self._to_map)}
        if support.mask is not None:
            path = self.root / support.mask
            return {"mask": self._to_input_layout(self._check_shape(read_mask(path), path))}
        assert support.click is not None
        (x, y), (height, width) = support.click, self._stored.shape
        if x >= width or y >= height:
            raise ValueError(f"click=[{x}, {y}] is outside frame {self.name}, which is {width}x{height}")
        point = self._compute_points()[y, x].astype(float)
        return {"point": point if self._pose is None else transform_points(self._pose, point)}

    def to_stored_layout(self, values: np.ndarray, fill_value: int) -> np.ndarray:
        """Convert one value for each input pixel or point to [H, W], with `fill_value` where there was no input."""
        if self._order is None:
            return values
        image = np.full(self._stored.shape, fill_value, values.dtype)
        image.flat[self._order] = values
        return image

    def read_objects(self) -> list[TrueObject]:
        """Return the ground-truth objects, with each box paired with its instance mask where both exist."""
        masks = self._read_instance_masks() if self.has_instances else {}
        objects = []
        for position, entry in enumerate(self._entry.boxes or (), 1):
            instance = position if entry.instance < 0 and self._entry.instances is not None else entry.instance
            mask = masks.pop(instance)[1] if instance in masks and masks[instance][0] == entry.class_name else None
            box = entry.build_box().transformed(self._to_map)
            objects.append(TrueObject(entry.class_name, mask, box, entry.hidden))
        return objects + [TrueObject(class_name, mask, None, False) for class_name, mask in masks.values()]

    def _read_instance_masks(self) -> dict[int, tuple[str, np.ndarray]]:
        """Map each instance id to its class and mask. Without an `instances` list, its class is the majority label."""
        ids = np.where(self._stored.valid, self._read_ids("instance"), NO_INSTANCE)
        if self._entry.instances is not None:
            return {key: (name, ids == key) for key, name in enumerate(self._entry.instances, 1)}
        is_labeled = (ids != NO_INSTANCE) & (self.labels != NO_LABEL)
        masks = {key: (ids == key) & is_labeled for key in np.unique(ids[is_labeled]).tolist()}
        return {key: (self._classes[np.bincount(self.labels[mask]).argmax()], mask) for key, mask in masks.items()}

    def _read_ids(self, kind: str) -> np.ndarray:
        path = frame_file(self.root, self.name, f"{kind}.png")
        return self._check_shape(read_image_samples(path, f"an image of {kind} numbers"), path).astype(np.int32)

    def _check_shape(self, image: np.ndarray, path: Path) -> np.ndarray:
        if image.shape != self._stored.shape:
            raise ValueError(f"{path} has shape {image.shape}, but frame {self.name} has shape {self._stored.shape}")
        return image

    def _to_input_layout(self, image: np.ndarray) -> np.ndarray:
        return image if self._order is None else image.reshape(-1, *image.shape[2:])[self._order]

    def _compute_points(self) -> np.ndarray:
        """Return [H, W, 3] float32 sensor-frame points, back-projected in float64 so that they are rounded once."""
        if self._stored.depth is None or self._entry.intrinsics is None:
            return self._stored.xyz
        (fx, fy, cx, cy), (rows, columns) = self._entry.intrinsics, np.indices(self._stored.shape)
        rays = np.dstack([(columns - cx) / fx, (rows - cy) / fy, np.ones_like(rows)])
        return (rays * self._stored.depth[..., None]).astype(np.float32)


def _sample_map_transform(frame_name: str) -> np.ndarray:
    """Return a 4x4 random yaw and translation, seeded by `frame_name`, so that no model gains from aligned axes."""
    rng, transform = np.random.default_rng(zlib.crc32(frame_name.encode())), np.eye(4)
    transform[:3, :3] = build_yaw_rotation(rng.uniform(-np.pi, np.pi))
    transform[:3, 3] = rng.uniform(-1, 1, 3) * _MAX_OFFSET_M
    return transform
