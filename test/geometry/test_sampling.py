import numpy as np
import pytest
import torch

from fewshot3d_core.geometry.sampling import sample_farthest_points


def sample_by_brute_force(points, count):
    indices = [0]
    while len(indices) < count:
        indices.append(int(np.linalg.norm(points[:, None] - points[indices], axis=-1).min(1).argmax()))
    return indices


@pytest.mark.parametrize("width, offset", [(3, 0), (3, 1000), (64, 0)])
def test_each_point_is_the_farthest_from_those_before(width, offset):
    points = torch.randn(3, 200, width, generator=torch.Generator().manual_seed(0)) + offset
    assert sample_farthest_points(points, 30).tolist() == [
        sample_by_brute_force(cloud.double().numpy(), 30) for cloud in points
    ]


def test_mixed_precision_and_gradients_do_not_change_the_sample():
    points = torch.randn(2, 300, 3, generator=torch.Generator().manual_seed(0), requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        mixed = sample_farthest_points(points, 50)
    assert torch.equal(mixed, sample_farthest_points(points.detach(), 50))


def test_every_distinct_point_comes_before_a_repeat():
    points = torch.eye(3).repeat(4, 1)[None]
    assert sorted(sample_farthest_points(points, 8)[0, :3] % 3) == [0, 1, 2]
