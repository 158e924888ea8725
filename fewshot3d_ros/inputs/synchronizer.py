"""Approximate-time matching of depth images with color images."""

from collections import deque
from dataclasses import dataclass
from itertools import pairwise
from typing import Generic, TypeVar

Message = TypeVar("Message")

MAX_LAG_S = 2.0
"""How much later than one stream the other may arrive."""
MIN_QUEUE_LENGTH, MAX_QUEUE_LENGTH = 15, 120
# Fast DDS resends a lost image only with a later one, or after its heartbeat of 3 s.
COLOR_TIMEOUT_S, COLOR_TIMEOUT_FRAMES, MAX_COLOR_WAIT_S = 1.0, 5, 4.0
MIN_PERIOD_S = 0.01


@dataclass(frozen=True)
class ReceivedMessage(Generic[Message]):
    message: Message
    stamp_s: float
    received_s: float


class DepthColorSynchronizer(Generic[Message]):
    """Releases each depth image as soon as the color image with the nearest stamp is known.

    While color arrives, a depth image without a match is skipped, since alternating frames with and without color
    would make the detections flicker. After the color timeout, depth is released alone until color matches again.
    """

    def __init__(self, max_gap_s: float) -> None:
        self._max_gap_s = max_gap_s
        self._depths: deque[ReceivedMessage[Message]] = deque(maxlen=MAX_QUEUE_LENGTH)
        self._colors: deque[ReceivedMessage[Message]] = deque(maxlen=MAX_QUEUE_LENGTH)
        self._depth_stamps: deque[ReceivedMessage[None]] = deque(maxlen=MAX_QUEUE_LENGTH)
        self._color_stamps_s: deque[float] = deque(maxlen=MIN_QUEUE_LENGTH)
        self._color_period_s = MIN_PERIOD_S
        self._unmatched_times_s: list[float] = []  # reception times of the first depth images since the last match

    def add_depth(self, depth: ReceivedMessage[Message]) -> None:
        _enqueue_message(self._depths, depth)
        _enqueue_message(self._depth_stamps, ReceivedMessage(None, depth.stamp_s, depth.received_s))
        if len(self._unmatched_times_s) < COLOR_TIMEOUT_FRAMES:
            self._unmatched_times_s.append(depth.received_s)

    def add_color(self, color: ReceivedMessage[Message]) -> None:
        _enqueue_message(self._colors, color)
        self._color_stamps_s.append(color.stamp_s)
        self._color_period_s = min((abs(b - a) for a, b in pairwise(self._color_stamps_s)), default=MIN_PERIOD_S)
        if any(abs(color.stamp_s - stamp.stamp_s) <= self._max_gap_s for stamp in reversed(self._depth_stamps)):
            self._unmatched_times_s.clear()

    def pop_pair(self, now_s: float, expects_color: bool) -> tuple[ReceivedMessage[Message], Message | None] | None:
        """Return the newest depth image that is ready and its color, and drop older images; None if none is ready."""
        for index in reversed(range(len(self._depths))):
            depth = self._depths[index]
            if (color := self._find_color(depth, now_s)) is not None:
                for _ in range(index + 1):
                    self._depths.popleft()
                while self._colors[0] is not color:
                    self._colors.popleft()
                self._unmatched_times_s.clear()
                return depth, color.message
        if not self._depths:
            return None
        depth = self._depths[-1]
        timeout_s = COLOR_TIMEOUT_S if len(self._unmatched_times_s) == COLOR_TIMEOUT_FRAMES else MAX_COLOR_WAIT_S
        if expects_color and now_s - min(self._unmatched_times_s, default=depth.received_s) < timeout_s:
            return None
        self._depths.clear()
        return depth, None

    def get_color_offset_s(self, now_s: float) -> float | None:
        """Return the newest color stamp minus the newest depth stamp, or None if color has timed out."""
        if not self._colors or now_s - self._colors[-1].received_s > COLOR_TIMEOUT_S:
            return None
        return self._colors[-1].stamp_s - self._depth_stamps[-1].stamp_s

    def _find_color(self, depth: ReceivedMessage[Message], now_s: float) -> ReceivedMessage[Message] | None:
        """Return the color nearest to `depth`, if it is within `max_gap_s` and no nearer one can still arrive."""
        if not self._colors:
            return None
        nearest = min(reversed(self._colors), key=lambda color: abs(color.stamp_s - depth.stamp_s))
        gap_s = abs(nearest.stamp_s - depth.stamp_s)
        is_final = (
            gap_s <= self._color_period_s / 2
            or self._colors[-1].stamp_s >= depth.stamp_s
            or now_s - max(depth.received_s, self._colors[-1].received_s) >= self._max_gap_s
        )
        return nearest if is_final and gap_s <= self._max_gap_s else None


def _enqueue_message(queue: deque[ReceivedMessage[Message]], message: ReceivedMessage[Message]) -> None:
    """Append `message`, and evict those received over MAX_LAG_S before it, down to MIN_QUEUE_LENGTH."""
    queue.append(message)
    while len(queue) > MIN_QUEUE_LENGTH and message.received_s - queue[0].received_s > MAX_LAG_S:
        queue.popleft()
