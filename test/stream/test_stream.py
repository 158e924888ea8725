"""The stream with the real model, on the generated tabletop."""

from pathlib import Path

import numpy as np
import pytest

from fewshot3d_core import NONE, Box, FewShot3D, Frame, Stream, StreamSettings, Workspace
from fewshot3d_core.datasets.recording import open_recording
from fewshot3d_core.geometry.transforms import build_yaw_rotation
from fewshot3d_core.simulation.demo_objects import DEMO_OBJECTS
from fewshot3d_core.simulation.demo_scene import render_demo

NAMES = {"cereal box", "mug"}


@pytest.fixture(scope="module")
def model(taught_view):
    model = FewShot3D.load()
    for name in sorted(NAMES):
        model.add_support(name, taught_view.frame, mask=taught_view.mask(name))
    return model


@pytest.fixture(scope="module")
def without_mug():
    return render_demo(objects=DEMO_OBJECTS[1:]).frame


def get_ids_by_name(result):
    return {track.name: track.id for track in result.detections}


@pytest.mark.parametrize("posed", [True, False])
def test_objects_keep_their_ids_and_upright_boxes_as_the_camera_moves(model, taught_view, later_view, posed):
    stream, ids_by_frame = Stream(model), []
    for stamp_s, view in enumerate([taught_view, render_demo(0.07), later_view]):
        result = stream(view.frame if posed else view.frame.with_pose(None), stamp_s)
        ids_by_frame.append(get_ids_by_name(result))
        for track in result.detections:
            box = track.box if posed else track.box.transformed(view.frame.pose)
            assert np.linalg.norm(box.center - view.box(track.name).center) < 0.05
            assert box.rotation[2, 2] > 0.99
            assert np.median(result.track_ids()[view.mask(track.name)]) == track.id
        assert (result.frame.pose is not None) == posed
    assert ids_by_frame[0].keys() == NAMES and ids_by_frame == [ids_by_frame[0]] * 3


@pytest.mark.parametrize("quarters", [1, 3])
@pytest.mark.parametrize("form", ["image", "unordered cloud"])
def test_a_camera_on_its_side_needs_no_pose_to_give_upright_boxes(model, later_view, quarters, form):
    frame, roll = later_view.frame, np.eye(4)
    roll[:3, :3] = build_yaw_rotation(quarters * np.pi / 2)
    (focal, _, cx), (_, _, cy) = frame.intrinsics[:2]
    color = np.rot90(frame.color, quarters)
    rotated = Frame.from_depth(np.rot90(frame.depth, quarters), [[focal, 0, cy], [0, focal, cx], [0, 0, 1]], color)
    rotated = rotated if form == "image" else Frame.from_points(rotated.xyz[rotated.valid], color[rotated.valid])
    result = Stream(model)(rotated, 0)
    assert get_ids_by_name(result).keys() == NAMES
    for track in result.detections:
        box = track.box.transformed(frame.pose @ roll)
        assert box.rotation[2, 2] > 0.99 and np.linalg.norm(box.center - later_view.box(track.name).center) < 0.05


def test_a_hidden_object_is_reported_only_on_request_and_regains_its_id(model, taught_view, without_mug):
    stream = Stream(model)
    first = get_ids_by_name(stream(taught_view.frame, 0.0))
    assert get_ids_by_name(stream(without_mug, 0.1)) == {"cereal box": first["cereal box"]}
    stream.settings = StreamSettings(report_unseen=True)
    hidden = stream(without_mug, 0.5).detections[-1]
    assert (hidden.name, hidden.id, hidden.unseen_s) == ("mug", first["mug"], 0.5)
    assert get_ids_by_name(stream(taught_view.frame, 1.0)) == first


def test_tracks_reset_when_the_stamp_jumps_back_but_not_when_it_repeats(model, taught_view):
    stream = Stream(model)
    ids = [set(get_ids_by_name(stream(taught_view.frame, stamp_s)).values()) for stamp_s in (10, 10, 3, 3.1, 3.2)]
    assert ids == [{0, 1}] * 3 + [{2, 3}] * 2


