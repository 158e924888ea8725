"""The inputs of a method: support examples, their encoded features, and the support set."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

import numpy as np
from torch import Tensor

from fewshot3d_core.boxes import Box
from fewshot3d_core.frame import Frame
from fewshot3d_core.methods.class_settings import MatchMode
from fewshot3d_core.methods.fit_cache import FitCache

NamedTensors = dict[str, Tensor]
Features = TypeVar("Features")
Decoded = TypeVar("Decoded")


@dataclass(frozen=True, eq=False)
class SupportExample:
    """A frame with one selected object."""

    frame: Frame
    mask: np.ndarray
    """Bool, of the frame's shape; true on valid points only."""
    box: Box
    """As it was given or selected, so possibly tilted."""


@dataclass(frozen=True, eq=False)
class EncodedSupport:
    """One example after `Method.encode_support`. Its identity is stable between fits, so it can be a cache key."""

    tensors: NamedTensors
    """On the model's device. They include those of `Method.encode_deferred` once a fit has required them."""
    box: Box
    """`SupportExample.box`."""


@dataclass(frozen=True, eq=False)
class SupportSet(Generic[Features]):
    """The encoded examples of K classes. Predictions refer to a class by its index here."""

    positives: Sequence[Sequence[Features]]
    """For each class, at least one example."""
    negatives: Sequence[Sequence[Features]]
    """For each class, the examples whose object is not of that class."""
    global_negatives: Sequence[Features] = ()
    """The examples whose object is of no class."""
    colored: bool = True
    """Whether the query frames have color."""
    match_modes: Mapping[int, MatchMode] = field(default_factory=dict)
    """By class index; read it with `get_match_mode`."""
    cache: FitCache = field(default_factory=FitCache)
    """Memoizes computations on examples that have not changed since the previous fit."""

    def get_match_mode(self, class_index: int) -> MatchMode:
        return self.match_modes.get(class_index, "auto")

    def select_classes(self, class_indices: Sequence[int]) -> "SupportSet[Features]":
        """Return the support set of these classes, renumbered from 0, with all global negatives."""
        return replace(
            self,
            positives=[self.positives[index] for index in class_indices],
            negatives=[self.negatives[index] for index in class_indices],
            match_modes=dict(enumerate(map(self.get_match_mode, class_indices))),
        )

    def decode(self, decoder: Callable[[Features], Decoded]) -> "SupportSet[Decoded]":
        """Apply `decoder` to every example. Results keep their identity between fits that pass the same function."""

        def decode_all(examples: Sequence[Features]) -> list[Decoded]:
            return [self.cache(decoder, example) for example in examples]

        positives, negatives = ([*map(decode_all, classes)] for classes in (self.positives, self.negatives))
        global_negatives = decode_all(self.global_negatives)
        return SupportSet(positives, negatives, global_negatives, self.colored, self.match_modes, self.cache)


def add_prefix(group: str, tensors: NamedTensors) -> NamedTensors:
    """Return `tensors` with the names `group/name`."""
    return {f"{group}/{name}": tensor for name, tensor in tensors.items()}


def get_group(group: str, tensors: NamedTensors) -> NamedTensors:
    """Return the tensors to which `add_prefix` gave this `group`, under their original names."""
    prefix = f"{group}/"
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
