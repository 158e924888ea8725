"""A frame as small organized images: the sensor's own for a depth image, and virtual cameras' for a cloud."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fewshot3d_core.frame import Frame
from fewshot3d_core.geometry.frame_tensors import VIEW_PIXELS, FrameTensors, ViewCamera
from fewshot3d_core.runtime.fixed_shapes import cache_tensors

_EMPTY_KEY = 0x7F800000 << 32
"""The z-buffer key of an infinite depth. It is exact as a double, which `pad` takes; the largest int64 is not."""
_FILL_LEVELS = 4
_EMPTY_COLOR = 128
_OCCLUSION_TOLERANCE = 0.05
"""An input is occluded if its depth differs from its pixel's by this fraction."""


@dataclass(frozen=True, eq=False)
class View:
    """About VIEW_PIXELS points in an image, and the mapping from the frame's N inputs to them."""

    xyz: Tensor
    """[3, h, w] in the pose's frame."""
    depth: Tensor
    """[h, w] metres along the camera's axis; 0 where there is no point."""
    image: Tensor | None
    """[H, W, 3] uint8 color over the same field of view, at any size."""
    pixel_of_input: Tensor
    """[N] flat pixel indices; h * w for inputs outside this view."""
    depth_of_input: Tensor
    """[N]"""
    camera: ViewCamera

    @property
    def camera_origin(self) -> Tensor:
        return self.camera.origin

    def sample_at_inputs(self, values: Tensor, fill: float) -> Tensor:
        """Give each input its pixel's value from [h, w]. Holes and occluded points get `fill`."""
        pixels = self.pixel_of_input
        pixel_depth = functional.pad(self.depth.flatten(), (0, 1), value=-1.0).index_select(0, pixels)
        is_occluded = pixel_depth.sub_(self.depth_of_input).abs_() >= _OCCLUSION_TOLERANCE * self.depth_of_input
        sampled = functional.pad(values.flatten(), (0, 1), value=fill).index_select(0, pixels)
        return sampled.masked_fill_(is_occluded, fill)

    def project_mask(self, mask: Tensor) -> Tensor:
        """Return the pixels [h, w] in which most visible inputs belong to `mask` [N]."""
        pixel_count = self.depth.numel()
        pixels = self.sample_at_inputs(torch.arange(pixel_count, dtype=torch.int32, device=mask.device), pixel_count)
        histograms = [torch.bincount(indices, minlength=pixel_count + 1)[:-1] for indices in (pixels[mask], pixels)]
        # A sparse cloud leaves pixels without an input of their own, which take their neighborhood's counts.
        counts = torch.stack(histograms).view(2, *self.depth.shape).float()
        for level in range(1, _FILL_LEVELS + 1):
            pooled = functional.avg_pool2d(counts[None], 2**level, ceil_mode=True)
            counts = torch.where(counts[1] > 0, counts, functional.interpolate(pooled, counts.shape[1:])[0])
        return (counts[0] > counts[1] / 2) & (self.depth > 0)


def render_frame_views(frame: Frame, device: torch.device, pixels: int = VIEW_PIXELS) -> list[View]:
    return render_views(FrameTensors.from_frame(frame, pixels).to(device))


def render_views(tensors: FrameTensors) -> list[View]:
    render = _render_cloud if tensors.is_cloud else _downsample_depth
    return [render(tensors.measured, tensors.color, camera) for camera in tensors.cameras]


def trim_filled_gaps(view: View) -> View:
    """Empty the pixels of a cloud's view that gap filling added outside the outline of its points."""
    is_hit = np.zeros(view.depth.numel() + 1, np.uint8)
    is_hit[view.pixel_of_input.cpu().numpy()] = 1
    kernel = np.ones((2**_FILL_LEVELS + 1,) * 2, np.uint8)
    closed = cv2.morphologyEx(is_hit[:-1].reshape(view.camera.shape), cv2.MORPH_CLOSE, kernel)
    is_kept = torch.from_numpy(closed).to(view.depth.device, torch.bool)
    image = None if view.image is None else view.image.where(is_kept[..., None], _EMPTY_COLOR)
    return replace(view, xyz=view.xyz * is_kept, depth=view.depth * is_kept, image=image)


