"""Depth noise and dropout."""

import numpy as np
from PIL import Image

_RELATIVE_EDGE_STEP = 0.05  # the depth difference between adjacent pixels, as a fraction of the depth


def add_depth_noise(depth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add dropout and disparity noise of random strength to an in-painted `depth` [H, W] in metres."""
    dropped = (depth <= 0) | sample_dropout_mask(depth, np.ones(depth.shape), rng.uniform(0, 0.1), rng)
    return np.where(dropped, 0, add_disparity_noise(depth, rng.uniform(0, 0.0015), rng))


def add_disparity_noise(depth: np.ndarray, noise_at_1m_m: float, rng: np.random.Generator) -> np.ndarray:
    """Add spatially correlated noise to the disparity of `depth` [H, W] and quantize it, as a stereo sensor does."""
    if not noise_at_1m_m:
        return depth
    noise = sample_smooth_noise(rng, depth.shape, (depth.shape[0] // 3 + 1, depth.shape[1] // 3 + 1))
    disparity_step = noise_at_1m_m * rng.uniform(0.3, 2)
    disparity = 1 / np.maximum(depth, 1e-3) + noise_at_1m_m * 0.7 * noise
    return 1 / (np.maximum(np.rint(disparity / disparity_step), 1) * disparity_step)


def sample_dropout_mask(
    depth: np.ndarray, incidence_cosines: np.ndarray, patch_fraction: float, rng: np.random.Generator
) -> np.ndarray:
    """[H, W] mask of dropped pixels: random patches, surfaces at grazing angles, and the far side of depth edges."""
    patches = sample_smooth_noise(rng, depth.shape, (12, 16)) + 0.3 * sample_smooth_noise(rng, depth.shape, (48, 64))
    occluded = np.zeros(depth.shape, bool)
    for width in range(1, rng.integers(1, 5)):
        occluded[:, :-width] |= (depth[:, :-width] > depth[:, width:] * (1 + _RELATIVE_EDGE_STEP * width)) & (
            depth[:, width:] > 0
        )
    return (
        (patches < np.quantile(patches, patch_fraction))
        | (incidence_cosines < rng.uniform(0, 0.15) * rng.random(depth.shape))
        | occluded
    )


def sample_smooth_noise(rng: np.random.Generator, shape: tuple[int, ...], grid_shape: tuple[int, int]) -> np.ndarray:
    """Gaussian noise of `grid_shape`, upsampled bicubically to `shape`; its variance is about 1."""
    coarse = Image.fromarray(rng.standard_normal(grid_shape, np.float32))
    return np.asarray(coarse.resize((shape[1], shape[0]), Image.Resampling.BICUBIC))
