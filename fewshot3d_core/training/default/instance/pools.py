"""Runs the instance branch on rendered scenes, and records its proposals beside the ground truth."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fewshot3d_core.frame import Frame
from fewshot3d_core.geometry.cameras import is_rolled
from fewshot3d_core.geometry.gravity import compute_gravity_alignment
from fewshot3d_core.geometry.views import View, render_frame_views
from fewshot3d_core.methods.default.instance.box_orientation import Boxes, fit_visible_boxes
from fewshot3d_core.methods.default.instance.candidates import Masks
from fewshot3d_core.methods.default.instance.descriptors import Descriptors
from fewshot3d_core.methods.default.instance.runtime import InstanceRuntime, ViewProposals
from fewshot3d_core.simulation.tabletop.rendering import render_scenes
from fewshot3d_core.simulation.tabletop.scenes import Objects, sample_scenes
from fewshot3d_core.simulation.tabletop.textures import Photos

_ASSETS_PER_SCENE = 2.2
_MIN_OBJECT_CELLS = 12
_NO_COLOR_PERIOD = 6
"""One in this many scenes loses its color."""
Record = TypeVar("Record", bound=tuple[Any, ...])


class LabeledView(NamedTuple):
    view: View
    masks: np.ndarray
    """Bool [O, h / 2, w / 2] of the visible objects."""
    objects: Objects
    """[O, ...]"""


class MaskRecords(NamedTuple):
    """N masks: proposals, and true masks such as a user teaches. Geometry is upright, with the camera at the origin."""

    descriptors: Descriptors
    quality_logits: Tensor
    is_true: Tensor
    area: Tensor
    """In cells."""
    iou: Tensor
    """With the best object, to which `objects` refers."""
    objects: Objects
    visible: Boxes
    points: Tensor
    normals: Tensor
    scene_index: Tensor


def render_pool(photos: Photos, pool_index: int, scene_count: int) -> Iterator[LabeledView]:
    """Render scenes that share their objects."""
    scenes = sample_scenes(np.random.default_rng([77, pool_index]), photos, scene_count, _ASSETS_PER_SCENE)
    for index in range(scene_count):
        color, depth, intrinsics, instances = (values[0] for values in render_scenes(scenes.select_scene(index)))
        rgb = (
            None if index % _NO_COLOR_PERIOD == _NO_COLOR_PERIOD - 1 else (255 * color).round().byte().permute(1, 2, 0)
        )
        objects = Objects(*(values[index] for values in scenes.objects))
        if labeled := build_labeled_view(rgb, depth[0], intrinsics, instances[0], objects, scenes.camera_poses[index]):
            yield labeled


def build_labeled_view(
    rgb: Tensor | None, depth: Tensor, intrinsics: Tensor, instances: Tensor, objects: Objects, pose: Tensor
) -> LabeledView | None:
    """From one of `RenderedFrames`, whose `rgb` and `instances` have twice the resolution of `depth`."""
    masks = (instances[::4, ::4] == torch.arange(1, len(objects.size) + 1)[:, None, None]) & (depth[::2, ::2] > 0)
    if not (is_visible := masks.sum((1, 2)) >= _MIN_OBJECT_CELLS).any() or is_rolled(pose.numpy()):
        return None  # a rolled camera's view is resampled, so the masks would not fit it
    fx, fy, cx, cy = intrinsics.tolist()
    frame = Frame(depth.numpy(), np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]), None, None, pose.double().numpy())
    upright = render_frame_views(frame.with_pose(compute_gravity_alignment(frame)), depth.device)[0]
    rotation, objects = upright.camera.rotation, Objects(*(values[is_visible] for values in objects))
    objects = objects._replace(center=objects.center @ rotation.T, rotation=rotation @ objects.rotation)
    return LabeledView(
        replace(upright, image=None if rgb is None else rgb.contiguous()), masks[is_visible].numpy(), objects
    )


def compute_overlaps(proposals: ViewProposals, labeled: LabeledView) -> tuple[Tensor, Tensor]:
    """Each proposal's highest IoU with an object, over the cells with depth, and that object's index."""
    truth, masks = torch.from_numpy(labeled.masks).flatten(1).float(), proposals.masks
    valid = masks.values * (proposals.grid.points[2, masks.cells] > 0)
    shared = valid @ truth[:, masks.cells].T
    iou, indices = (shared / (valid.sum(1, keepdim=True) + truth.sum(1) - shared)).max(1)
    return iou, indices


def record_masks(runtime: InstanceRuntime, labeled: LabeledView, scene_index: int) -> MaskRecords:
    """Describe the view's proposals, followed by its true masks."""
    view, proposals, count = labeled.view, runtime.propose_objects(labeled.view), len(labeled.masks)
    iou, indices = compute_overlaps(proposals, labeled)
    masks = Masks.from_images(np.concatenate([proposals.masks.to_images() > 0, labeled.masks]))
    logits = functional.pad(proposals.quality_logits, (0, count), value=3.0)
    descriptors, points, normals = runtime.describe_masks(view, proposals.grid, masks, logits.sigmoid().sqrt())
    points, normals = points @ view.camera.rotation.T, normals @ view.camera.rotation.T
    return MaskRecords(
        descriptors,
        logits,
        is_true=torch.arange(len(logits)) >= len(iou),
        area=masks.values.sum(1),
        iou=functional.pad(iou, (0, count), value=1.0),
        objects=select_rows(labeled.objects, torch.cat([indices, torch.arange(count)])),
        visible=fit_visible_boxes(points, normals),
        points=points,
        normals=normals,
        scene_index=torch.full(logits.shape, scene_index),
    )


def concatenate_records(records: Sequence[Record]) -> Record:
    """Concatenate named tuples, which may be nested, of tensors."""
    fields = zip(*records, strict=True)
    return type(records[0])(
        *(torch.cat(one) if isinstance(one[0], Tensor) else concatenate_records(one) for one in fields)
    )


def select_rows(record: Record, rows: Tensor, device: torch.device | None = None) -> Record:
    """Index every tensor of a named tuple, which may be nested, and move it to `device`."""
    return type(record)(
        *(one[rows].to(device) if isinstance(one, Tensor) else select_rows(one, rows, device) for one in record)
    )
