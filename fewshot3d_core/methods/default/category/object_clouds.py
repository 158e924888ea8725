"""Renders a cloud that holds only an object as a camera image with a synthetic background."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from fewshot3d_core.geometry.frame_tensors import CAMERA_TANGENT_SPAN, FrameTensors
from fewshot3d_core.geometry.views import View, render_views, trim_filled_gaps
from fewshot3d_core.methods.support import SupportExample

_WALL = (70.0, 65.0, 65.0), (25.0, 25.0, 5.0, 3.0)
_TABLE = (170.0, 160.0, 145.0), (15.0, 4.0, 3.0, 5.0)
"""A color, and the noise amplitude at each of _NOISE_RESOLUTIONS."""
_NOISE_RESOLUTIONS = (3, 12, 60, 200)


def is_object_cloud(example: SupportExample) -> bool:
    """Return whether the example is a cloud of which over 95% is the object."""
    frame = example.frame
    return frame.points is not None and bool(example.mask.sum() > 0.95 * frame.valid.sum())


def render_object_views(example: SupportExample, device: torch.device) -> list[View]:
    return [
        _composite_background(view)
        for view in render_views(FrameTensors.from_frame(example.frame, min_span=CAMERA_TANGENT_SPAN).to(device))
    ]


def _composite_background(view: View) -> View:
    """Restore the outline that gap filling dilated, and fill the remaining pixels with a background."""
    view = trim_filled_gaps(view)
    is_object = view.depth > 0
    image = None if view.image is None else view.image.where(is_object[..., None], _render_background(is_object))
    return replace(view, image=image)


def _render_background(like: Tensor) -> Tensor:
    """Return a dark wall above a light table [h, w, 3]. A uniform background would shift the object's features."""
    generator = torch.Generator().manual_seed(0)

    def add_noise(color: tuple[float, ...], strengths: tuple[float, ...]) -> Tensor:
        noise_grids = [torch.randn(1, 1, count, count, generator=generator) for count in _NOISE_RESOLUTIONS]
        layers = torch.cat(
            [functional.interpolate(noise_grid, like.shape, mode="bicubic")[0] for noise_grid in noise_grids]
        )
        return torch.tensor(color) + (layers.permute(1, 2, 0) @ torch.tensor(strengths))[..., None]

    horizon = len(like) * 2 // 5
    return torch.cat([add_noise(*_WALL)[:horizon], add_noise(*_TABLE)[horizon:]]).clamp(0, 255).byte().to(like.device)
