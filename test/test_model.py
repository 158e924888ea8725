import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from fewshot3d_core import NONE, Box, FewShot3D, Frame
from fewshot3d_core.drawing import draw_result, get_label_color
from fewshot3d_core.geometry.overlap import compute_upright_iou
from fewshot3d_core.geometry.transforms import transform_points
from fewshot3d_core.methods.support import SupportExample
from fewshot3d_core.network import Network
from fewshot3d_core.simulation.demo_objects import DEMO_OBJECTS
from fewshot3d_core.simulation.demo_scene import render_demo

NAMES = ["ball", "cereal box", "mug"]
OBJECTS = {demo_object.name: demo_object for demo_object in DEMO_OBJECTS}


def teach_model(view, names=NAMES):
    model = FewShot3D.load()
    for name in names:
        model.add_support(name, view.frame, mask=view.mask(name))
    return model


@pytest.fixture(scope="module")
def model(taught_view):
    return teach_model(taught_view)


def get_detected_names(result):
    return sorted(detection.name for detection in result.detections)


def build_transform(degrees, shift=(0, 0, 0)):
    transform = np.eye(4)
    transform[:3, :3], transform[:3, 3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix(), shift
    return transform


def test_taught_objects_get_a_box_labels_and_an_instance_each(model, later_view):
    result = model(later_view.frame)
    assert get_detected_names(result) == NAMES
    assert result.labels.dtype == result.instances.dtype == np.uint16
    for index, detection in enumerate(result.detections):
        assert result.class_names[detection.label] == detection.name
        assert compute_upright_iou(detection.box, later_view.box(detection.name)) > 0.4
        predicted, expected = result.instances == index, later_view.mask(detection.name)
        assert (predicted & expected).sum() / (predicted | expected).sum() > 0.6
        assert (result.labels[predicted] == detection.label).all()
    assert ((result.confidence > 0) == (result.labels != NONE)).all()


def convert_to_cloud(frame, transform=None, shuffled=True):
    """Return the frame's points under `transform`, with a pose that undoes it."""
    transform = np.eye(4) if transform is None else transform
    xyz, color = transform_points(transform, frame.xyz), frame.color
    if shuffled:
        order = np.random.default_rng(0).permutation(np.flatnonzero(frame.valid))
        xyz, color = xyz.reshape(-1, 3)[order], color.reshape(-1, 3)[order]
    return Frame.from_points(xyz, color, frame.pose @ np.linalg.inv(transform))


def roll_camera(frame):
    (fx, _, cx), (_, fy, cy) = frame.intrinsics[:2]
    intrinsics = [[fy, 0, cy], [0, fx, frame.shape[1] - 1 - cx], [0, 0, 1]]
    return Frame.from_depth(
        np.rot90(frame.depth), intrinsics, np.rot90(frame.color), frame.pose @ build_transform([0, 0, 90])
    )


def halve_resolution(frame):
    intrinsics = np.diag([0.5, 0.5, 1]) @ frame.intrinsics
    return Frame.from_depth(frame.depth[::2, ::2], intrinsics, frame.color[::2, ::2], frame.pose)


def convert_to_body_frame(frame):
    rotation = frame.pose.copy()
    rotation[:3, 3] = 0
    return convert_to_cloud(frame, rotation)


INPUT_FORMS = {
    "depth image": lambda frame: frame,
    "half the size": halve_resolution,
    "organised cloud": lambda frame: convert_to_cloud(frame, shuffled=False),
    "shuffled cloud": convert_to_cloud,
    "cloud in a level body frame": convert_to_body_frame,
    "cloud in the world's frame": lambda frame: convert_to_cloud(
        frame, build_transform([0, 0, 0], [0, 0.9, 0]) @ frame.pose
    ),
}


@pytest.mark.parametrize("posed", [True, False], ids=["pose", "no pose"])
@pytest.mark.parametrize("form", INPUT_FORMS)
def test_every_form_of_input_gives_the_same_upright_boxes(model, later_view, form, posed):
    frame = INPUT_FORMS[form](later_view.frame)
    result = model(frame if posed else frame.with_pose(None))
    assert get_detected_names(result) == NAMES
    assert result.labels.shape == frame.shape
    for detection in result.detections:
        box = detection.box if posed else detection.box.transformed(frame.pose)
        assert box.rotation[2, 2] > 0.995
        assert compute_upright_iou(box, later_view.box(detection.name)) > 0.3


def test_a_camera_on_its_side_gives_the_same_boxes(model, later_view):
    result = model(roll_camera(later_view.frame))
    assert get_detected_names(result) == NAMES
    assert all(
        compute_upright_iou(detection.box, later_view.box(detection.name)) > 0.3 for detection in result.detections
    )


def test_a_map_far_from_its_origin_changes_only_the_boxes_frame(model, later_view):
    transform = build_transform([0, 0, 130], [4e5, -5e6, 30])
    near, far = model(later_view.frame), model(later_view.frame.with_pose(transform @ later_view.frame.pose))
    assert np.array_equal(near.labels, far.labels)
    for a, b in zip(near.detections, far.detections, strict=True):
        assert b.box.corners() == pytest.approx(a.box.transformed(transform).corners(), abs=1e-4, rel=0)


def test_a_class_taught_with_color_is_found_without(taught_view, later_view):
    best = teach_model(taught_view, ["ball"])(later_view.frame.without_color()).detections[0]
    assert compute_upright_iou(best.box, later_view.box("ball")) > 0.25


def test_a_cut_out_object_teaches(taught_view, later_view):
    mask, model = taught_view.mask("cereal box"), FewShot3D.load()
    cloud = Frame.from_points(taught_view.frame.xyz[mask], taught_view.frame.color[mask])
    model.add_support("cereal box", cloud, mask=cloud.valid)
    assert compute_upright_iou(model(later_view.frame).detections[0].box, later_view.box("cereal box")) > 0.3


def test_untaught_objects_get_no_box(model):
    assert model(render_demo(0.15, objects=[OBJECTS["book"], OBJECTS["can"]]).frame).detections == []


def test_two_of_a_class_get_a_box_each(model):
    duplicates = [replace(OBJECTS["ball"], position=(x, 0.0, 0.75)) for x in (-0.1, 0.1)]
    assert get_detected_names(model(render_demo(0.15, objects=duplicates).frame)) == ["ball", "ball"]


@pytest.mark.parametrize("negative_name", ["thing", ""])
def test_a_negative_example_removes_a_false_detection(taught_view, later_view, negative_name):
    model = FewShot3D.load()
    model.add_support("thing", taught_view.frame, mask=taught_view.mask("ball"))
    model.add_support("thing", taught_view.frame, mask=taught_view.mask("mug"))
    assert len(model(later_view.frame).detections) == 2
    negative = model.add_support(negative_name, later_view.frame, mask=later_view.mask("mug"), negative=True)
    (only,) = model(later_view.frame).detections
    assert compute_upright_iou(only.box, later_view.box("ball")) > 0.3
    model.remove_support(negative.id)
    assert len(model(later_view.frame).detections) == 2


def test_a_negative_of_one_class_is_still_detected_as_another(taught_view, later_view):
    model = teach_model(taught_view)
    model.add_support("ball", later_view.frame, mask=later_view.mask("mug"), negative=True)
    assert get_detected_names(model(later_view.frame)) == NAMES


def test_a_removed_class_is_absent_from_the_next_frame_and_other_labels_stay(taught_view, later_view):
    model = teach_model(taught_view)
    assert model.remove_class("ball") == 1
    result = model(later_view.frame)
    assert (get_detected_names(result), result.class_names) == (["cereal box", "mug"], {2: "cereal box", 3: "mug"})


def test_frames_run_while_another_thread_teaches(taught_view, later_view, tmp_path, monkeypatch):
    model = FewShot3D.load(bank=tmp_path / "a.bank")
    model.add_support("ball", taught_view.frame, mask=taught_view.mask("ball"))
    fit, fitting, resume = model.network.method.fit, threading.Event(), threading.Event()

    def fit_after_resume(support_set):
        fitting.set()
        assert resume.wait(60)
        return fit(support_set)

    monkeypatch.setattr(model.network.method, "fit", fit_after_resume)
    with ThreadPoolExecutor(1) as pool:
        teaching = pool.submit(model.add_support, "mug", taught_view.frame, mask=taught_view.mask("mug"))
        assert fitting.wait(60)
        names_during_fit = get_detected_names(model(later_view.frame))
        resume.set()
        teaching.result()
    assert names_during_fit == ["ball"]
    assert get_detected_names(model(later_view.frame)) == ["ball", "mug"]


def test_a_click_takes_the_proposal_that_the_method_selects(model, taught_view, monkeypatch):
    frame, mask, box = taught_view.frame, taught_view.mask("ball"), taught_view.box("mug")

    def select_proposal(aligned, clicks):
        return SupportExample(aligned, mask, Box(clicks[0], box.size))

    monkeypatch.setattr(model.network.method, "select_proposal", select_proposal)
    selection = model.select(frame, point=box.center)
    assert np.array_equal(selection.mask, mask & frame.valid)
    assert selection.box.center == pytest.approx(box.center)


def test_teaching_that_fails_after_the_example_is_stored_changes_nothing(taught_view, later_view, monkeypatch):
    def raise_out_of_memory(_):
        raise torch.cuda.OutOfMemoryError

    model = teach_model(taught_view, ["ball"])
    with monkeypatch.context() as patch, pytest.raises(torch.cuda.OutOfMemoryError):
        patch.setattr(model.network.method, "fit", raise_out_of_memory)
        model.add_support("mug", taught_view.frame, mask=taught_view.mask("mug"))
    assert (
        [support.class_name for support in model.list_supports()]
        == get_detected_names(model(later_view.frame))
        == ["ball"]
    )


def test_a_class_taught_without_color_is_found_with(taught_view, later_view):
    model = FewShot3D.load()
    model.add_support("ball", taught_view.frame.without_color(), mask=taught_view.mask("ball"))
    assert compute_upright_iou(model(later_view.frame).detections[0].box, later_view.box("ball")) > 0.25


def test_min_score_of_a_call_overrides_the_models(model, later_view):
    assert model(later_view.frame, min_score=1.0).detections == []
    with pytest.raises(ValueError, match="min_score"):
        model(later_view.frame, min_score=50)


DEGENERATE_FRAMES = {
    "no points": lambda: Frame.from_points(np.zeros((0, 3))),
    "two points": lambda: Frame.from_points(np.ones((2, 3))),
    "one point many times": lambda: Frame.from_points(np.ones((500, 3))),
    "a line": lambda: Frame.from_points(np.linspace([0, 0, 1], [1, 0, 1], 500)),
    "a flat ring": lambda: Frame.from_points([[3 * np.cos(a), 3 * np.sin(a), 0] for a in np.arange(0, 6.28, 0.01)]),
    "all holes": lambda: Frame.from_depth(np.zeros((48, 64)), np.diag([50, 50, 1])),
    "one row": lambda: Frame.from_depth(np.ones((1, 640)), np.diag([500, 500, 1])),
    "a tiny image": lambda: Frame.from_depth(np.ones((4, 4)), np.diag([4, 4, 1]), np.zeros((4, 4, 3), np.uint8)),
}


@pytest.mark.parametrize("kind", DEGENERATE_FRAMES)
def test_a_degenerate_frame_gives_an_empty_result_and_an_image(model, kind):
    frame = DEGENERATE_FRAMES[kind]()
    result = model(frame)
    assert (result.detections, result.labels.shape, len(result.class_names)) == ([], frame.shape, 3)
    assert draw_result(frame, result).shape[2] == 3


def test_holes_get_no_label(model, later_view):
    frame = later_view.frame
    holes = np.random.default_rng(0).random(frame.shape) < 0.2
    result = model(Frame.from_depth(np.where(holes, np.nan, frame.depth), frame.intrinsics, frame.color, frame.pose))
    assert get_detected_names(result) == NAMES
    assert (result.labels[holes] == NONE).all()


@pytest.mark.parametrize("form", ["depth image", "shuffled cloud"])
def test_the_drawn_image_has_a_box_in_each_class_color(model, later_view, form):
    frame = INPUT_FORMS[form](later_view.frame)
    result = model(frame)
    image = draw_result(frame, result)
    assert all((image == get_label_color(label)).all(-1).sum() > 200 for label in result.class_names)


@pytest.mark.parametrize("name", ["", "  ", None, 7, "a\0b", "\ud800"])
def test_a_bad_name_is_refused_and_changes_nothing(model, taught_view, name):
    with pytest.raises(ValueError, match="class name"):
        model.add_support(name, taught_view.frame)
    assert len(model.list_supports()) == 3


@pytest.mark.parametrize("method", ["remove_class", "remove_support"])
def test_removing_an_unknown_class_or_id_is_refused(model, method):
    with pytest.raises(ValueError, match="teapot"):
        getattr(model, method)("teapot")


@pytest.mark.parametrize("device", [f"cuda:{torch.cuda.device_count()}", "gpu", "cuda:x"])
def test_a_missing_device_is_an_error(device):
    with pytest.raises(ValueError, match=device):
        FewShot3D.load(device=device)


def test_a_saved_checkpoint_gives_the_presets_results(tmp_path, model, taught_view, later_view):
    Network.load("default").save(tmp_path / "mine.safetensors")
    copy = FewShot3D.load(tmp_path / "mine.safetensors")
    for name in NAMES:
        copy.add_support(name, taught_view.frame, mask=taught_view.mask(name))
    assert np.array_equal(copy(later_view.frame).labels, model(later_view.frame).labels)


def test_a_file_that_is_not_a_checkpoint_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"neither a preset \(attmpti, attmpti-dino, default, metadet3d\)"):
        FewShot3D.load("defualt")
    torch.save({}, tmp_path / "pickled.pt")
    with pytest.raises(ValueError, match="not a safetensors checkpoint"):
        FewShot3D.load(tmp_path / "pickled.pt")


