"""The detector's input: scene geometry, and per-class point probabilities with seed points sampled from them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from fewshot3d_core.methods.common.class_presence import compute_foreground_mask
from fewshot3d_core.methods.common.visibility import compute_range_image
from fewshot3d_core.methods.default.category.lifted_points import LiftedPoints
from fewshot3d_core.methods.default.category.size_prior import SizePrior
from fewshot3d_core.runtime.fixed_shapes import cache_tensors, get_constant, select_indices

SEED_COUNT = 128
_GOLDEN_RATIO_FRACTION = 0.618034
_AXES_FROM_DIRECTION = ((0.0, 1.0, 0.0, -1.0, 0.0, 0.0, 0.0, 0.0, 0.0), (1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 0.0))
_UP = (0.0,) * 8 + (1.0,)


class SceneGeometry(NamedTuple):
    """The class-independent geometry of M points. In a `DetectorInput` each field has a leading dimension B."""

    xyz: Tensor
    """[M, 3] from the sensor; 0 where there is no point."""
    normals: Tensor
    region_centers: Tensor
    """[M, 6] the centers of each point's part-level and object-level region."""
    region_shapes: Tensor
    """[M, SHAPE_CHANNELS]"""
    heights: Tensor
    """[M] above the ground."""
    areas: Tensor
    """[M] squared distances, to which the points' areas are proportional."""
    ranges: Tensor
    """From `compute_range_image`."""

    @classmethod
    def from_points(cls, points: LiftedPoints) -> "SceneGeometry":
        xyz = (points.xyz.T - points.camera_origin[:, None]) * points.valid
        centers = (points.region_centers.view(2, 3, -1) - points.camera_origin[:, None]).flatten(0, 1)
        # The correction makes z minus height equal the ground's z in holes too.
        heights = points.concatenate_grids(lambda point_grid: point_grid.heights) + (
            xyz[2] - points.xyz[:, 2] + points.camera_origin[2]
        )
        return cls(
            xyz.T,
            points.normals.T,
            centers.T,
            points.region_shapes.T,
            heights,
            xyz.square().sum(0),
            compute_range_image(xyz.T),
        )


@dataclass(frozen=True, eq=False)
class DetectorInput:
    """A batch of B rows, each for one class in one frame."""

    geometry: SceneGeometry
    probabilities: Tensor
    """[B, M]"""
    seeds: Tensor
    """[B, SEED_COUNT] point indices, sampled in proportion to foreground probability and surface area."""
    seed_indices: Tensor
    """[B, M] the nearest seed of each foreground point, and SEED_COUNT for other points."""
    prior: SizePrior

    @classmethod
    def from_probabilities(cls, geometry: SceneGeometry, probabilities: Tensor, prior: SizePrior) -> "DetectorInput":
        """Sample and assign seeds for B classes in one frame, from their `probabilities` [B, M]."""
        likely = compute_foreground_mask(probabilities)
        seeds = sample_stratified(likely * probabilities * geometry.areas, SEED_COUNT)
        # Touching objects are near in space, but the centers of their parts are not.
        positions = torch.cat([geometry.xyz, geometry.region_centers[:, :3]], 1)
        seed_positions = positions[seeds]
        norms, seed_indices = seed_positions.square().sum(2), torch.empty_like(probabilities, dtype=torch.long)
        for row, own, row_positions, row_norms in zip(
            seed_indices, map(select_indices, likely), seed_positions, norms, strict=True
        ):
            gaps = torch.addmm(row_norms, positions.index_select(0, own), row_positions.T, alpha=-2)
            row.index_copy_(0, own, gaps.min(1).indices)
        shared = SceneGeometry(*(values.expand(len(probabilities), *values.shape) for values in geometry))
        return cls(shared, probabilities, seeds, seed_indices.where(likely, SEED_COUNT), prior)

    @cached_property
    def unit(self) -> Tensor:
        """[B] metres: half the diagonal of the examples. The networks see every length in this unit."""
        return self.prior.log_size.exp().norm(dim=1) / 2

    @cached_property
    def support(self) -> Tensor:
        """[B, PRIOR_CHANNELS] the prior as a network input: sizes in `unit`, and log `unit` replacing `bottom_z`."""
        log_unit = self.unit.log()[:, None]
        return torch.cat(self.prior._replace(log_size=self.prior.log_size - log_unit, bottom_z=log_unit / 2), 1)


def sample_stratified(weights: Tensor, count: int) -> Tensor:
    """Return deterministic, stratified sample indices [B, count] in proportion to `weights` [B, M]."""
    total = weights.cumsum(1)
    return torch.searchsorted(total, _get_quantiles(count, total.device) * total[:, -1:]).clamp_(max=total.shape[1] - 1)


@cache_tensors
def _get_quantiles(count: int, device: torch.device) -> Tensor:
    # Equal steps would alias with the columns of the grid.
    steps = torch.arange(count, device=device)
    return (steps + 0.05 + 0.9 * (steps * _GOLDEN_RATIO_FRACTION).frac()) / count


def compute_scaled_logit(probabilities: Tensor) -> Tensor:
    """Return the logits of `probabilities`, scaled to about -2..2 for a network's input."""
    return torch.logit(probabilities, 1e-3) / 3


def build_upright_axes(forward: Tensor) -> Tensor:
    """Return rotations [..., 3, 3] with z up, whose y column is the horizontal unit vector `forward` [..., 2]."""
    return (forward @ get_constant(_AXES_FROM_DIRECTION, forward.device) + get_constant(_UP, forward.device)).unflatten(
        -1, (3, 3)
    )