@pytest.mark.parametrize("outlier_s", [0, 1e9])
def test_one_outlier_stamp_keeps_the_track_ids(model, taught_view, outlier_s):
    stream = Stream(model)
    ids = [get_ids_by_name(stream(taught_view.frame, stamp_s)) for stamp_s in (10, outlier_s, 10.2, 10.3)]
    assert ids[0].keys() == NAMES and ids == [ids[0]] * 4


def test_a_zero_stamp_does_not_expire_a_hidden_object(model, taught_view, without_mug):
    stream = Stream(model)
    first = get_ids_by_name(stream(taught_view.frame, 10))
    stream(without_mug, 0)
    assert get_ids_by_name(stream(taught_view.frame, 10.2)) == first


def test_without_tracking_each_result_equals_the_models(model, taught_view, later_view):
    stream, frame = Stream(model, StreamSettings(tracking=False)), later_view.frame.with_pose(None)
    stream(taught_view.frame.with_pose(None), 0)
    for index, (track, detection) in enumerate(
        zip(stream(frame, 0.1).detections, model(frame).detections, strict=True)
    ):
        assert (track.id, track.name) == (index, detection.name)
        np.testing.assert_allclose(track.box.corners(), detection.box.corners(), atol=2e-3)


@pytest.mark.parametrize("name", sorted(NAMES))
def test_unselected_classes_are_background(model, taught_view, name):
    result = Stream(model, StreamSettings(classes=[f"{name} ", "not taught yet"]))(taught_view.frame, 0)
    (track,) = result.detections
    assert (track.name, set(np.unique(result.labels)), set(np.unique(result.instances))) == (
        name,
        {track.label, NONE},
        {0, NONE},
    )
    assert not result.confidence[result.labels == NONE].any()


def test_nothing_is_found_or_labeled_outside_the_workspace(model, taught_view):
    around_mug, stream = Box(taught_view.box("mug").center, [0.25] * 3), Stream(model)
    inside = around_mug.contains(taught_view.frame.posed_xyz())
    included = stream(taught_view.frame, 0, Workspace(include=[around_mug]))
    excluded = stream(taught_view.frame, 1, Workspace(exclude=[around_mug]))
    assert (list(get_ids_by_name(included)), list(get_ids_by_name(excluded))) == (["mug"], ["cereal box"])
    assert (included.labels[~inside] == NONE).all() and (excluded.labels[inside] == NONE).all()


def test_an_empty_frame_or_workspace_gives_an_empty_result(model, taught_view):
    assert Stream(model)(Frame.from_points(np.empty((0, 3))), 0).detections == []
    assert Stream(model, StreamSettings(max_range_m=0.1))(taught_view.frame, 0).detections == []


def test_the_manuals_example_follows_one_mug(capsys):
    exec((Path(__file__).parents[2] / "docs" / "streams.md").read_text().split("```python")[1].split("```")[0], {})
    assert [line.split()[:2] for line in capsys.readouterr().out.splitlines()] == [["0", "mug"]] * 3


def test_bad_arguments_are_named(model, taught_view):
    with pytest.raises(ValueError, match="stamp_s must be finite"):
        Stream(model)(taught_view.frame, np.nan)
    with pytest.raises(ValueError, match="must be above min_range_m"):
        StreamSettings(min_range_m=2, max_range_m=1)


def test_a_real_cabinet_keeps_one_id_and_its_position_while_the_camera_circles_it(shared_data):
    recording = open_recording(shared_data / "streams" / "cabinet", [535.4, 539.2, 320.1, 247.6])
    model = FewShot3D.load()
    model.add_support("cabinet", recording[0].frame)
    stream = Stream(model)
    tracks = [track for i in range(0, 58, 2) for track in stream(recording.read(i), recording.stamps_s[i]).detections]
    centers = np.array([track.box.center for track in tracks])
    assert len(tracks) >= 27 and {track.id for track in tracks} == {0}
    assert np.linalg.norm(centers - centers.mean(0), axis=1).max() < 0.1
