"""A worker thread with a queue of length one."""

import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

Item = TypeVar("Item")


class LatestItemWorker(Generic[Item]):
    """Calls `process_item` on a thread of its own. A submitted item replaces the pending one."""

    def __init__(self, process_item: Callable[[Item], None], on_error: Callable[[Exception], None], name: str) -> None:
        self._process_item, self._on_error = process_item, on_error
        self._pending_item: Item | None = None
        self._item_started_s: float | None = None
        self._is_closed = False
        self._condition = threading.Condition()
        self._thread = threading.Thread(target=self._process_items, name=name, daemon=True)
        self._thread.start()

    @property
    def busy_s(self) -> float:
        """The time spent on the current item, or 0 while idle."""
        started_s = self._item_started_s
        return 0.0 if started_s is None else time.monotonic() - started_s

    def submit(self, item: Item) -> bool:
        """Make `item` the pending item, and return whether it replaced another."""
        with self._condition:
            has_replaced, self._pending_item = self._pending_item is not None, item
            self._condition.notify()
        return has_replaced

    def close(self) -> None:
        """Drop the pending item, and join the thread after the current one."""
        with self._condition:
            self._is_closed = True
            self._condition.notify()
        self._thread.join()

    def _process_items(self) -> None:
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._is_closed or self._pending_item is not None)
                item, self._pending_item = self._pending_item, None
            if self._is_closed or item is None:
                return
            self._item_started_s = time.monotonic()
            try:
                self._process_item(item)
            except Exception as error:
                self._on_error(error)
            self._item_started_s = None
