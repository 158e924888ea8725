"""The preset attmpti-dino."""

import numpy as np
import pytest
import torch

from fewshot3d_core import NONE, FewShot3D, Frame
from fewshot3d_core.datasets.dataset import Dataset
from fewshot3d_core.datasets.scene import Scene
from fewshot3d_core.methods.attmpti.dino.method import DinoMptiConfig
from fewshot3d_core.methods.attmpti.dino.segmenter import DinoSegmenter, DinoSegmenterSettings
from fewshot3d_core.methods.common.features import SupportFeatures
from fewshot3d_core.methods.support import SupportSet
from fewshot3d_core.network import Network
from fewshot3d_core.simulation.demo_scene import render_demo
from fewshot3d_core.training.attmpti.background_pool import collect_base_features, fit_background_pools

CLASS_NAME = "cereal box"


@pytest.fixture(scope="module")
def views():
    return [render_demo(phase, width=320, height=240) for phase in (0.0, 0.05)]


def sample_features(cluster_index, count=20):
    return torch.nn.functional.normalize(torch.eye(384)[cluster_index] + 0.01 * torch.randn(count, 384), dim=1)


def build_support(cluster_index, background_clusters=()):
    background = torch.cat([torch.zeros(0, 384), *map(sample_features, background_clusters)])
    return SupportFeatures(sample_features(cluster_index), background, torch.ones(3))


def classify_clusters(support_set, pool_clusters):
    """Return the set of labels in each of the clusters 0 to 3."""
    segmenter = DinoSegmenter(DinoSegmenterSettings(color_pool_size=60 * len(pool_clusters)))
    segmenter.color_pool.copy_(torch.cat([sample_features(index, 60) for index in pool_clusters]))
    probabilities = segmenter.fit(support_set)(torch.cat([sample_features(index) for index in range(4)]))
    torch.testing.assert_close(probabilities.sum(1), torch.ones(80))
    return [set(labels.tolist()) for labels in probabilities.argmax(1).split(20)]


@pytest.mark.parametrize(("background_clusters", "pool_clusters"), [([3], [0]), ([1, 1, 2, 3], [0]), ([], [0, 1, 3])])
def test_background_prototypes_of_a_taught_class_are_dropped(background_clusters, pool_clusters):
    torch.manual_seed(0)
    support_set = SupportSet([[build_support(1, background_clusters)], [build_support(2)]], [[], []])
    assert classify_clusters(support_set, pool_clusters) == [{0}, {1}, {2}, {0}]


def test_negative_examples_are_background():
    torch.manual_seed(0)
    support_set = SupportSet([[build_support(1)]], [[build_support(2)]], [build_support(3)])
    assert classify_clusters(support_set, [0]) == [{0}, {1}, {0}, {0}]


@pytest.mark.parametrize(
    ("support_has_color", "query_kind", "min_iou"),
    [(True, "depth", 0.4), (True, "cloud", 0.4), (True, "no color", 0.3), (False, "depth", 0.3)],
)
def test_preset_segments_and_detects_an_object_in_another_view(views, support_has_color, query_kind, min_iou):
    support, query = views
    model = FewShot3D.load("attmpti-dino", device="cpu")
    frame = support.frame if support_has_color else support.frame.without_color()
    model.add_support(CLASS_NAME, frame, mask=support.mask(CLASS_NAME))
    frame = query.frame.without_color() if query_kind == "no color" else query.frame
    if query_kind == "cloud":
        frame = Frame.from_points(frame.xyz.reshape(-1, 3), color=frame.color.reshape(-1, 3), pose=frame.pose)
    result = model(frame, min_score=0.05)
    predicted, expected = result.labels.ravel() != NONE, query.mask(CLASS_NAME).ravel()
    assert (predicted & expected).sum() / (predicted | expected).sum() > min_iou
    assert predicted[expected].mean() > 0.9
    assert result.detections[0].box.contains(query.box(CLASS_NAME).center[None], 0.02).all()


def test_pools_use_only_patches_of_base_classes(views):
    view = views[0]
    is_novel = np.indices(view.frame.shape)[1] < 160
    scene = Scene.from_frame("demo", view.frame, labels=is_novel.astype(int))
    dataset = Dataset(("base", "novel"), ("base",), ("novel",), ("demo",), "train", lambda _: scene)
    config = DinoMptiConfig(encoder={}, segmenter={"color_pool_size": 8, "normals_pool_size": 4})
    method = Network(config).method
    features = collect_base_features(method.encoder, dataset, 1, colored=True)
    base_half = method.encoder.extract_features(torch.tensor(view.frame.color))[:, 11:].flatten(0, 1)
    assert len(features) > 50 and ((features @ base_half.T).amax(1) > 0.9999).all()

    fit_background_pools(method, dataset)
    torch.testing.assert_close(method.encoder.feature_means[1], features.mean(0))
    for pool in (method.segmenter.color_pool, method.segmenter.normals_pool):
        torch.testing.assert_close(pool.float().norm(dim=1), torch.ones(len(pool)), atol=1e-2, rtol=0)
