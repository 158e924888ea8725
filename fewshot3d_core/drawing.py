"""Rendering of results, support examples and evaluation errors as HxWx3 uint8 RGB images."""

import colorsys
import math
from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from fewshot3d_core.boxes import Box
from fewshot3d_core.captions import escape_caption, load_font
from fewshot3d_core.frame import Frame
from fewshot3d_core.geometry.cameras import create_virtual_cameras
from fewshot3d_core.geometry.registration import fit_projection
from fewshot3d_core.geometry.transforms import transform_points
from fewshot3d_core.result import NONE, Detection, Result

_CLOUD_WIDTH_PX = 640
_TILE_PX = 200
_NEAR_PLANE_M = 0.05


def get_label_color(label: int) -> tuple[int, int, int]:
    """Return the RGB color of `label`. Hues advance by the golden ratio, so consecutive labels are distinct."""
    red, green, blue = colorsys.hsv_to_rgb((label * 0.618034 + 0.7) % 1, 0.8, 1.0)
    return round(255 * red), round(255 * green), round(255 * blue)


def draw_result(frame: Frame, result: Result) -> np.ndarray:
    """Render `frame` with the labels of `result` as an overlay and its detections as captioned boxes.

    A depth image or a camera's organized cloud keeps its pixel grid. Other clouds are rendered by a virtual camera.
    """
    return _render(frame, result, [f"{detection.name} {detection.score:.2f}" for detection in result.detections])[0]


def draw_example(frame: Frame, mask: np.ndarray, box: Box, label: int = 1, crop: bool = False) -> np.ndarray:
    """Render `frame` with one object's `mask` and `box`. With `crop`, return only the region around the box."""
    label %= NONE
    return draw_overlay(frame, np.where(mask, label, NONE).astype(np.uint16), [(label, box)], crop)


def draw_overlay(frame: Frame, labels: np.ndarray, boxes: Sequence[tuple[int, Box]], crop: bool) -> np.ndarray:
    """Render uint16 `labels` [*frame.shape] and (label, box) pairs. With `crop`, return the region around them."""
    is_labeled = labels != NONE
    class_names = dict.fromkeys(np.unique(labels[is_labeled]).tolist(), "")
    result = Result(labels, labels, is_labeled, class_names, [Detection("", label, 1.0, box) for label, box in boxes])
    image, projection = _render(frame, result, [""] * len(boxes))
    if not crop:
        return image
    pixels = [edge for _, box in boxes for edge in _project_edges(box, projection)]
    if labels.shape == image.shape[:2] and is_labeled.any():
        pixels.append(np.argwhere(is_labeled)[:, ::-1])
    return _crop_around(image, np.concatenate(pixels)) if pixels else image


def build_contact_sheet(tiles: Iterable[tuple[np.ndarray, Sequence[str]]]) -> np.ndarray:
    """Arrange one or more (image, caption lines) pairs in a grid. A tile has space for two caption lines."""
    cells = []
    for image, lines in tiles:
        cell = Image.new("RGB", (_TILE_PX + 8, _TILE_PX + 48))
        cell.paste(ImageOps.pad(Image.fromarray(image), (_TILE_PX, _TILE_PX)), (4, 4))
        ImageDraw.Draw(cell).text((4, _TILE_PX + 8), "\n".join(map(escape_caption, lines)), "white", load_font(12))
        cells.append(np.array(cell))
    column_count = min(len(cells), max(6, math.isqrt(len(cells))))
    cells += [np.zeros_like(cells[0])] * (-len(cells) % column_count)
    return np.vstack([np.hstack(cells[start : start + column_count]) for start in range(0, len(cells), column_count)])


