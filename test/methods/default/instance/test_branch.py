"""The instance branch through the public interface, on the generated tabletop."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from fewshot3d_core import NONE, Box, FewShot3D, Frame
from fewshot3d_core.evaluation.overlap import compute_box_iou
from fewshot3d_core.methods.default.category.branch import CategoryBranch
from fewshot3d_core.methods.default.instance.assignment import BOX_TOLERANCE_M, BOX_TOLERANCE_PER_M
from fewshot3d_core.methods.default.instance.branch import InstanceBranch


@pytest.fixture(scope="module")
def loaded_model():
    return FewShot3D.load(device="cpu")


@pytest.fixture
def model(loaded_model):
    yield loaded_model
    for support in loaded_model.list_supports()[::-1]:
        loaded_model.remove_support(support.id)


def teach_objects(model, view, names=None):
    for name in names or view.names:
        model.add_support(name, view.frame, mask=view.mask(name))


def get_scores(result, name):
    return [detection.score for detection in result.detections if detection.name == name]


def fail_call(*_):
    raise AssertionError("this branch must not run")


def test_every_taught_object_is_found_once_in_a_tight_box_that_holds_its_points(model, taught_view, later_view):
    teach_objects(model, taught_view)
    result = model(later_view.frame)
    assert sorted(detection.name for detection in result.detections) == sorted(later_view.names)
    for index, detection in enumerate(result.detections):
        mask, expected = result.instances == index, later_view.mask(detection.name)
        assert (mask & expected).sum() / (mask | expected).sum() > 0.7
        assert (result.labels[mask] == detection.label).all()
        assert compute_box_iou(detection.box, later_view.box(detection.name)) > 0.5
        margin_m = BOX_TOLERANCE_M + BOX_TOLERANCE_PER_M * later_view.frame.depth[mask].max() * 1.2
        assert detection.box.contains(later_view.frame.posed_xyz()[mask], margin_m).all()


def test_small_objects_never_run_the_category_branch_and_the_reverse(model, taught_view, later_view, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(CategoryBranch, "encode_support", fail_call)
        patch.setattr(CategoryBranch, "predict", fail_call)
        teach_objects(model, taught_view, ["mug"])
        assert get_scores(model(later_view.frame), "mug")
    model.configure_class("mug", match="category")
    monkeypatch.setattr(InstanceBranch, "predict", fail_call)
    assert get_scores(model(later_view.frame), "mug")


def test_partial_views_do_not_make_a_large_class_an_instance(model, taught_view):
    for length_m in (0.3, 0.3, 0.3, 0.6, 0.6):
        box = Box(taught_view.box("cereal box").center, (0.2, 0.08, length_m), taught_view.box("cereal box").yaw)
        model.add_support("cabinet", taught_view.frame, box=box)
    assert model.get_fitted(True).state.instance is None


def test_a_score_does_not_depend_on_the_other_classes(model, taught_view, later_view):
    teach_objects(model, taught_view, ["mug"])
    alone = max(get_scores(model(later_view.frame), "mug"))
    teach_objects(model, taught_view, [name for name in taught_view.names if name != "mug"])
    assert max(get_scores(model(later_view.frame), "mug")) == pytest.approx(alone, abs=1e-4)


def test_no_other_object_takes_the_name_of_one_that_is_absent(model, taught_view, later_view):
    teach_objects(model, taught_view, ["mug"])
    result = model(later_view.frame.mask_points(~later_view.mask("mug")))
    assert not result.detections and (result.labels == NONE).all()


@pytest.mark.parametrize("negative_name", ["mug", ""])
def test_a_negative_lowers_the_score_of_its_own_object_alone(model, taught_view, later_view, negative_name):
    teach_objects(model, taught_view, ["mug", "ball"])
    before = model(later_view.frame)
    model.add_support(negative_name, later_view.frame, mask=later_view.mask("mug"), negative=True)
    after = model(later_view.frame)
    assert get_scores(before, "mug") and not get_scores(after, "mug")
    assert get_scores(after, "ball") == pytest.approx(get_scores(before, "ball"), abs=0.01)


def test_an_object_with_a_class_in_each_branch_gets_one_detection(model, taught_view, later_view):
    for name in ("this box", "any box"):
        model.add_support(name, taught_view.frame, mask=taught_view.mask("cereal box"))
    model.configure_class("any box", match="category")
    result, center = model(later_view.frame), later_view.box("cereal box").center
    assert [one.name for one in result.detections if np.linalg.norm(one.box.center - center) < 0.06] == ["this box"]


def test_an_object_that_is_tilted_against_gravity_gets_a_tilted_box(model, taught_view, later_view):
    teach_objects(model, taught_view, ["cereal box"])
    tilt = np.eye(4)
    tilt[:3, :3] = Rotation.from_rotvec([0.35, 0.35, 0]).as_matrix()
    (detection,) = model(later_view.frame.apply_transform(tilt)).detections
    expected = later_view.box("cereal box").transformed(tilt)
    assert np.abs(detection.box.rotation.T @ expected.rotation).max(1).min() > np.cos(np.radians(10))
    assert compute_box_iou(detection.box, expected) > 0.6


@pytest.mark.parametrize(("is_cloud", "has_color"), [(True, True), (True, False), (False, False)])
def test_clouds_and_frames_without_color_are_matched(model, taught_view, later_view, is_cloud, has_color):
    teach_objects(model, taught_view)
    frame = later_view.frame if has_color else later_view.frame.without_color()
    if is_cloud:
        order = np.random.default_rng(0).permutation(np.flatnonzero(frame.valid))
        color = frame.color.reshape(-1, 3)[order] if has_color else None
        frame = Frame.from_points(frame.xyz.reshape(-1, 3)[order], color, frame.pose)
    found = [one for one in model(frame).detections if compute_box_iou(one.box, later_view.box(one.name)) > 0.4]
    assert len(found) >= len(later_view.names) - (not has_color)


def test_a_cut_out_is_found_in_itself_at_its_own_size(model, taught_view):
    frame, mask = taught_view.frame, taught_view.mask("cereal box")
    cut_out = Frame.from_points(frame.xyz[mask], frame.color[mask], frame.pose)
    model.add_support("cereal box", cut_out, mask=np.ones(mask.sum(), bool))
    (detection,) = model(cut_out).detections
    assert compute_box_iou(detection.box, taught_view.box("cereal box")) > 0.6


def test_a_taught_box_extends_the_detection_of_a_partly_hidden_object(model, taught_view):
    box, mask, heights_m = taught_view.box("cereal box"), taught_view.mask("cereal box"), []
    frame = taught_view.frame.mask_points(~(mask & (taught_view.frame.posed_xyz()[..., 2] < box.center[2] - 0.07)))
    for prompt in ({"mask": mask}, {"box": box}):
        model.add_support("cereal box", frame, **prompt)
        heights_m.append(model(frame).detections[0].box.size[2])
        model.remove_class("cereal box")
    assert heights_m[0] + 0.005 < heights_m[1] < box.size[2] + 0.02


def test_a_mask_between_the_sampled_cells_is_still_an_example(model, taught_view):
    """A stored example that cannot be encoded would make its whole bank unreadable."""
    mask, keep = np.zeros(taught_view.frame.shape, bool), np.ones(taught_view.frame.shape, bool)
    mask[402:405, 302:325] = True
    keep[390:420, 290:340] = False
    model.add_support("sliver", taught_view.frame.mask_points(keep | mask), mask=mask)
    assert list(model.class_names.values()) == ["sliver"]


def test_a_click_selects_the_whole_object(model, taught_view):
    expected = taught_view.mask("mug")
    selection = model.select(taught_view.frame, point=taught_view.frame.posed_xyz()[expected][expected.sum() // 2])
    assert (selection.mask & expected).sum() / (selection.mask | expected).sum() > 0.8
    assert compute_box_iou(selection.box, taught_view.box("mug")) > 0.5


@pytest.mark.parametrize("shape", [(480, 640), (7, 9), (4, 900), (900, 4)])
def test_a_bare_plane_of_any_shape_gives_no_detection(model, taught_view, shape):
    teach_objects(model, taught_view, ["mug"])
    intrinsics = [[600, 0, shape[1] / 2], [0, 600, shape[0] / 2], [0, 0, 1]]
    color = np.random.default_rng(0).integers(100, 110, (*shape, 3), np.uint8)
    assert not model(Frame.from_depth(np.ones(shape), intrinsics, color)).detections
