"""Replays a function of tensors on a GPU as one CUDA graph, between one upload and one download."""

import math
import threading
import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

from fewshot3d_core.runtime.fixed_shapes import fixed_shapes

Inputs = TypeVar("Inputs")
Outputs = TypeVar("Outputs")
Record = Callable[[Callable[[Tensor], Tensor], Tensor], Callable[[], Tensor]]
"""Captures a function on an input buffer, and returns a callable that replays it on the buffer's contents."""

_CALLS_BEFORE_CAPTURE = 3
"""A capture takes as long as many frames, so only layouts that recur this often are captured."""
_MAX_GRAPHS, _MAX_COUNTED_LAYOUTS = 4, 8
_ALIGNMENT = 16
_CAPTURE_LOCK = threading.Lock()
"""PyTorch records one graph at a time in a process."""


def record_cuda_graph(run_packed: Callable[[Tensor], Tensor], argument: Tensor) -> Callable[[], Tensor]:
    with _CAPTURE_LOCK, torch.cuda.device(argument.device):
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            run_packed(argument)  # libraries set themselves up for each stream, which a graph cannot hold
        # Another thread may be teaching meanwhile.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            result = run_packed(argument)

    def replay() -> Tensor:
        with torch.cuda.device(argument.device):
            graph.replay()
        return result

    return replay


class CudaGraphCache(Generic[Inputs, Outputs]):
    """Runs one function of nested tuples of tensors, with one CUDA graph for each recurring input layout."""

    def __init__(self, device: torch.device, record: Record = record_cuda_graph) -> None:
        self._device, self._record = device, record
        self._lock = threading.Lock()
        self._graphs: dict[Hashable, _Graph] = {}
        self._counts: dict[Hashable, float] = {}

    def __call__(self, function: Callable[[Inputs], Outputs], argument: Inputs) -> Outputs:
        """`function` must be the same on every call. Storing it would keep the graphs in a reference cycle."""
        leaves = tree_flatten(argument)[0]
        layout = tuple(map(_get_slot, leaves))
        with self._lock:
            if graph := self._graphs.pop(layout, None) or self._try_capture(function, argument, layout):
                _insert_lru(self._graphs, layout, graph, _MAX_GRAPHS)
                result: Outputs = graph(leaves)
                return result
        return function(argument)

    def _try_capture(
        self, function: Callable[[Inputs], Outputs], argument: Inputs, layout: Hashable
    ) -> "_Graph | None":
        if (count := self._counts.pop(layout, 0) + 1) >= _CALLS_BEFORE_CAPTURE:
            try:
                return _Graph(function, argument, self._device, self._record)
            except RuntimeError as error:
                warnings.warn(f"frames run more slowly, as no CUDA graph could be recorded: {error}", stacklevel=1)
                count = -math.inf
        _insert_lru(self._counts, layout, count, _MAX_COUNTED_LAYOUTS)
        return None


class _Graph:
    def __init__(self, function: Callable[[Any], Any], argument: object, device: torch.device, record: Record) -> None:
        leaves, structure = tree_flatten(argument)
        layout, packed = [*map(_get_slot, leaves)], _pack(leaves)
        self._upload = packed.pin_memory() if device.type == "cuda" else packed
        self._slots, self._device_inputs = _unpack(self._upload, layout), packed.to(device, copy=True)

        def run_packed(inputs: Tensor) -> Tensor:
            results, self._structure = tree_flatten(function(tree_unflatten(_unpack(inputs, layout), structure)))
            self._layout = [*map(_get_slot, results)]
            return _pack(results)

        with fixed_shapes() as self._constants:
            self._replay = record(run_packed, self._device_inputs)

    def __call__(self, leaves: Sequence[object]) -> Any:
        for slot, leaf in zip(self._slots, leaves, strict=True):
            if isinstance(leaf, Tensor):
                slot.copy_(leaf)
        self._device_inputs.copy_(self._upload, non_blocking=True)
        return tree_unflatten(_unpack(self._replay().to("cpu", copy=True), self._layout), self._structure)


class _Slot(NamedTuple):
    shape: torch.Size
    dtype: torch.dtype


def _get_slot(leaf: Any) -> Any:
    return _Slot(leaf.shape, leaf.dtype) if isinstance(leaf, Tensor) else leaf


def _pack(leaves: Sequence[object]) -> Tensor:
    """Concatenate the tensors among `leaves` into one aligned uint8 tensor."""
    parts = [leaf.contiguous().view(-1).view(torch.uint8) for leaf in leaves if isinstance(leaf, Tensor)]
    return torch.cat([piece for part in parts for piece in (part, part.new_zeros(-len(part) % _ALIGNMENT))])


def _unpack(packed: Tensor, layout: Sequence[object]) -> list[Any]:
    """Undoes `_pack` without a copy, given the `_get_slot` of each leaf."""
    leaves, start = [], 0
    for slot in layout:
        if isinstance(slot, _Slot):
            size = slot.shape.numel() * slot.dtype.itemsize
            slot, start = (
                packed[start : start + size].view(slot.dtype).view(slot.shape),
                start + size + -size % _ALIGNMENT,
            )
        leaves.append(slot)
    return leaves


def _insert_lru(recent: dict[Hashable, Any], key: Hashable, value: object, max_count: int) -> None:
    recent[key] = value
    if len(recent) > max_count:
        del recent[next(iter(recent))]
