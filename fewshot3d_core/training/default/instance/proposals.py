"""Trains the proposal network on scenes that are rendered on the trainer's device."""

from functools import partial
from typing import Literal

import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn import functional

from fewshot3d_core.datasets.dataset import DatasetConfig
from fewshot3d_core.methods.default.instance.images import RgbdImages
from fewshot3d_core.methods.default.instance.proposal_network import (
    ProposalMaps,
    build_proposal_input,
    compute_mask_kernels,
    compute_pixel_vectors,
    gather_pixels,
)
from fewshot3d_core.network import Network
from fewshot3d_core.runtime.compilation import compile_on_cuda
from fewshot3d_core.simulation.tabletop.rendering import RenderedFrames, render_scenes
from fewshot3d_core.simulation.tabletop.scenes import MAX_OBJECTS, Scenes, sample_scenes
from fewshot3d_core.training.default.branches import get_instance_branch
from fewshot3d_core.training.default.instance.photos import load_photos
from fewshot3d_core.training.task import Task, TaskSettings

_SEEDS_PER_OBJECT, _MIN_AREA_CELLS = 2, 8
_NO_COLOR_PROBABILITY, _CLOUD_PROBABILITY = 0.08, 0.12


class ProposalTaskSettings(TaskSettings):
    kind: Literal["proposals"] = "proposals"
    photos: DatasetConfig
    batch_size: PositiveInt = 32

    def build(self, network: Network) -> "ProposalTask":
        return ProposalTask(network, self)


class ProposalTask(Task):
    steps_per_epoch = 1000
    """Nominal: no scene is repeated."""

    def __init__(self, network: Network, settings: ProposalTaskSettings) -> None:
        super().__init__(network)
        self._networks = get_instance_branch(network).networks
        self.draw_batch = partial(sample_scenes, photos=load_photos(settings.photos), scene_count=settings.batch_size)

    def forward(self, batch: Scenes) -> dict[str, Tensor]:
        device_type = batch.textures.device.type
        with torch.autocast(device_type, enabled=False):  # geometry and distances need float32
            frames = render_scenes(batch)
            inputs = _build_inputs(frames)
        output = self._networks.proposal_network(inputs.contiguous(memory_format=torch.channels_last))
        with torch.autocast(device_type, enabled=False):
            return compute_proposal_loss(ProposalMaps.from_output(output), frames.instances)


def compute_proposal_loss(maps: ProposalMaps, instances: Tensor) -> dict[str, Tensor]:
    """Grow masks from random cells of each object in `instances` [B, 1, 4 h, 4 w], and compare them with it."""
    coverage, seeds, cell_weights = _build_targets(instances)
    distances = compute_mask_kernels(maps, seeds) @ compute_pixel_vectors(maps)
    mask_loss, iou = _compare_masks(distances.unflatten(1, (_SEEDS_PER_OBJECT, MAX_OBJECTS)), coverage[:, None])
    iou_logit = gather_pixels(maps.iou_logit, seeds).view_as(iou)
    iou_loss = functional.binary_cross_entropy_with_logits(iou_logit, iou, reduction="none")
    is_visible = (coverage.sum(2) >= _MIN_AREA_CELLS)[:, None]
    weights = is_visible / (_SEEDS_PER_OBJECT * is_visible.sum() + 1)
    object_loss = functional.binary_cross_entropy_with_logits(
        maps.object_logit.flatten(1), coverage.sum(1), cell_weights
    )
    return {"mask": (mask_loss * weights).sum(), "iou": 0.5 * (iou_loss * weights).sum(), "object": 2 * object_loss}


@torch.no_grad()
def _build_inputs(frames: RenderedFrames) -> Tensor:
    """Some frames lose their color, and some keep it only where they have depth, as a cloud does."""
    draw = torch.rand_like(frames.depth[..., :1, :1])
    has_color = (draw > _NO_COLOR_PROBABILITY) & ((draw < 1 - _CLOUD_PROBABILITY) | (frames.depth > 0))
    color = (2 * functional.avg_pool2d(frames.color, 2) - 1) * has_color
    return build_proposal_input(RgbdImages.from_depth(color, frames.depth, frames.intrinsics))


@compile_on_cuda
def _build_targets(instances: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each object's coverage [B, O, P] of the cells, random seeds [B, n O], and weights [B, P] for small objects."""
    ids = torch.arange(1, MAX_OBJECTS + 1, device=instances.device)[:, None, None]
    corners = [(instances[..., row::4, column::4] == ids).float() for row in (1, 3) for column in (1, 3)]
    coverage = ((corners[0] + corners[1] + corners[2] + corners[3]) / 4).flatten(2)
    seeds = [(coverage * torch.rand_like(coverage[:, :1])).argmax(2) for _ in range(_SEEDS_PER_OBJECT)]
    return coverage, torch.cat(seeds, 1), 1 + (coverage * (150 / coverage.sum(2, keepdim=True).clamp_min(30))).sum(1)


@compile_on_cuda
def _compare_masks(squared_distances: Tensor, coverage: Tensor) -> tuple[Tensor, Tensor]:
    """The Dice loss plus a robust cross entropy, and the IoU, of masks [..., P]."""
    logits, area = 6 - 6 * (squared_distances.clamp_min(0) + 1e-3).sqrt(), coverage.sum(-1)
    probability, is_inside = logits.sigmoid(), logits > 0
    dice = 1 - 2 * (probability * coverage).sum(-1) / (probability.sum(-1) + area + 1)
    cross_entropy = ((functional.softplus(logits) - logits * coverage).sum(-1) / (area + 40)).log1p()
    shared = (is_inside * coverage).sum(-1)
    return dice + 0.7 * cross_entropy, shared / (is_inside.sum(-1) + area - shared).clamp_min(1)
