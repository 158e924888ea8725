"""Arranges objects on the table: spread out, packed, stacked or in a heap."""

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from fewshot3d_core.geometry.transforms import build_yaw_rotation
from fewshot3d_core.simulation.tabletop.primitives import IDENTITY, OPEN_TOP, Z_TO_X, Z_TO_Y, Shape

_RESTING_ROTATIONS = (*[IDENTITY] * 11, *[Z_TO_Y] * 3, *[Z_TO_X] * 2, *[Z_TO_Y.T] * 3, Z_TO_Y @ Z_TO_Y)
_OUTWARD_STEPS_M = np.arange(0, 0.5, 0.006)[:, None]
_MAX_STACK_HEIGHT_M = 0.25


class Layout:
    """Adds objects one at a time, each on top of the rectangular footprints of the earlier ones."""

    def __init__(self, rng: Generator, half_area_m: np.ndarray) -> None:
        self._rng, self._half_area = rng, half_area_m
        self._kind = rng.choice(["spread", "packed", "stacked", "heap"], p=[0.3, 0.25, 0.2, 0.25])
        self._shared_yaw = rng.uniform(0, 7) if rng.random() < 0.5 and self._kind != "heap" else None
        self._centers, self._half_sizes = np.zeros((0, 2)), np.zeros((0, 2))
        self._yaws, self._tops = np.zeros(0), np.zeros(0)

    def add_shape(self, shape: Shape) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the shape's rotation and translation, or None if it would rest above `_MAX_STACK_HEIGHT_M`."""
        rng = self._rng
        resting = _RESTING_ROTATIONS[rng.integers(len(_RESTING_ROTATIONS))]
        is_container = resting is IDENTITY and shape.openings[0] == OPEN_TOP
        rotation = resting @ build_yaw_rotation(rng.uniform(0, 7)) if shape.quadrics[0, 2] > -1.3 else resting
        if is_tilted := rng.random() < (0.65 if self._kind == "heap" else 0.03):
            rotation = Rotation.from_rotvec(rng.normal(0, 0.5, 3)).as_matrix() @ rotation
        low, high = shape.compute_bounds(rotation)
        yaw = rng.uniform(0, 7)
        if self._shared_yaw is not None:
            yaw = self._shared_yaw + rng.integers(4) * np.pi / 2 + rng.normal(0, 0.04)
        half_size = (high - low)[:2] / 2 * (0.7 if is_tilted else 0.97)

        positions = self._sample_positions().clip(-self._half_area, self._half_area)
        heights = (self._find_overlaps(positions, half_size, yaw) * self._tops).max(1, initial=0)
        position, bottom = positions[heights.argmin()], heights.min() * (rng.uniform(0.6, 0.9) if is_tilted else 1)
        if bottom > _MAX_STACK_HEIGHT_M:
            return None
        height = (high - low)[2] * (0.7 if is_tilted else 0.3 if is_container and half_size.min() > 0.06 else 1)
        self._centers, self._half_sizes = np.vstack([self._centers, position]), np.vstack([self._half_sizes, half_size])
        self._yaws, self._tops = np.append(self._yaws, yaw), np.append(self._tops, bottom + height)
        base_center, heading = np.append((low + high)[:2] / 2, low[2]), build_yaw_rotation(yaw)
        return heading @ rotation, np.append(position, bottom + 0.001) - heading @ base_center

    def _sample_positions(self) -> np.ndarray:
        """Candidate positions [N, 2], of which the first lowest is taken."""
        rng = self._rng
        if self._kind == "spread":
            return rng.uniform(-self._half_area, self._half_area, (12, 2))
        if self._kind == "packed" or rng.random() < 0.5:
            return _OUTWARD_STEPS_M * build_yaw_rotation(rng.uniform(0, 7))[0, :2]
        return rng.normal(0, 0.09, (1, 2))

    def _find_overlaps(self, positions: np.ndarray, half_size: np.ndarray, yaw: float) -> np.ndarray:
        """Bool [N, earlier objects], by the separating-axis test."""
        x, y = positions[:, :1] - self._centers[:, 0], positions[:, 1:] - self._centers[:, 1]
        cosine, sine = np.abs(np.cos(self._yaws - yaw)), np.abs(np.sin(self._yaws - yaw))
        overlaps = np.ones(x.shape, bool)
        for angle, own, other in ((yaw, half_size, self._half_sizes.T), (self._yaws, self._half_sizes.T, half_size)):
            overlaps &= np.abs(x * np.cos(angle) + y * np.sin(angle)) < own[0] + other[0] * cosine + other[1] * sine
            overlaps &= np.abs(y * np.cos(angle) - x * np.sin(angle)) < own[1] + other[0] * sine + other[1] * cosine
        return overlaps
