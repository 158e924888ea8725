"""Correspondences between the point grids of two frames, by optical flow and range."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional

from fewshot3d_core.frame import Frame
from fewshot3d_core.geometry.point_grid import PointGrid, sample_point_grids
from fewshot3d_core.geometry.views import View, render_frame_views
from fewshot3d_core.runtime.threads import single_threaded
from fewshot3d_core.stream.flow import compute_source_coordinates, has_unexplained_change, is_inside_image, warp_image

_GRAY_LEVELS_PER_LOG_RANGE = 350.0
_COLOR_GAIN = 500.0
"""Colors are compared as sqrt(_COLOR_GAIN * value), which amplifies changes in dark regions."""
_RANGE_COST_SCALE, _MAX_RANGE_DIFFERENCE = 0.02, 0.05
"""Differences of log range: one that costs as much as a step to the next grid point, and the limit for a match."""
_NEW_SURFACE_SIDE = 5
"""In grid points: the smallest square in front of the key frame's surfaces, or in its holes, that is a new object."""
_NEIGHBOR_STEPS = np.array([(x, y) for x in (0, -1, 1) for y in (0, -1, 1)], np.float32).T[..., None]


@dataclass(frozen=True, eq=False)
class GridView:
    """One view of a frame, on a grid of R x C points."""

    xyz: np.ndarray
    """[R, C, 3] in the aligned frame; NaN in holes."""
    log_ranges: np.ndarray
    """[R, C]; NaN in holes. Unlike depth, range is invariant to the camera's rotation."""
    image: np.ndarray
    """[R, C, 3] color or, without color, [R, C, 1] range, both in gray levels."""


@dataclass(frozen=True, eq=False)
class Correspondences:
    """For each of the M grid points of the current frame."""

    source_indices: np.ndarray
    """[M] the key frame's best matching point."""
    matched: np.ndarray
    """[M] whether that point lies on the same surface."""
    source_xyz: np.ndarray
    """[M, 3] the key frame's surface where the flow leads, interpolated; NaN where it has none."""


@single_threaded()
def sample_grid_views(frame: Frame) -> tuple[list[GridView], np.ndarray]:
    """Return the views of an aligned frame, and the index [N] of each input among their M points, or M for none."""
    views = render_frame_views(frame, torch.device("cpu"))
    grids, inverse_indices = sample_point_grids(views)
    return list(map(_build_grid_view, views, grids)), inverse_indices.numpy()


def match_views(key_views: list[GridView], views: list[GridView]) -> Correspondences | None:
    """Return None if the views' shapes differ, or if they show a change that motion does not explain."""
    if [view.image.shape for view in key_views] != [view.image.shape for view in views]:
        return None
    parts, start = [], 0
    for key_view, view in zip(key_views, views, strict=True):
        coordinates = compute_source_coordinates(key_view.image, view.image)
        if has_unexplained_change(key_view.image, view.image, coordinates):
            return None
        indices, matched, in_front = _match_ranges(key_view.log_ranges, view.log_ranges, coordinates)
        if ndimage.minimum_filter(in_front.reshape(view.log_ranges.shape), _NEW_SURFACE_SIDE, mode="constant").any():
            return None
        parts.append((indices + start, matched, warp_image(key_view.xyz, coordinates).reshape(-1, 3)))
        start += len(indices)
    return Correspondences(*map(np.concatenate, zip(*parts, strict=True)))


def _build_grid_view(view: View, grid: PointGrid) -> GridView:
    xyz = grid.xyz.where(grid.depth > 0, torch.nan)
    log_ranges = (xyz - view.camera_origin[:, None, None]).square_().sum(0).log_() / 2
    if view.image is None:
        image = _GRAY_LEVELS_PER_LOG_RANGE * log_ranges[None]
    else:
        colors = functional.interpolate(
            view.image.permute(2, 0, 1)[None], grid.depth.shape, mode="bilinear", antialias=True
        )
        image = (_COLOR_GAIN * colors[0]).sqrt_()
    xyz, image = (planes.permute(1, 2, 0).contiguous() for planes in (xyz, image))
    return GridView(xyz.numpy(), log_ranges.numpy(), image.numpy())


def _match_ranges(
    key_ranges: np.ndarray, ranges: np.ndarray, coordinates: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Search the 3x3 key frame points around each of `coordinates` [R, C, 2].

    Return [M] the best one's index, whether its log range matches, and whether the point is in front of all nine.
    """
    rows, columns = ranges.shape
    targets, inside = np.ascontiguousarray(coordinates.reshape(-1, 2).T)[:, None], is_inside_image(coordinates).ravel()
    neighbors = (targets.round() + _NEIGHBOR_STEPS).clip(
        0, np.array([columns - 1, rows - 1], np.float32)[:, None, None]
    )
    candidates = (neighbors[0] + columns * neighbors[1]).astype(np.intp)
    differences = key_ranges.take(candidates) - ranges.ravel()
    sample = differences[0, ::7][~np.isnan(differences[0, ::7])]
    if len(sample):  # the common offset is the camera's forward motion
        differences -= np.median(sample)
    differences[np.isnan(differences)] = 1e3
    in_front = inside & ~np.isnan(ranges.ravel()) & (differences.min(0) > _MAX_RANGE_DIFFERENCE)
    differences = np.abs(differences)
    best = (np.square(neighbors - targets).sum(0) + differences / _RANGE_COST_SCALE).argmin(0), np.arange(ranges.size)
    return candidates[best], inside & (differences[best] < _MAX_RANGE_DIFFERENCE), in_front
