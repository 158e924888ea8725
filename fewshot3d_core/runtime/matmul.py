"""Large matrix products at full speed on any processor."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

MIN_ONEDNN_MULTIPLICATIONS = 1 << 24
"""Multiplications from which oneDNN repays its set-up."""
_HAS_BFLOAT16 = hasattr(torch.cpu, "get_capabilities") and torch.cpu.get_capabilities().get("avx512_bf16")


def get_compute_dtype(like: Tensor) -> torch.dtype:
    """The fastest type for products of such values that need only three digits."""
    return torch.bfloat16 if like.is_cpu and _HAS_BFLOAT16 and not torch.is_grad_enabled() else like.dtype


def autocast_cpu(like: Tensor) -> AbstractContextManager[object]:
    """Within it, layers compute in the `get_compute_dtype` type."""
    return torch.autocast("cpu", cache_enabled=False) if get_compute_dtype(like) == torch.bfloat16 else nullcontext()


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear`. On a CPU, float32 goes to oneDNN, as MKL has a third of its speed on AMD's."""
    needs_gradient = torch.is_grad_enabled() and (rows.requires_grad or weight.requires_grad)  # autocast may apply
    is_float32_inference = (
        rows.is_cpu and weight.is_cpu and rows.dtype == weight.dtype == torch.float32 and not needs_gradient
    )
    if not (
        is_float32_inference
        and rows.numel() * len(weight) >= MIN_ONEDNN_MULTIPLICATIONS
        and torch.backends.mkldnn.is_available()
    ):
        return torch.nn.functional.linear(rows, weight, bias)
    image = rows.reshape(1, -1, 1, rows.shape[-1]).permute(0, 3, 1, 2)  # channels last, so nothing is copied
    product = torch.mkldnn_convolution(image, weight[:, :, None, None], bias, [0, 0], [1, 1], [1, 1], 1)
    return product.permute(0, 2, 3, 1).reshape(*rows.shape[:-1], -1)
