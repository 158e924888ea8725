"""The defects of real RGB-D cameras."""

import torch
from torch import Tensor
from torch.nn import functional

from fewshot3d_core.simulation.tabletop.random_images import BatchSampler, blur_images, warp_images

_HOLE_M = 100.0


def simulate_color_camera(radiance: Tensor, sampler: BatchSampler) -> Tensor:
    """From linear radiance [B, 3, H, W] to RGB in [0, 1], with exposure, white balance, blur and misregistration."""
    uniform, normal, bernoulli = sampler.sample_uniform, sampler.sample_normal, sampler.sample_bernoulli
    vignette = functional.interpolate(uniform(0, 0.25) * sampler.sample_field(80), scale_factor=2.0)
    gain = torch.exp(0.15 + 0.35 * normal() + uniform(0.02, 0.14) * normal(3) + vignette)
    color = ((radiance + uniform(0, 0.012)) * gain).clamp(0, 1) ** (1 / uniform(1.7, 2.6))
    color = torch.lerp(color.mean(1, keepdim=True), color, uniform(0.75, 1.2))
    color = blur_images(color, uniform(0.4, 1.1) + bernoulli(0.1) * uniform(0, 1.5))
    color = warp_images(color, bernoulli(0.1) * 7 * normal(2), "nearest")
    return (color + 0.025 * uniform(0, 1) ** 2 * torch.randn_like(color)).clamp(0, 1)


def simulate_depth_camera(depth: Tensor, is_object: Tensor, cosine: Tensor, sampler: BatchSampler) -> Tensor:
    """Add holes, dilated and smeared edges, correlated noise and disparity steps to metres [B, 1, h, w], 0 for none.

    `cosine` is that of the angle between the ray and the surface's normal.
    """
    uniform, bernoulli, field = sampler.sample_uniform, sampler.sample_bernoulli, sampler.sample_field
    valid = (depth > 0) & (cosine > uniform(-0.15, 0.3) + 0.05 * field(4))
    valid &= field(8) + 0.4 * field(2) + 0.4 * is_object < uniform(1.8, 4.5)
    depth = torch.where(valid, depth, _HOLE_M)
    dilated = -functional.max_pool2d(-depth, 3, 1, 1)
    depth = torch.where(bernoulli(0.4) & (field(5) > uniform(-1, 0.5)), dilated, depth)

    weight, sigma = (depth < _HOLE_M).float(), bernoulli(0.55) * uniform(0.3, 2.4)
    smoothed = blur_images(depth * weight, sigma) / blur_images(weight, sigma).clamp_min(1e-6)
    depth = torch.where((smoothed - depth).abs() < uniform(0.01, 0.15), smoothed, depth) * weight
    jitter = uniform(0, 1.2) * field(4, 2) + uniform(0, 0.8) * field(10, 2) + uniform(-0.5, 0.5).relu() * field(1, 2)
    is_noisy = ~bernoulli(0.08)
    depth = warp_images(depth, 2 * is_noisy * (jitter + bernoulli(0.5) * sampler.sample_normal(2)), "nearest")

    noise = uniform(0, 0.0015) * field(1) + uniform(0, 0.004) * field(2) + uniform(0, 0.007) * field(8)
    noisy = depth + is_noisy * 1.6 * uniform(0.2, 1) ** 2 * noise * depth.clamp(0.6, 3) ** 2
    disparity_scale = uniform(250, 900)
    quantized = disparity_scale / (disparity_scale / noisy.clamp_min(0.1)).round()
    return (torch.where(is_noisy & bernoulli(0.5), quantized, noisy) * 1000).round() / 1000 * (depth > 0)
