"""The choice of device, and of how much of the processor to use."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral

import torch

_unlimited_thread_count: int | None = None
"""PyTorch's thread count before `limit_threads` changed it; None while no limit is set."""


def limit_threads(count: int) -> None:
    """Limit PyTorch's threads in the whole process to `count`, at most the core count. 0 removes an earlier limit."""
    global _unlimited_thread_count
    if not isinstance(count, Integral) or isinstance(count, bool) or count < 0:
        raise ValueError(f"threads must be a whole number of cores, or 0 for all, not {count!r}")
    if count:
        _unlimited_thread_count = _unlimited_thread_count or torch.get_num_threads()
        torch.set_num_threads(min(int(count), os.cpu_count() or 1))
    elif _unlimited_thread_count is not None:
        torch.set_num_threads(_unlimited_thread_count)
        _unlimited_thread_count = None


@contextmanager
def apply_thread_limit(count: int) -> Iterator[None]:
    """Call `limit_threads(count)`, and roll it back if the block raises."""
    previous_limit = 0 if _unlimited_thread_count is None else torch.get_num_threads()
    limit_threads(count)
    try:
        yield
    except BaseException:
        limit_threads(previous_limit)
        raise


def resolve_device(name: str | None) -> torch.device:
    """The named device, which must exist; "auto" and None take a GPU where there is one."""
    if name in (None, "auto"):
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, colon, index = str(name).partition(":")
    if kind not in ("cpu", "cuda") or (colon and not index.isdecimal()):
        raise ValueError(f'device must be "auto", "cpu", "cuda" or "cuda:N", not {name!r}')
    if kind == "cpu":
        return torch.device("cpu")
    if int(index or 0) >= (count := torch.cuda.device_count()):
        raise ValueError(f"device {name!r} is missing: PyTorch {torch.__version__} sees {count} CUDA devices")
    return torch.device("cuda", int(index or 0))
