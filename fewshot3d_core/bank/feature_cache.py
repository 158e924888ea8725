"""The encoded features of a bank's examples: in memory, in the bank's cache table, or computed on a miss."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from fewshot3d_core.bank.bank import Bank, Support
from fewshot3d_core.boxes import Box
from fewshot3d_core.errors import BankError
from fewshot3d_core.frame import Frame
from fewshot3d_core.geometry.gravity import compute_aligned_to_output, compute_gravity_alignment
from fewshot3d_core.methods.base import Method
from fewshot3d_core.methods.support import EncodedSupport, NamedTensors, SupportExample, add_prefix, get_group

COLOR_MODES = (True, False)
"""Every example is encoded, and every bank fitted, for frames with color and for frames without."""
_DEFERRED_MARKER = "has_deferred"


class SupportFeatureCache:
    """A cache entry holds the tensor groups `method` and `box`. Only `encode_example` is thread-safe."""

    def __init__(self, method: Method[Any], bank: Bank, device: torch.device) -> None:
        self._method, self._bank, self._device = method, bank, device
        fingerprint = method.compute_fingerprint()
        self._keys = {colored: f"{fingerprint}-{'color' if colored else 'plain'}" for colored in COLOR_MODES}
        self._loaded: dict[tuple[str, bool], tuple[EncodedSupport, bool]] = {}
        """By support id and color mode: the features, and whether they include the deferred tensors."""

    def encode_example(self, frame: Frame, mask: np.ndarray, box: Box) -> dict[str, NamedTensors]:
        """Return an example's cache entries, by cache key, for the color mode of `frame`."""
        colored = frame.color is not None
        entry = self._encode_entry(_align_example(frame, mask, box, colored))
        return dict.fromkeys(self._get_keys(frame, colored), entry)

    def load_features(self, support: Support, colored: bool, with_deferred: bool = False) -> EncodedSupport | None:
        """Return an example's features on the device, or None if another process has removed the example."""
        encoded, has_deferred = self._loaded.get((support.id, colored), (None, False))
        if encoded is not None and (has_deferred or not with_deferred):
            return encoded
        entry = self._bank.read_features(support.id, self._keys[colored])
        if entry is None or (with_deferred and _DEFERRED_MARKER not in entry):
            if (stored := self._bank.read_example(support.id)) is None:
                return None
            example = _align_example(*stored, support.box, colored)
            entry = entry or self._encode_entry(example)
            if with_deferred:
                entry = entry | self._encode_deferred(example)
            with suppress(BankError):  # a read-only bank works, without the cache
                self._bank.write_features(support.id, dict.fromkeys(self._get_keys(stored[0], colored), entry))
        tensors = {name: tensor.to(self._device) for name, tensor in get_group("method", entry).items()}
        box = {name: tensor.numpy() for name, tensor in get_group("box", entry).items()}
        encoded = EncodedSupport(tensors, Box(box["center"], box["size"], rotation=box["rotation"]))
        self._loaded[support.id, colored] = encoded, _DEFERRED_MARKER in entry
        return encoded

    def retain_supports(self, support_ids: Collection[str]) -> None:
        """Release the in-memory features of all other examples."""
        self._loaded = {key: loaded for key, loaded in self._loaded.items() if key[0] in support_ids}

    def _get_keys(self, frame: Frame, colored: bool) -> list[str]:
        """A frame without color has the same features in both modes."""
        return list(self._keys.values()) if frame.color is None else [self._keys[colored]]

    @torch.inference_mode()
    def _encode_entry(self, example: SupportExample) -> NamedTensors:
        box_tensors = {name: torch.tensor(getattr(example.box, name)) for name in ("center", "size", "rotation")}
        return add_prefix("method", self._method.encode_support(example)) | add_prefix("box", box_tensors)

    @torch.inference_mode()
    def _encode_deferred(self, example: SupportExample) -> NamedTensors:
        return add_prefix("method", self._method.encode_deferred(example)) | {_DEFERRED_MARKER: torch.tensor(True)}


@torch.inference_mode()
def _align_example(frame: Frame, mask: np.ndarray, box: Box, colored: bool) -> SupportExample:
    """Return the example in the aligned frame, without its color unless `colored`."""
    frame = frame if colored else frame.without_color()
    alignment = compute_gravity_alignment(frame)
    aligned_box = box.transformed(np.linalg.inv(compute_aligned_to_output(frame, alignment)))
    return SupportExample(frame.with_pose(alignment), mask, aligned_box)
