"""Exact nearest neighbours in any number of dimensions."""

import numpy as np
import torch
from torch import Tensor

from fewshot3d_core.runtime.matmul import linear

CPU_CHUNK = 1 << 20
"""Distances held at once on a CPU: few enough to stay in its cache."""
ACCELERATOR_CHUNK = 1 << 27
INFINITY_BITS = 0x7F800000


@torch.no_grad()
def find_nearest_neighbors(queries: Tensor, points: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """For queries [B, Q, C], the squared distances and indices [B, Q, k] of the k nearest of points [B, N, C].

    The nearest comes first, and k is cut to N. The distances carry no gradient.
    """
    count = points.shape[1]
    precision = torch.promote_types(points.dtype, torch.float32)
    with torch.autocast(points.device.type, enabled=False):
        # Far from the origin, |q|² - 2 q·p + |p|² would lose the difference in rounding.
        middle = points.mean(1, keepdim=True, dtype=precision)
        queries, points = queries.to(precision) - middle, points.to(precision) - middle
        rows = max((CPU_CHUNK if points.is_cpu else ACCELERATOR_CHUNK) // count, 1)
        distances = queries.new_empty(*queries.shape[:2], min(k, count))
        indices = torch.empty_like(distances, dtype=torch.long)
        for i, cloud in enumerate(points):
            # With two more columns, one product gives |q|² - 2 q·p + |p|².
            left = torch.cat([queries[i], _norms(queries[i]), torch.ones_like(queries[i, :, :1])], 1)
            right = torch.cat([-2 * cloud, torch.ones_like(cloud[:, :1]), _norms(cloud)], 1)
            for start in range(0, len(left), rows):
                chunk = slice(start, start + rows)
                distances[i, chunk], indices[i, chunk] = _smallest(linear(left[chunk], right), min(k, count))
        return distances.clamp_(min=0), indices


def _norms(rows: Tensor) -> Tensor:
    return rows.square().sum(1, keepdim=True)


def _smallest(values: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`topk` of the smallest distances in each row. On a CPU, ruling most out first is several times as fast."""
    rows, count = values.shape
    groups = max(4 * k, 64)
    if k == 1:
        return values.min(1, keepdim=True)
    if not (values.is_cpu and values.dtype == torch.float32 and count >= 2 * groups):
        return values.topk(k, largest=False)
    # At least k values, and seldom many more, are no larger than the k-th smallest of the groups' minima.
    minima = values[:, : count - count % groups].unflatten(1, (-1, groups)).amin(1).numpy()
    kept = np.flatnonzero(values.numpy() <= np.partition(minima, k - 1)[:, k - 1, None])
    row, column = np.divmod(kept, count)
    sizes = np.bincount(row, minlength=rows)
    # Floats that are not negative sort as their bits do, so one integer holds both a distance and its column.
    bits = values.numpy().ravel()[kept].view(np.int32).clip(min=0).astype(np.int64)
    keys = np.full((rows, max(sizes.max(), k)), INFINITY_BITS << 32)
    keys[np.arange(keys.shape[1]) < sizes[:, None]] = bits << 32 | column
    keys.sort()
    best = torch.from_numpy(keys[:, :k])
    return (best >> 32).int().view(torch.float32), best & 0xFFFFFFFF
