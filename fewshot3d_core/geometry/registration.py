"""Alignment of depth with a color image."""

import numpy as np
import PIL.Image

from fewshot3d_core.frame import Frame
from fewshot3d_core.geometry.calibration import Calibration

MAX_MISALIGNMENT_PX = 1.0


def resize_image(pixels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return a uint8 image resized to `shape` (H, W) by area averaging."""
    if pixels.shape[:2] == shape:
        return pixels
    return np.asarray(PIL.Image.fromarray(pixels).resize((shape[1], shape[0]), PIL.Image.Resampling.BOX))


def has_same_aspect_ratio(shape: tuple[int, ...], other: tuple[int, ...]) -> bool:
    """Return whether two shapes (H, W) agree in aspect ratio, within 1% or two pixels of the first one's width."""
    return abs(other[1] * shape[0] / other[0] - shape[1]) <= max(2, 0.01 * shape[1])


def attach_registered_color(frame: Frame, color: np.ndarray, name: str = "the color image") -> Frame:
    """Return `frame` with `color` [h, w, 3], an image of the same field of view at any resolution."""
    if not has_same_aspect_ratio(frame.shape, color.shape):
        raise ValueError(
            f"{name} is {color.shape[1]}x{color.shape[0]} and the depth is {frame.shape[1]}x{frame.shape[0]}, "
            "so the color is not registered to the depth"
        )
    return frame.with_color(resize_image(color, frame.shape))


def register_color(
    frame: Frame, depth_camera: Calibration, color: np.ndarray, color_camera: Calibration, color_from_depth: np.ndarray
) -> Frame:
    """Return `frame` with the image of another camera, given the 4x4 transform into that camera's optical frame.

    Unless the cameras coincide, the result is an organized cloud in the pixels of the color image, whose points stay in
    the depth camera's frame. The image is scaled to the density of the depth, so that few pixels lack a point. Points
    that the color camera cannot see are dropped.
    """
    misalignment_px = np.abs(color_camera.resize(frame.shape).matrix - depth_camera.matrix).max()
    is_same_lens = color_camera.distortion == depth_camera.distortion
    if misalignment_px <= MAX_MISALIGNMENT_PX and is_same_lens and np.allclose(color_from_depth, np.eye(4)):
        return frame.with_color(resize_image(color, frame.shape))

    scale = min(1.0, depth_camera.matrix[0, 0] / color_camera.matrix[0, 0])
    height, width = (max(2, round(scale * length)) for length in color.shape[:2])
    u, v, z = _project_points(frame, color_camera.resize((height, width)), color_from_depth)
    with np.errstate(invalid="ignore"):
        visible = np.flatnonzero((z > 0) & (u >= 0) & (u < width) & (v >= 0) & (v < height))
        pixels = (v * width + u).take(visible).astype(np.intp)  # float32 counts exactly up to MAX_POINTS
    if len(visible) < 0.01 * np.count_nonzero(frame.valid):
        raise ValueError("the color camera sees under 1% of the depth points; check its calibration and transform")

    # A z-buffer: in each pass, the points that are nearer than their pixel's current point replace it.
    point_indices = np.full(height * width, -1)
    while len(visible):
        point_indices[pixels] = visible
        nearer = np.flatnonzero(z.take(visible) < z.take(point_indices.take(pixels)))
        visible, pixels = visible.take(nearer), pixels.take(nearer)
    planes = [np.append(values, np.float32("nan")).take(point_indices) for values in frame.iter_coordinates()]
    points = np.stack(planes, -1).reshape(height, width, 3)
    return Frame.from_points(points, color=resize_image(color, (height, width)), units_per_m=1)


def _project_points(frame: Frame, camera: Calibration, to_camera: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the rounded column, the rounded row and the depth [N] of each point of `frame` in `camera`."""
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        if not camera.distortion:
            u, v, z = (values.ravel() for values in frame.iter_coordinates(camera.matrix @ to_camera[:3]))
            return np.rint(u / z), np.rint(v / z), z
        x, y, z = (values.ravel() for values in frame.iter_coordinates(to_camera))
        x, y = x / z, y / z
        # Outside the field of view, the polynomial can map a ray back into the image.
        z = np.where(x * x + y * y < (1.1 * camera.compute_max_tangent()) ** 2, z, np.nan)
        x, y = camera.distort_tangents(x, y)
        (fx, skew, cx), (_, fy, cy) = camera.matrix[:2].tolist()
        return np.rint(fx * x + skew * y + cx), np.rint(fy * y + cy), z


def fit_projection(frame: Frame) -> np.ndarray | None:
    """Return the 3x4 matrix from an organized cloud's points to (u z, v z, z), or None if no pinhole camera fits."""
    step = max(min(frame.shape) // 24, 1)
    if len(frame.shape) != 2 or len(pixels := np.argwhere(frame.valid[::step, ::step]) * step) < 20:
        return None
    points, size = np.column_stack([frame.xyz[tuple(pixels.T)], np.ones(len(pixels))]), max(frame.shape)
    (v, u), zeros = pixels.T[..., None] / size, np.zeros_like(points)
    equations = np.block([[points, zeros, -u * points], [zeros, points, -v * points]])
    _, residuals, solutions = np.linalg.svd(equations, full_matrices=False)
    projection = solutions[-1].reshape(3, 4) * [[size], [size], [1]]
    projected = points @ projection.T
    is_ambiguous = residuals[-2] < max(3 * residuals[-1], 1e-5 * residuals[0])  # as it is for a single plane
    scaled_errors = np.abs(projected[:, :2] - pixels[:, ::-1] * projected[:, 2:]).max(1)
    if is_ambiguous or np.median(scaled_errors - np.abs(projected[:, 2])) > 0:
        return None
    return projection * np.sign(np.median(projected[:, 2])) / np.linalg.norm(projection[2, :3])
