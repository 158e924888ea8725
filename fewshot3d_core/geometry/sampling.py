"""Farthest point sampling."""

from typing import Any

import numpy as np
import torch
from torch import Tensor


@torch.no_grad()
def sample_farthest_points(points: Tensor, count: int) -> Tensor:
    """Return indices [B, count] into points [B, N, C]. Each is the farthest from all earlier ones; the first is 0.

    The first n of them are the sample of size n. Indices repeat if there are fewer distinct points than `count`.
    """
    points = points.detach().to(torch.promote_types(points.dtype, torch.float32))
    points = points - points.mean(1, keepdim=True)
    # With two more columns, one product gives squared distances: |p|² - 2 p·q + |q|².
    norms = points.square().sum(-1, keepdim=True)
    ones = torch.ones_like(norms)
    tensors = (
        torch.cat([-2 * points, norms, ones], -1)[:, :, None],
        torch.cat([points, ones, norms], -1).mT.contiguous(),
        torch.full_like(norms.mT, torch.inf),
        torch.arange(len(points), device=points.device),
        indices := torch.zeros(count, len(points), dtype=torch.long, device=points.device),
    )
    # The loop is dominated by per-call overhead, which is several times lower for numpy views of the tensors.
    # For wide features numpy's BLAS would start threads of its own, which ignore the model's `threads`.
    uses_numpy = points.is_cpu and points.shape[2] <= 3
    arrays: Any = [tensor.numpy() for tensor in tensors] if uses_numpy else tensors
    minimum: Any = np.minimum if uses_numpy else torch.minimum
    rows, columns, min_distances, batch_indices, selected = arrays
    with torch.autocast(points.device.type, enabled=False):
        for i in range(1, count):
            minimum(min_distances, rows[batch_indices, selected[i - 1]] @ columns, out=min_distances)
            selected[i] = min_distances.argmax(-1)[:, 0]
    return indices.T.contiguous()
