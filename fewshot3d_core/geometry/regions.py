"""Soft regions of a point grid: the points reachable along rows and columns without crossing a boundary."""

import math

import torch
from torch import Tensor

from fewshot3d_core.geometry.point_grid import PointGrid

_MAX_LOG2_COST = 24.0
"""The cap on a path's cost in bits. Far smaller weights would be slow, as denormal floats."""
_STEP_COST = 0.004


class Regions:
    """Built from the `costs` [2, R, C] of steps right and down; exp(-cost) is the probability of no boundary."""

    def __init__(self, point_grid: PointGrid, costs: Tensor) -> None:
        self._weights = (point_grid.depth > 0).float()
        self._rows, self._columns = _compute_line_weights(costs[0]), _compute_line_weights(costs[1].T)
        sums = self._sum(torch.cat([self._weights[None], point_grid.xyz, _compute_products(point_grid.xyz)]))
        self._weight_sums = sums[0] + 1e-6
        self.centers = sums[1:4] / self._weight_sums
        """[3, M]"""
        self.shapes = _compute_shapes(
            point_grid, self._weight_sums, sums[4:] / self._weight_sums - _compute_products(self.centers)
        )
        """[4, M] logarithms of metres: a region's height, length, breadth, and the root of its area.

        The last three stay the same when an object is laid on its side.
        """

    def mean(self, values: Tensor) -> Tensor:
        """For each point, the mean [K, M] of values [K, M] over its region."""
        return self._sum(values.reshape(-1, *self._weights.shape)) / self._weight_sums

    def _sum(self, values: Tensor) -> Tensor:
        """Sum `values` [K, R, C] into [K, M], weighted over both L-shaped paths between each two points."""

        def transpose_lines(lines: Tensor) -> Tensor:
            return lines.transpose(0, 2).contiguous()

        rows = (values * self._weights).transpose(0, 1)
        across_first, down_first = (
            transpose_lines(rows @ self._rows) @ self._columns,
            transpose_lines(rows) @ self._columns,
        )
        return (transpose_lines(down_first) @ self._rows + across_first.transpose(0, 2)).transpose(0, 1).flatten(1)


def compute_path_costs(costs: Tensor) -> Tensor:
    """Return the exclusive cumulative sum of step `costs` [..., N]."""
    return costs.cumsum(-1) - costs


def _compute_shapes(point_grid: PointGrid, weight_sums: Tensor, covariances: Tensor) -> Tensor:
    point_area = 1e-4 * point_grid.depth.flatten().square()
    xx, yy, zz, *_ = squares = 12 * covariances
    trace = (xx + yy + zz).relu() + point_area + 1e-6
    minors = xx * yy + yy * zz + zz * xx - squares[3:].square().sum(0)
    return (torch.stack([zz, trace, minors / trace, weight_sums * point_area]).relu() + point_area + 1e-6).log() / 2


def _compute_products(xyz: Tensor) -> Tensor:
    """[6, ...] the squares of [3, ...], and the products of each two."""
    return torch.cat([xyz * xyz, xyz * xyz.roll(1, 0)])


def _compute_line_weights(costs: Tensor) -> Tensor:
    """The weights [L, N, N] between the points of each of L lines."""
    along = compute_path_costs((costs + _STEP_COST) / math.log(2)).contiguous()
    return (along[:, :, None] - along[:, None]).copysign_(-1).clamp_(min=-_MAX_LOG2_COST).exp2_()
