"""One sensor measurement: a depth image or a cloud, with optional color and pose."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from fewshot3d_core.checks import check_camera_matrix, check_color_array, check_point_count, check_rigid_transform
from fewshot3d_core.geometry import plausibility
from fewshot3d_core.geometry.recentering import convert_to_local_points
from fewshot3d_core.geometry.transforms import select_coordinate_dtype

MIN_POINTS = 10
"""The fewest valid points that can form an object."""
_MAX_IGNORED_SKEW_PX = 0.1
_POINT_DTYPE = np.dtype("V12")
_BLOCK_POINTS = 1 << 17


@dataclass(frozen=True, eq=False, repr=False)
class Frame:
    """Sensor data, validated by `from_depth` or `from_points`. It keeps the caller's arrays and never modifies them."""

    depth: np.ndarray | None
    """[H, W] float32 metres along the optical axis, 0 where invalid; None for a cloud."""
    intrinsics: np.ndarray | None
    points: np.ndarray | None
    """[N, 3] or [H, W, 3] float32 metres; None for a depth image."""
    color: np.ndarray | None
    pose: np.ndarray | None
    """The 4x4 transform from the sensor's frame to one whose z is up."""

    @classmethod
    def from_depth(
        cls,
        depth: ArrayLike,
        intrinsics: ArrayLike,
        color: ArrayLike | None = None,
        pose: ArrayLike | None = None,
        *,
        is_cropped: bool = False,
    ) -> "Frame":
        """Build a frame from HxW depth in metres, a 3x3 camera matrix and HxWx3 uint8 RGB.

        0, NaN, infinity and a scaled 65535 are holes. `is_cropped` allows a principal point far from the image center.
        A camera matrix with skew gives an organized cloud.
        """
        depth_m = np.asarray(depth)
        if depth_m.ndim != 2 or not depth_m.size:
            raise ValueError(f"depth must be an HxW image, not of shape {depth_m.shape}")
        check_point_count(depth_m.shape, "depth")
        if depth_m.dtype.kind != "f":
            raise ValueError(f"depth must be floating-point metres, not {depth_m.dtype}; divide millimetres by 1000")
        matrix = check_camera_matrix(intrinsics, "intrinsics")
        if not is_cropped:
            plausibility.check_intrinsics_fit(matrix, depth_m.shape)
        skew, matrix[0, 1] = matrix[0, 1], 0
        frame = cls(plausibility.sanitize_depth(depth_m), matrix, None, None, None)
        if abs(skew) * len(depth_m) / matrix[1, 1] > _MAX_IGNORED_SKEW_PX:
            shear = np.eye(4)
            shear[0, 1] = -skew / matrix[0, 0]
            frame = cls(None, None, np.stack(list(frame.iter_coordinates(shear)), -1), None, None)
        return frame.with_color(color).with_pose(pose)

    @classmethod
    def from_points(
        cls,
        xyz: ArrayLike,
        color: ArrayLike | None = None,
        pose: ArrayLike | None = None,
        *,
        units_per_m: float | None = None,
    ) -> "Frame":
        """Build a frame from Nx3 or HxWx3 points and uint8 RGB for each. NaN, infinite and all-zero points are holes.

        Without `units_per_m` the points must be plausible as metres. A cloud that is kilometres from its origin is
        recentered, and the frame's pose holds the offset.
        """
        points = np.asarray(xyz)
        if points.ndim not in (2, 3) or points.shape[-1] != 3:
            raise ValueError(f"xyz must have shape Nx3 or HxWx3, not {points.shape}")
        check_point_count(points.shape[:-1], "xyz")
        if points.dtype.kind not in "fiu":
            raise ValueError(f"xyz must be numbers in metres, not {points.dtype}")
        transform = None if pose is None else check_rigid_transform(pose, "pose")
        points, transform = convert_to_local_points(points, transform, units_per_m)
        return cls(None, None, points, None, transform).with_color(color)

    def with_pose(self, pose: ArrayLike | None) -> "Frame":
        """Return the same data with its pose replaced."""
        return self._replace_fields(pose=None if pose is None else check_rigid_transform(pose, "pose"))

    def apply_transform(self, transform: ArrayLike) -> "Frame":
        """Return the same data with the pose `transform @ pose`, which keeps the offset of a recentered cloud."""
        matrix = check_rigid_transform(transform, "pose")
        return self._replace_fields(pose=matrix if self.pose is None else matrix @ self.pose)

    def with_color(self, color: ArrayLike | None) -> "Frame":
        """Return the same data with `color` [*shape, 3]. A constant color is a placeholder, and is dropped."""
        rgb = None if color is None else check_color_array(color, self.shape)
        geometry = np.asarray(self.depth) if self.points is None else self.points
        if rgb is not None and plausibility.is_constant_color(rgb, geometry):
            plausibility.warn_once("Every point has the same color, so the color is ignored and only geometry is used")
            rgb = None
        return self._replace_fields(color=rgb)

    def without_color(self) -> "Frame":
        """Return the same data with no color."""
        return self._replace_fields(color=None)

    def mask_points(self, keep: np.ndarray) -> "Frame":
        """Return the same frame with holes wherever `keep`, a bool for each pixel or point, is false."""
        if self.points is None:
            return replace(self, depth=self.depth * keep)
        valid = self.valid & keep
        frame = replace(self, points=_fill_holes_with_nan(self.points, valid))
        vars(frame).update(valid=valid, xyz=frame.points)
        return frame

    def _replace_fields(self, **fields: np.ndarray | None) -> "Frame":
        """Like `dataclasses.replace`, but keep the cached `valid` and `xyz`."""
        frame = replace(self, **fields)
        vars(frame).update({name: vars(self)[name] for name in ("valid", "xyz") if name in vars(self)})
        return frame

    @property
    def shape(self) -> tuple[int, ...]:
        """(H, W) or (N,): the shape of masks and labels for this frame."""
        return np.asarray(self.depth).shape if self.points is None else self.points.shape[:-1]

    @cached_property
    def valid(self) -> np.ndarray:
        """[*shape] bool: true for the pixels or points that hold a measurement."""
        if self.points is None:
            return np.asarray(self.depth) > 0
        valid = np.empty(self.shape, bool)
        for block in iter_blocks(self.shape):
            valid[block] = plausibility.is_valid_point(self.points[block])
        return valid

    @cached_property
    def xyz(self) -> np.ndarray:
        """[*shape, 3] float32 points in the sensor's frame, NaN where invalid."""
        if self.points is None:
            return np.stack(list(self.iter_coordinates()), -1)
        hole_count = self.valid.size - np.count_nonzero(self.valid)
        are_holes_nan = not hole_count or np.count_nonzero(np.isnan(self.points)) == 3 * hole_count
        return self.points if are_holes_nan else _fill_holes_with_nan(self.points, self.valid)

    def posed_xyz(self) -> np.ndarray:
        """Return `xyz` in the frame of boxes and clicks: the pose's, or the sensor's without one."""
        return self.xyz if self.pose is None else np.stack(list(self.iter_coordinates(self.pose)), -1)

    def iter_coordinates(
        self, transform: np.ndarray | None = None, window: tuple[slice, ...] = (slice(None), slice(None))
    ) -> Iterator[np.ndarray]:
        """Yield x, y and z of the points in `window` after a 3x4 or 4x4 `transform`, NaN where invalid.

        They are float32 unless the translation needs float64. Separate planes are faster to process than [N, 3] rows.
        """
        matrix = None if transform is None else transform[:3].astype(select_coordinate_dtype(transform))
        if self.points is not None:
            xyz = self.xyz[window[: len(self.shape)]]
            rows = xyz.reshape(-1, 3).T
            return iter((rows if matrix is None else matrix[:, :3] @ rows + matrix[:, 3:]).reshape(3, *xyz.shape[:-1]))
        assert self.depth is not None and self.intrinsics is not None
        right, down = compute_pixel_tangents(self.intrinsics, self.shape)
        right, down = right[window[1]], down[window[0]]
        with np.errstate(invalid="ignore"):
            depth = self.depth[window] / self.valid[window]  # a hole is 0 / 0
        if matrix is None:
            return iter((depth * right, depth * down, depth))
        right = right.astype(matrix.dtype, copy=False)  # numpy 1 does not promote an array by a scalar's type
        return ((x * right + (y * down + z)) * depth + offset for x, y, z, offset in matrix)

    def __repr__(self) -> str:
        return f"Frame(shape={self.shape}, color={self.color is not None}, pose={self.pose is not None})"


