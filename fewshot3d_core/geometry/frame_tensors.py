"""A frame as it is uploaded to the device: its measurements, and the cameras that turn them into views."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from fewshot3d_core.frame import Frame
from fewshot3d_core.geometry.cameras import MIN_TANGENT_SPAN, Camera, create_virtual_cameras, is_rolled

VIEW_PIXELS = 320 * 240
CAMERA_TANGENT_SPAN = 1.05
"""About a depth camera's field of view, in tangents."""
CELL_PX = 4
"""A view's sides are multiples of this."""


class ViewCamera(NamedTuple):
    """The pinhole camera of one view."""

    shape: tuple[int, int]
    intrinsics: Tensor
    """[4] fx, fy, cx and cy at `shape`."""
    rotation: Tensor
    """[3, 3] from the camera's optical frame to the pose's frame."""
    origin: Tensor
    """[3] in the pose's frame."""
    to_pose: Tensor
    """[3, 4] to the pose's frame, from a cloud's points or a depth image's (u z, v z, z)."""
    projection: Tensor | None
    """[3, 4] from a cloud's points to (u z, v z, z); None for a depth image."""


class FrameTensors(NamedTuple):
    measured: Tensor
    """A depth image [H, W], or points [N, 3]."""
    color: Tensor | None
    """[H, W, 3] or [N, 3]"""
    cameras: tuple[ViewCamera, ...]

    @classmethod
    def from_frame(cls, frame: Frame, pixels: int = VIEW_PIXELS, min_span: float = MIN_TANGENT_SPAN) -> "FrameTensors":
        """Choose upright views of about `pixels` each. Without a pose, the sensor is assumed to be upright."""
        pose = np.eye(4) if frame.pose is None else frame.pose
        color = None if frame.color is None else as_tensor(frame.color)
        if frame.depth is not None and frame.intrinsics is not None and (frame.pose is None or not is_rolled(pose)):
            camera = _convert_sensor_camera(frame.intrinsics, frame.depth.shape, pose, pixels)
            return cls(as_tensor(frame.depth), color, (camera,))
        xyz = frame.xyz.reshape(-1, 3)
        cameras = (
            _convert_virtual_camera(one, pose, pixels) for one in create_virtual_cameras(xyz, frame.pose, min_span)
        )
        return cls(as_tensor(xyz), None if color is None else color.view(-1, 3), tuple(cameras))

    @property
    def is_cloud(self) -> bool:
        return self.cameras[0].projection is not None

    def to(self, device: torch.device) -> "FrameTensors":
        if self.measured.device == device:
            return self
        cameras = [[part.to(device) if isinstance(part, Tensor) else part for part in one] for one in self.cameras]
        color = None if self.color is None else self.color.to(device)
        return FrameTensors(self.measured.to(device), color, tuple(map(ViewCamera._make, cameras)))

    def padded(self) -> "FrameTensors":
        """Append up to a quarter more holes to a cloud, so that clouds of similar sizes have one shape."""
        padding = -len(self.measured) % (1 << max(len(self.measured).bit_length() - 3, 0))
        if not self.is_cloud or not padding:
            return self
        color = None if self.color is None else functional.pad(self.color, (0, 0, 0, padding))
        return self._replace(measured=functional.pad(self.measured, (0, 0, 0, padding), value=math.nan), color=color)


def as_tensor(array: np.ndarray) -> Tensor:
    """Share the array's memory, which the caller must not modify. A read-only array is copied, as torch requires."""
    return torch.from_numpy(np.require(array, requirements=["C", "W"]))


def compute_grid_shape(aspect: float, cell_count: float, multiple: int = 1) -> tuple[int, int]:
    """Rows and columns, each a `multiple`, of about `cell_count` square cells over an image of that `aspect`."""
    rows = min(max(round(math.sqrt(cell_count / aspect) / multiple), 2), int(cell_count / multiple**2 / 2))
    return rows * multiple, round(cell_count / rows / multiple**2) * multiple


def _convert_sensor_camera(matrix: np.ndarray, source: tuple[int, ...], pose: np.ndarray, pixels: int) -> ViewCamera:
    (fx, _, cx), (_, fy, cy) = matrix[:2].tolist()
    shape = compute_grid_shape(source[1] / source[0], pixels, CELL_PX)
    scale_x, scale_y = shape[1] / source[1], shape[0] / source[0]
    intrinsics = [fx * scale_x, fy * scale_y, (cx + 0.5) * scale_x - 0.5, (cy + 0.5) * scale_y - 0.5]
    to_pose = np.column_stack([pose[:3, :3] @ [[1 / fx, 0, -cx / fx], [0, 1 / fy, -cy / fy], [0, 0, 1]], pose[:3, 3]])
    return ViewCamera._make([shape, *_convert_arrays(intrinsics, pose[:3, :3], pose[:3, 3], to_pose), None])


def _convert_virtual_camera(camera: Camera, pose: np.ndarray, pixels: int) -> ViewCamera:
    shape = compute_grid_shape(camera.aspect, pixels, CELL_PX)
    focal = shape[::-1] / camera.tangent_span
    intrinsics, origin = [*focal, *(-camera.min_tangents * focal - 0.5)], pose[:3] @ [*camera.eye, 1]
    rotation = pose[:3, :3] @ camera.axes.T
    return ViewCamera(shape, *_convert_arrays(intrinsics, rotation, origin, pose[:3], camera.projection(*shape)))


def _convert_arrays(*arrays: ArrayLike) -> list[Tensor]:
    return [torch.from_numpy(np.array(array, np.float32)) for array in arrays]
