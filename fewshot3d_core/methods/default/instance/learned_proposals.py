"""Proposals from the proposal network's maps."""

import numpy as np
import torch

from fewshot3d_core.methods.default.instance.proposal_network import (
    ProposalMaps,
    compute_mask_kernels,
    compute_pixel_vectors,
)

_MAX_SEEDS, _MIN_AREA_CELLS = 48, 8
_MIN_OBJECTNESS, _MIN_SEED_SCORE = 0.1, 0.2
_SUPPRESSION_DISTANCE = 1.2
"""Cells within this squared distance of a seed do not become seeds. Its mask ends at 1."""


def decode_masks(maps: ProposalMaps) -> list[np.ndarray]:
    """Return bool masks [h / 2, w / 2] for one image. Each grows from the best cell that no earlier mask covers."""
    objectness = maps.object_logit.sigmoid().flatten()
    cells = (objectness > _MIN_OBJECTNESS).nonzero()[:, 0]
    if not len(cells):
        return []
    selected = maps.select_cells(cells)
    scores = (objectness[cells] * selected.iou_logit.sigmoid().flatten()).numpy()
    vectors, kernels = (
        compute_pixel_vectors(selected)[0],
        compute_mask_kernels(selected, torch.arange(len(cells))[None])[0],
    )
    masks = []
    for _ in range(_MAX_SEEDS):
        if scores[seed := scores.argmax()] < _MIN_SEED_SCORE:
            break
        distances = (kernels[seed] @ vectors).numpy()
        scores[distances < _SUPPRESSION_DISTANCE] = scores[seed] = 0
        if len(inside := cells.numpy()[distances < 1]) >= _MIN_AREA_CELLS:
            masks.append(np.zeros(maps.object_logit.shape[2:], bool))
            masks[-1].put(inside, True)
    return masks
