"""Estimation of the up direction, and the gravity-aligned frame in which the methods work."""

from dataclasses import replace

import numpy as np

from fewshot3d_core.frame import Frame
from fewshot3d_core.geometry.cameras import OPENGL_TO_OPTICAL, is_optical_frame, sample_points
from fewshot3d_core.geometry.plausibility import warn_once
from fewshot3d_core.geometry.up_estimation import UpEstimate, estimate_from_normals
from fewshot3d_core.runtime.threads import single_threaded

_Y_UP_TO_Z_UP = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])
_MAX_ROOM_HEIGHT_M, _MAX_CAMERA_HEIGHT_M = 3.5, 1.8
_COARSE_POINTS = 10_000
_SAMPLE_FRACTIONS = (np.arange(_COARSE_POINTS) + np.random.default_rng(0).random(_COARSE_POINTS)) / _COARSE_POINTS


def compute_gravity_alignment(frame: Frame) -> np.ndarray:
    """Return the 4x4 rotation that puts z up and the sensor's heading along y, whatever the axes of a map."""
    return compute_alignment_from_up(estimate_up(frame) if frame.pose is None else frame.pose[2, :3])


def compute_alignment_from_up(up: np.ndarray) -> np.ndarray:
    """Return the 4x4 gravity alignment of a sensor in whose frame the direction `up` [3] is up."""
    up = up / np.linalg.norm(up)
    lateral = np.eye(3)[0 if abs(up[0]) < 0.9 else 1]
    x = lateral - up * (lateral @ up)
    x /= np.linalg.norm(x)
    pose = np.eye(4)
    pose[:3, :3] = x, np.cross(up, x), up
    return pose


def compute_aligned_to_output(frame: Frame, alignment: np.ndarray) -> np.ndarray:
    """Return the 4x4 transform from the gravity-aligned frame to that of the caller's boxes and clicks."""
    return alignment.T if frame.pose is None else frame.pose @ alignment.T


@single_threaded()
def estimate_up(frame: Frame) -> np.ndarray:
    """Return the unit up vector [3] in the sensor's frame, from the surface normals.

    A depth image or a cloud along z is in an optical frame. Any other cloud has z up, unless a floor shows that it has
    y up, as OpenGL cameras and many scanners do.
    """
    frame = _subsample_cloud(frame.without_color().with_pose(None))
    if frame.points is None or is_optical_frame(sample := sample_points(frame.xyz.reshape(-1, 3))):
        return estimate_from_normals(frame, is_optical=True).up
    z_up = estimate_from_normals(frame, is_optical=False)
    if is_optical_frame(sample @ OPENGL_TO_OPTICAL):
        y_up = _estimate_in_axes(frame, OPENGL_TO_OPTICAL, is_optical=True)
        tangent_bounds = np.percentile(sample[:, :2] / sample[:, 2:], [1, 99], axis=0)
        is_centered = np.abs(tangent_bounds.mean(0)).max() < 0.15
        is_floor_below = z_up.floor_fraction > max(2 * y_up.floor_fraction, 0.65 if is_centered else 0)
        return z_up.up if is_floor_below and z_up.up[2] > 0.98 else y_up.up
    low, high = np.percentile(sample, [1, 99], axis=0)
    if (high - low).argmin() != 1 or low[1] > 0.1:
        return z_up.up
    y_up = _estimate_in_axes(frame, _Y_UP_TO_Z_UP, is_optical=False)
    # A plane normal to y can also be a wall, so its position or the scene's height must agree.
    is_wall_ahead = is_optical_frame(sample @ _Y_UP_TO_Z_UP)
    has_y_floor = y_up.floor_fraction > max(0.1, 2 * z_up.floor_fraction) and not is_wall_ahead
    is_floor_at_origin = y_up.floor_fraction > 0.1 and abs(low[1]) < 0.1 and low[2] < -0.2
    is_scan = high[1] - low[1] < _MAX_ROOM_HEIGHT_M < high[2] - low[2]
    is_only_floor = y_up.floor_fraction > 0.4 and z_up.floor_fraction < 0.02 and low[1] > -_MAX_CAMERA_HEIGHT_M
    if is_floor_at_origin or (has_y_floor and (is_scan or is_only_floor or high[1] - low[1] < 0.5)):
        warn_once("The cloud's floor is normal to y, so y is taken as up; give a pose if that is wrong")
        return y_up.up
    if has_y_floor:
        warn_once("The cloud's main plane is normal to y, but z is taken as up; give a pose if that is wrong")
    return z_up.up


def _estimate_in_axes(frame: Frame, rotation: np.ndarray, is_optical: bool) -> UpEstimate:
    """Estimate up after rotating the cloud by `rotation` [3, 3], and return it in the original axes."""
    rotated = Frame(None, None, frame.xyz @ rotation.T.astype(np.float32), None, None)
    estimate = estimate_from_normals(rotated, is_optical)
    return estimate._replace(up=estimate.up @ rotation)


def _subsample_cloud(frame: Frame) -> Frame:
    """Return a stratified random sample of a cloud. A fixed stride would select few columns of an organized one."""
    if frame.points is None or len(points := frame.points.reshape(-1, 3)) <= _COARSE_POINTS:
        return frame
    sample = replace(frame, points=points.take((_SAMPLE_FRACTIONS * len(points)).astype(np.intp), 0))
    if np.count_nonzero(sample.valid) > _COARSE_POINTS / 2:
        return sample
    return _subsample_cloud(replace(sample, points=points.compress(frame.valid.ravel(), 0)))
