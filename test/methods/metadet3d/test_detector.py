"""Meta-Det3D through the public interface, with few points and random weights."""

import numpy as np
import pytest
import torch

from fewshot3d_core import NONE, FewShot3D, Frame
from fewshot3d_core.datasets.dataset import Dataset
from fewshot3d_core.datasets.scene import LabeledBox, Scene
from fewshot3d_core.geometry.gravity import compute_gravity_alignment
from fewshot3d_core.geometry.transforms import build_yaw_rotation
from fewshot3d_core.methods.common.pointnet_layers import LevelSettings
from fewshot3d_core.methods.metadet3d.detector import GuidedSettings
from fewshot3d_core.methods.metadet3d.encoder import PointNetSettings
from fewshot3d_core.methods.metadet3d.method import MetaDet3DConfig
from fewshot3d_core.methods.support import SupportExample
from fewshot3d_core.network import Network
from fewshot3d_core.simulation.demo_scene import render_demo
from fewshot3d_core.training.metadet3d.box_dataset import BoxScene, ObjectCropPool

LEVEL = LevelSettings(centers=32, radius_m=0.3, neighbours=8, widths=(16, 16))
DETECTOR = GuidedSettings(width=16, clusters=LEVEL.model_copy(update={"centers": 8}))


@pytest.fixture(scope="module")
def view():
    return render_demo(0, 80, 60)


@pytest.fixture
def model(view):
    torch.manual_seed(0)
    encoder = PointNetSettings(points=500, levels=(LEVEL,) * 3, width=16)
    model = FewShot3D(Network(MetaDet3DConfig(encoder=encoder, detector=DETECTOR, min_score=0.2)), device="cpu")
    model.add_support("mug", view.frame, box=view.box("mug"))
    return model


def get_detection_array(result, name="mug", transform=None):
    detections = [detection for detection in result.detections if detection.name == name]
    assert detections
    return np.array(
        [
            [detection.score, *detection.box.transformed(np.eye(4) if transform is None else transform).corners().flat]
            for detection in detections
        ]
    )


def test_the_same_frame_gives_the_same_result(model, view):
    assert np.array_equal(get_detection_array(model(view.frame, 0)), get_detection_array(model(view.frame, 0)))


def test_labels_do_not_depend_on_min_score(model, view):
    all_boxes, no_boxes = model(view.frame, 0), model(view.frame, 1)
    assert all_boxes.detections and not no_boxes.detections
    assert (all_boxes.labels != NONE).any() and (no_boxes.instances == NONE).all()
    assert np.array_equal(all_boxes.labels, no_boxes.labels)
    assert np.array_equal(all_boxes.confidence, no_boxes.confidence)


def test_the_heading_and_origin_of_the_map_do_not_change_the_result(model, view):
    map_transform = np.eye(4)
    map_transform[:3, :3], map_transform[:3, 3] = build_yaw_rotation(2.0), [30, -12, 1]
    result = model(view.frame.with_pose(map_transform @ view.frame.pose), 0)
    np.testing.assert_allclose(
        get_detection_array(result), get_detection_array(model(view.frame, 0), transform=map_transform), atol=1e-3
    )


def test_other_classes_and_negative_examples_do_not_affect_a_class(model, view):
    before = get_detection_array(model(view.frame, 0))
    model.add_support("book", view.frame, box=view.box("book"))
    model.add_support("mug", view.frame, box=view.box("can"), negative=True)
    np.testing.assert_allclose(get_detection_array(model(view.frame, 0)), before, atol=1e-4)


def test_boxes_start_from_the_mean_size_of_the_examples(model, view):
    for parameter in model.network.detector.head.output.parameters():
        torch.nn.init.zeros_(parameter)
    model.add_support("mug", view.frame, box=view.box("cereal box"))
    sizes = [[*sorted(box.size[:2], reverse=True), box.size[2]] for box in map(view.box, ("mug", "cereal box"))]
    np.testing.assert_allclose(model(view.frame, 0).detections[0].box.size, np.mean(sizes, 0), rtol=1e-5)


@pytest.mark.parametrize(
    "points", [np.ones((40, 3)), np.linspace(1, 2, 40)[:, None] * [1, 0, 0]], ids=["point", "line"]
)
def test_a_degenerate_cloud_gives_finite_boxes(model, points):
    assert np.isfinite(get_detection_array(model(Frame.from_points(points, pose=np.eye(4)), 0))).all()


def test_distant_outliers_do_not_change_the_result(model, view):
    xyz = view.frame.posed_xyz()[view.frame.valid]
    results = []
    for distance_m in (1e4, 1e7, 1e30, np.nan):
        xyz[:100] = distance_m
        results.append(get_detection_array(model(Frame.from_points(xyz, pose=np.eye(4)), 0)))
    assert np.abs(results[0]).max() < 5
    assert np.array_equal(results[0], results[1]) and np.array_equal(results[2], results[3])


@pytest.mark.parametrize("votes, proposals", [(True, True), (True, False), (False, True)])
def test_reweighting_applies_only_where_it_is_enabled(votes, proposals):
    torch.manual_seed(0)
    detector = DETECTOR.model_copy(update={"reweight_votes": votes, "reweight_proposals": proposals}).build().eval()
    arguments = torch.rand(1, 20, 3), torch.rand(1, 20, 16), 2 * torch.rand(1, 2, 16), torch.ones(1, 2, 3)
    captured = []
    detector.clustering.register_forward_hook(lambda _, __, output: captured.append(output[1]))
    detector.head.register_forward_pre_hook(lambda _, inputs: captured.append(inputs[1]))
    detector_output = detector(*arguments)
    assert torch.allclose(*detector_output.votes) != votes
    assert torch.equal(*captured) != proposals


@torch.no_grad()
def test_training_and_inference_give_the_networks_the_same_input(view):
    torch.manual_seed(0)
    settings = PointNetSettings(points=80 * 60, levels=(LEVEL,) * 3, width=16)
    encoder, box, alignment = settings.build().eval(), view.box("mug"), compute_gravity_alignment(view.frame)
    scene = Scene.from_frame("demo", view.frame, boxes=(LabeledBox(0, box),))
    frame = view.frame.with_pose(alignment)

    _, features = encoder(torch.from_numpy(BoxScene.from_scene(scene, settings.points, True).xyz)[None])
    torch.testing.assert_close(encoder.encode(frame).features, features[0], atol=1e-4, rtol=0)

    dataset = Dataset(("mug",), ("mug",), (), ("demo",), "train", lambda _: scene)
    [crop] = ObjectCropPool(dataset, [0], 1, 0, settings).crops[0]
    vector = encoder.compute_reweighting_vectors(
        torch.tensor(np.resize(crop.xyz, (1, 256, 3))), torch.tensor(crop.size)[None]
    )
    example = SupportExample(frame, view.mask("mug"), box.transformed(alignment @ np.linalg.inv(view.frame.pose)))
    torch.testing.assert_close(encoder.encode_support(example), vector[0], atol=1e-5, rtol=0)
