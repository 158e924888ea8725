"""RANSAC detection of a view's large planes: floors, table tops and walls."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

_MAX_PLANES = 10
_HYPOTHESIS_COUNT = 96


@dataclass(frozen=True, eq=False)
class Plane:
    """A horizontal or vertical plane. Its normal points to the camera's side."""

    normal: np.ndarray
    offset: float
    inliers: np.ndarray
    """Bool [M], for each grid point."""

    @property
    def is_horizontal(self) -> bool:
        return bool(self.normal[2] > 0.9)

    def compute_signed_distance(self, xyz: np.ndarray) -> np.ndarray:
        """Return the distance in metres of the points `xyz` [..., 3], positive in front of the plane."""
        return np.asarray(xyz @ self.normal - self.offset)


def estimate_depth_noise_m(distance: ArrayLike) -> np.ndarray:
    """Return the tolerated depth error of a camera at `distance` metres."""
    return 0.005 + 0.004 * np.minimum(distance, 5) ** 2


def find_planes(xyz: np.ndarray, normals: np.ndarray, noise: np.ndarray) -> list[Plane]:
    """Return the planes, largest first, among the points `xyz` [M, 3]. Unknown `normals` are 0."""
    is_unassigned = (normals[:, 2] > 0.9) | ((np.abs(normals[:, 2]) < 0.3) & normals.any(1))
    planes: list[Plane] = []
    while len(planes) < _MAX_PLANES and len(candidates := np.flatnonzero(is_unassigned)) >= 0.01 * len(xyz):
        samples = candidates[np.linspace(0, len(candidates) - 1, _HYPOTHESIS_COUNT).astype(int)]
        distances = normals[samples] @ xyz[candidates].T - (normals[samples] * xyz[samples]).sum(1)[:, None]
        is_consistent = (np.abs(distances) < 2 * noise[candidates]) & (normals[samples] @ normals[candidates].T > 0.9)
        initial_inliers = candidates[is_consistent[is_consistent.sum(1).argmax()]]
        inliers, mean_normal = initial_inliers, normals[initial_inliers].mean(0)
        if len(initial_inliers) < 0.01 * len(xyz):
            break
        for _ in range(3):
            centroid = xyz[inliers].mean(0)
            normal = np.linalg.eigh(np.cov((xyz[inliers] - centroid).T))[1][:, 0]
            normal *= np.sign(normal @ mean_normal)
            is_inlier = (np.abs((xyz - centroid) @ normal) < noise) & (normals @ normal > 0.8)
            inliers = np.flatnonzero(is_inlier) if is_inlier.sum() > 3 else inliers
        is_unassigned[initial_inliers] = is_unassigned[is_inlier] = False
        if is_inlier.sum() >= 0.01 * len(xyz):
            planes.append(Plane(normal, float(centroid @ normal), is_inlier))
    return planes
