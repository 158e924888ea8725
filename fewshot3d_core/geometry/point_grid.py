"""A view downsampled to an organized grid of points with normals and neighbor relations."""

from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fewshot3d_core.geometry.frame_tensors import CELL_PX
from fewshot3d_core.geometry.views import View
from fewshot3d_core.runtime.fixed_shapes import cache_tensors

_STEPS = ((0, 1), (1, 0), (1, 1), (1, -1))
_LEFT_AND_RIGHT = (slice(None, -CELL_PX), slice(CELL_PX, None))
_INDEX_MASK = (1 << 13) - 1
_GROUND_QUANTILE = 0.02
"""The quantile of z that is taken as the ground, which allows for noise."""


class Edges(NamedTuple):
    """What lies between each of M points and its four onward neighbors. All but `neighbors` are [4, M]."""

    neighbours: Tensor
    """[M, 4]"""
    real: Tensor
    """Whether both ends have a point."""
    jump: Tensor
    """The step in depth, as a share of the depth."""
    fold: Tensor
    """About the angle between the normals in radians: positive in a hollow, negative over a ridge."""
    contrast: Tensor
    """The change of color, from 0 to 1."""


@dataclass(frozen=True, eq=False)
class PointGrid:
    """One point for each cell of a view; R x C of them."""

    xyz: Tensor
    """[3, R, C]"""
    depth: Tensor
    """[R, C]; 0 where the cell has no point."""
    normals: Tensor
    """[3, R, C] unit vectors on the camera's side; 0 where unknown."""
    color: Tensor | None
    """[3, R, C] from 0 to 255."""

    @classmethod
    def from_view(cls, view: View) -> "PointGrid":
        xyz, depth = (values[..., 1::CELL_PX, 1::CELL_PX] for values in (view.xyz, view.depth))
        spare_xyz, spare_depth = (values[..., 3::CELL_PX, 3::CELL_PX] for values in (view.xyz, view.depth))
        xyz, depth = torch.where(depth > 0, xyz, spare_xyz), torch.where(depth > 0, depth, spare_depth)
        color = None if view.image is None else sample_colors(view.image, depth.shape)
        return cls(xyz, depth, surface_normals(xyz, depth), color)

    def edges(self) -> "Edges":
        neighbours, inside = _get_grid_neighbors(self.depth.shape[0], self.depth.shape[1], self.depth.device)
        parts = [self.xyz, self.normals, self.depth[None]] + ([] if self.color is None else [self.color])
        here = torch.cat(parts).flatten(1)[:, None]
        change = here[:, 0].index_select(1, neighbours.T.flatten()).view(len(here), len(_STEPS), -1) - here
        depth, step = here[6], change[:3]
        fold = -(change[3:6] * step).sum(0) * (step.square().sum(0) + 1e-12).rsqrt()
        return Edges(
            neighbours,
            inside & (depth > 0) & (change[6] > -depth),
            change[6].abs() / (depth + 1e-6),
            fold,
            change[7:].abs().sum(0) / 765,
        )

    @cached_property
    def heights(self) -> Tensor:
        """[M] metres above the `_GROUND_QUANTILE` quantile of z, which is usually a floor or a table."""
        z, valid = self.xyz[2].flatten(), self.depth.flatten()[::7] > 0
        # This is `nanquantile`, less its check, which reads a value.
        lowest, rank = z[::7].where(valid, torch.inf).sort().values, _GROUND_QUANTILE * (valid.sum() - 1).relu()
        below, above = lowest[torch.stack([rank.floor(), rank.ceil()]).long()]
        return z - torch.lerp(below, above, rank.frac()).nan_to_num_(0, 0, 0)

    def compute_depth_offsets(self) -> Tensor:
        """Return each point's depth [M] behind the minimum of its 7x7 window, as a fraction of its depth."""
        nearness = -torch.where(self.depth > 0, self.depth, 1e3)
        for _ in range(2):  # down the columns, then along the rows
            nearness = functional.max_pool1d(nearness.T, 7, 1, 3)
        return (1 + nearness / (self.depth + 1e-6)).clamp(0, 1).flatten()

    def compute_coplanar_mean(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """For each point, the mean [K, M] of values [K, M] over its plane, and that plane's share [M] of the view."""
        sparse = (slice(None), slice(3, None, 8), slice(3, None, 8))
        parts = self.xyz, self.normals, self.depth[None], values.reshape(-1, *self.depth.shape)
        xyz, normals, depth, samples = (part[sparse].flatten(1) for part in parts)
        scale = 1 / (0.01 + 0.04 * depth)
        gaps = torch.addmm(-((xyz * normals).sum(0) * scale).T, (normals * scale).T, self.xyz.flatten(1))
        turns = torch.addmm(normals.new_full((1, 1), 5), normals.T, self.normals.flatten(1), alpha=-5)
        weights = gaps.abs_().clamp_(turns, turns.new_ones(())).neg_().add_(1)
        sums = functional.pad(samples, (0, 0, 0, 1), value=1.0) @ weights
        return (sums[:-1] + values) / (sums[-1] + 1), sums[-1] / (depth > 0).sum().clamp(min=1)

    def node_of_pixel(self, view: View) -> Tensor:
        """For each pixel [h, w], return the nearest of the four surrounding grid points, in depth and position."""
        rows, columns = self.depth.shape
        padded = functional.pad(torch.where(self.depth > 0, self.depth, 1e3), (1, 1, 1, 1), value=1e3)
        # Shifted by half a cell, each block of pixels lies between the same four points.
        half = CELL_PX // 2
        blocks = functional.pad(view.depth, (half,) * 4).view(rows + 1, CELL_PX, -1)
        wide = padded[:, :, None].expand(-1, -1, CELL_PX).flatten(1)
        corner_depths = torch.stack([part[:, at] for part in (wide[:-1], wide[1:]) for at in _LEFT_AND_RIGHT])[
            :, :, None
        ]
        distances, indices = _get_corner_points(rows, columns, blocks.device)
        costs = (blocks - corner_depths).abs_().addcmul_(distances, blocks)
        # Positive floats order as their bits do, and the point rides in the lowest of them.
        keys = costs.view(torch.int32).bitwise_and_(~_INDEX_MASK).bitwise_or_(indices).amin(0)
        return keys.flatten(0, 1)[half:-half, half:-half] & _INDEX_MASK


def sample_point_grids(views: list[View]) -> tuple[list[PointGrid], Tensor]:
    """Return each view's grid, and for each input [N] its index among the M points of all grids, or M for none."""
    grids = [PointGrid.from_view(view) for view in views]
    *starts, count = accumulate((grid.depth.numel() for grid in grids), initial=0)
    indices = (
        view.sample_at_inputs(grid.node_of_pixel(view).add_(start), count)
        for view, grid, start in zip(views, grids, starts, strict=True)
    )
    return grids, reduce(torch.minimum, indices)


def sample_colors(image: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Sample a uint8 image [H, W, 3] at the middles of a grid of that shape, as floats [3, *shape]."""
    return functional.interpolate(image.permute(2, 0, 1)[None], shape, mode="nearest-exact")[0].float()


def surface_normals(xyz: Tensor, depth: Tensor) -> Tensor:
    """Normals [3, R, C] of an organised grid, from steps to the neighbors that lie on the same surface."""

    def tangent(dim: int) -> Tensor:
        near, far = depth.narrow(dim, 0, depth.shape[dim] - 1), depth.narrow(dim, 1, depth.shape[dim] - 1)
        step = xyz.diff(dim=dim) * ((far - near).abs() < 0.08 * torch.minimum(near, far))
        before, after = ((1, 0), (0, 1)) if dim == -1 else ((0, 0, 1, 0), (0, 0, 0, 1))
        return functional.pad(step, before) + functional.pad(step, after)

    (ax, ay, az), (bx, by, bz) = tangent(-2), tangent(-1)
    normals = torch.stack([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx])
    return normals * (normals.square().sum(0) + 1e-24).rsqrt()


@cache_tensors
def _get_grid_neighbors(rows: int, columns: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Onward neighbors [M, 4], and which of them [4, M] are inside the grid."""
    row, column = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).T
    to_row, to_column = (torch.stack([at + step[axis] for step in _STEPS]) for axis, at in enumerate((row, column)))
    inside = (to_row < rows) & (to_column >= 0) & (to_column < columns)
    neighbours = torch.where(inside, to_row * columns + to_column, row * columns + column)
    return neighbours.T.contiguous().to(device), inside.to(device)


@cache_tensors
def _get_corner_points(rows: int, columns: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the distance costs, as fractions of depth, and the indices of the four points around each pixel block."""
    assert rows * columns <= _INDEX_MASK
    along, corners = (torch.arange(CELL_PX) + 0.5) / CELL_PX, [(down, right) for down in (0, 1) for right in (0, 1)]
    squares = torch.stack([(along[:, None] - down) ** 2 + (along - right) ** 2 for down, right in corners])
    row, column = (torch.arange(-1, count + 1).clamp(0, count - 1) for count in (rows, columns))
    grid = (row[:, None] * columns + column).int()
    indices = torch.stack([grid[down : down + rows + 1, right : right + columns + 1] for down, right in corners])
    return (
        (0.02 * squares).repeat(1, 1, columns + 1)[:, None].to(device),
        indices.repeat_interleave(CELL_PX, 2)[:, :, None].to(device),
    )
