"""Multi-prototype generation (attMPTI, equation 2)."""

import torch
from torch import Tensor

from fewshot3d_core.geometry.neighbors import find_nearest_neighbors
from fewshot3d_core.geometry.sampling import sample_farthest_points


def compute_multi_prototypes(features: Tensor, count: int) -> Tensor:
    """Return at most `count` cluster means [P, C] of features [N, C], with seeds from farthest point sampling."""
    if len(features) <= count:
        return features
    seeds = features.detach()[sample_farthest_points(features[None], count)[0]]
    assignments = find_nearest_neighbors(features[None], seeds[None], 1)[1].flatten()
    sizes = torch.bincount(assignments, minlength=count)
    sums = features.new_zeros(count, features.shape[1]).index_add(0, assignments, features)
    return sums[sizes > 0] / sizes[sizes > 0, None]