@pytest.mark.parametrize(
    "arguments", [{"threads": -1}, {"threads": 1.5}, {"quality": 0}, {"quality": 5}, {"quality": "2"}]
)
def test_a_bad_number_of_threads_or_quality_is_refused_by_name(arguments):
    with pytest.raises(ValueError, match=f"^{next(iter(arguments))} must be"):
        FewShot3D.load(**arguments)


def test_a_preset_without_an_image_network_has_one_quality():
    with pytest.raises(ValueError, match="without an image network"):
        FewShot3D.load("metadet3d", quality=2)


def test_a_bank_serves_every_quality(taught_view, later_view, tmp_path):
    FewShot3D.load(bank=tmp_path / "a.bank").add_support("mug", taught_view.frame, mask=taught_view.mask("mug"))
    model = FewShot3D.load(bank=tmp_path / "a.bank", quality=2)
    assert len(model.network.encoder.encode(later_view.frame).features) == pytest.approx(2 * 352, rel=0.05)
    assert compute_upright_iou(model(later_view.frame).detections[0].box, later_view.box("mug")) > 0.25


def test_a_bank_fitted_incrementally_equals_the_reopened_bank(taught_view, later_view, tmp_path):
    model = FewShot3D.load(bank=tmp_path / "a.bank")
    views = [
        (taught_view, "mug"),
        (taught_view, "ball"),
        (later_view, "mug"),
        (later_view, "ball"),
        (later_view, "can"),
    ]
    supports = [model.add_support(name, view.frame, mask=view.mask(name)) for view, name in views]
    model.remove_support(supports[1].id)
    incremental, reopened = model(later_view.frame), FewShot3D.load(bank=tmp_path / "a.bank")(later_view.frame)
    assert np.array_equal(incremental.confidence, reopened.confidence) and incremental.confidence.any()


def test_every_object_in_view_is_found_among_many_classes_that_are_not(taught_view, later_view):
    model = teach_model(taught_view, taught_view.names)
    for index in range(8):
        patch = np.zeros(taught_view.frame.shape, bool)
        patch[:60, 80 * index :][:, :80] = True
        model.add_support(f"wall {index}", taught_view.frame, mask=patch)
    assert set(taught_view.names) <= set(get_detected_names(model(later_view.frame)))
