"""Recent captures, so that a teaching request can refer to the frame that its sender saw."""

import time

from fewshot3d_core.stream.stamps import RecentStamps
from fewshot3d_ros.inputs.captures import Capture

HISTORY_S = 2.0
MAX_HISTORY_FRAMES = 200
MAX_HISTORY_BYTES = 600_000_000  # HISTORY_S of 640x480 clouds with a point_step of 32, at 30 Hz
STAMP_TOLERANCE_S = 0.1


class CaptureHistory:
    """The newest capture, and within the limits above, the last capture of each recent stamp.

    One thread adds captures. The list is replaced rather than mutated, so other threads read it without a lock.
    """

    def __init__(self, input_timeout_s: float) -> None:
        self._input_timeout_s = input_timeout_s
        self._captures: list[Capture] = []
        self._stamps = RecentStamps()

    def add_capture(self, capture: Capture) -> bool:
        """Store `capture`, and return whether time has jumped back, as when a bag loops.

        A jump needs two consecutive stamps, so a single outlier neither reports one nor evicts the other captures.
        """
        self._stamps.add_stamp(capture.stamp_s)
        has_jumped, previous_stamp_s = self._stamps.has_jumped_back, self._stamps.previous_s

        captures, byte_count = [capture], capture.byte_count
        for previous in reversed(self._captures[-1:] if has_jumped else self._captures):
            if previous.stamp_s == capture.stamp_s or capture.received_s - previous.received_s > self._input_timeout_s:
                continue
            if abs(previous.stamp_s - previous_stamp_s) > HISTORY_S < abs(previous.stamp_s - capture.stamp_s):
                continue
            byte_count += previous.byte_count
            if byte_count > MAX_HISTORY_BYTES or len(captures) == MAX_HISTORY_FRAMES:
                break
            captures.append(previous)
        self._captures = captures[::-1]
        return has_jumped

    def find_capture(self, stamp_s: float) -> Capture:
        """Return the capture nearest to `stamp_s`, or the newest for 0.

        Raises ValueError if none is within STAMP_TOLERANCE_S, or if it was received over `input_timeout_s` ago.
        """
        if not (captures := self._captures):
            raise ValueError("no frame has arrived yet; /diagnostics names the missing input")
        capture = min(reversed(captures), key=lambda other: abs(other.stamp_s - stamp_s)) if stamp_s else captures[-1]
        if stamp_s and abs(capture.stamp_s - stamp_s) > STAMP_TOLERANCE_S:
            raise ValueError(
                f"no frame has the stamp {stamp_s:.3f}; the history runs from {captures[0].stamp_s:.3f} to "
                f"{captures[-1].stamp_s:.3f}, and a zero stamp selects the newest frame"
            )
        if (age_s := time.monotonic() - capture.received_s) > self._input_timeout_s:
            raise ValueError(
                f"the frame was received {age_s:.1f} s ago, and input_timeout_s is {self._input_timeout_s:g}"
            )
        return capture
