import pytest
import torch

from fewshot3d_core import FewShot3D
from fewshot3d_core.methods.attmpti.baselines import FineTuningSettings, ProtoNetSettings
from fewshot3d_core.methods.attmpti.graph import build_affinity_graph
from fewshot3d_core.methods.attmpti.mpti import MptiSettings
from fewshot3d_core.methods.common.features import PointFeatures, SupportFeatures
from fewshot3d_core.methods.common.prototypes import compute_multi_prototypes
from fewshot3d_core.methods.support import SupportSet
from fewshot3d_core.simulation.demo_scene import render_demo

SEGMENTERS = [MptiSettings(prototypes=5, neighbours=10), ProtoNetSettings(), FineTuningSettings(steps=30)]


def test_prototypes_are_the_means_around_farthest_point_seeds():
    features = torch.tensor([[0.0], [1], [10], [12], [5.5]])
    assert compute_multi_prototypes(features, 3).flatten().tolist() == [0.5, 11, 5.5]
    assert compute_multi_prototypes(torch.ones(9, 2), 3).tolist() == [[1, 1]]


def test_inference_equals_the_dense_equations_in_value_and_gradient():
    torch.manual_seed(0)
    features = torch.randn(60, 4, dtype=torch.float64, requires_grad=True)
    sparse = MptiSettings(neighbours=7, sigma=2).build().fit_classifier([features[:5], features[5:10]])(features[10:])

    distances = (features[:, None] - features).square().sum(-1)
    is_neighbor = torch.zeros_like(distances).scatter(1, distances.argsort(1)[:, 1:8], 1)
    affinity = is_neighbor * (-distances / 8).exp()
    scale = (affinity + affinity.T).sum(1).rsqrt()
    system = torch.eye(60) - 0.99 * scale[:, None] * (affinity + affinity.T) * scale
    dense = torch.linalg.inv(system)[10:, :10].unflatten(1, (2, 5)).sum(2)

    torch.testing.assert_close(sparse, dense, atol=1e-3, rtol=1e-3)
    gradients = [torch.autograd.grad(z.log_softmax(1)[:25, 0].sum(), features)[0] for z in (sparse, dense)]
    torch.testing.assert_close(*gradients, atol=2e-3, rtol=1e-3)


def test_duplicate_node_is_not_its_own_neighbor():
    neighbors, weights = build_affinity_graph(torch.ones(6, 3), 3, 1.0)
    assert (neighbors != torch.arange(6)[:, None]).all()
    assert (weights == 1).all()


def sample_cluster(index, count=20):
    return 2 * torch.eye(5)[index] + 0.05 * torch.randn(count, 5)


def build_support(index, background_count=20):
    return SupportFeatures(sample_cluster(index), sample_cluster(0, background_count), torch.ones(3))


@pytest.mark.parametrize("settings", SEGMENTERS, ids=lambda settings: settings.kind)
@pytest.mark.parametrize("background_count", [20, 0])
def test_classes_are_segmented_and_negatives_are_background(settings, background_count):
    torch.manual_seed(0)
    features = torch.cat([sample_cluster(0, 200), *map(sample_cluster, range(1, 5))])
    support_set = SupportSet(
        [[build_support(1, background_count)], [build_support(2, background_count)]],
        [[build_support(3)], []],
        [build_support(4)],
    )
    with torch.inference_mode():
        probabilities = settings.build().fit(support_set)(PointFeatures(features[:, :3], features, torch.arange(280)))
    torch.testing.assert_close(probabilities.sum(1), torch.ones(280))
    labels = probabilities.argmax(1).tolist()
    assert labels[:240] == [0] * 200 + [1] * 20 + [2] * 20
    assert 1 not in labels[240:260]
    assert labels[260:] == [0] * 20


@pytest.mark.parametrize(("colored", "max_false_positive_rate"), [(True, 0.15), (False, 0.7)])
def test_preset_labels_an_object_in_another_view(colored, max_false_positive_rate):
    support, query = (render_demo(phase, width=96, height=72) for phase in (0.0, 0.05))
    model = FewShot3D.load("attmpti", device="cpu")
    model.add_support("cereal box", support.frame, mask=support.mask("cereal box"))
    result = model(query.frame if colored else query.frame.without_color())
    predicted, expected = result.labels == next(iter(result.class_names)), query.mask("cereal box")
    assert predicted[expected].mean() > 0.9
    assert predicted[~expected].mean() < max_false_positive_rate
