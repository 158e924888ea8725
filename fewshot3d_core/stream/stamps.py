"""Elapsed time and time jumps from a sensor's stamps, robust to a single outlier."""

from collections import deque

_MAX_BACKWARD_JUMP_S = 0.1
_DEFAULT_PERIOD_S = 1 / 30


class RecentStamps:
    """The latest four stamps of one sensor, in order of arrival."""

    def __init__(self) -> None:
        self._stamps_s: deque[float] = deque(maxlen=4)

    def add_stamp(self, stamp_s: float) -> None:
        self._stamps_s.append(stamp_s)

    @property
    def previous_s(self) -> float:
        """The stamp before the latest, or the latest if there is no other."""
        return list(self._stamps_s)[-2:][0]

    @property
    def has_jumped_back(self) -> bool:
        """Whether the latest two stamps precede the two before by over _MAX_BACKWARD_JUMP_S, as when a bag loops."""
        stamps_s = list(self._stamps_s)
        return len(stamps_s) > 2 and max(stamps_s[-2:]) < min(stamps_s[:-2]) - _MAX_BACKWARD_JUMP_S

    @property
    def elapsed_s(self) -> float:
        """The time since the nearer of the two previous stamps that are not later; _DEFAULT_PERIOD_S if none or 0."""
        *earlier_s, latest_s = list(self._stamps_s)[-3:]
        return min((latest_s - stamp_s for stamp_s in earlier_s if stamp_s <= latest_s), default=0) or _DEFAULT_PERIOD_S