@cache_tensors
def compute_pixel_indices(source: tuple[int, ...], target: tuple[int, int], device: torch.device) -> Tensor:
    """For each pixel of an image of shape `source`, the flat int32 index of the nearest in one of shape `target`."""
    rows, columns = (_compute_nearest_indices(source[axis], target[axis], device) for axis in (0, 1))
    return (rows[:, None] * target[1] + columns).flatten().int()


def render_points(points: Tensor, projection: Tensor, shape: tuple[int, int]) -> tuple[Tensor, Tensor, Tensor]:
    """Pass points [N, 3] through a z-buffer, and fill the gaps between them.

    Returns the index of the point in each pixel [h, w] (-1 for none), and each point's flat pixel and depth [N].
    """
    height, width = shape
    u, v, depth = torch.addmm(projection[:, 3:], projection[:, :3], points.T)
    u, v = u.div_(depth), v.div_(depth)
    is_inside = (depth > 0) & (u >= 0) & (u < width) & (v >= 0) & (v < height)
    pixel = v.floor_().mul_(width).add_(u.floor_()).masked_fill_(~is_inside, height * width).long()
    depth = depth.nan_to_num_(0.0)

    # Positive floats order as their bits do, so one minimum finds both the nearest depth and its point.
    keys = torch.arange(len(points), device=points.device).add_(depth.view(torch.int32), alpha=1 << 32)
    nearest = keys.new_full((height * width + 1,), _EMPTY_KEY).scatter_reduce_(0, pixel, keys, "amin")
    nearest = _fill_gaps(nearest[:-1].view(shape), _FILL_LEVELS)
    return (nearest & 0xFFFFFFFF).masked_fill_(nearest == _EMPTY_KEY, -1), pixel, depth


@cache_tensors
def _compute_nearest_indices(count: int, source_count: int, device: torch.device) -> Tensor:
    """For each of `count` cells along an axis, the one of `source_count` cells that holds its center."""
    return ((2 * torch.arange(count, device=device) + 1) * source_count) // (2 * count)


def _downsample_depth(depth: Tensor, image: Tensor | None, camera: ViewCamera) -> View:
    rows, columns = (_compute_nearest_indices(camera.shape[axis], depth.shape[axis], depth.device) for axis in (0, 1))
    downsampled = depth.index_select(0, rows).index_select(1, columns)
    right, down, forward, origin = camera.to_pose[..., None, None].unbind(1)
    rays = right * columns + torch.addcmul(forward, down, rows[:, None])
    pixel_of_input = compute_pixel_indices(tuple(depth.shape), camera.shape, depth.device)
    return View(torch.addcmul(origin, rays, downsampled), downsampled, image, pixel_of_input, depth.flatten(), camera)


def _render_cloud(points: Tensor, color: Tensor | None, camera: ViewCamera) -> View:
    assert camera.projection is not None
    shape, to_pose = camera.shape, camera.to_pose
    source, pixel_of_input, depth_of_input = render_points(points, camera.projection, shape)
    is_empty, source = source < 0, source.clamp(min=0).flatten()
    xyz = torch.addmm(to_pose[:, 3:], to_pose[:, :3], points.index_select(0, source).T).view(3, *shape)
    image = None
    if color is not None:
        image = color.index_select(0, source).view(*shape, 3).masked_fill_(is_empty[..., None], _EMPTY_COLOR)
    depth = depth_of_input.index_select(0, source).view(shape).masked_fill_(is_empty, 0)
    return View(xyz.masked_fill_(is_empty, 0), depth, image, pixel_of_input, depth_of_input, camera)


def _fill_gaps(keys: Tensor, levels: int) -> Tensor:
    """Give each empty pixel the least key of the smallest block around it, up to 2^levels wide, that has one."""
    if not levels:
        return keys
    height, width = keys.shape
    padded = functional.pad(keys, (0, width % 2, 0, height % 2), value=_EMPTY_KEY)
    rows = torch.minimum(padded[::2], padded[1::2])
    coarse = _fill_gaps(torch.minimum(rows[:, ::2], rows[:, 1::2]), levels - 1)
    upsampled = coarse[:, None, :, None].expand(-1, 2, -1, 2).reshape(padded.shape)[:height, :width]
    return torch.where(keys == _EMPTY_KEY, upsampled, keys)
