"""Renders scenes as RGB-D frames with instance masks, under random lights and cameras."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fewshot3d_core.runtime.compilation import compile_on_cuda
from fewshot3d_core.simulation.tabletop.random_images import HEIGHT, WIDTH, BatchSampler, blur_images
from fewshot3d_core.simulation.tabletop.ray_tracing import SurfaceSamples, normalize, sample_surfaces, trace_rays
from fewshot3d_core.simulation.tabletop.scenes import Scenes
from fewshot3d_core.simulation.tabletop.sensor_noise import simulate_color_camera, simulate_depth_camera

_MAX_DEPTH_M = 8.0


class RenderedFrames(NamedTuple):
    color: Tensor
    """[B, 3, HEIGHT, WIDTH] from 0 to 1."""
    depth: Tensor
    """[B, 1, HEIGHT / 2, WIDTH / 2] metres, 0 for holes."""
    intrinsics: Tensor
    """[B, 4] fx, fy, cx and cy of `depth`."""
    instances: Tensor
    """[B, 1, HEIGHT, WIDTH] each pixel's object index plus one, or 0."""


@torch.no_grad()
def render_scenes(scenes: Scenes) -> RenderedFrames:
    """Render on the device that holds `scenes`."""
    rotations, origins = scenes.camera_poses[:, :3, :3], scenes.camera_poses[:, :3, 3:].contiguous()
    count, device = len(origins), origins.device
    sampler = BatchSampler(count, device)
    uniform = sampler.sample_uniform
    focal = 570 * torch.exp(uniform(-1, 1) * torch.where(sampler.sample_bernoulli(0.7), 0.2, 0.6))
    u, v = (torch.arange(side, device=device) - (side - 1) / 2 for side in (WIDTH, HEIGHT))
    right, down, forward = rotations[..., None, None].unbind(2)
    directions = right * (u / focal) + (down * (v[:, None] / focal) + forward)
    distance, index = trace_rays(origins, directions.flatten(2), scenes.primitives)
    samples = sample_surfaces(origins, directions.flatten(2), scenes.primitives, index, scenes.textures)
    surface = SurfaceSamples(*(values.unflatten(2, (HEIGHT, WIDTH)) for values in samples))
    distance = distance.view(count, 1, HEIGHT, WIDTH)
    instances = surface.instance * (distance < _MAX_DEPTH_M)

    # Shadows and depth have half the resolution.
    depth, normal, rays, is_object, has_depth = (
        image[..., ::2, ::2] for image in (distance, surface.normal, directions, instances > 0, surface.has_depth > 0)
    )
    points = origins[..., None] + depth.clamp_max(_MAX_DEPTH_M) * rays + 0.002 * normal

    def find_occluded(rays: Tensor, max_distance: float) -> Tensor:
        hits = trace_rays(points.flatten(2).contiguous(), rays.flatten(2).contiguous(), scenes.primitives)[0]
        return (hits < max_distance).view_as(depth).float()

    occlusion = find_occluded(normalize(normalize(torch.randn_like(points)) + 1.1 * normal), 0.15)
    ambient = uniform(0.25, 0.8) * (1 - uniform(0.2, 0.9) * blur_images(occlusion, uniform(3, 4)))
    lights = [normalize(torch.cat([uniform(-1, 1), uniform(-1.2, 0.4), uniform(0.3, 1.2)], 1)) for _ in range(2)]
    shadow = find_occluded(lights[0] + uniform(0, 0.15) * torch.randn_like(points), 0.5)
    visibility = torch.cat([ambient, 1 - blur_images(shadow, uniform(1, 3))], 1)
    visibility = functional.interpolate(visibility, scale_factor=2.0, mode="bilinear")
    powers = [uniform(0.03, high) * torch.exp(0.08 * sampler.sample_normal(3)) for high in (0.8, 0.4)]
    radiance = _compute_radiance(surface, directions, visibility, lights, powers, uniform(8, 120))

    projector = origins[..., None] + right * uniform(0.03, 0.08) * sampler.sample_normal().sign()
    is_measured = has_depth & (depth < _MAX_DEPTH_M) & (find_occluded(projector - points, 0.99) < uniform(0, 1.4))
    # Users crop frames to the table, or to the objects alone.
    is_measured &= is_object | ((points[:, 2:].abs() < 0.01) | (uniform(0, 1) < 0.85)) & (uniform(0, 1) < 0.98)
    cosine = (normal * normalize(rays)).sum(1, keepdim=True).abs()
    depth = simulate_depth_camera(depth * is_measured, is_object, cosine, sampler)
    half = torch.ones_like(focal) / 2
    intrinsics = torch.cat([focal / 2, focal / 2, half * (WIDTH - 1) / 2, half * (HEIGHT - 1) / 2], 1).flatten(1)
    return RenderedFrames(simulate_color_camera(radiance, sampler).nan_to_num(0), depth, intrinsics, instances)


@compile_on_cuda
def _compute_radiance(
    surface: SurfaceSamples,
    directions: Tensor,
    visibility: Tensor,
    lights: list[Tensor],
    powers: list[Tensor],
    shininess: Tensor,
) -> Tensor:
    """Blinn-Phong shading [B, 3, H, W]. `visibility` holds the ambient light and the first light's shadows."""
    view, radiance = normalize(directions), surface.albedo * visibility[:, :1] * (0.8 + 0.2 * surface.normal[:, 2:])
    for light, power in zip(lights, (powers[0] * visibility[:, 1:], powers[1]), strict=True):
        diffuse = (surface.normal * light).sum(1, keepdim=True).clamp_min(0)
        specular = (surface.normal * normalize(light - view)).sum(1, keepdim=True).clamp_min(0.5) ** shininess
        radiance = radiance + power * (surface.albedo * diffuse + surface.specularity * specular)
    return radiance
