"""Oriented 3D boxes."""

from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from fewshot3d_core.checks import check_finite_array, check_rotation_matrix
from fewshot3d_core.geometry.transforms import build_yaw_rotation, transform_points

_CORNER_SIGNS = np.array(list(product((-0.5, 0.5), repeat=3)))


class Box:
    """A box given by its center, its full extents in metres, and either a `yaw` about z or a 3x3 `rotation`.

    The columns of `rotation` are the box's axes; the third points up.
    """

    EDGES = tuple((i, i | bit) for bit in (1, 2, 4) for i in range(8) if not i & bit)
    """Pairs of indices into `corners()`."""

    def __init__(
        self, center: ArrayLike, size: ArrayLike, yaw: float | None = None, *, rotation: ArrayLike | None = None
    ) -> None:
        self.center = check_finite_array(center, "the box's center", (3,))
        self.size = check_finite_array(size, "the box's size", (3,))
        if (self.size <= 0).any():
            raise ValueError(f"the box's size must be positive on every axis, not {self.size.tolist()}")
        if rotation is None:
            self.rotation = build_yaw_rotation(float(check_finite_array(yaw or 0.0, "the box's yaw", ())))
        elif yaw is None:
            self.rotation = check_rotation_matrix(rotation, "the box's rotation")
        else:
            raise ValueError("give a box either a yaw or a rotation, not both")

    @property
    def yaw(self) -> float:
        """The rotation in radians, counter-clockwise about z. It describes the box only in an upright frame."""
        return float(np.arctan2(self.rotation[1, 0], self.rotation[0, 0]))

    def corners(self) -> np.ndarray:
        """Return the corners [8, 3]."""
        return (_CORNER_SIGNS * self.size) @ self.rotation.T + self.center

    def contains(self, xyz: np.ndarray, margin_m: float = 0.0) -> np.ndarray:
        """Return a bool for each of the points `xyz` [..., 3]: true if it is within `margin_m` of the box."""
        local = np.abs((xyz.reshape(-1, 3) - self.center) @ self.rotation)
        half_size = self.size / 2 + margin_m
        is_inside = (local[:, 0] <= half_size[0]) & (local[:, 1] <= half_size[1]) & (local[:, 2] <= half_size[2])
        return is_inside.reshape(xyz.shape[:-1])

    def find_inside_indices(self, xyz: np.ndarray) -> np.ndarray:
        """Return the indices of the points `xyz` [N, 3] in the box, prefiltered by its axis-aligned bounds."""
        half_bounds = np.abs(self.rotation) @ self.size / 2
        candidates = np.flatnonzero(np.abs(xyz[:, 0] - float(self.center[0])) <= half_bounds[0])
        candidates = candidates[np.abs(xyz[candidates, 1] - float(self.center[1])) <= half_bounds[1]]
        return candidates[self.contains(xyz.take(candidates, axis=0))]

    def transformed(self, transform: np.ndarray) -> "Box":
        """Return the box in another frame, given the 4x4 `transform` into that frame."""
        return Box(transform_points(transform, self.center), self.size, rotation=transform[:3, :3] @ self.rotation)

    def upright(self) -> "Box":
        """Return the nearest box that is rotated about z only. Its most vertical axis becomes z."""
        order = np.roll([0, 1, 2], 2 - int(np.abs(self.rotation[2]).argmax()))
        return Box(self.center, self.size[order], float(np.arctan2(*self.rotation[1::-1, order[0]])))

    def __repr__(self) -> str:
        upright = self.rotation[2, 2] > 1 - 1e-6
        orientation = f"yaw={self.yaw:.3f}" if upright else f"rotation={self.rotation.round(3).tolist()}"
        return f"Box(center={self.center.round(3).tolist()}, size={self.size.round(3).tolist()}, {orientation})"
