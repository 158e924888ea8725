"""Kernel fusion for training on a GPU. Inference never uses it, so it needs no Triton."""

from collections.abc import Callable
from functools import cache, wraps
from typing import ParamSpec, TypeVar

import torch

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")


def compile_on_cuda(function: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
    """Run `function` through `torch.compile` whenever one of its positional arguments is a CUDA tensor."""
    get_compiled = cache(lambda: torch.compile(function, dynamic=False))

    @wraps(function)
    def dispatch(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Value:
        is_cuda = any(isinstance(argument, torch.Tensor) and argument.is_cuda for argument in arguments)
        return (get_compiled() if is_cuda else function)(*arguments, **keywords)

    return dispatch
