"""Textured triangle meshes, their instances in a scene, and ray casting."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import open3d as o3d

from fewshot3d_core.boxes import Box
from fewshot3d_core.simulation.camera import select_rays_near_box

TEXTURE_SIZE_PIXELS = 64


@dataclass(frozen=True, eq=False)
class Mesh:
    """A model with z up and its front towards +x."""

    corners: np.ndarray
    """[F, 3, 3] float32 metres: the three corners of each triangle."""
    uvs: np.ndarray
    """[F, 3, 2] texture coordinates of the corners."""
    materials: np.ndarray
    """[F] indices of textures."""
    textures: np.ndarray
    """[M, TEXTURE_PIXELS, TEXTURE_PIXELS, 3] uint8; row 0 is at v = 0."""

    @cached_property
    def size(self) -> np.ndarray:
        return np.maximum(np.ptp(self.corners, axis=(0, 1)), 1e-4)

    @cached_property
    def raycasting_scene(self) -> o3d.t.geometry.RaycastingScene:
        """The mesh normalized to a unit cube at the origin. Rays are transformed into it, so instances share it."""
        normalized_vertices = (
            ((self.corners - self.corners.min(axis=(0, 1))) / self.size - 0.5).reshape(-1, 3).astype(np.float32)
        )
        triangles = np.arange(len(normalized_vertices), dtype=np.uint32).reshape(-1, 3)
        raycasting_scene = o3d.t.geometry.RaycastingScene(nthreads=1)
        raycasting_scene.add_triangles(
            o3d.core.Tensor.from_numpy(normalized_vertices), o3d.core.Tensor.from_numpy(triangles)
        )
        return raycasting_scene


@dataclass(frozen=True, eq=False)
class RayHits:
    """The nearest surface intersections of N rays."""

    distances: np.ndarray
    """[N] ray parameters, in units of each direction's length; infinite for a miss."""
    normals: np.ndarray
    """[N, 3] unit vectors, of either sign."""
    albedo: np.ndarray
    """[N, 3] from 0 to 255."""
    instance_indices: np.ndarray
    """[N] indices of the instances that were hit; -1 for a miss."""


@dataclass(frozen=True, eq=False)
class MeshInstance:
    """A mesh scaled to fill a box."""

    mesh: Mesh
    box: Box
    label: int
    is_object: bool = True
    """False for walls, floors and the like, which have no instance and no box."""
    tint: tuple[float, float, float] = (1.0, 1.0, 1.0)


def cast_rays(instances: list[MeshInstance], origin: np.ndarray, directions: np.ndarray) -> RayHits:
    """Intersect the rays from `origin` along `directions` [N, 3] with `instances`."""
    ray_count = len(directions)
    zeros = np.zeros((ray_count, 3), np.float32)
    hits = RayHits(np.full(ray_count, np.inf, np.float32), zeros, zeros.copy(), np.full(ray_count, -1))
    lengths = np.linalg.norm(directions, axis=1)
    for index, instance in enumerate(instances):
        world_to_unit = (instance.box.rotation / instance.box.size).astype(np.float32)
        ray_indices = select_rays_near_box(instance.box, origin, directions, lengths)
        if not len(ray_indices):
            continue
        local_rays = np.empty((len(ray_indices), 6), np.float32)
        local_rays[:, :3], local_rays[:, 3:] = (
            (origin - instance.box.center) @ world_to_unit,
            directions[ray_indices] @ world_to_unit,
        )
        intersections = instance.mesh.raycasting_scene.cast_rays(o3d.core.Tensor.from_numpy(local_rays), nthreads=1)
        nearer_indices = np.flatnonzero(intersections["t_hit"].numpy() < hits.distances[ray_indices])
        ray_indices, normals = (
            ray_indices[nearer_indices],
            intersections["primitive_normals"].numpy()[nearer_indices] @ world_to_unit.T,
        )
        hits.distances[ray_indices], hits.instance_indices[ray_indices] = (
            intersections["t_hit"].numpy()[nearer_indices],
            index,
        )
        hits.normals[ray_indices] = normals / np.linalg.norm(normals, axis=1, keepdims=True)
        triangles, barycentric = (
            intersections["primitive_ids"].numpy()[nearer_indices],
            intersections["primitive_uvs"].numpy()[nearer_indices],
        )
        hits.albedo[ray_indices] = _sample_albedo(instance.mesh, triangles, barycentric) * np.array(
            instance.tint, np.float32
        )
    return hits


def _sample_albedo(mesh: Mesh, triangles: np.ndarray, barycentric: np.ndarray) -> np.ndarray:
    """[N, 3] texture colors at the `barycentric` coordinates [N, 2] of the second and third corners of `triangles`."""
    first, second, third = mesh.uvs[triangles].transpose(1, 0, 2)
    uv = first + (second - first) * barycentric[:, :1] + (third - first) * barycentric[:, 1:]
    column, row = (np.floor(uv * TEXTURE_SIZE_PIXELS).astype(np.int64) % TEXTURE_SIZE_PIXELS).T
    return mesh.textures[mesh.materials[triangles], row, column]
