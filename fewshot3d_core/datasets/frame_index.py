"""The `index.json` of a frame folder, and the frames that it describes."""

from pathlib import Path

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, model_validator

from fewshot3d_core.boxes import Box
from fewshot3d_core.datasets.files import read_array, read_json
from fewshot3d_core.datasets.scene import UNLABELED
from fewshot3d_core.frame import Frame
from fewshot3d_core.geometry.calibration import build_camera_matrix
from fewshot3d_core.images import read_color_image, read_depth_image

DEPTH_UNITS_PER_M = 1000
Vector = tuple[float, float, float]
Row = tuple[float, float, float, float]


class BoxEntry(BaseModel):
    model_config = ConfigDict(populate_by_name=True, allow_inf_nan=False)

    class_name: str = Field(validation_alias="class", serialization_alias="class")
    center: tuple[float, float, float]
    size: tuple[PositiveFloat, PositiveFloat, PositiveFloat]
    yaw: float | None = None
    rotation: tuple[Vector, Vector, Vector] | None = None
    instance: int = UNLABELED

    @model_validator(mode="after")
    def _check_orientation(self) -> "BoxEntry":
        if self.yaw is None and self.rotation is None:
            raise ValueError("a box needs a yaw or a rotation")
        return self

    def build_box(self) -> Box:
        """Return the box, oriented by `rotation` if there is one."""
        return Box(self.center, self.size, self.yaw if self.rotation is None else None, rotation=self.rotation)


class FrameEntry(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    split: str
    intrinsics: Row | None = None  # fx, fy, cx, cy; a LiDAR sweep has none
    pose: tuple[Row, Row, Row, Row] | None = None
    boxes: list[BoxEntry] | None = None
    instances: list[str] | None = None
    """If present, the class of each object. The instance image then counts them from 1, and 0 is no object."""


class FrameIndex(BaseModel):
    classes: list[str]
    frames: dict[str, FrameEntry]

    @model_validator(mode="after")
    def _check_classes(self) -> "FrameIndex":
        if len(set(self.classes)) < len(self.classes):
            raise ValueError("'classes' names a class twice")
        for name, entry in self.frames.items():
            for box in entry.boxes or ():
                if box.class_name not in self.classes:
                    raise ValueError(f"frame {name} has a box of class {box.class_name!r}, which is not in 'classes'")
        return self


def read_index(root: Path) -> FrameIndex:
    return read_json(root / "index.json", FrameIndex, "the index of a frame folder")


def frame_file(root: Path, name: str, suffix: str) -> Path:
    return root / "frames" / f"{name}.{suffix}"


def read_frame(root: Path, name: str, entry: FrameEntry, stride: int = 1) -> Frame:
    """Return every `stride`th row and column of a stored frame."""
    color_file = frame_file(root, name, "color.jpg")
    color = read_color_image(color_file)[::stride, ::stride] if color_file.exists() else None
    pose = None if entry.pose is None else np.array(entry.pose)
    if entry.intrinsics is None:
        cloud = frame_file(root, name, "xyz.npy")
        if not cloud.exists():
            raise ValueError(f"Frame {name} has no intrinsics in {root / 'index.json'}, and there is no {cloud}")
        return Frame.from_points(read_array(cloud, 3)[::stride, ::stride], color=color, pose=pose)
    depth = read_depth_image(frame_file(root, name, "depth.png"), DEPTH_UNITS_PER_M)[::stride, ::stride]
    intrinsics = build_camera_matrix(*(value / stride for value in entry.intrinsics))
    return Frame.from_depth(depth, intrinsics, color=color, pose=pose)
