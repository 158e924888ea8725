import pytest

from fewshot3d_ros.inputs.synchronizer import DepthColorSynchronizer, ReceivedMessage


def synchronize(depths_ms, colors_ms, color_delay_ms=1, expects_color=True):
    """Map each released depth stamp to its color's stamp and its delay, in milliseconds."""
    synchronizer, pairs = DepthColorSynchronizer(max_gap_s=0.05), {}
    events = [(ms, synchronizer.add_depth, ms) for ms in depths_ms]
    events += [(ms + color_delay_ms, synchronizer.add_color, ms) for ms in colors_ms]
    for now_ms, add, stamp_ms in sorted(events, key=lambda event: event[0]):
        add(ReceivedMessage(stamp_ms, stamp_ms / 1000, now_ms / 1000))
        if pair := synchronizer.pop_pair(now_ms / 1000, expects_color):
            pairs[pair[0].message] = (pair[1], now_ms - pair[0].message)
    return pairs


DEPTHS = range(0, 3000, 30)


@pytest.mark.parametrize(("offset_ms", "delay_ms"), [(0, 1), (0, -1), (4, 1), (-4, 1), (-12, 1), (0, 200), (0, -200)])
def test_depth_gets_the_nearest_color_as_soon_as_that_has_arrived(offset_ms, delay_ms):
    pairs = synchronize(DEPTHS, [ms + offset_ms for ms in DEPTHS], delay_ms)
    assert all(pairs[ms] == (ms + offset_ms, max(0, offset_ms + delay_ms)) for ms in DEPTHS[1:])


@pytest.mark.parametrize("delay_ms", [700, -700, 1900, -1900])
def test_a_stream_that_lags_by_under_two_seconds_is_matched_exactly(delay_ms):
    stamps_ms = range(0, 9000, 30)
    pairs = synchronize(stamps_ms, stamps_ms, delay_ms)
    assert all(pairs[ms] == (ms, max(0, delay_ms)) for ms in range(3000, 6000, 30))


def test_color_that_lags_by_over_two_seconds_does_not_stall_the_depth():
    stamps_ms = range(0, 9000, 30)
    pairs = synchronize(stamps_ms, stamps_ms, 3000)
    assert all(pairs[ms] == (None, 0) for ms in range(1200, 9000, 30))


def test_color_at_half_the_rate_is_attached_to_every_released_frame():
    for depths in (DEPTHS, range(0, 20000, 660)):
        pairs = synchronize(depths, depths[::2])
        assert pairs.keys() >= set(depths[::2])
        assert all(color is not None and abs(color - depth) <= 30 for depth, (color, _) in pairs.items())


def test_a_slow_camera_whose_depth_comes_first_keeps_its_color():
    assert synchronize([0, 5000, 10000], [0, 5000, 10000]) == {ms: (ms, 1) for ms in (0, 5000, 10000)}


def test_a_slow_camera_waits_for_color_that_dds_has_to_resend():
    depths = range(0, 9000, 660)
    assert {ms: color for ms, (color, _) in synchronize(depths, depths, 1400).items()} == {ms: ms for ms in depths}


def test_the_last_frame_of_a_burst_waits_for_the_heartbeat_that_brings_its_color():
    synchronizer = DepthColorSynchronizer(max_gap_s=0.05)
    synchronizer.add_depth(ReceivedMessage("depth", 0, 0))
    assert synchronizer.pop_pair(3, expects_color=True) is None
    assert synchronizer.pop_pair(4, expects_color=True) == (ReceivedMessage("depth", 0, 0), None)


def test_depth_is_released_alone_while_color_is_missing():
    pairs = synchronize(DEPTHS, [ms for ms in DEPTHS if not 500 < ms < 2400])
    assert all(pairs[ms] == (None, 0) for ms in range(1650, 2400, 30))
    assert all(pairs[ms][0] == ms for ms in range(2460, 3000, 30))


def test_color_on_another_clock_does_not_stall_the_depth():
    assert synchronize(DEPTHS, [ms + 90000 for ms in DEPTHS], color_delay_ms=-90000)[2970] == (None, 0)


def test_depth_is_released_at_once_without_a_color_publisher():
    assert synchronize(DEPTHS, [], expects_color=False) == dict.fromkeys(DEPTHS, (None, 0))
