"""Adaptive low-pass filters. The gain grows with the step, so they damp jitter and follow real motion without lag."""

import math
from itertools import permutations, product

import numpy as np
from scipy.spatial.transform import Rotation

from fewshot3d_core.boxes import Box

_FULL_GAIN_DIAGONALS, _FULL_GAIN_ROTATION_RAD, _FULL_GAIN_UP_RAD = 0.25, math.radians(30), math.radians(2.5)
"""The steps of a box's center or size, of its rotation, and of the up vector, at which the gain is always 1."""
_UP_SMOOTHING = 0.8
_UP_NOISE_RAD, _MAX_TILT_RAD_PER_S = math.radians(10), math.radians(180)
_UP_OUTLIER_TIMEOUT_S = 0.5
_UPRIGHT_MIN_COSINE = math.cos(math.radians(10))
_SIGNED_PERMUTATIONS = np.array(
    [np.eye(3)[:, order] * signs for order in permutations(range(3)) for signs in product((1, -1), repeat=3)]
)
_AXIS_LABELINGS = _SIGNED_PERMUTATIONS[np.linalg.det(_SIGNED_PERMUTATIONS) > 0]
"""[24, 3, 3]: the rotations that relabel a box's axes."""


def align_box_axes(box: Box, reference: Box, up: np.ndarray | None = None) -> Box:
    """Return the same cuboid as `box`, with the one of its 24 axis labelings that is nearest to `reference`'s rotation.

    If an axis of `box` is within 10 degrees of the unit vector `up`, that axis becomes the third and points up.
    """
    rotations = box.rotation @ _AXIS_LABELINGS
    traces = np.einsum("kij,ij->k", rotations, reference.rotation)
    if up is not None and (is_upright := rotations[:, :, 2] @ up > _UPRIGHT_MIN_COSINE).any():
        traces[~is_upright] = -np.inf
    best = traces.argmax()
    return Box(box.center, box.size @ np.abs(_AXIS_LABELINGS[best]), rotation=rotations[best])


def smooth_box(previous: Box, measured: Box, smoothing: float, up: np.ndarray) -> Box:
    """Return a box between the two, with `previous`'s axis labeling. If `measured` is exactly upright, so is it."""
    measured = align_box_axes(measured, previous, up)
    previous = align_box_axes(previous, measured)  # it differs only after an object has toppled
    full_gain_m = _FULL_GAIN_DIAGONALS * math.hypot(*measured.size)
    center, size = (
        before + (after - before) * _compute_gain(math.dist(before, after), full_gain_m, smoothing)
        for before, after in ((previous.center, measured.center), (previous.size, measured.size))
    )
    to_previous = Rotation.from_matrix(measured.rotation.T @ previous.rotation).as_rotvec()
    if measured.rotation[:, 2] @ up > 1 - 1e-6:
        to_previous[:2] = 0
    gain = _compute_gain(math.hypot(*to_previous), _FULL_GAIN_ROTATION_RAD, smoothing)
    return Box(center, size, rotation=measured.rotation @ Rotation.from_rotvec((1 - gain) * to_previous).as_matrix())


class GravityFilter:
    """Filters the up vector in the sensor's frame. A jump that no camera could make is ignored until it persists."""

    def __init__(self) -> None:
        self._up: np.ndarray | None = None
        self._outlier_duration_s = 0.0

    def update(self, estimate: np.ndarray, elapsed_s: float) -> np.ndarray:
        """Return the filtered unit vector, given one frame's unit `estimate`."""
        angle = math.pi if self._up is None else math.acos(min(max(self._up @ estimate, -1.0), 1.0))
        is_outlier = angle > _UP_NOISE_RAD + _MAX_TILT_RAD_PER_S * elapsed_s
        self._outlier_duration_s = self._outlier_duration_s + elapsed_s if is_outlier else 0.0
        if self._up is None or not is_outlier or self._outlier_duration_s > _UP_OUTLIER_TIMEOUT_S:
            previous = estimate if self._up is None else self._up
            up = previous + (estimate - previous) * _compute_gain(angle, _FULL_GAIN_UP_RAD, _UP_SMOOTHING)
            self._up, self._outlier_duration_s = up / np.linalg.norm(up), 0.0
        return self._up


def _compute_gain(step: float, full_gain_step: float, smoothing: float) -> float:
    return min(1 - smoothing + (step / full_gain_step) ** 2, 1.0)
