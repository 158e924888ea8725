"""Propagation of key frames, with the real model."""

import numpy as np
import pytest
import torch

from fewshot3d_core import NONE, Box, FewShot3D, Frame, Stream, StreamSettings, Workspace
from fewshot3d_core.methods.default.method import FittedDefault
from fewshot3d_core.simulation.demo_objects import DEMO_OBJECTS, DemoObject
from fewshot3d_core.simulation.demo_scene import render_demo
from fewshot3d_core.simulation.solids import Cuboid
from fewshot3d_core.stream import key_frames


def teach_categories(view, *names):
    model = FewShot3D.load(device="cpu")
    for name in names:
        model.add_support(name, view.frame, mask=view.mask(name))
        model.configure_class(name, match="category")
    return model


@pytest.fixture(scope="module")
def model(taught_view):
    return teach_categories(taught_view, "mug")


@pytest.fixture
def encoder_calls(model, monkeypatch):
    """A list with one entry for each run of the category branch's image network."""
    encoder_calls, embed = [], model.network.encoder.extract_features
    monkeypatch.setattr(
        model.network.encoder, "extract_features", lambda image: encoder_calls.append(1) or embed(image)
    )
    return encoder_calls


@pytest.mark.parametrize(
    ("settings", "period_s", "expected"),
    [({}, 1 / 30, 2), ({}, 0.3, 10), ({"key_frame_s": 0}, 1 / 30, 10), ({"tracking": False}, 1 / 30, 10)],
)
def test_labels_are_propagated_for_at_most_key_frame_s(model, later_view, encoder_calls, settings, period_s, expected):
    stream = Stream(model, StreamSettings(**settings))
    results = [stream(later_view.frame, step * period_s) for step in range(10)]
    assert len(encoder_calls) == expected
    assert all((result.labels != results[0].labels).mean() < 1e-3 for result in results)


@pytest.mark.parametrize("colored", [True, False])
def test_labels_and_boxes_follow_a_moving_camera_between_key_frames(model, encoder_calls, colored):
    stream = Stream(model)
    for step in range(5):
        view = render_demo(0.1 + step / 180)
        result = stream(view.frame if colored else view.frame.without_color(), step / 30)
        predicted, expected = result.labels == next(iter(model.class_names)), view.mask("mug")
        assert np.linalg.norm(result.detections[0].box.center - view.box("mug").center) < 0.03
        assert (predicted & expected).sum() / (predicted | expected).sum() > 0.8
    assert len(encoder_calls) < 3


@pytest.mark.parametrize("appears", [True, False])
@pytest.mark.parametrize("colored", [True, False])
def test_an_object_that_appears_or_disappears_changes_the_same_frame(
    model, taught_view, encoder_calls, appears, colored
):
    frames = [render_demo(objects=DEMO_OBJECTS[1:]).frame, taught_view.frame][:: 1 if appears else -1]
    stream = Stream(model)
    detection_counts = [
        len(stream(frame if colored else frame.without_color(), step / 30).detections)
        for step, frame in enumerate(frames)
    ]
    assert detection_counts == [not appears, appears] and len(encoder_calls) == 2


def test_another_kind_of_input_or_a_reset_forces_a_key_frame(model, later_view, encoder_calls):
    stream = Stream(model)
    for step, frame in enumerate([later_view.frame, later_view.frame.without_color(), later_view.frame]):
        result = stream(frame, step / 30)
    stream.reset()
    encoder_calls.clear()
    assert np.array_equal(stream(later_view.frame, 0.1).labels, result.labels) and len(encoder_calls) == 1


def test_a_class_taught_between_key_frames_is_found_in_the_next_frame(taught_view):
    model = teach_categories(taught_view, "mug")
    stream = Stream(model)
    stream(taught_view.frame, 0)
    model.add_support("ball", taught_view.frame, mask=taught_view.mask("ball"))
    assert {track.name for track in stream(taught_view.frame, 1 / 30).detections} == {"mug", "ball"}


def test_a_removed_class_is_absent_from_the_next_frame(taught_view):
    model = teach_categories(taught_view, "mug", "ball")
    stream = Stream(model)
    stream(taught_view.frame, 0)
    model.remove_class("mug")
    result = stream(taught_view.frame, 1 / 30)
    assert [track.name for track in result.detections] == ["ball"]
    assert (result.labels[taught_view.mask("mug")] == NONE).all()


def compute_mask_iou(result, view, name):
    predicted, expected = result.labels == {v: k for k, v in result.class_names.items()}[name], view.mask(name)
    return (predicted & expected).sum() / (predicted | expected).sum()


