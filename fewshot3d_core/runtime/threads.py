"""Thread control for a frame's many small CPU operations.

OpenMP's threads either spin between operations, on cores that other work needs, or take longer to wake than such an
operation lasts. So each operation runs on one thread, and independent stages run concurrently.
"""

import ctypes
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import TypeVar

import torch
from torch import Tensor

from fewshot3d_core.runtime.fixed_shapes import shapes_are_fixed

Value = TypeVar("Value")

# `torch.set_num_threads` would reach the process's other threads too.
_SET_OWN_THREADS = getattr(ctypes.CDLL(torch._C.__file__), "omp_set_num_threads", lambda count: None)
_HAS_SPARE_CORE = ContextVar("has_spare_core", default=False)


@contextmanager
def single_threaded() -> Iterator[None]:
    """Within it, each of the calling thread's PyTorch operations uses that thread alone."""
    allowed = torch.get_num_threads()
    token = _HAS_SPARE_CORE.set(allowed > 1)
    _SET_OWN_THREADS(1)
    try:
        yield
    finally:
        _SET_OWN_THREADS(allowed)
        _HAS_SPARE_CORE.reset(token)


def submit_task(function: Callable[[Tensor], Value], argument: Tensor) -> Callable[[], Value]:
    """Within `single_threaded`, start `function(argument)` on a spare core if any. Return a callable for its result."""
    if not (_HAS_SPARE_CORE.get() and argument.is_cpu) or shapes_are_fixed():  # a graph records one thread's work
        return partial(function, argument)
    return _get_executor(os.getpid()).submit(single_threaded()(torch.inference_mode()(function)), argument).result


@cache
def _get_executor(_process: int) -> ThreadPoolExecutor:
    """Return the thread pool of a process id: a forked process needs its own."""
    return ThreadPoolExecutor(thread_name_prefix="fewshot3d_task")
