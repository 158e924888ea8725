"""Conversion of a cloud in any unit and at any distance from its origin to float32 metres."""

import numpy as np

from fewshot3d_core.geometry import plausibility
from fewshot3d_core.geometry.cameras import choose_viewpoint
from fewshot3d_core.geometry.transforms import MAX_FLOAT32_OFFSET_M

_MAX_ALTITUDE_M = 20_000.0
_MIN_SAMPLE_SIZE = 10


def convert_to_local_points(
    xyz: np.ndarray, pose: np.ndarray | None, units_per_m: float | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return `xyz` [..., 3] as float32 metres, and the pose that takes the result to the frame of boxes.

    A cloud farther than MAX_FLOAT32_OFFSET_M from its origin is in a map frame. It is translated in float64 so that
    the origin is a viewpoint near it, and the returned pose restores the translation.
    """
    if units_per_m is not None and not 0 < units_per_m < np.inf:
        raise ValueError(f"units_per_m must be a positive number, not {units_per_m}")
    scale = 1 / (units_per_m or 1)
    sample = plausibility.sample_valid_points(xyz.reshape(-1, 3))
    if units_per_m is None:
        plausibility.check_cloud_unit(sample)
    if np.count_nonzero(np.abs(sample).max(1) * scale > MAX_FLOAT32_OFFSET_M) < max(len(sample) / 2, _MIN_SAMPLE_SIZE):
        with np.errstate(over="ignore", invalid="ignore"):  # holes may exceed float32
            return np.ascontiguousarray(xyz if scale == 1 else xyz * scale, np.float32), pose

    plausibility.check_cloud_precision(sample := sample * scale)
    if pose is None and abs(altitude_m := np.median(sample[:, 2])) > _MAX_ALTITUDE_M:
        raise ValueError(f"the cloud is at z={altitude_m:.0f} m, so z is not up; give a pose into a frame whose z is")
    pose = np.eye(4) if pose is None else pose.copy()
    origin = np.linalg.solve(pose[:3, :3], choose_viewpoint(sample @ pose[:3, :3].T, is_map_frame=True))
    pose[:3, 3] += pose[:3, :3] @ origin
    with np.errstate(over="ignore", invalid="ignore"):
        points = (xyz.astype(np.float64) * scale - origin).astype(np.float32, order="C")
    points[~plausibility.is_valid_point(xyz)] = np.nan
    return points, pose