def blend_label_colors(frame: Frame, result: Result) -> np.ndarray:
    """Return [*frame.shape, 3] uint8: each point's color, or a gray for its range, averaged with its label's color."""
    if frame.color is None:
        distance = np.linalg.norm(frame.xyz, axis=-1) if frame.depth is None else frame.depth
        gray = 230 - 180 * np.minimum(distance / np.percentile(distance[frame.valid], 98), 1)
        colors = np.repeat(np.where(frame.valid, gray, 0).astype(np.uint8)[..., None], 3, -1)
    else:
        colors = frame.color.copy()
    palette = np.zeros((max(result.class_names, default=0) + 1, 3), np.uint8)
    for label in result.class_names:
        palette[label] = get_label_color(label)
    flat_colors, indices = colors.reshape(-1, 3), np.flatnonzero(result.labels != NONE)
    flat_colors[indices] = flat_colors.take(indices, 0) // 2 + palette.take(result.labels.ravel()[indices], 0) // 2
    return colors


def _render(frame: Frame, result: Result, captions: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the image and the 3x4 projection from the boxes' coordinate frame to its pixels."""
    if not frame.valid.any():
        return np.zeros((480, 640, 3) if frame.depth is None else (*frame.shape, 3), np.uint8), np.eye(3, 4)
    colors = blend_label_colors(frame, result)
    projection = fit_projection(frame) if frame.intrinsics is None else np.c_[frame.intrinsics, np.zeros(3)]
    if projection is None:
        colors, projection = _render_cloud(frame, colors)
    if frame.pose is not None:
        projection = projection @ np.linalg.inv(frame.pose)

    image = Image.fromarray(colors)
    canvas, font = ImageDraw.Draw(image), load_font(max(image.width // 45, 10))
    for detection, caption in zip(result.detections[::-1], captions[::-1], strict=True):
        color = get_label_color(detection.label)
        if edges := _project_edges(detection.box, projection):
            for edge in edges:
                canvas.line(edge.ravel().tolist(), color, max(image.width // 320, 1))
            x, y = np.clip(np.concatenate(edges).min(0) - [0, 18], 0, [image.width - 60, image.height - 18])
            canvas.text((x, y), escape_caption(caption), "white", font, stroke_width=2, stroke_fill="black")
    return np.array(image), projection


def _render_cloud(frame: Frame, colors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a virtual camera's image of the colored points, and its 3x4 projection from the sensor frame."""
    import torch  # Imported here so that drawing a depth image does not load torch.

    from fewshot3d_core.geometry.views import render_points

    xyz = frame.xyz.reshape(-1, 3)
    camera = create_virtual_cameras(xyz, frame.pose)[0]
    shape = round(_CLOUD_WIDTH_PX / camera.aspect), _CLOUD_WIDTH_PX
    projection = camera.projection(*shape)
    point_indices = render_points(torch.tensor(xyz), torch.tensor(projection).float(), shape)[0].numpy()
    return np.where(point_indices[..., None] < 0, np.uint8(0), colors.reshape(-1, 3)[point_indices]), projection


def _project_edges(box: Box, projection: np.ndarray) -> list[np.ndarray]:
    """Return the [2, 2] pixel endpoints of each edge of `box`, clipped at the near plane."""
    corners, edges = transform_points(projection, box.corners()), []
    for corner_indices in Box.EDGES:
        near, far = sorted(corners[list(corner_indices)], key=lambda corner: corner[2])
        if far[2] > _NEAR_PLANE_M:
            if near[2] < _NEAR_PLANE_M:
                near = near + (far - near) * (_NEAR_PLANE_M - near[2]) / (far[2] - near[2])
            edges.append(np.array([near[:2] / near[2], far[:2] / far[2]]))
    return edges


def _crop_around(image: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Crop `image` to a square with a margin around `pixels` [N, 2] (x, y), unless that lies outside the image."""
    low, high = pixels.min(0), pixels.max(0)
    radius = 0.65 * (high - low).max() + 8
    (left, top), (right, bottom) = np.clip((low + high) / 2 + [[-radius], [radius]], 0, image.shape[1::-1]).astype(int)
    return image[top:bottom, left:right] if bottom > top and right > left else image
