import numpy as np
import pytest

from fewshot3d_core.formats.bag import MessageKey
from fewshot3d_core.formats.bag_stamps import TopicIndex

STAMPS_S = 1000 + np.arange(12) / 10


def build_index(stamps_s, topic="/depth"):
    return TopicIndex([MessageKey(topic, 10**11 + index * 10**8, 0) for index in range(len(stamps_s))], list(stamps_s))


@pytest.mark.parametrize(
    ("indices", "stamp_s"), [([0], 0), ([3, 4, 5, 6], 0), ([5], 3), ([5, 6], 2e9), ([0], 2e9), ([11], 3)]
)
def test_zero_and_outlying_stamps_are_repaired(indices, stamp_s):
    stamps_s = STAMPS_S.copy()
    stamps_s[indices] = stamp_s
    np.testing.assert_allclose(build_index(stamps_s).stamps_s, STAMPS_S)


def test_messages_that_arrived_out_of_order_are_sorted():
    order = [0, 1, 3, 4, 5, 2, 6]
    assert build_index(STAMPS_S[order]).compute_playback_order().tolist() == np.argsort(order).tolist()


def test_a_restart_of_the_clock_is_kept_and_pairs_stay_in_their_run():
    stamps_s = np.tile(np.arange(20) / 10 + 5, 2)
    depth, color = build_index(stamps_s), build_index(stamps_s, "/color")
    np.testing.assert_array_equal(depth.stamps_s[depth.compute_playback_order()], stamps_s)
    assert [color.find_pair(depth, index) for index in range(40)] == color.keys


@pytest.mark.parametrize("stamp_s", [0, 7])
def test_constant_stamps_pair_by_log_time(stamp_s):
    color = build_index([stamp_s] * 12, "/color")
    assert [color.find_pair(build_index(STAMPS_S), index) for index in range(12)] == color.keys
