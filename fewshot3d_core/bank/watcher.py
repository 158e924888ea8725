"""Detects changes that other processes make to a bank file, without opening it."""

import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path

from fewshot3d_core.bank.database import read_file_signature

REFRESH_TIMEOUT_S = 0.5
"""How long frames wait for the refresh after a change. A slower refresh completes while they use the old snapshot."""
_POLL_PERIOD_S = 1.0
"""A refresh also runs this often, since a file system's modification times may be too coarse to show a change."""
_LOGGER = logging.getLogger(__name__)


class BankWatcher:
    """Runs `refresh` on a worker thread when the file at `path` may have changed. It is thread-safe."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._worker: threading.Thread | None = None
        self._signature = read_file_signature(self._path)
        self._next_poll_s, self._deadline_s = time.monotonic() + _POLL_PERIOD_S, 0.0
        self.error = ""
        """Why the latest refresh failed; empty if it succeeded."""

    def poll(self, refresh: Callable[[], None], wait: bool) -> None:
        """Start a refresh if one is due. With `wait`, give the refresh of a changed file REFRESH_TIMEOUT_S to end."""
        now_s = time.monotonic()
        with self._lock:
            if self._worker is None or not self._worker.is_alive():
                signature = read_file_signature(self._path)
                changed, self._signature = signature != self._signature, signature
                if changed or now_s >= self._next_poll_s:
                    self._next_poll_s = now_s + _POLL_PERIOD_S
                    self._deadline_s = now_s + REFRESH_TIMEOUT_S if changed and wait else 0.0
                    self._worker = threading.Thread(target=self._run, args=(refresh,), name="bank-refresh")
                    self._worker.start()
            worker, timeout_s = self._worker, self._deadline_s - now_s
        if worker is not None and timeout_s > 0:
            worker.join(timeout_s)

    def _run(self, refresh: Callable[[], None]) -> None:
        try:
            self._path.stat()  # SQLite continues to read a deleted file
            refresh()
            self.error = ""
        except Exception as error:  # frames continue with the old snapshot, and the next poll retries
            if str(error) != self.error:
                _LOGGER.warning("Cannot load the latest changes of the support bank %s: %s", self._path, error)
            self.error = str(error)
