"""Lets the same code skip work on a CPU, and use fixed shapes during CUDA graph capture."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache, wraps
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")

_IN_USE: ContextVar[list[object] | None] = ContextVar("in_use", default=None)


@contextmanager
def fixed_shapes() -> Iterator[list[object]]:
    """Within it no shape depends on a value. Yields the cached tensors in use, which a graph must keep alive."""
    used: list[object] = []
    token = _IN_USE.set(used)
    try:
        yield used
    finally:
        _IN_USE.reset(token)


def shapes_are_fixed() -> bool:
    return _IN_USE.get() is not None


def select_indices(mask: Tensor) -> Tensor:
    """The indices of the true values of a mask [N]. With fixed shapes these are all N, so the mask must still apply."""
    return torch.arange(len(mask), device=mask.device) if shapes_are_fixed() else mask.nonzero()[:, 0]


def cache_tensors(function: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
    """Memoize a function that returns constant tensors, and keep them alive in any graph that captures them."""
    cached_function: Callable[..., Value] = lru_cache(maxsize=64)(
        torch.inference_mode(False)(torch.no_grad()(function))
    )

    @wraps(function)
    def lookup(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Value:
        value = cached_function(*arguments, **keywords)
        if (used := _IN_USE.get()) is not None:
            used.append(value)
        return value

    return lookup


@cache_tensors
def get_constant(values: tuple[Any, ...], device: torch.device) -> Tensor:
    """A small tensor that is copied to the device once. Python's lists are copied at each use, which waits for it."""
    return torch.tensor(values, device=device)
