"""Solids with closed-form ray intersections.

`intersect` takes one origin (3,) and directions (N, 3), and returns the ray parameter of the first hit,
which is infinite for a miss. `compute_normals` takes points (N, 3) on the surface; the sign is undefined.
"""

from dataclasses import dataclass

import numpy as np

Vector3 = tuple[float, float, float]


def _intersect_sphere(origin: np.ndarray, directions: np.ndarray, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """Entry and exit ray parameters [N] for a circle or sphere at the origin; NaN for a miss."""
    a, b = np.einsum("ni,ni->n", directions, directions), directions @ origin
    with np.errstate(invalid="ignore", divide="ignore"):
        discriminant_root = np.sqrt(b * b - a * (origin @ origin - radius**2))
        return (-b - discriminant_root) / a, (-b + discriminant_root) / a


@dataclass(frozen=True)
class Cuboid:
    center: Vector3
    size: Vector3

    def intersect(self, origin: np.ndarray, directions: np.ndarray) -> np.ndarray:
        t_enter, t_exit = np.zeros(len(directions)), np.full(len(directions), np.inf)
        with np.errstate(invalid="ignore", divide="ignore"):
            for center_offset, extent, components in zip(self.center - origin, self.size, directions.T, strict=True):
                low, high = (center_offset - extent / 2) / components, (center_offset + extent / 2) / components
                t_enter, t_exit = np.maximum(t_enter, np.minimum(low, high)), np.minimum(t_exit, np.maximum(low, high))
        return np.where((t_enter > 0) & (t_enter <= t_exit), t_enter, np.inf)

    def compute_normals(self, points: np.ndarray) -> np.ndarray:
        return np.eye(3)[(np.abs(points - self.center) - np.divide(self.size, 2)).argmax(axis=1)]


@dataclass(frozen=True)
class Sphere:
    center: Vector3
    radius: float

    def intersect(self, origin: np.ndarray, directions: np.ndarray) -> np.ndarray:
        t_enter, _ = _intersect_sphere(origin - self.center, directions, self.radius)
        return np.where(t_enter > 0, t_enter, np.inf)

    def compute_normals(self, points: np.ndarray) -> np.ndarray:
        return (points - self.center) / self.radius


@dataclass(frozen=True)
class Cylinder:
    """A vertical cylinder with no bottom cap. Its top cap is `cap_depth` below the rim."""

    center: Vector3
    radius: float
    height: float
    cap_depth: float = 0.0

    def intersect(self, origin: np.ndarray, directions: np.ndarray) -> np.ndarray:
        local_origin = origin - self.center
        t_enter, t_exit = _intersect_sphere(local_origin[:2], directions[:, :2], self.radius)
        with np.errstate(invalid="ignore", divide="ignore"):
            t_cap = (self.height / 2 - self.cap_depth - local_origin[2]) / directions[:, 2]
        t_hit = np.where((t_cap > 0) & (t_enter <= t_cap) & (t_cap <= t_exit), t_cap, np.inf)
        for t_side in (t_enter, t_exit):
            on_side = (t_side > 0) & (np.abs(local_origin[2] + t_side * directions[:, 2]) <= self.height / 2)
            t_hit = np.where(on_side, np.minimum(t_hit, t_side), t_hit)
        return t_hit

    def compute_normals(self, points: np.ndarray) -> np.ndarray:
        radial = (points - self.center) * [1, 1, 0] / self.radius
        return np.where(np.linalg.norm(radial, axis=1, keepdims=True) > 0.999, radial, [0, 0, 1])


Solid = Cuboid | Sphere | Cylinder
