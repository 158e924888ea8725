import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from fewshot3d_core import NONE, Box, Detection
from fewshot3d_core.geometry.overlap import compute_upright_iou
from fewshot3d_core.stream.tracker import Tracker

SIZE = np.array([0.12, 0.08, 0.1])
LABELINGS = Rotation.create_group("O").as_matrix().round()


def build_detection(x=0.0, y=0.0, yaw=0.0, size=SIZE, name="mug", score=0.8):
    return Detection(name, {"mug": 1, "can": 2}[name], score, Box([x, y, 0.8], size, yaw))


def run_tracker(frames, period_s=0.1, tracker=None):
    tracker = tracker or Tracker()
    return [tracker.update(detections, period_s, smoothing=0.7, max_unseen_s=2.0) for detections in frames]


def get_seen_ids(tracks):
    return [track.id for track in tracks if not track.unseen_s]


def test_ids_follow_objects_whatever_their_order():
    frames = run_tracker(
        [
            [build_detection(0), build_detection(0.15)],
            [build_detection(0.16), build_detection(0.01)],
            [build_detection(0.9), build_detection(0.02), build_detection(0.15)],
        ]
    )
    assert list(map(get_seen_ids, frames)) == [[0, 1], [1, 0], [2, 0, 1]]


def test_a_pan_across_a_row_of_identical_objects_swaps_no_ids():
    frames = run_tracker([[build_detection(0.13 * index + 0.08 * step) for index in range(5)] for step in range(8)])
    assert list(map(get_seen_ids, frames)) == [[0, 1, 2, 3, 4]] * 8


def test_a_new_object_does_not_shift_ids_along_a_row():
    assert get_seen_ids(
        run_tracker(
            [
                [build_detection(0), build_detection(0.2), build_detection(0.4)],
                [build_detection(0.2), build_detection(0.4), build_detection(0.6)],
            ]
        )[-1]
    ) == [1, 2, 3]


@pytest.mark.parametrize(("hidden_frames", "track_id"), [(1, 0), (18, 0), (21, 1)])
def test_an_id_persists_only_through_a_short_occlusion(hidden_frames, track_id):
    frames = run_tracker([[build_detection()], *[[]] * hidden_frames, [build_detection()]])
    assert [(track.id, track.unseen_s) for track in frames[1]] == [(0, 0.1)]
    assert [track.id for track in frames[-1]] == [track_id]


def test_a_slow_camera_is_no_occlusion():
    assert list(map(get_seen_ids, run_tracker([[build_detection()]] * 3, period_s=5))) == [[0]] * 3


def test_an_object_on_a_conveyor_keeps_its_id_behind_a_screen():
    frames = run_tracker([[] if 15 < step < 30 else [build_detection(0.04 * step)] for step in range(33)])
    assert get_seen_ids(frames[-1]) == [0]


def test_jitter_is_damped():
    noise = np.random.default_rng(0).normal(0, [0.004, 0.004, 0.04], (200, 3))
    boxes = [tracks[0].box for tracks in run_tracker([[build_detection(*values)] for values in noise])]
    assert (np.std([[*box.center[:2], box.yaw] for box in boxes], axis=0) < 0.6 * noise.std(0)).all()


@pytest.mark.parametrize("step_m", [0.001, 0.005, 0.01, 0.02, 0.05, 0.15])
def test_a_box_lags_a_moving_object_by_under_6_percent_of_its_diagonal(step_m):
    for step, (track,) in enumerate(run_tracker([[build_detection(step * step_m)] for step in range(30)])):
        assert abs(track.box.center[0] - step * step_m) < 0.06 * np.linalg.norm(SIZE)


@pytest.mark.parametrize(("period_s", "posed", "damped"), [(1, True, True), (0.05, False, True), (1, False, False)])
def test_a_previous_box_is_weighted_only_if_the_sensors_motion_is_known(period_s, posed, damped):
    tracker = Tracker()
    _, (track,) = (tracker.update([build_detection(x)], period_s, 0.7, 2.0, posed) for x in (0, 0.005))
    assert track.box.center[0] == pytest.approx(0.0016 if damped else 0.005, abs=2e-4)


