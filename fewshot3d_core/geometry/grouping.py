"""Batched gathering and ball query."""

import torch
from torch import Tensor

from fewshot3d_core.geometry.neighbors import ACCELERATOR_CHUNK, CPU_CHUNK


def gather_points(values: Tensor, indices: Tensor) -> Tensor:
    """Return the rows of values [B, N, C] at indices [B, ...], as [B, ..., C]."""
    batch_size, point_count, width = values.shape
    offsets = torch.arange(batch_size, device=values.device)[:, None] * point_count
    return values.reshape(-1, width).index_select(0, (indices.flatten(1) + offsets).flatten()).view(*indices.shape, -1)


@torch.no_grad()
def ball_query(points: Tensor, centers: Tensor, radius: float, k: int) -> Tensor:
    """Return the indices [B, Q, k] of the first k points [B, N, 3] within `radius` of those at `centers` [B, Q].

    A ball with fewer points is padded with its center, so max pooling needs no mask.
    """
    batch_size, point_count, _ = points.shape
    with torch.autocast(points.device.type, enabled=False):
        points = points.float() - points.mean(1, keepdim=True, dtype=torch.float32)
        norms = points.square().sum(-1, keepdim=True)
        ones = torch.ones_like(norms)
        # The product of a row and a column is radius² minus the squared distance.
        rows = gather_points(torch.cat([2 * points, radius**2 - norms, -ones], -1), centers)
        columns = torch.cat([points, ones, norms], -1).mT.contiguous()
        chunk_size = max((CPU_CHUNK if points.is_cpu else ACCELERATOR_CHUNK) // (batch_size * point_count), 1)
        indices = torch.cat([_find_first_true(chunk @ columns > 0, k) for chunk in rows.split(chunk_size, 1)], 1)
    return torch.where(indices < point_count, indices, centers[..., None])


def _find_first_true(mask: Tensor, k: int) -> Tensor:
    """Return the indices [..., k] of the first k true values of `mask` [..., N], padded with values of N or more."""
    point_count = mask.shape[-1]
    flat = mask.flatten()
    indices = torch.from_numpy(flat.numpy().nonzero()[0]) if mask.is_cpu else flat.nonzero()[:, 0]  # numpy is faster
    indices = torch.cat([indices, indices.new_full((k,), len(flat))])
    offsets = torch.arange(0, len(flat), point_count, device=mask.device)
    positions = torch.searchsorted(indices, offsets)[:, None] + torch.arange(k, device=mask.device)
    return (indices[positions] - offsets[:, None]).view(*mask.shape[:-1], k)
