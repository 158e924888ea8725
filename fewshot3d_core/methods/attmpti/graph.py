"""Sparse k-NN graphs. Row i of the matrix A has `weights` [V, k] at the columns `neighbors` [V, k]."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from fewshot3d_core.geometry.neighbors import find_nearest_neighbors


def build_affinity_graph(features: Tensor, k: int, sigma: float) -> tuple[Tensor, Tensor]:
    """Return the k nearest neighbors [V, k] of features [V, C], and their weights exp(-d² / 2 sigma²) (equation 3)."""
    distances, indices = (values[0] for values in find_nearest_neighbors(features[None], features[None], k + 1))
    # Column 0 is the node itself, unless a duplicate of it came first. That duplicate then replaces the self-loop.
    node_indices = torch.arange(len(features), device=features.device)[:, None]
    neighbors = torch.where(indices[:, 1:] == node_indices, indices[:, :1], indices[:, 1:])
    return neighbors, (_SquaredDistances.apply(features, neighbors, distances[:, 1:]) * (-0.5 / sigma**2)).exp()


def compute_degrees(neighbors: Tensor, weights: Tensor) -> Tensor:
    """Return the row sums [V] of A + A^T."""
    return weights.sum(1).scatter_add(0, neighbors.flatten(), weights.flatten())


def build_symmetric_operator(neighbors: Tensor, weights: Tensor) -> Callable[[Tensor], Tensor]:
    """Return the function that multiplies [V, K] by A + A^T. `embedding_bag` makes it deterministic on every device."""
    node_count, k = neighbors.shape
    targets, outgoing_weights = neighbors.flatten().int(), weights.flatten()
    if targets.is_cpu and node_count <= 1 << 16:  # numpy's radix sort of 16-bit keys is ten times as fast
        order = torch.from_numpy(targets.numpy().astype(np.uint16).argsort(kind="stable"))
    else:
        order = targets.argsort(stable=True)
    sources, incoming_weights = order.int() // k, outgoing_weights.index_select(0, order)
    in_degrees = torch.bincount(targets, minlength=node_count)
    source_offsets = (in_degrees.cumsum(0) - in_degrees).int()
    target_offsets = torch.arange(node_count, dtype=torch.int32, device=targets.device) * k

    def multiply(x: Tensor) -> Tensor:
        product = embedding_bag(targets, x, target_offsets, mode="sum", per_sample_weights=outgoing_weights)
        return product.add_(embedding_bag(sources, x, source_offsets, mode="sum", per_sample_weights=incoming_weights))

    return multiply


class _SquaredDistances(torch.autograd.Function):
    """Makes the k-NN search's squared distances [V, k] differentiable, without gathering features [V, k, C]."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, neighbors: Tensor, distances: Tensor) -> Tensor:
        ctx.save_for_backward(features, neighbors)
        return distances.clone()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        features, neighbors = ctx.saved_tensors
        features = features.to(gradient.dtype)
        # Twice the features' product with the Laplacian of the graph whose weights are `gradient`.
        degrees = compute_degrees(neighbors, gradient)[:, None]
        return 2 * (degrees * features - build_symmetric_operator(neighbors, gradient)(features)), None, None
