"""Blocks: the vertical columns into which attMPTI splits a scene."""

import numpy as np

MISSING_COLOR = 0.5
"""The value of the three color channels for a cloud without color."""


def split_blocks(xyz: np.ndarray, side_m: float) -> list[np.ndarray]:
    """Return the indices of the points [N, 3] in each occupied cell of an xy grid with cells of `side_m`."""
    if not len(xyz):
        return []
    x, y = (((axis - axis.min()) / side_m).astype(np.int64) for axis in xyz[:, :2].T)
    cells = x * (y.max() + 1) + y
    order = cells.argsort(kind="stable")
    return np.split(order, np.flatnonzero(np.diff(cells[order])) + 1)


def sample_points(point_count: int, sample_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `sample_count` shuffled indices below `point_count`, with repeats only if there are too few points."""
    distinct = rng.choice(point_count, min(sample_count, point_count), replace=False)
    return rng.permutation(np.resize(distinct, sample_count))


def build_block_channels(xyz: np.ndarray, color: np.ndarray | None) -> np.ndarray:
    """Return float32 [N, 9]: metres from the block's minimum corner, RGB in 0..1, and xyz normalized to 0..1."""
    offsets = xyz - xyz.min(0)
    rgb = np.full_like(offsets, MISSING_COLOR) if color is None else color / 255
    return np.concatenate([offsets, rgb, offsets / np.maximum(offsets.max(0), 1e-3)], 1).astype(np.float32)
