import torch

from fewshot3d_core.methods.common import pointnet_layers
from fewshot3d_core.methods.common.pointnet_layers import LevelSettings, SetAbstraction, interpolate_features, max_pool


def test_a_set_abstraction_is_an_mlp_of_offsets_and_features_with_a_maximum_over_each_ball(monkeypatch):
    monkeypatch.setattr(pointnet_layers, "CPU_CHUNK_ROWS", 200)
    torch.manual_seed(0)
    layer = SetAbstraction(5, LevelSettings(centers=7, radius_m=0.4, neighbours=50, widths=(8, 8, 16))).eval()
    xyz, features = torch.rand(50, 3), torch.randn(50, 5)
    weight = torch.cat([layer.offset_projection.weight, layer.feature_projection.weight], 1)
    expected = []
    for center in xyz[:7]:
        rows = torch.cat([(xyz - center) / 0.4, features], 1)[(xyz - center).norm(dim=1) < 0.4]
        expected.append(layer.after_pool(layer.before_pool(rows @ weight.T)).amax(0))
    torch.testing.assert_close(layer.downsample(xyz[None], features[None])[1][0], torch.stack(expected))


def test_pooling_for_training_has_the_values_and_gradients_of_a_maximum():
    features, weights = torch.randn(2, 3, 4, 5, requires_grad=True), torch.randn(2, 3, 5)
    pooled, expected = max_pool(features), features.amax(2)
    assert torch.equal(pooled, expected)
    assert torch.equal(*(torch.autograd.grad(values, features, weights)[0] for values in (pooled, expected)))


def test_interpolation_weights_the_three_nearest_by_inverse_distance():
    coarse = torch.tensor([[[1.0, 0, 0], [0, 2, 0], [0, 0, -4], [9, 9, 9]]])
    values = torch.tensor([[[7.0], [14], [28], [1000]]])
    actual = interpolate_features(torch.tensor([[[0.0, 0, 0], [0, 2, 0]]]), coarse, values)
    torch.testing.assert_close(actual[0, :, 0], torch.tensor([12.0, 14.0]), atol=0.02, rtol=0)
