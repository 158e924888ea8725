"""Memoization across consecutive fits, so that a fit recomputes only what depends on changed examples."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

Value = TypeVar("Value")


class FitCache:
    """A two-generation cache of call results. Entries of `previous` that this fit does not request are released."""

    def __init__(self, previous: "FitCache | None" = None) -> None:
        self._results: dict[Hashable, Any] = {}
        self._previous_results: dict[Hashable, Any] = {} if previous is None else previous._results

    def __call__(self, function: Callable[..., Value], *arguments: Hashable) -> Value:
        """Return `function(*arguments)`, from this fit or the previous one if either has computed it."""
        key = function, arguments
        if key not in self._results:
            self._results[key] = self._previous_results[key] if key in self._previous_results else function(*arguments)
        result: Value = self._results[key]
        return result
