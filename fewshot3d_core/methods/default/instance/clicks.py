"""Selects the proposal under a user's clicks."""

import numpy as np
import torch
from torch import Tensor

from fewshot3d_core.boxes import Box
from fewshot3d_core.frame import MIN_POINTS, Frame
from fewshot3d_core.geometry.views import View
from fewshot3d_core.methods.default.instance.assignment import find_owned_points, rasterize_masks
from fewshot3d_core.methods.default.instance.descriptors import gather_object_points, sample_cells
from fewshot3d_core.methods.default.instance.runtime import InstanceRuntime
from fewshot3d_core.methods.default.instance.views import render_instance_views
from fewshot3d_core.methods.support import SupportExample

_MAX_CLICK_DISTANCE_M = 0.03
_MIN_QUALITY = 0.15


def select_clicked_object(
    runtime: InstanceRuntime, frame: Frame, clicks: np.ndarray, max_size_m: float
) -> SupportExample | None:
    """Return the best proposal that holds all `clicks` [K, 3], or None if there is none up to `max_size_m` long."""
    for view in render_instance_views(frame):
        if (pixels := _find_clicked_pixels(view, clicks)) is None:
            continue
        masks, _, _, grid = runtime.propose_objects(view, _MIN_QUALITY)
        rows, columns = (indices // 2 for indices in np.divmod(pixels.numpy(), view.depth.shape[1]))
        if not len(clicked := np.flatnonzero(masks.to_images()[:, rows, columns].all(1))):
            continue
        best = masks.select_rows(torch.from_numpy(clicked[:1]))
        boxes = runtime.estimate_boxes(
            *gather_object_points(grid, sample_cells(best, grid)), torch.zeros(1, 3), view.camera
        )
        owners = rasterize_masks(best.to_images(), view.camera.shape)
        (indices,) = find_owned_points(frame, owners[view.pixel_of_input.numpy()], boxes)
        if boxes.size.max() <= max_size_m and len(indices) >= MIN_POINTS:
            mask = np.zeros(frame.shape, bool)
            mask.put(indices, True)
            center, size, rotation = (values[0].numpy() for values in boxes)
            return SupportExample(frame, mask, Box(center, size, rotation=rotation))
    return None


def _find_clicked_pixels(view: View, clicks: np.ndarray) -> Tensor | None:
    """The flat index [K] of the nearest point to each click, or None if a click is on no point of the view."""
    pixels = (view.depth.flatten() > 0).nonzero()[:, 0]
    if not len(pixels):
        return None
    points = view.xyz.flatten(1)[:, pixels]
    nearest = [(points - click[:, None]).square().sum(0).min(0) for click in points.new_tensor(clicks)]
    if max(float(one.values) for one in nearest) > _MAX_CLICK_DISTANCE_M**2:
        return None
    return pixels[torch.stack([one.indices for one in nearest])]
