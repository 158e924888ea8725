"""A sequence of stamped frames that are read on demand."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from fewshot3d_core.frame import Frame

MAX_PAIRING_GAP_S = 0.05  # over half a period at 15 Hz
_MAX_STARTUP_FRAMES = 15


class MissingPoseError(ValueError):
    """The input has poses, but none for this frame."""


@dataclass(frozen=True)
class StampedFrame:
    stamp_s: float
    frame: Frame


@dataclass(frozen=True, eq=False)
class Recording:
    """Frames in order of time. Iteration skips, with a warning, each frame that raises MissingPoseError."""

    stamps_s: np.ndarray
    read: Callable[[int], Frame]
    continuous: bool = True
    """False for independent views, between which nothing can be tracked."""
    frame_id: str | None = None
    """The name of the coordinate frame of boxes, if the input has one."""
    image_shape: tuple[int, ...] | None = None
    """(H, W) of the color images, which the frames may hold at another resolution."""

    def __len__(self) -> int:
        return len(self.stamps_s)

    def __getitem__(self, index: int) -> StampedFrame:
        return StampedFrame(float(self.stamps_s[index]), self.read(index))

    def __iter__(self) -> Iterator[StampedFrame]:
        skipped_count = 0
        for index in range(len(self)):
            try:
                yield self[index]
            except MissingPoseError as error:
                if (skipped_count := skipped_count + 1) == len(self):
                    raise
                logging.getLogger(__name__).warning("Skipped frame %d: %s", index, error)

    def read_first_complete_frame(self) -> tuple[int, Frame]:
        """Return the index and the first frame that has color and a pose, which often start after the depth."""
        frames: dict[int, Frame] = {}
        for index in range(len(self)):
            if index >= _MAX_STARTUP_FRAMES * (1 if frames else 20):
                break
            with suppress(ValueError):
                frames[index] = self.read(index)
        best = max(frames, key=lambda i: (frames[i].color is not None, frames[i].pose is not None), default=0)
        return best, frames.get(best) or self.read(best)


def find_nearest_stamp(stamps_s: np.ndarray, stamp_s: float) -> int | None:
    """Return the index of the nearest of the sorted `stamps_s`, or None if it is over MAX_PAIRING_GAP_S away."""
    start = max(int(np.searchsorted(stamps_s, stamp_s)) - 1, 0)
    gaps_s = np.abs(stamps_s[start : start + 2] - stamp_s)
    return start + int(gaps_s.argmin()) if len(gaps_s) and gaps_s.min() <= MAX_PAIRING_GAP_S else None
