"""The proposal network's view of a frame. It is in the camera's frame, so it needs no gravity."""

from functools import reduce
from typing import NamedTuple

import cv2
import torch
from torch import Tensor
from torch.nn import functional

from fewshot3d_core.geometry.views import View

_MAX_LOG_DEPTH_STEP = 0.02
"""Between neighbouring pixels; larger steps are edges and do not count towards a normal."""


class RgbdImages(NamedTuple):
    color: Tensor
    """[B, 3, h, w] from -1 to 1; all 0 where there is none."""
    depth: Tensor
    """[B, 1, h, w] metres, 0 for holes. Both sides are multiples of 4."""
    normals: Tensor
    """[B, 3, h, w], 0 for holes."""

    @classmethod
    def from_depth(cls, color: Tensor, depth: Tensor, intrinsics: Tensor) -> "RgbdImages":
        """`intrinsics` [B, 4] are fx, fy, cx and cy."""
        return cls(color, depth, _compute_normals(depth, intrinsics))

    @classmethod
    def from_view(cls, view: View) -> "RgbdImages":
        color = torch.zeros(1, 3, *view.depth.shape)
        if view.image is not None:
            image = cv2.resize(view.image.numpy(), view.camera.shape[::-1], interpolation=cv2.INTER_AREA)
            color.copy_(torch.from_numpy(image).permute(2, 0, 1)).mul_(2 / 255).sub_(1)
        return cls.from_depth(color, view.depth[None, None], view.camera.intrinsics[None])


def compute_log_depth(depth: Tensor) -> tuple[Tensor, Tensor]:
    """The logarithm of `depth`, 0 for holes, and the validity as 0 or 1."""
    valid = depth.sign()
    return (depth + (1 - valid)).log(), valid


def compute_local_mean(values: Tensor, weights: Tensor, window: tuple[int, int]) -> Tensor:
    """The weighted mean of images [B, 1, h, w] over a sliding `window`. An even side adds one row or column."""
    rows, columns = window
    sums = functional.pad(torch.cat([values * weights, weights], 1), (columns // 2,) * 2 + (rows // 2,) * 2)
    for dim, side in ((2, rows), (3, columns)):  # several times faster on a CPU than average pooling
        first, second, *others = (sums.narrow(dim, start, sums.shape[dim] - side + 1) for start in range(side))
        sums = reduce(Tensor.add_, others, first + second)
    return sums[:, :1] / (sums[:, 1:] + 1e-5)


def _compute_normals(depth: Tensor, intrinsics: Tensor) -> Tensor:
    """Unit normals from the slopes of the log depth, averaged over 3x4 pixels of the same surface."""
    fx, fy, cx, cy = intrinsics[:, :, None, None, None].unbind(1)
    log_depth, valid = compute_log_depth(depth)
    height, width = depth.shape[2:]

    def compute_slope(dim: int, window: tuple[int, int]) -> Tensor:
        length = depth.shape[dim] - 1
        step = log_depth.narrow(dim, 1, length) - log_depth.narrow(dim, 0, length)
        squared = step * step * _MAX_LOG_DEPTH_STEP**-2
        weight = valid.narrow(dim, 1, length) * valid.narrow(dim, 0, length) / (1 + squared * squared)
        return compute_local_mean(step, weight, window)

    du, dv = compute_slope(3, (3, 4)), compute_slope(2, (4, 3))
    u, v = torch.arange(width, device=depth.device) - cx, torch.arange(height, device=depth.device)[:, None] - cy
    x, y, z = fx * du, fy * dv, -1 - u * du - v * dv
    return torch.cat([x, y, z], 1) * ((x * x + y * y + z * z + 1e-12).rsqrt() * valid)
