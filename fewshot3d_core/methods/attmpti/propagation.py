"""Label propagation (attMPTI, equations 4 and 5) on a sparse graph, without a dense V x V matrix."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fewshot3d_core.methods.attmpti.graph import build_symmetric_operator, compute_degrees

DEGREE_EPSILON = 1e-16
"""Added to every degree, so that a node with no edges keeps its seed and a finite gradient."""


def propagate_labels(
    neighbors: Tensor, weights: Tensor, seeds: Tensor, alpha: float, iterations: int = 200, tolerance: float = 1e-4
) -> Tensor:
    """Solve (I - alpha S) Z = seeds for Z [V, K], where S = D^-1/2 W D^-1/2, W = A + A^T and D holds W's row sums.

    Row i of A has the non-negative weights [V, k] at the columns neighbors [V, k]; pad a short row with weight 0.
    Conjugate gradients run until every column's relative residual is `tolerance`, or for `iterations` steps.
    Gradients reach the weights and the seeds through one more such solve, so memory does not grow with the steps.
    """
    if not 0 <= alpha < 1:
        raise ValueError(f"alpha must be at least 0 and below 1, not {alpha}")
    dtype = torch.promote_types(weights.dtype, torch.float32)
    weights = weights.to(dtype)
    scale = (compute_degrees(neighbors, weights) + DEGREE_EPSILON).rsqrt()
    edges = weights * (alpha * scale[:, None]) * scale.index_select(0, neighbors.flatten()).view_as(weights)
    return _SparseSolve.apply(neighbors, edges, seeds.to(dtype), iterations, tolerance)


class _SparseSolve(torch.autograd.Function):
    """Z = (I - E - E^T)^-1 Y, for a sparse E."""

    @staticmethod
    def forward(ctx: Any, neighbors: Tensor, edges: Tensor, seeds: Tensor, iterations: int, tolerance: float) -> Tensor:
        multiply = build_symmetric_operator(neighbors, edges.detach())
        ctx.solve = lambda rhs: _solve_conjugate_gradients(lambda x: x - multiply(x), rhs, iterations, tolerance)
        solution = ctx.solve(seeds)
        ctx.save_for_backward(neighbors, solution)
        return solution

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor, Tensor, None, None]:
        neighbors, solution = ctx.saved_tensors
        adjoint = ctx.solve(gradient)  # the matrix is symmetric
        source_terms, target_terms = torch.cat([adjoint, solution], 1), torch.cat([solution, adjoint], 1)
        target_terms = target_terms.index_select(0, neighbors.flatten()).view(*neighbors.shape, -1)
        return None, (target_terms * source_terms[:, None]).sum(-1), adjoint, None, None


def _solve_conjugate_gradients(
    operator: Callable[[Tensor], Tensor], rhs: Tensor, iterations: int, tolerance: float
) -> Tensor:
    """Solve `operator(x) = rhs` [V, K] column by column. The operator is symmetric and positive definite."""
    tiny = torch.finfo(rhs.dtype).tiny
    residual = rhs.detach().clone(memory_format=torch.contiguous_format)
    solution, direction = torch.zeros_like(residual), residual.clone()
    error = residual.square().sum(0)
    max_error = error * tolerance**2
    for _ in range(iterations):
        if tolerance and (error <= max_error).all():
            break
        product = operator(direction)
        step_size = error / (direction * product).sum(0).clamp(min=tiny)
        solution.addcmul_(direction, step_size)
        residual.addcmul_(product, step_size, value=-1)
        previous_error, error = error, residual.square().sum(0)
        direction = torch.addcmul(residual, direction, error / previous_error.clamp(min=tiny))
    return solution
