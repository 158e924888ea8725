"""Separates touching objects, which meet at a concave edge and differ in color."""

import numpy as np
from scipy import ndimage
from scipy.spatial import cKDTree

from fewshot3d_core.geometry.clusters import label_connected_components
from fewshot3d_core.geometry.point_grid import PointGrid

MAX_RELATIVE_DEPTH_STEP = 0.05
"""The largest depth difference between neighbors on one surface, as a fraction of the depth."""
_MAX_RELATIVE_GAP = 0.04
"""The largest distance between the parts of one object, as a fraction of the depth."""
_MIN_CONCAVITY = 0.25
_MIN_PART_POINTS = 6
_MIN_COLOR_SIMILARITY = 0.75
_CHROMA_BIN_COUNT = 16


def select_connected_parts(grid: PointGrid, candidates: np.ndarray, seed: int) -> np.ndarray:
    """Return the mask [M] of `seed`'s convex part among `candidates` [M], and of adjacent parts of similar color."""
    assert grid.color is not None
    xyz, color = grid.xyz.flatten(1).T.numpy(), grid.color.flatten(1).numpy()
    parts = _label_convex_parts(grid, candidates)
    # Parts adjoin in space rather than in the image: a pot's inside meets its outside at a rim too thin to be seen.
    indices = np.flatnonzero(candidates)
    max_gap_m = _MAX_RELATIVE_GAP * float(grid.depth.flatten()[seed])
    pairs = parts[indices[cKDTree(xyz[indices]).query_pairs(max_gap_m, output_type="ndarray")]]
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]

    selected_parts, seed_histogram = {int(parts[seed])}, _compute_color_histogram(color[:, parts == parts[seed]])
    visited, stack = set(selected_parts), list(selected_parts)
    while stack:
        for part in set(np.unique(pairs[(pairs == stack.pop()).any(1)]).tolist()) - visited:
            visited.add(part)
            if (
                np.sqrt(seed_histogram * _compute_color_histogram(color[:, parts == part])).sum()
                > _MIN_COLOR_SIMILARITY
            ):
                selected_parts.add(part)
                stack.append(part)
    return np.isin(parts, list(selected_parts))


def _label_convex_parts(grid: PointGrid, candidates: np.ndarray) -> np.ndarray:
    """Return a part index [M] for `candidates`, and -1 elsewhere. Points on a concave edge join the nearest part."""
    edges, xyz = grid.edges(), grid.xyz.flatten(1).T.numpy()
    neighbors = edges.neighbours.numpy()
    is_connected = (
        (edges.real & (edges.jump < MAX_RELATIVE_DEPTH_STEP)).T.numpy() & candidates[:, None] & candidates[neighbors]
    )
    is_concave = is_connected & ((edges.fold > _MIN_CONCAVITY) | (edges.jump > MAX_RELATIVE_DEPTH_STEP / 2)).T.numpy()
    interior = candidates & ~is_concave[:, :2].any(1)
    parts = label_connected_components(neighbors, is_connected & ~is_concave & interior[:, None] & interior[neighbors])
    interior &= np.bincount(parts)[parts] >= _MIN_PART_POINTS
    if interior.any():
        boundary = np.flatnonzero(candidates & ~interior)
        distances, nearest = cKDTree(xyz[interior]).query(xyz[boundary])
        is_near = distances < 2 * _MAX_RELATIVE_GAP * grid.depth.flatten().numpy()[boundary]
        parts[boundary[is_near]] = parts[interior][nearest[is_near]]
    return np.where(candidates, parts, -1)


def _compute_color_histogram(color: np.ndarray) -> np.ndarray:
    """Return a smoothed histogram of `color` [3, N], finer in chroma than in brightness, which varies with shading."""
    red, green, blue = np.log(color + 20)
    values = np.column_stack([red - green, blue - green, (red + green + blue) / 3])
    limits = np.array([[-0.8, 0.8], [-0.8, 0.8], [2.0, 6.5]])
    counts = np.histogramdd(np.clip(values, *limits.T), (_CHROMA_BIN_COUNT, _CHROMA_BIN_COUNT, 8), limits.tolist())[0]
    smoothed = ndimage.gaussian_filter(counts, 0.7)
    return np.asarray(smoothed / smoothed.sum())
