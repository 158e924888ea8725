"""Applies changes to a bank, and keeps a snapshot of the method fitted to it."""

import threading
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from types import EllipsisType
from typing import Any

import numpy as np
import torch

from fewshot3d_core.bank.bank import Bank, Support
from fewshot3d_core.bank.feature_cache import COLOR_MODES, SupportFeatureCache
from fewshot3d_core.bank.fitted import BankContent, FittedModel, ModelFitter
from fewshot3d_core.bank.watcher import BankWatcher
from fewshot3d_core.boxes import Box
from fewshot3d_core.frame import Frame
from fewshot3d_core.methods.base import Method
from fewshot3d_core.methods.class_settings import ClassSettings, MatchMode
from fewshot3d_core.methods.fit_cache import FitCache
from fewshot3d_core.methods.support import EncodedSupport, SupportSet

_REFRESH_LOCK_TIMEOUT_S = 2.0
"""A background refresh reports the bank as locked after this long."""


class SupportManager:
    """Every change is committed to the bank, and then replaces the snapshot. Readers of the snapshot take no lock."""

    def __init__(self, method: Method[Any], bank: Bank, device: torch.device) -> None:
        self._bank = bank
        self._features = SupportFeatureCache(method, bank, device)
        self._fitter = ModelFitter(method, self._features)
        self._watcher = None if bank.path is None else BankWatcher(bank.path)
        self._lock = threading.Lock()
        """Guards the bank, the caches and the replacement of the snapshot."""
        self._snapshot: dict[bool, FittedModel] = {}
        self._fitted_content: BankContent | None = None
        self._revision: Hashable = None
        self._refit()

    def get_fitted(self, colored: bool) -> FittedModel:
        """Return the snapshot for frames with or without color. The calling thread neither queries nor fits."""
        if self._watcher is not None and not self._fitter.is_cancelled:
            # A change in progress in this process modifies the file too, and frames must not wait for it.
            self._watcher.poll(self._refresh, wait=not self._lock.locked())
        return self._snapshot[colored]

    @property
    def refresh_error(self) -> str:
        return "" if self._watcher is None else self._watcher.error

    @contextmanager
    def lock_bank(self) -> Iterator[Bank]:
        """Yield the bank for exclusive use by this thread, reopened if its file has been replaced."""
        with self._lock:
            self._bank.read_revision()
            yield self._bank

    def get_support_set(self, colored: bool, match: MatchMode | None = None) -> SupportSet[EncodedSupport]:
        with self.lock_bank():
            content = self._read_content()
            if match is not None:
                settings = {support.class_name: ClassSettings(match=match) for support in content.supports}
                content = replace(content, settings=settings)
            return self._fitter.build_support_set(content, colored, FitCache())[1]

    def fit_without(self, support_id: str) -> tuple[FittedModel, Frame]:
        """Return the method fitted to all other examples, and this example's frame."""
        with self.lock_bank() as bank:
            if (example := bank.read_example(support_id)) is None:
                raise ValueError(f"there is no example with the id {support_id!r}")
            others = self._read_content().filter_supports(lambda support: support.id != support_id)
            return self._fitter.fit(others, example[0].color is not None), example[0]

    def add_support(self, class_name: str, frame: Frame, mask: np.ndarray, box: Box, negative: bool) -> Support:
        features = self._features.encode_example(frame, mask, box)
        with self.lock_bank() as bank:
            support = bank.add(class_name, frame, mask, box, negative, features)
            self._refit_or_undo(lambda: bank.remove_support(support.id), frame.color is not None)
        return support

    def configure_class(
        self, class_name: str, match: MatchMode | None, min_score: float | EllipsisType | None
    ) -> ClassSettings:
        with self.lock_bank() as bank:
            previous = bank.list_class_settings()[bank.resolve_class_name(class_name)]
            settings = bank.configure_class(class_name, match=match, min_score=min_score)
            self._refit_or_undo(lambda: bank.configure_class(class_name, **asdict(previous)))
        return settings

    def remove_support(self, support_id: str) -> int:
        with self.lock_bank() as bank:
            removed_count = bank.remove_support(support_id)
            self._refit()
        return removed_count

    def remove_class(self, class_name: str) -> int:
        with self.lock_bank() as bank:
            removed_count = bank.remove_class(class_name)
            self._refit()
        return removed_count

    def close(self) -> None:
        self._fitter.is_cancelled = True
        with self._lock:
            self._bank.close()

    def _read_content(self) -> BankContent:
        return BankContent(self._bank.list_supports(), self._bank.list_class_settings())

    def _refresh(self) -> None:
        with self._lock, suppress(CancelledError):
            if not self._fitter.is_cancelled and self._bank.read_revision(_REFRESH_LOCK_TIMEOUT_S) != self._revision:
                self._refit()

    def _refit_or_undo(self, undo: Callable[[], object], first_mode: bool = True) -> None:
        """Refit after a change. If that fails, as on a full GPU, `undo` the change and restore the snapshot."""
        snapshot, content = self._snapshot, self._fitted_content
        try:
            self._refit(first_mode)
        except BaseException:
            self._snapshot, self._fitted_content = snapshot, content
            undo()
            raise

    def _refit(self, first_mode: bool = True) -> None:
        """Replace the snapshot, unless the bank's content is unchanged."""
        self._revision = None  # so that a refresh retries after a failure
        revision, content = self._bank.read_revision(), self._read_content()
        if content != (previous := self._fitted_content):
            old_ids = set() if previous is None else {support.id for support in previous.supports}
            new_ids = {support.id for support in content.supports}
            self._features.retain_supports(new_ids)
            if old_ids - new_ids and new_ids - old_ids:  # drop removed examples before the slow encoding of new ones
                self._publish_fits(content.filter_supports(lambda support: support.id in old_ids), first_mode)
            self._publish_fits(content, first_mode)
        self._revision = revision

    def _publish_fits(self, content: BankContent, first_mode: bool) -> None:
        """Fit both color modes. Frames of `first_mode` get their snapshot before the other mode is encoded."""
        for colored in sorted(COLOR_MODES, key=lambda mode: mode != first_mode):
            self._snapshot = self._snapshot | {colored: self._fitter.fit(content, colored)}
        self._fitted_content = content
