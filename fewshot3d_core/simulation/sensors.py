"""Depth camera and LiDAR models, with noise and dropout."""

import numpy as np
from scipy.spatial.transform import Rotation

from fewshot3d_core.frame import Frame
from fewshot3d_core.simulation.camera import build_intrinsics, compute_pixel_rays, look_at
from fewshot3d_core.simulation.config import DepthCameraConfig, LidarConfig
from fewshot3d_core.simulation.depth_noise import add_disparity_noise, sample_dropout_mask
from fewshot3d_core.simulation.mesh import MeshInstance, RayHits, cast_rays
from fewshot3d_core.simulation.shapes import Rng

_ROLL_STD_RAD = 0.04


def render_depth_camera(
    camera: DepthCameraConfig, instances: list[MeshInstance], camera_origin: np.ndarray, target: np.ndarray, rng: Rng
) -> tuple[Frame, np.ndarray]:
    """A color and depth frame, and the index into `instances` of each pixel [H, W], -1 for a miss."""
    shape = camera.height, camera.width
    intrinsics = build_intrinsics(camera.width, camera.height, np.radians(rng.uniform(*camera.horizontal_fov_deg)))
    pose = look_at(camera_origin, target)
    pose[:3, :3] = pose[:3, :3] @ Rotation.from_euler("z", rng.normal(0, _ROLL_STD_RAD)).as_matrix()
    rays = compute_pixel_rays(intrinsics, camera.width, camera.height).reshape(-1, 3) @ pose[:3, :3].T.astype(
        np.float32
    )
    hits = cast_rays(instances, camera_origin, rays)

    depth = np.where(hits.instance_indices >= 0, hits.distances, 0).reshape(shape)
    incidence_cosines = np.einsum("ni,ni->n", hits.normals, rays) / np.linalg.norm(rays, axis=1)
    dropped = (depth < camera.range_m[0]) | (depth > camera.range_m[1])
    if camera.holes:
        dropped |= sample_dropout_mask(
            depth, np.abs(incidence_cosines).reshape(shape), rng.uniform(0, camera.holes), rng
        )
    depth = np.where(dropped, 0, add_disparity_noise(depth, camera.noise_at_1m_m * rng.uniform(0.2, 1), rng))
    color = _shade_hits(hits, -np.sign(incidence_cosines), pose[:3, 2], rng).reshape(*shape, 3)
    return Frame.from_depth(depth, intrinsics, color=color, pose=pose), hits.instance_indices.reshape(shape)


def render_lidar(
    lidar: LidarConfig, instances: list[MeshInstance], camera_origin: np.ndarray, target: np.ndarray, rng: Rng
) -> tuple[Frame, np.ndarray]:
    """A horizontal sweep with x towards `target`, and the index into `instances` of each point [rings, columns]."""
    elevation = np.radians(lidar.vertical_fov_deg) * np.linspace(0.5, -0.5, lidar.rings)[:, None]
    azimuth = np.linspace(np.pi, -np.pi, lidar.columns, endpoint=False)
    rays = np.dstack(
        np.broadcast_arrays(np.cos(elevation) * np.cos(azimuth), np.cos(elevation) * np.sin(azimuth), np.sin(elevation))
    )
    pose = look_at(camera_origin, [*target[:2], camera_origin[2]])
    pose[:3, :3] = pose[:3, [2, 0, 1]] * [1, -1, -1]
    hits = cast_rays(instances, camera_origin, (rays.reshape(-1, 3) @ pose[:3, :3].T).astype(np.float32))

    ranges = hits.distances.reshape(rays.shape[:2]) + rng.normal(0, lidar.noise_m, rays.shape[:2])
    is_valid = (ranges >= lidar.range_m[0]) & (ranges <= lidar.range_m[1]) & (rng.random(ranges.shape) >= lidar.holes)
    return Frame.from_points(
        rays * np.where(is_valid, ranges, np.nan)[..., None], pose=pose
    ), hits.instance_indices.reshape(is_valid.shape)


def _shade_hits(hits: RayHits, normal_signs: np.ndarray, forward: np.ndarray, rng: Rng) -> np.ndarray:
    """[N, 3] uint8: ambient light, one light from above and behind the camera, and sensor noise."""
    light_direction = rng.normal([0, 0, 1], 0.5) - 0.6 * forward
    diffuse = (
        hits.normals @ (light_direction / np.linalg.norm(light_direction)).astype(np.float32) * normal_signs
    ).clip(0)
    brightness = rng.uniform(0.45, 0.75) + rng.uniform(0.3, 0.6) * diffuse
    color = (hits.albedo + 8) * brightness[:, None] + rng.uniform(0, 4) * rng.standard_normal(
        hits.albedo.shape, np.float32
    )
    return color.clip(0, 255).astype(np.uint8)
