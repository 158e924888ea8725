"""The tightest box around an object's visible points: upright, unless a tilted one fits clearly better."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

_ANGLES = torch.arange(15) * (torch.pi / 30)
_POINT_STRIDE, _TRIMMED_COUNT = 2, 1
_FACE_WEIGHT = 4.0
"""Two faces seen from a corner fit as small a box along their diagonal, so points must also lie near the faces."""
_TILT_PENALTY = 1.2
_UPRIGHT_COSINE = 0.99


class Boxes(NamedTuple):
    center: Tensor
    """[S, 3]"""
    size: Tensor
    """[S, 3]"""
    rotation: Tensor
    """[S, 3, 3] whose third column points most nearly up."""


def fit_visible_boxes(points: Tensor, normals: Tensor) -> Boxes:
    """Search rotations about up, the commonest normal and the longest principal axis of upright `points` [S, n, 3]."""
    mean = points.mean(1, keepdim=True)
    points, normals, rows = (points - mean)[:, ::_POINT_STRIDE], normals[:, ::_POINT_STRIDE], torch.arange(len(points))
    is_parallel = (normals[:, ::4] @ normals.mT > 0.94).float()
    commonest = functional.normalize((is_parallel[rows, is_parallel.sum(2).argmax(1), None] @ normals)[:, 0] + 1e-6)
    up = torch.eye(3)[2].expand_as(commonest)
    pivots = torch.stack([up, commonest, torch.linalg.eigh(points.mT @ points)[1][..., 2]], 1)
    pivots = torch.where(pivots[..., 2:].abs() > _UPRIGHT_COSINE, up[:, None], pivots)
    first = functional.normalize(torch.linalg.cross(pivots, torch.eye(3)[pivots.abs().argmin(2)]), dim=2)[:, :, None]
    second, cosine, sine = torch.linalg.cross(pivots[:, :, None], first), _ANGLES.cos()[:, None], _ANGLES.sin()[:, None]
    turned = (cosine * first + sine * second, cosine * second - sine * first)
    axes = torch.stack([*turned, pivots[:, :, None].expand_as(turned[0])], 3).flatten(1, 2)  # [S, rotations, 3, 3]

    local = (axes.flatten(1, 2) @ points.mT).unflatten(1, (-1, 3))
    ordered = torch.from_numpy(local.numpy().copy())
    ordered.numpy().sort()  # many times faster than PyTorch's sort
    low, high = ordered[..., _TRIMMED_COUNT], ordered[..., -1 - _TRIMMED_COUNT]
    face_gaps = ((local - (low + high)[..., None] / 2).abs_() - (high - low)[..., None] / 2).abs_().amin(2).mean(2)
    costs = (high - low + 0.01).prod(2) ** (1 / 3) + _FACE_WEIGHT * face_gaps
    costs[:, len(_ANGLES) :] *= _TILT_PENALTY
    best = costs.argmin(1)
    axes, low, high = axes[rows, best], low[rows, best], high[rows, best]
    return Boxes(mean[:, 0] + ((low + high)[:, None] @ axes)[:, 0] / 2, high - low, axes.mT)


def name_axes(boxes: Boxes) -> Boxes:
    """Return the same boxes with the third axis nearest to up, and the longer other side first, pointing along +x."""
    up_index = boxes.rotation[:, 2].abs().argmax(1, keepdim=True)
    order = boxes.size.scatter(1, up_index, -1).argsort(1, descending=True)
    x, _, z = boxes.rotation.gather(2, order[:, None].expand(-1, 3, -1)).double().unbind(2)
    x, z = torch.where(x[:, :1] + 0.4 * x[:, 1:2] < 0, -x, x), functional.normalize(torch.where(z[:, 2:] < 0, -z, z))
    y = functional.normalize(torch.linalg.cross(z, x))
    return Boxes(boxes.center, boxes.size.gather(1, order), torch.stack([torch.linalg.cross(y, z), y, z], 2))
