"""Plausibility checks of sensor data. `Frame` applies them to every input, each on a small sample."""

import logging
import math
from functools import lru_cache

import numpy as np

MAX_COORDINATE_M = 1e8
"""Larger values are holes: some drivers mark a hole with the largest float."""
_SATURATED_DEPTHS = [65535 / units_per_m for units_per_m in (1, 1000, 4000, 5000, 10000)]
_MIN_DEPTH_M, _MAX_NEAR_DEPTH_M = 0.02, 100.0
_SAMPLE_SIZE = 512
_MIN_CHECKED_SIDE_PX, _MIN_CHECKED_COLORS = 64, 2000
_MAX_HALF_VIEW_TANGENT = 6.0
_SENSOR_SIZES = np.array(
    [(160, 120), (320, 240), (640, 480), (1024, 768), (1280, 960), (1296, 968), (2048, 1536), (256, 192), (1920, 1440),
     (424, 240), (480, 270), (640, 360), (848, 480), (960, 540), (1280, 720), (1920, 1080), (2560, 1440), (3840, 2160),
     (640, 400), (1280, 800), (512, 424), (320, 288), (640, 576), (512, 512), (1024, 1024), (1280, 1024)]
)  # fmt: skip
"""Width and height of the usual modes of RGB-D cameras."""


@lru_cache(maxsize=256)
def warn_once(message: str) -> None:
    """Log `message` on its first occurrence in this process, so that a stream does not repeat it for every frame."""
    logging.getLogger(__name__).warning("%s", message)


def sanitize_depth(depth: np.ndarray) -> np.ndarray:
    """Return a float32 copy of `depth` [H, W] with 0 in every hole. Raise ValueError if it cannot be in metres."""
    depth_m = np.fmax(depth, 0).astype(np.float32 if depth.itemsize < 8 else np.float64, copy=False)
    if not (maximum := float(depth_m.max())) < MAX_COORDINATE_M:
        depth_m[depth_m >= MAX_COORDINATE_M] = 0
        maximum = float(depth_m.max())
    if any(math.isclose(maximum, saturated, rel_tol=1e-6) for saturated in _SATURATED_DEPTHS):
        depth_m[depth_m == maximum] = 0
        maximum = float(depth_m.max())
    if 0 < maximum < _MIN_DEPTH_M:
        raise ValueError(f"depth must be in metres, but its maximum is {maximum:.2g}; check its unit (--units-per-m)")
    if maximum > _MAX_NEAR_DEPTH_M:
        sample = depth_m[::8, ::8][depth_m[::8, ::8] > 0]
        if len(sample) and np.mean(sample > _MAX_NEAR_DEPTH_M) > 0.98:
            raise ValueError(
                f"depth must be in metres, but its median is {np.median(sample):.0f}; "
                "if it is in millimetres, divide it by 1000 (--units-per-m 1000)"
            )
    return depth_m.astype(np.float32, copy=False)


def check_intrinsics_fit(intrinsics: np.ndarray, shape: tuple[int, ...]) -> None:
    """Raise ValueError if `intrinsics` [3, 3] are not in pixels, or are for another image size than `shape` (H, W).

    A crop also moves the principal point. The intrinsics are therefore refused only if both the image and twice the
    principal point have the size of a sensor; any other principal point far from the center causes a warning.
    """
    if min(shape) < _MIN_CHECKED_SIDE_PX:
        return
    (height, width), ((fx, _, cx), (_, fy, cy)) = shape, intrinsics[:2].tolist()
    if max(width / fx, height / fy) > 2 * _MAX_HALF_VIEW_TANGENT:
        raise ValueError(f"intrinsics must be in pixels, but fx={fx:g} and fy={fy:g} for a {width}x{height} image")
    offset = max(abs(cx / width - 0.5), abs(cy / height - 0.5))
    if offset < 0.09:
        return
    problem = f"the intrinsics have their principal point at ({cx:g}, {cy:g}), but the image is {width}x{height}"
    errors = np.abs(np.array([2 * cx, 2 * cy]) / _SENSOR_SIZES - 1).max(1)
    if errors.min() < 0.08 and [width, height] in _SENSOR_SIZES.tolist():
        raise ValueError(
            f"{problem}: they are for about {2 * cx:.0f}x{2 * cy:.0f}. Scale them to the image size, "
            "or pass is_cropped=True to Frame.from_depth if the image is a crop"
        )
    if offset > 0.2:
        warn_once(f"{problem}: unless the image is a crop, they are for another image size")


