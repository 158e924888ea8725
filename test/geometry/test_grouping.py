import pytest
import torch

from fewshot3d_core.geometry import grouping
from fewshot3d_core.geometry.grouping import ball_query, gather_points


@pytest.mark.parametrize("radius, k, offset", [(0.01, 4, 0), (0.3, 8, 0), (0.3, 8, 500), (5.0, 8, 0), (5.0, 150, 0)])
def test_a_ball_contains_its_first_points_padded_with_its_center(monkeypatch, radius, k, offset):
    monkeypatch.setattr(grouping, "CPU_CHUNK", 600)
    generator = torch.Generator().manual_seed(0)
    points = torch.rand(2, 100, 3, generator=generator) + offset
    centers = torch.randint(100, (2, 10), generator=generator)
    with torch.autocast("cpu", torch.bfloat16):
        indices = ball_query(points, centers, radius, k)
    for cloud, cloud_centers, balls in zip(points, centers.tolist(), indices.tolist(), strict=True):
        for center, ball in zip(cloud_centers, balls, strict=True):
            inside = ((cloud - cloud[center]).norm(dim=1) < radius).nonzero()[:, 0].tolist()
            assert ball == (inside + [center] * k)[:k]


def test_each_cloud_is_gathered_from_its_own_rows():
    values = torch.arange(6.0).view(2, 3, 1)
    assert gather_points(values, torch.tensor([[[2, 0]], [[1, 1]]]))[..., 0].tolist() == [[[2, 0]], [[4, 4]]]
