"""Estimation of the up direction from surface normals, given the convention of the frame's axes."""

from typing import NamedTuple

import numpy as np
import torch

from fewshot3d_core.frame import Frame
from fewshot3d_core.geometry.plausibility import warn_once
from fewshot3d_core.geometry.point_grid import PointGrid
from fewshot3d_core.geometry.views import render_frame_views

_TYPICAL_PITCHES_DEG = np.array([0, 20, 40])
"""Downward from the horizon."""
_UPRIGHT, _UPSIDE_DOWN = (0.0, -1.0), (0.0, 1.0)
"""The direction (x, y) in the image towards the top of the scene."""
_MAX_TABLE_DISTANCE_M = 1.5
_COARSE_PIXELS = 160 * 120
_CANDIDATE_COUNT = 48


class UpEstimate(NamedTuple):
    up: np.ndarray
    floor_fraction: float
    """The fraction of the surface normals that point along `up`."""


def estimate_from_normals(frame: Frame, is_optical: bool) -> UpEstimate:
    """Return the direction near the prior to which most normals are parallel or perpendicular."""
    grids = [PointGrid.from_view(view) for view in render_frame_views(frame, torch.device("cpu"), _COARSE_PIXELS)]
    normals = np.hstack([grid.normals.numpy().reshape(3, -1) for grid in grids])
    has_normal = np.square(normals).sum(0) > 0.5
    normals = normals.compress(has_normal, 1).T
    depths = np.concatenate([grid.depth.numpy().ravel() for grid in grids])[has_normal]
    image_up = _estimate_image_up(grids[0].depth.numpy(), normals) if is_optical else _UPRIGHT
    priors = _build_camera_ups(image_up, _TYPICAL_PITCHES_DEG)
    prior = priors[1] if is_optical else np.array([0.0, 0.0, 1.0])
    if len(normals) < _CANDIDATE_COUNT:
        return UpEstimate(prior, 0.0)

    # Candidates: a floor's normal, the prior projected into a wall, and the intersection of two walls.
    sample = normals[np.linspace(0, len(normals) - 1, _CANDIDATE_COUNT).astype(int)]
    in_walls = prior - sample * (sample @ prior)[:, None]
    candidates = np.concatenate([sample, in_walls, np.cross(sample, np.roll(sample, _CANDIDATE_COUNT // 3, 0))])
    candidates /= np.linalg.norm(candidates, axis=1, keepdims=True) + 1e-9
    candidates *= np.sign(candidates @ prior)[:, None]
    # Multiplied by torch, because numpy's BLAS threads would then spin on the model's cores.
    cosines = (torch.from_numpy(candidates.astype(np.float32)) @ torch.from_numpy(normals.T)).numpy()
    is_floor, magnitudes = (cosines > 0.97).view(np.uint8), np.abs(cosines)
    votes = (is_floor + ((magnitudes > 0.97) | (magnitudes < 0.12))).sum(1, np.uint32)  # a floor has two votes
    prior_weights = (candidates @ priors.T).max(1) ** 3 if is_optical else (candidates @ prior) ** 8
    up = candidates[np.argmax(votes * prior_weights)]
    # One near plane that fills the view is a table under the camera, since no object can rest on a wall.
    is_facing = normals[:, 2] < -0.9
    if is_optical and is_facing.mean() > 0.65 and np.median(depths[is_facing]) < _MAX_TABLE_DISTANCE_M:
        up = np.median(normals[is_facing], axis=0)
        up /= np.linalg.norm(up)

    for _ in range(4):
        alignments = np.abs(normals @ up.astype(np.float32))
        weights = (alignments > 0.97).astype(np.float32) - (alignments < 0.2)  # 1 for floors, -1 for walls
        refined = np.linalg.eigh((normals.T * weights) @ normals + 0.01 * len(normals) * np.outer(up, up))[1][:, 2]
        up = refined * np.sign(refined @ up)
    up = up if up @ prior > 0.1 else prior
    return UpEstimate(up, float(np.mean(normals @ up.astype(np.float32) > 0.97)))


def _build_camera_ups(image_up: tuple[float, float], pitches_deg: np.ndarray) -> np.ndarray:
    """Return up [n, 3] in an optical frame at each of `pitches_deg` [n]."""
    pitches = np.radians(pitches_deg)
    return np.column_stack([np.outer(np.cos(pitches), image_up), -np.sin(pitches)])


def _estimate_image_up(depth: np.ndarray, normals: np.ndarray) -> tuple[float, float]:
    """Return the direction in the image `depth` [R, C] towards the top of the scene, in steps of 90 degrees.

    Depth is discontinuous at the top of an object and continuous at its base. The camera counts as rolled only if the
    discontinuities and a supporting plane agree, and there is little evidence of a floor below an upright camera.
    """

    def compute_edge_bias(before: np.ndarray, after: np.ndarray) -> float:
        """Return from -1 to 1 how much more often the depth steps nearer from `before` to `after` than farther."""
        nearer, farther = (np.count_nonzero((b > 0) & (a > 1.08 * b)) for a, b in ((before, after), (after, before)))
        return (nearer - farther) / (nearer + farther + 20)

    def compute_floor_fraction(image_up: tuple[float, float], min_pitch_deg: int) -> float:
        return float((_build_camera_ups(image_up, np.arange(min_pitch_deg, 61, 5)) @ normals.T > 0.96).mean(1).max())

    if len(normals) < _CANDIDATE_COUNT:
        return _UPRIGHT
    right_bias, down_bias = compute_edge_bias(depth[:, :-1], depth[:, 1:]), compute_edge_bias(depth[:-1], depth[1:])
    if abs(right_bias) - 2 * max(down_bias, 0) > 0.2:
        side = (-float(np.sign(right_bias)), 0.0)
        if compute_floor_fraction(side, 20) > max(0.3, 10 * compute_floor_fraction(_UPRIGHT, -5)):
            return side
    if down_bias < 0:
        floor_ratio = 2 if down_bias < -0.2 else 4
        if compute_floor_fraction(_UPSIDE_DOWN, 5) > max(0.03, floor_ratio * compute_floor_fraction(_UPRIGHT, -5)):
            return _UPSIDE_DOWN
    if down_bias < -0.25:
        warn_once("The camera may be upside down, but is taken as upright; give a pose if that is wrong")
    return _UPRIGHT
