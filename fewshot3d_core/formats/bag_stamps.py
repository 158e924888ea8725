"""The times of a topic's messages: repair of invalid header stamps, and pairing between topics."""

from bisect import bisect_right
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fewshot3d_core.datasets.frame_sequence import MAX_PAIRING_GAP_S
from fewshot3d_core.formats.bag import MessageKey

_MAX_REORDERING_S = 1.0
"""A stamp further behind its predecessor is an outlier, or a restart of the clock."""


def convert_stamp_to_s(stamp: Any) -> float:
    """Return a builtin_interfaces/Time in seconds."""
    return float(stamp.sec + stamp.nanosec * 1e-9)


@dataclass
class TopicIndex:
    """The keys and header stamps of one topic's messages, in order of log time. Fill it before reading a property."""

    keys: list[MessageKey] = field(default_factory=list)
    header_stamps_s: list[float] = field(default_factory=list)

    @cached_property
    def log_times_s(self) -> np.ndarray:
        return np.array([key.log_time_ns for key in self.keys]) * 1e-9

    @cached_property
    def has_stamps(self) -> bool:
        """False if the driver left the stamps at zero, or at one constant."""
        return any(self.header_stamps_s) and (len(self.keys) == 1 or len(set(self.header_stamps_s)) > 1)

    @cached_property
    def stamps_s(self) -> np.ndarray:
        """The header stamps, with zeros and isolated outliers estimated from the log times."""
        if not self.has_stamps:
            return self.log_times_s
        stamps_s = np.array(self.header_stamps_s)
        steps_s = np.abs(np.diff(stamps_s[stamps_s != 0]))
        period_s = float(np.median(steps_s)) if len(steps_s) else 0.0
        tolerance_s = max(_MAX_REORDERING_S, 3 * period_s)
        is_valid = stamps_s != 0
        is_valid[0] |= stamps_s[is_valid][0] <= tolerance_s  # simulated time starts at zero
        if len(candidates_s := stamps_s[is_valid]) >= 5:
            medians_s = np.pad(np.median(sliding_window_view(candidates_s, 5), axis=1), 2, "edge")
            is_valid[is_valid] = np.abs(candidates_s - medians_s) <= tolerance_s
        # A stamp that advanced with the log time is valid, as after a pause of the camera.
        has_steady_delay = np.abs(np.diff(self.log_times_s - stamps_s)) < MAX_PAIRING_GAP_S
        is_valid[1:] |= is_valid[:-1] & has_steady_delay & (stamps_s[1:] != 0)
        is_valid[:-1] |= is_valid[1:] & has_steady_delay & (stamps_s[:-1] != 0)
        delays_s = np.interp(
            np.arange(len(stamps_s)), np.flatnonzero(is_valid), (self.log_times_s - stamps_s)[is_valid]
        )
        return np.where(is_valid, stamps_s, self.log_times_s - delays_s)

    def compute_playback_order(self) -> np.ndarray:
        """Return the message indices sorted by stamp within each run of the clock."""
        runs = np.cumsum(np.diff(self.stamps_s, prepend=-np.inf) < -_MAX_REORDERING_S)
        return np.lexsort((self.stamps_s, runs))

    def find_pair(self, other: "TopicIndex", index: int) -> MessageKey | None:
        """Return the key of the message nearest in time to message `index` of `other`, within MAX_PAIRING_GAP_S."""
        log_gaps_s = np.abs(self.log_times_s - other.log_times_s[index])
        gaps_s = np.abs(self.stamps_s - other.stamps_s[index]) if self.has_stamps and other.has_stamps else log_gaps_s
        if not len(candidates := np.flatnonzero(gaps_s <= MAX_PAIRING_GAP_S)):
            return None
        # After a restart of the clock, stamps repeat.
        candidates = candidates[log_gaps_s[candidates] <= log_gaps_s[candidates].min() + _MAX_REORDERING_S]
        return self.keys[candidates[gaps_s[candidates].argmin()]]


class CameraInfoHistory:
    """The distinct successive CameraInfo messages of one topic."""

    def __init__(self) -> None:
        self._infos: list[Any] = []
        self._stamps_s: list[float] = []
        self._log_times_s: list[float] = []
        self._signature = b""

    def add_info(self, info: Any, log_time_ns: int) -> None:
        """Append `info`, unless its calibration equals the previous one."""
        roi = info.roi.x_offset, info.roi.y_offset, info.roi.width, info.roi.height
        signature = np.hstack([info.k, info.p, info.d, info.width, info.height, info.binning_x, info.binning_y, roi])
        if signature.tobytes() != self._signature:
            self._signature = signature.tobytes()
            self._infos.append(info)
            self._stamps_s.append(convert_stamp_to_s(info.header.stamp))
            self._log_times_s.append(log_time_ns * 1e-9)

    def find_info(self, stamp_s: float, log_time_ns: int) -> Any:
        """Return the CameraInfo in effect for an image: by header stamp if those increase, otherwise by log time."""
        has_stamps = stamp_s and (np.diff(self._stamps_s) > 0).all()
        times_s, time_s = (self._stamps_s, stamp_s) if has_stamps else (self._log_times_s, log_time_ns * 1e-9)
        return self._infos[max(bisect_right(times_s, time_s + 0.005) - 1, 0)] if self._infos else None
