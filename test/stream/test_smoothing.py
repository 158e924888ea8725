import numpy as np

from fewshot3d_core.stream.smoothing import GravityFilter


def filter_pitches(pitches_deg):
    """Return the filtered pitch for each estimated one, at 30 Hz."""
    gravity_filter = GravityFilter()
    ups = [gravity_filter.update(np.array([0, -np.cos(p), -np.sin(p)]), 1 / 30) for p in np.radians(pitches_deg)]
    return np.degrees([np.arctan2(-up[2], -up[1]) for up in ups])


def test_the_jitter_of_up_is_damped():
    noisy = np.random.default_rng(0).normal(30, 0.5, 300)
    assert filter_pitches(noisy).std() < 0.6 * noisy.std()


def test_up_follows_a_tilting_camera():
    for step_deg in (0.1, 0.5, 1, 4):
        pitches = step_deg * np.arange(20)
        assert np.abs(filter_pitches(pitches) - pitches).max() < 1


def test_a_wall_that_is_briefly_mistaken_for_the_floor_is_ignored():
    np.testing.assert_allclose(filter_pitches([20] * 5 + [110] * 10 + [20] + [110] * 10), 20)


def test_a_wrong_initial_estimate_is_replaced_within_a_second():
    np.testing.assert_allclose(filter_pitches([110] + [20] * 30)[20:], 20)