def sample_valid_points(xyz: np.ndarray) -> np.ndarray:
    """Return a few hundred of the points `xyz` [N, 3] that are not holes, as float64."""
    for stride in (len(xyz) // _SAMPLE_SIZE | 1, len(xyz) // (64 * _SAMPLE_SIZE) | 1):
        sample = xyz[::stride].astype(np.float64)
        sample = sample[is_valid_point(sample)]
        if len(sample) >= _SAMPLE_SIZE // 8:
            break
    return sample[:: len(sample) // _SAMPLE_SIZE | 1]


def is_valid_point(xyz: np.ndarray) -> np.ndarray:
    """Return a bool for each point of `xyz` [..., 3]: false if it is NaN, all zero or beyond MAX_COORDINATE_M."""
    magnitudes = np.abs(xyz)
    with np.errstate(over="ignore", invalid="ignore"):
        l1_norm = magnitudes[..., 0] + magnitudes[..., 1] + magnitudes[..., 2]
    return (l1_norm > 0) & (l1_norm < MAX_COORDINATE_M)


def check_cloud_unit(sample: np.ndarray) -> None:
    """Raise ValueError if the points `sample` [N, 3] have the dimensions of a scene in millimetres.

    Read as metres, such a scene is over 60 m high, or lies hundreds of metres along z. Outdoor scans and clouds in a
    map frame are wide or far from the origin, but in x and y.
    """
    if not len(sample) or np.mean(np.abs(sample).max(1) < 10) > 0.05:
        return
    ordered = np.sort(sample, axis=0)
    center, margin = ordered[len(sample) // 2], len(sample) // 50
    radius = float(np.median(np.linalg.norm(sample - center, axis=1)))
    is_tall = radius > 25 and ordered[-1 - margin, 2] - ordered[margin, 2] > 60
    is_along_z = radius > 5 and max(200, np.abs(center[:2]).max() / 2) < abs(center[2]) < 20_000
    if is_tall or is_along_z:
        raise ValueError(
            f"the cloud must be in metres, but is about {2 * radius:.0f} across and {np.linalg.norm(center):.0f} from "
            "its origin: set units_per_m (--units-per-m 1000 for millimetres, or 1 if it is in metres)"
        )


def check_cloud_precision(sample: np.ndarray) -> None:
    """Raise ValueError if the points `sample` [N, 3] were rounded to float32 where its resolution exceeds 5 mm."""
    distance_m = np.median(np.abs(sample).max(1))
    resolution_m = float(np.spacing(np.float32(distance_m)))
    if resolution_m > 0.005 and np.array_equal(sample.astype(np.float32), sample):
        raise ValueError(
            f"the cloud is {distance_m:.0f} m from its origin, where its float32 coordinates have a precision of "
            f"{resolution_m:.2g} m; store them as float64, or subtract an offset first"
        )


def is_constant_color(color: np.ndarray, geometry: np.ndarray) -> bool:
    """Return whether `color` [..., 3] has one value wherever `geometry`, depth [H, W] or points [..., 3], is valid."""
    colors = color.reshape(-1, 3)
    if len(colors) < _MIN_CHECKED_COLORS:
        return False
    geometry = geometry.reshape(len(colors), -1)
    for stride in (len(colors) // _SAMPLE_SIZE | 1, 1):
        sample = geometry[::stride]
        valid_colors = colors[::stride][sample[:, 0] > 0 if sample.shape[1] == 1 else is_valid_point(sample)]
        if (valid_colors != valid_colors[:1]).any():
            return False
    return len(valid_colors) >= _MIN_CHECKED_COLORS
