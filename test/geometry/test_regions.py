import pytest
import torch

from fewshot3d_core.geometry.point_grid import PointGrid
from fewshot3d_core.geometry.regions import Regions

ROWS, COLUMNS, STEP_M = 20, 30, 0.01


def make_wall(hole=None):
    """Upright, 1 m ahead."""
    z, x = torch.meshgrid(-STEP_M * torch.arange(ROWS), STEP_M * torch.arange(COLUMNS), indexing="ij")
    depth = torch.ones(ROWS, COLUMNS)
    if hole is not None:
        depth[hole] = 0
    return PointGrid(torch.stack([x, torch.ones_like(x), z]), depth, torch.zeros(3, ROWS, COLUMNS), None)


def make_enclosing_costs():
    """Costs that close off rows 4 to 9 of columns 5 to 24."""
    costs = torch.zeros(2, ROWS, COLUMNS)
    costs[0, 4:10, [4, 24]] = costs[1, [3, 9], 5:25] = 50
    inside = torch.zeros(ROWS, COLUMNS, dtype=torch.bool)
    inside[4:10, 5:25] = True
    return costs, inside.flatten()


def test_a_mean_fills_a_region_and_does_not_leave_it():
    costs, inside = make_enclosing_costs()
    values = torch.zeros(ROWS, COLUMNS)
    values[4:10, 5:15] = 1
    [mean] = Regions(make_wall(), costs).mean(values.view(1, -1))
    assert mean[inside] == pytest.approx(0.5, abs=0.02)
    assert mean[~inside].max() < 1e-4


def test_holes_have_zero_weight():
    values = torch.ones(ROWS, COLUMNS)
    values[:5] = 100
    [mean] = Regions(make_wall(hole=slice(5)), torch.zeros(2, ROWS, COLUMNS)).mean(values.view(1, -1))
    assert mean == pytest.approx(1, abs=1e-4)


def test_a_region_has_the_expected_center_and_size():
    costs, inside = make_enclosing_costs()
    regions = Regions(make_wall(), costs)
    assert (regions.centers[:, inside].T - torch.tensor([0.145, 1, -0.065])).abs().max() < 0.003
    height, length, breadth, _ = regions.shapes[:, inside].mean(1).exp().tolist()
    assert (height, length, breadth) == pytest.approx((0.06, (0.2**2 + 0.06**2) ** 0.5, 0.06), rel=0.06)