def test_a_dark_object_on_a_dark_belt_is_followed_by_its_depth():
    def build_dark_object(name, size, position, gray_level):
        solid = Cuboid((0, 0, size[2] / 2), size)
        return DemoObject(
            name, size, (solid,), lambda x, *_: np.full((len(x), 3), gray_level), position, 0.3 * (name == "part")
        )

    others = [build_dark_object("belt", (0.9, 0.26, 0.004), (0, -0.1, 0.75), 30.0), *DEMO_OBJECTS[1:3]]
    parts = [build_dark_object("part", (0.12, 0.1, 0.06), (step / 60, -0.12, 0.754), 25.0) for step in range(6)]
    views = [render_demo(objects=[*others, part]) for part in parts]
    model = teach_categories(views[0], "part")
    stream = Stream(model)
    stream(render_demo(objects=others).frame, 0)
    assert min(compute_mask_iou(stream(view.frame, (1 + i) / 30), view, "part") for i, view in enumerate(views)) > 0.75


@pytest.mark.parametrize("cause", ["holes", "workspace"])
def test_an_object_that_had_no_points_in_the_key_frame_is_found_once_it_has(model, taught_view, cause):
    stream, frame, box = Stream(model), taught_view.frame, taught_view.box("mug")
    if cause == "holes":
        assert not stream(frame.mask_points(~taught_view.mask("mug")), 0).detections
    else:
        assert not stream(frame, 0, Workspace(exclude=[Box(box.center, 1.3 * box.size, box.yaw)])).detections
    assert compute_mask_iou(stream(frame, 1 / 30), taught_view, "mug") > 0.8


def test_an_object_keeps_its_labels_as_the_view_slides_onto_it(model, taught_view):
    frame, mask, stream = taught_view.frame, taught_view.mask("mug"), Stream(model)
    center_column = int(np.nonzero(mask)[1].mean())
    for step in range(6):
        start = center_column - 8 * step
        window, intrinsics = np.s_[:, start : start + 300], frame.intrinsics - [[0, 0, start], [0] * 3, [0] * 3]
        part = Frame.from_depth(frame.depth[window], intrinsics, frame.color[window], frame.pose)
        propagated, recomputed = (
            (result.labels != NONE)[mask[window]].mean() for result in (stream(part, step / 30), model(part))
        )
        assert propagated > recomputed - 0.15
    assert recomputed > 0.8


@pytest.mark.parametrize("form", ["no pose", "cloud"])
def test_boxes_follow_a_moving_camera_in_the_sensors_frame(model, encoder_calls, form):
    stream = Stream(model, StreamSettings(smoothing=0))
    for step in range(5):
        view = render_demo(0.1 + step / 180)
        frame = view.frame if form == "no pose" else Frame.from_points(view.frame.xyz, view.frame.color)
        [track] = stream(frame.with_pose(None), step / 30).detections
        assert np.linalg.norm(track.box.transformed(view.frame.pose).center - view.box("mug").center) < 0.03
    assert len(encoder_calls) < 4


def test_the_fast_part_of_a_method_runs_on_every_frame_and_is_merged(taught_view, monkeypatch):
    model = teach_categories(taught_view, "mug", "ball")
    method, stream, predicted = model.network.method, Stream(model), []
    with torch.inference_mode():
        fast, slow = (FittedDefault(category=method.category.fit(model.get_support_set(), [k])) for k in (0, 1))
    predict = method.predict
    monkeypatch.setattr(method, "split_fitted", lambda _: (fast, slow))
    monkeypatch.setattr(method, "predict", lambda frame, fitted: predicted.append(fitted) or predict(frame, fitted))
    for step in range(3):
        result = stream(taught_view.frame, step / 30)
        assert sorted(track.name for track in result.detections) == ["ball", "mug"]
        assert min(compute_mask_iou(result, taught_view, name) for name in ("ball", "mug")) > 0.7
    assert (predicted.count(fast), predicted.count(slow)) == (3, 1)


def test_a_bank_without_a_key_frame_part_samples_no_grid_and_computes_no_flow(taught_view, monkeypatch):
    model, calls = teach_categories(taught_view, "mug"), []
    monkeypatch.setattr(model.network.method, "split_fitted", lambda fitted: (fitted, None))
    for name in ("sample_grid_views", "match_views"):
        monkeypatch.setattr(key_frames, name, lambda *arguments: calls.append(arguments))
    stream = Stream(model)
    assert [len(stream(taught_view.frame, step / 30).detections) for step in range(3)] == [1, 1, 1]
    assert calls == []


def test_a_class_min_score_applies_from_the_next_frame(taught_view):
    model = teach_categories(taught_view, "mug", "ball")
    stream = Stream(model)
    stream(taught_view.frame, 0)
    model.configure_class("mug", min_score=1)
    assert [track.name for track in stream(taught_view.frame, 1 / 30).detections] == ["ball"]