def test_the_axes_do_not_flip_when_the_detector_relabels_them():
    labelings = [
        build_detection(yaw=0.3 + quarters * np.pi / 2, size=SIZE[[1, 0, 2]] if quarters % 2 else SIZE)
        for quarters in range(4)
    ]
    for (track,) in run_tracker([[labeling] for labeling in labelings]):
        assert (track.box.yaw, compute_upright_iou(track.box, labelings[0].box)) == pytest.approx((0.3, 1))


def test_a_tilted_box_keeps_its_axes_under_all_24_labelings():
    rotation = Rotation.from_euler("xyz", [0.6, 0.5, 0.2]).as_matrix()
    boxes = [Box([0, 0, 1], SIZE @ np.abs(labeling), rotation=rotation @ labeling) for labeling in LABELINGS]
    frames = run_tracker([[Detection("mug", 1, 0.8, box)] for box in boxes])
    for (track,) in frames:
        assert track.id == 0 and track.box.corners() == pytest.approx(boxes[0].corners())


def test_a_toppling_box_keeps_its_id_and_extents_and_ends_with_its_third_axis_up():
    rotations = [Rotation.from_euler("x", degrees, degrees=True).as_matrix() for degrees in [*range(0, 90, 10), 90, 90]]
    boxes = [Box([0, 0, 1], SIZE, rotation=rotation) for rotation in rotations]
    tracks = [track for (track,) in run_tracker([[Detection("mug", 1, 0.8, box)] for box in boxes])]
    assert {track.id for track in tracks} == {0}
    assert all(track.box.size == pytest.approx(SIZE) for track in tracks[:8])
    assert tracks[-1].box.size == pytest.approx(SIZE[[0, 2, 1]])
    assert tracks[-1].box.rotation == pytest.approx(np.eye(3))


def test_the_jitter_of_a_tilt_is_damped():
    rolls = np.random.default_rng(0).normal(0.6, 0.04, 200)
    boxes = [Box([0, 0, 1], SIZE, rotation=Rotation.from_euler("x", roll).as_matrix()) for roll in rolls]
    frames = run_tracker([[Detection("mug", 1, 0.8, box)] for box in boxes])
    assert np.std([np.arccos(track.box.rotation[2, 2]) for (track,) in frames]) < 0.6 * rolls.std()


SUBSTITUTES = {
    "another class": build_detection(name="can"),
    "larger": build_detection(size=2 * SIZE),
    "flatter": build_detection(size=SIZE * [1, 1, 0.3]),
    "lower score": build_detection(score=0.42),
    "distant": build_detection(0.5),
}


@pytest.mark.parametrize("kind", SUBSTITUTES)
def test_a_substitute_gets_a_new_id_and_the_original_regains_its_own(kind):
    frames = run_tracker([[build_detection()]] * 3 + [[SUBSTITUTES[kind]]] * 3 + [[build_detection(0.004)]])
    assert list(map(get_seen_ids, frames)) == [[0]] * 3 + [[1]] * 3 + [[0]]


def test_a_gradual_occlusion_keeps_the_id():
    frames = run_tracker([[build_detection(size=SIZE * [s, 1, 1], score=0.9 * s)] for s in np.linspace(1, 0.4, 12)])
    assert list(map(get_seen_ids, frames)) == [[0]] * 12


def test_ids_wrap_below_none_and_skip_those_in_use():
    tracker = Tracker()
    run_tracker([[build_detection()]], tracker=tracker)
    tracker._last_id = NONE - 2
    assert get_seen_ids(
        run_tracker([[build_detection(), build_detection(1), build_detection(2)]], tracker=tracker)[0]
    ) == [0, NONE - 1, 1]
