import pytest
import torch

from fewshot3d_core.methods.attmpti.dgcnn import EdgeConv
from fewshot3d_core.methods.attmpti.encoder import AttMptiEncoderSettings


def compute_reference_edge_conv(layer, x):
    """Apply both layers to every edge, as in figure 4."""
    indices_by_cloud = torch.cdist(x, x).topk(layer.neighbor_count, largest=False).indices
    neighbors = torch.stack([cloud[indices] for cloud, indices in zip(x, indices_by_cloud, strict=True)])
    edges = torch.cat([neighbors - x[:, :, None], x[:, :, None].expand_as(neighbors)], -1).flatten(0, 2)
    for sublayer in (layer.first, layer.second):
        edges = torch.nn.functional.leaky_relu(sublayer.norm(sublayer.linear(edges)), 0.2)
    return edges.unflatten(0, indices_by_cloud.shape).amax(2)


@pytest.mark.parametrize("training", [True, False])
def test_edge_conv_equals_its_definition_in_value_and_gradient(training):
    torch.manual_seed(0)
    layer, x = (
        EdgeConv(5, 8, neighbor_count=4).double().train(training),
        torch.randn(2, 30, 5).double().requires_grad_(),
    )
    for norm in (layer.first.norm, layer.second.norm):
        for values in (norm.weight, norm.bias, norm.running_mean):
            values.data.normal_()
    actual, expected = layer(x), compute_reference_edge_conv(layer, x)
    torch.testing.assert_close(actual, expected)
    inputs = [x, *layer.parameters()]
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), inputs) for y in (actual, expected)))
    with torch.no_grad():
        torch.testing.assert_close(layer(x), expected)


@pytest.mark.parametrize(
    ("settings", "width"),
    [({}, 192), ({"attention": False}, 192), ({"levels": ["metric"]}, 64), ({"levels": ["context"]}, 448)],
)
def test_embedding_has_the_published_width(settings, width):
    encoder = AttMptiEncoderSettings(**settings).build().eval()
    assert encoder(torch.rand(2, 30, 9)).shape == (2, 30, width)
