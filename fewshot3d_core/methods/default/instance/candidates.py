"""Merges the learned and the geometric proposals, and describes how much each looks like one whole object."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fewshot3d_core.geometry.views import compute_pixel_indices
from fewshot3d_core.methods.default.instance.proposal_network import (
    ProposalMaps,
    compute_mask_kernels,
    compute_pixel_vectors,
)

QUALITY_FEATURE_COUNT = 16
_DUPLICATE_IOU = 0.8
_MIN_VALID_CELLS = 6
_CELL_STRIDE = 2
"""Overlaps and features are estimated on every second cell."""


class Masks(NamedTuple):
    """S masks on a grid, stored over the P cells that any of them covers."""

    values: Tensor
    """[S, P] 0 or 1."""
    cells: Tensor
    """[P] flat indices into the grid."""
    shape: tuple[int, int]

    @classmethod
    def from_images(cls, images: np.ndarray, stride: int = 1) -> "Masks":
        """From bool [S, h, w], keeping every `stride`-th of the covered cells."""
        count, height, width = images.shape
        stacked = images.reshape(count, height * width)
        cells = np.flatnonzero(np.bitwise_or.reduce(stacked.view(np.uint8)).view(bool))[::stride].copy()
        return cls(
            torch.from_numpy(stacked.take(cells, 1).astype(np.float32)), torch.from_numpy(cells), (height, width)
        )

    def select_rows(self, indices: Tensor) -> "Masks":
        return self._replace(values=self.values[indices])

    def compute_coverage(self, shape: tuple[int, int]) -> Tensor:
        """The number of each mask's cells [S, rows * columns] in each block of a coarser grid of that `shape`."""
        blocks = compute_pixel_indices(self.shape, shape, self.cells.device)[self.cells].long()
        return torch.zeros(len(self.values), shape[0] * shape[1]).scatter_add_(
            1, blocks.expand_as(self.values), self.values
        )

    def to_images(self) -> np.ndarray:
        """Uint8 [S, h, w], 255 inside."""
        images = torch.zeros(len(self.values), self.shape[0] * self.shape[1], dtype=torch.uint8)
        return images.index_copy_(1, self.cells, self.values.byte() * 255).unflatten(1, self.shape).numpy()


def merge_proposals(
    geometric: Sequence[np.ndarray], learned: Sequence[np.ndarray], maps: ProposalMaps, is_valid: Tensor
) -> tuple[np.ndarray, Tensor]:
    """Return the distinct masks [S, h / 2, w / 2] that have depth, and their features [S, QUALITY_FEATURE_COUNT].

    `is_valid` [h / 2 * w / 2] says which cells have depth.
    """
    images = np.array([*geometric, *learned], bool).reshape(-1, *maps.object_logit.shape[2:])
    if not len(images):
        return images, torch.zeros(0, QUALITY_FEATURE_COUNT)
    masks, is_learned = Masks.from_images(images, _CELL_STRIDE), torch.arange(len(images)) >= len(geometric)
    valid = masks.values * is_valid[masks.cells]
    shared = valid @ valid.T
    area = shared.diagonal().clamp_min(1)
    iou = shared / (area[:, None] + area - shared)
    is_duplicate = iou > _DUPLICATE_IOU
    kept = ((_CELL_STRIDE * area >= _MIN_VALID_CELLS) & ~is_duplicate.tril(-1).any(1)).nonzero()[:, 0]

    # What the other proposals say about each.
    others, votes = iou.fill_diagonal_(0)[kept], is_duplicate[kept]
    is_inside, is_part = shared[kept] > 0.7 * area[kept, None], shared[kept] > 0.7 * area
    relations = [
        (others * is_learned).amax(1),
        (others * ~is_learned).amax(1),
        (votes & is_learned).sum(1).log1p(),
        (votes & ~is_learned).sum(1) / 3,
        *(
            (relation & ~votes & source).sum(1).log1p() / 2
            for relation in (is_inside, is_part)
            for source in (is_learned, ~is_learned)
        ),
        (_CELL_STRIDE * area[kept]).log() / 3 - 1.5,
        area[kept] / masks.values[kept].sum(1),
    ]
    return images[kept.numpy()], torch.stack(
        [*relations, *_compute_network_statistics(masks.select_rows(kept), maps)], 1
    )


def _compute_network_statistics(masks: Masks, maps: ProposalMaps) -> list[Tensor]:
    """Six values [S]: the masks' mean scores, how much their embeddings vary, and their agreement with the network."""
    area = masks.values.sum(1)
    selected = maps.select_cells(masks.cells)
    selected = selected._replace(object_logit=selected.object_logit.sigmoid(), iou_logit=selected.iou_logit.sigmoid())
    weights, vectors = (masks.values / area[:, None]).T, compute_pixel_vectors(selected)[0]
    means = ProposalMaps(*((values[0, ..., 0] @ weights)[None, ..., None] for values in selected))
    distances = compute_mask_kernels(means, torch.arange(len(area))[None])[0] @ vectors
    regrown = (1 - distances).sign_().relu_()
    shared = (regrown * masks.values).sum(1)
    spread = (distances * masks.values).sum(1) / area
    scores = [values.flatten() for values in (means.object_logit, means.iou_logit, means.log_precision / 2)]
    return [*scores, spread.clamp_min(0).sqrt().log1p(), shared / area, shared / regrown.sum(1).clamp_min(1)]
