"""Optical flow between two low-resolution images, and the test whether it explains their difference."""

import cv2
import numpy as np
from scipy import ndimage

_CELL_PX = 4
_MAX_CELL_RESIDUAL, _MAX_CHANGED_FRACTION = 18.0, 0.005
"""The mean residual, in gray levels, above which a cell has changed, and the tolerated fraction of such cells."""
_RESIDUAL_CLIP = 50.0
"""A few larger residuals occur at any blurred edge."""
_WINDOW_PX = 13


def compute_source_coordinates(previous: np.ndarray, current: np.ndarray) -> np.ndarray:
    """Return the (x, y) [H, W, 2] in `previous` of each pixel of `current`. Images are [H, W, K], NaN in holes."""
    before, after = (_fill_holes(image.mean(2)) for image in (previous, current))
    window = cv2.createHanningWindow(after.shape[::-1], cv2.CV_32F)
    # Farneback's method builds no pyramid for so small an image, so phase correlation provides the global shift.
    shift, _ = cv2.phaseCorrelate(after - after.mean(), before - before.mean(), window)
    flow: np.ndarray = np.full((*after.shape, 2), np.nan_to_num(shift).round(), np.float32)
    flow = cv2.calcOpticalFlowFarneback(
        after, before, flow, 0.5, 0, _WINDOW_PX, 2, 5, 1.1, cv2.OPTFLOW_USE_INITIAL_FLOW
    )
    return flow + np.indices(after.shape, np.float32)[::-1].transpose(1, 2, 0)


def warp_image(image: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    """Sample `image` [H, W, K] bilinearly at `coordinates` [H, W, 2]. The result is NaN outside the image."""
    warped = cv2.remap(image, coordinates, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return np.where(is_inside_image(coordinates)[..., None], warped.reshape(image.shape), np.float32(np.nan))


def is_inside_image(coordinates: np.ndarray) -> np.ndarray:
    """Return which of `coordinates` [H, W, 2] lie within an image of that shape."""
    (height, width), x, y = coordinates.shape[:2], coordinates[..., 0], coordinates[..., 1]
    return (x > -0.5) & (x < width - 0.5) & (y > -0.5) & (y < height - 0.5)


def has_unexplained_change(previous: np.ndarray, current: np.ndarray, coordinates: np.ndarray) -> bool:
    """Return whether more than _MAX_CHANGED_FRACTION of the cells differ after `previous` is warped onto `current`."""
    residuals = warp_image(previous, coordinates) - current
    sample = residuals.reshape(-1, residuals.shape[2])[::13]
    sample = sample[~np.isnan(sample[:, 0])]
    if len(sample):  # a common offset is a change of exposure, or the camera's forward motion
        residuals -= np.median(sample, 0)
    residuals = np.nan_to_num(residuals).clip(-_RESIDUAL_CLIP, _RESIDUAL_CLIP)
    rows, columns = (-(-side // _CELL_PX) for side in residuals.shape[:2])
    cells = cv2.resize(residuals, (columns, rows), interpolation=cv2.INTER_AREA).reshape(rows * columns, -1)
    return bool((np.abs(cells).max(1) > _MAX_CELL_RESIDUAL).mean() > _MAX_CHANGED_FRACTION)


def fill_from_nearest(values: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """Return `values` [H, W] with each `missing` entry replaced by the nearest other one, if there is any."""
    if missing.all() or not missing.any():
        return values
    return values[tuple(ndimage.distance_transform_edt(missing, return_distances=False, return_indices=True))]


def _fill_holes(image: np.ndarray) -> np.ndarray:
    return np.nan_to_num(fill_from_nearest(image, np.isnan(image)))
