import pytest
import torch

from fewshot3d_core.geometry.neighbors import find_nearest_neighbors


@pytest.mark.parametrize(
    ("batch", "queries", "points", "channels", "k", "offset"),
    [
        (2, 50, 300, 3, 5, 0),
        (1, 20, 4, 3, 9, 0),
        (1, 0, 4, 3, 2, 0),
        (2, 700, 2048, 64, 20, 0),
        (1, 300, 1499, 192, 200, 0),
        (1, 100, 1001, 9, 1, 0),
        (1, 50, 300, 3, 5, 5000),
    ],
)
def test_nearest_agrees_with_a_full_sort(batch, queries, points, channels, k, offset):
    torch.manual_seed(0)
    asked, cloud = torch.randn(batch, queries, channels) + offset, torch.randn(batch, points, channels) + offset
    with torch.autocast("cpu"):
        distances, indices = find_nearest_neighbors(asked, cloud, k)
    exact = torch.cdist(asked.double(), cloud.double()).square().float()
    torch.testing.assert_close(distances, exact.sort().values[..., :k], atol=1e-3, rtol=1e-4)
    torch.testing.assert_close(distances, exact.gather(2, indices), atol=1e-3, rtol=1e-4)
