"""The encoder's output for a frame: a point grid for each view, with image features and regions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from fewshot3d_core.geometry.point_grid import PointGrid, sample_point_grids
from fewshot3d_core.geometry.regions import Regions
from fewshot3d_core.geometry.views import View
from fewshot3d_core.methods.common.features import PointFeatures

BOUNDARY_COST_SCALES = (5.0, 1.0)
"""Factors on the costs of the boundaries. The first gives parts of objects, and the second whole ones."""
SHAPE_CHANNELS = 8


@dataclass(frozen=True, eq=False)
class LiftedPoints(PointFeatures):
    """The M points of one or more grids. `features` [F, C] are unit vectors, one for each image patch.

    Per-point tensors other than `xyz` have M as their last dimension, which is faster for few channels.
    """

    point_grids: list[PointGrid]
    patch_grids: list[tuple[int, int]]
    camera_origin: Tensor
    """[3]; nonzero only for a cloud in a map frame."""
    regions: Callable[[], Sequence[Sequence[Regions]]] = tuple
    """Returns the regions by boundary cost scale and by grid, and waits if a worker thread is computing them."""

    @classmethod
    def from_views(cls, views: list[View]) -> "LiftedPoints":
        """Sample the points of `views`, without features."""
        point_grids, inverse_indices = sample_point_grids(views)
        xyz = concatenate([point_grid.xyz.flatten(1) for point_grid in point_grids]).T
        return cls(xyz, xyz[:0], inverse_indices, point_grids, [], views[0].camera_origin)

    def concatenate_grids(self, get_values: Callable[[PointGrid], Tensor]) -> Tensor:
        """Concatenate `get_values` of each grid into [..., M]."""
        return concatenate([get_values(point_grid) for point_grid in self.point_grids])

    def split_patch_grids(self, values: Tensor) -> list[Tensor]:
        """Values of the patches [F, K] as [rows, columns, K] for each surface."""
        parts = values.split([rows * columns for rows, columns in self.patch_grids])
        return [part.view(*grid, -1) for part, grid in zip(parts, self.patch_grids, strict=True)]

    def lift(self, values: Tensor) -> Tensor:
        """Interpolate values of the patches [F, K] at the points [K, M]."""
        lifted = [
            functional.interpolate(grid.permute(2, 0, 1).contiguous()[None], point_grid.depth.shape, mode="bilinear")
            for grid, point_grid in zip(self.split_patch_grids(values), self.point_grids, strict=True)
        ]
        return concatenate([planes[0].flatten(1) for planes in lifted])

    def compute_region_mean(self, values: Tensor, level: int = 0) -> Tensor:
        """Average `values` [..., M] over each point's region. `level` indexes BOUNDARY_COST_SCALES."""
        pairs = zip(self._regions[level], self._split(values.flatten(0, -2)), strict=True)
        return concatenate([regions.mean(part) for regions, part in pairs]).view_as(values)

    def compute_coplanar_mean(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """`PointGrid.compute_coplanar_mean` for all points."""
        pairs = [
            point_grid.compute_coplanar_mean(part)
            for point_grid, part in zip(self.point_grids, self._split(values), strict=True)
        ]
        return concatenate([mean for mean, _ in pairs]), concatenate([fraction for _, fraction in pairs])

    @cached_property
    def region_shapes(self) -> Tensor:
        """[SHAPE_CHANNELS, M] `Regions.shapes` at each boundary cost scale."""
        return torch.cat([concatenate([own.shapes for own in regions]) for regions in self._regions])

    @cached_property
    def region_centers(self) -> Tensor:
        """[6, M] `Regions.centers` at each boundary cost scale."""
        return torch.cat([concatenate([own.centers for own in regions]) for regions in self._regions])

    @cached_property
    def normals(self) -> Tensor:
        """[3, M]"""
        return self.concatenate_grids(lambda point_grid: point_grid.normals.flatten(1))

    @cached_property
    def valid(self) -> Tensor:
        """The mask [M] of the cells that have a measurement."""
        return self.concatenate_grids(lambda point_grid: point_grid.depth.flatten() > 0)

    @cached_property
    def _regions(self) -> Sequence[Sequence[Regions]]:
        return self.regions()

    def _split(self, values: Tensor) -> Sequence[Tensor]:
        return values.split([point_grid.depth.numel() for point_grid in self.point_grids], -1)


def concatenate(parts: list[Tensor], dim: int = -1) -> Tensor:
    """`torch.cat` without the copy of a single part."""
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim)
