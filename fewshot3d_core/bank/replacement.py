"""Atomic replacement of a bank file, which other processes may have open or may have left with a journal."""

import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import BinaryIO

from fewshot3d_core.bank.database import LOCK_TIMEOUT_S
from fewshot3d_core.errors import BankError
from fewshot3d_core.files import replace_atomically


@contextmanager
def replace_bank_file(path: Path) -> Iterator[Path]:
    """Yield an empty temporary file whose content replaces `path`, with mode 0600, unless an exception occurs.

    The caller unlinks it once it is open. The content then has no name until it is complete, so a killed process
    leaves no camera frames behind.
    """
    with ExitStack() as lock, replace_atomically(path, private=True) as temporary_path:
        with temporary_path.open("rb") as content:
            yield temporary_path
            _write_complete_file(content, temporary_path)
        lock.enter_context(_lock_database(path))
        # SQLite would apply the old database's journal to the new one.
        for suffix in ("-journal", "-wal", "-shm"):
            Path(f"{path}{suffix}").unlink(missing_ok=True)


def _write_complete_file(content: BinaryIO, path: Path) -> None:
    """Copy `content` to a new file that appears at `path` once it is on disk."""
    try:
        descriptor, is_unnamed = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o600), True
    except OSError:  # FAT and NFS have no unnamed files
        descriptor, is_unnamed = os.open(path, os.O_CREAT | os.O_WRONLY, 0o600), False
    with os.fdopen(descriptor, "wb") as file:
        shutil.copyfileobj(content, file)
        file.flush()
        os.fsync(descriptor)
        if is_unnamed:  # passing src_dir_fd selects linkat, which follows the link
            os.link(f"/proc/self/fd/{descriptor}", path, src_dir_fd=descriptor)


@contextmanager
def _lock_database(path: Path) -> Iterator[None]:
    """Roll back any interrupted transaction at `path`, and exclude writers. A file that is no database is ignored."""
    with ExitStack() as stack:
        try:
            if path.is_file():
                connection = stack.enter_context(closing(sqlite3.connect(path, LOCK_TIMEOUT_S, isolation_level=None)))
                connection.execute("BEGIN IMMEDIATE")
        except sqlite3.DatabaseError as error:
            if "locked" in str(error):
                raise BankError(f"Cannot replace the support bank {path}: {error}") from error
        yield
