import time
from types import SimpleNamespace

import pytest

from fewshot3d_ros.inputs.history import MAX_HISTORY_BYTES, CaptureHistory


def build_history(*stamps_s, byte_count=1, age_s=0.0):
    """Return the history of captures with these stamps, the captures, and whether each reported a time jump."""
    history, received_s = CaptureHistory(input_timeout_s=60), time.monotonic() - age_s
    captures = [SimpleNamespace(stamp_s=s, byte_count=byte_count, received_s=received_s) for s in stamps_s]
    return history, captures, [history.add_capture(capture) for capture in captures]


@pytest.mark.parametrize(("requested_s", "expected_s"), [(0, 13), (12, 12), (11.01, 11)])
def test_a_stamp_selects_the_nearest_capture_and_zero_the_newest(requested_s, expected_s):
    assert build_history(9, 11, 12, 13)[0].find_capture(requested_s).stamp_s == expected_s


@pytest.mark.parametrize("requested_s", [9, 11.5, 20])
def test_a_stamp_outside_the_tolerance_is_refused(requested_s):
    with pytest.raises(ValueError, match=r"from 11\.000 to 13\.000"):
        build_history(9, 11, 12, 13)[0].find_capture(requested_s)


@pytest.mark.parametrize("requested_s", [0, 10])
def test_a_capture_older_than_the_input_timeout_is_refused(requested_s):
    with pytest.raises(ValueError, match="input_timeout_s is 60"):
        build_history(10, age_s=61)[0].find_capture(requested_s)


def test_a_time_jump_is_reported_once_and_clears_earlier_captures():
    history, _, jumps = build_history(10, 11, 9.5, 9.6, 9.7)
    assert jumps == [False, False, False, True, False]
    with pytest.raises(ValueError, match=r"from 9\.500 to 9\.700"):
        history.find_capture(11)


@pytest.mark.parametrize("outlier_s", [0, 5, 1e9])
def test_one_outlier_stamp_is_no_time_jump_and_evicts_nothing(outlier_s):
    history, captures, jumps = build_history(10, 10.2, outlier_s, 10.6, 10.8, 11)
    assert not any(jumps)
    assert history.find_capture(10) is captures[0]


def test_constant_stamps_keep_only_the_newest_capture():
    history, captures, _ = build_history(9, *[10] * 300)
    assert history.find_capture(10) is captures[-1]
    assert history.find_capture(9) is captures[0]  # 300 stored captures would have evicted it


@pytest.mark.parametrize(("byte_count", "oldest_s"), [(MAX_HISTORY_BYTES // 2, 10.5), (MAX_HISTORY_BYTES + 1, 11)])
def test_the_byte_limit_evicts_the_oldest_captures_but_never_the_newest(byte_count, oldest_s):
    with pytest.raises(ValueError, match=f"from {oldest_s:.3f} to 11.000"):
        build_history(10, 10.5, 11, byte_count=byte_count)[0].find_capture(10)
