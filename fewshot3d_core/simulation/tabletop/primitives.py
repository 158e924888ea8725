"""The ray tracer's one primitive: the cube [-1, 1]^3 cut by x^2 + y^2 + c z^2 + d z + e <= 0, under an affine map."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

Quadric = tuple[float, float, float]
"""The coefficients c, d and e."""
CUBOID, CYLINDER, ELLIPSOID = (0.0, 0.0, -100.0), (0.0, 0.0, -1.0), (1.0, 0.0, -1.0)
SOLID, OPEN_TOP, TUBE = 0, 1, 2
TEXTURED = -1
"""The color index of a part that shows its object's texture."""
IDENTITY = np.eye(3)
Z_TO_X = np.array([[0.0, 0, 1], [0, 1, 0], [-1, 0, 0]])
Z_TO_Y = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])


class Part(NamedTuple):
    """One primitive in its object's frame, in metres."""

    center: ArrayLike
    half_size: ArrayLike
    quadric: Quadric
    color_index: int = TEXTURED
    """An index into the object's palette, or TEXTURED."""
    rotation: np.ndarray = IDENTITY
    opening: int = SOLID


class Primitives(NamedTuple):
    """P primitives in a scene's frame, as arrays [P, ...] or tensors [B, P, ...]."""

    center: Any
    to_local: Any
    """[3, 3] from an offset in metres to the unit cube."""
    quadric: Any
    opening: Any
    instance: Any
    """The object's index plus one, or 0 for the background."""
    texture_index: Any
    color: Any
    """RGB from 0 to 1, or negative where the texture is shown."""
    specularity: Any
    has_depth: Any
    tile_counts: Any
    """[3] how often the texture repeats along each half axis; 0 wraps it once around z."""


@dataclass(frozen=True, eq=False)
class Shape:
    """The P parts of one object as arrays."""

    centers: np.ndarray
    axes: np.ndarray
    """[P, 3, 3], whose columns are the parts' half axes in metres."""
    quadrics: np.ndarray
    color_indices: np.ndarray
    openings: np.ndarray

    @classmethod
    def from_parts(cls, parts: Sequence[Part]) -> "Shape":
        centers, half_sizes, quadrics, color_indices, rotations, openings = map(np.array, zip(*parts, strict=True))
        return cls(centers.astype(float), rotations * half_sizes[:, None], quadrics, color_indices, openings)

    def scale_by(self, factor: float) -> "Shape":
        return Shape(factor * self.centers, factor * self.axes, self.quadrics, self.color_indices, self.openings)

    @cached_property
    def inverse_axes(self) -> np.ndarray:
        return np.linalg.inv(self.axes)

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """`compute_bounds` in the object's own frame."""
        return self.compute_bounds(IDENTITY)

    def compute_bounds(self, rotation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and highest corner [3] of the rotated shape, taking parts as cuboids, ellipsoids or cylinders."""
        axes, centers = np.abs(rotation @ self.axes), self.centers @ rotation.T
        radial = np.hypot(axes[..., 0], axes[..., 1])
        round_extents = np.where(self.quadrics[:, :1] == 1, np.hypot(radial, axes[..., 2]), radial + axes[..., 2])
        extents = np.where(self.quadrics[:, 2:] < -1.3, axes.sum(2), round_extents)
        return (centers - extents).min(0), (centers + extents).max(0)


def make_taper(bottom_radius: float, top_radius: float) -> Quadric:
    """A paraboloid with these radii, as fractions of the half size, at z = -1 and z = 1."""
    return 0.0, (bottom_radius**2 - top_radius**2) / 2, -(bottom_radius**2 + top_radius**2) / 2


def sample_log_uniform(rng: np.random.Generator, low: Any, high: Any, size: int | None = None) -> Any:
    return np.exp(rng.uniform(np.log(low), np.log(high), size))
