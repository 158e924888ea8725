"""Immutable snapshots of a method fitted to one state of the bank, and their computation."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch

from fewshot3d_core.bank.bank import Support
from fewshot3d_core.bank.feature_cache import COLOR_MODES, SupportFeatureCache
from fewshot3d_core.methods.base import Method
from fewshot3d_core.methods.class_settings import ClassSettings
from fewshot3d_core.methods.fit_cache import FitCache
from fewshot3d_core.methods.support import EncodedSupport, SupportSet
from fewshot3d_core.result import NONE


@dataclass(frozen=True, eq=False)
class FittedModel:
    """A method fitted for frames of one color mode."""

    method: Method[Any]
    class_names: dict[int, str]
    """By label, in the order of the support set's classes."""
    state: Any
    """The result of `Method.fit`; None if there is nothing to detect."""
    min_scores: Mapping[int, float] = field(default_factory=dict)
    """By class index, for the classes that have their own `min_score`."""

    @cached_property
    def stream_parts(self) -> tuple["FittedModel", "FittedModel"]:
        """The part that a stream runs on every frame, and the part that it runs on key frames."""
        every_frame, key_frames = (None, None) if self.state is None else self.method.split_fitted(self.state)
        return replace(self, state=every_frame), replace(self, state=key_frames)


@dataclass(frozen=True)
class BankContent:
    """All that a fit depends on. Equality is cheap, since a `Bank` reuses its unchanged `Support` objects."""

    supports: Sequence[Support]
    settings: Mapping[str, ClassSettings]
    """By class name."""

    def filter_supports(self, predicate: Callable[[Support], bool]) -> "BankContent":
        return replace(self, supports=list(filter(predicate, self.supports)))

    def get_settings(self, class_name: str) -> ClassSettings:
        return self.settings.get(class_name, ClassSettings())


class ModelFitter:
    """Builds support sets and fits a method to them. It is not thread-safe, except for setting `is_cancelled`."""

    def __init__(self, method: Method[Any], features: SupportFeatureCache) -> None:
        self._method, self._features = method, features
        self._fit_caches = {colored: FitCache() for colored in COLOR_MODES}
        self.is_cancelled = False
        """Makes a running fit raise CancelledError before its next example: encoding a large import takes minutes."""

    @torch.inference_mode()
    def fit(self, content: BankContent, colored: bool) -> FittedModel:
        cache = FitCache(self._fit_caches[colored])
        names, support_set = self.build_support_set(content, colored, cache)
        state = self._method.fit(support_set) if names else None
        self._fit_caches[colored] = cache
        scores = enumerate(content.get_settings(name).min_score for name in names.values())
        return FittedModel(self._method, names, state, {index: score for index, score in scores if score is not None})

    @torch.inference_mode()
    def build_support_set(
        self, content: BankContent, colored: bool, cache: FitCache
    ) -> tuple[dict[int, str], SupportSet[EncodedSupport]]:
        """Return the names by label, and the support set, of the classes that have a positive example.

        The examples that `Method.find_incomplete_supports` returns include their deferred tensors.
        """
        encoded = {support.id: self._load_features(support, colored, False) for support in content.supports}
        names, support_set = _group_supports(content, encoded, colored, cache)
        if not names or not (incomplete := set(self._method.find_incomplete_supports(support_set))):
            return names, support_set
        for support in content.supports:
            if encoded[support.id] in incomplete:
                encoded[support.id] = self._load_features(support, colored, True)
        return _group_supports(content, encoded, colored, cache)

    def _load_features(self, support: Support, colored: bool, with_deferred: bool) -> EncodedSupport | None:
        if self.is_cancelled:
            raise CancelledError("the model is closed")
        return self._features.load_features(support, colored, with_deferred)


def _group_supports(
    content: BankContent, encoded: Mapping[str, EncodedSupport | None], colored: bool, cache: FitCache
) -> tuple[dict[int, str], SupportSet[EncodedSupport]]:
    groups: dict[tuple[int, bool], list[EncodedSupport]] = defaultdict(list)
    for support in content.supports:
        if (features := encoded[support.id]) is not None:
            groups[support.label, support.negative].append(features)
    labeled_names = {(support.label, support.class_name) for support in content.supports}
    names = {label: name for label, name in sorted(labeled_names) if (label, False) in groups}
    positives, negatives = ([groups[label, negative] for label in names] for negative in (False, True))
    match_modes = {index: content.get_settings(name).match for index, name in enumerate(names.values())}
    return names, SupportSet(positives, negatives, groups[NONE, True], colored, match_modes, cache)