def back_project(depth: np.ndarray, intrinsics: np.ndarray) -> np.ndarray:
    """Return the points [H, W, 3] of a depth image in its optical frame."""
    return Frame.from_depth(depth, intrinsics, is_cropped=True).xyz


def compute_pixel_tangents(intrinsics: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return x / z of each column [W] and y / z of each row [H, 1] of an image of `shape` (H, W)."""
    (fx, _, cx), (_, fy, cy) = intrinsics[:2]
    right, down = (np.arange(shape[1]) - cx) / fx, (np.arange(shape[0]) - cy) / fy
    return right.astype(np.float32), down.astype(np.float32)[:, None]


def iter_blocks(shape: tuple[int, ...]) -> Iterator[tuple[slice, ...]]:
    """Yield windows that cover a frame of `shape`, each small enough to stay in the CPU cache."""
    step = _BLOCK_POINTS // max(math.prod(shape[1:]), 1) + 1
    return ((slice(start, start + step), slice(None))[: len(shape)] for start in range(0, shape[0], step))


def _fill_holes_with_nan(points: np.ndarray, valid: np.ndarray) -> np.ndarray:
    points = points.copy()
    # One 12-byte element for each point is filled several times faster than three floats.
    np.putmask(points.view(_POINT_DTYPE)[..., 0], ~valid, np.full(3, np.nan, np.float32).view(_POINT_DTYPE))
    return points
