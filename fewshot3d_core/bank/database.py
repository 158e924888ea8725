"""The SQLite file of a bank: its schema, integrity checks and transactions."""

import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError

from fewshot3d_core.errors import BankError

FORMAT_VERSION = 1
LOCK_TIMEOUT_S = 30
_APPLICATION_ID = int.from_bytes(b"fs3d", "big")
_SCHEMA = (
    "CREATE TABLE classes (label INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL UNIQUE)",
    """CREATE TABLE supports (id TEXT PRIMARY KEY, label INTEGER REFERENCES classes, negative INTEGER NOT NULL,
       added REAL NOT NULL, box BLOB NOT NULL, position INTEGER NOT NULL UNIQUE)""",
    "CREATE TABLE examples (id TEXT PRIMARY KEY REFERENCES supports ON DELETE CASCADE, arrays BLOB NOT NULL)",
    """CREATE TABLE lessons (id TEXT NOT NULL REFERENCES supports ON DELETE CASCADE, encoder TEXT NOT NULL,
       tensors BLOB NOT NULL, PRIMARY KEY (id, encoder))""",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
DECODE_ERRORS = (ValueError, LookupError, TypeError, zlib.error, SafetensorError)
"""The exceptions that unpacking a damaged value raises."""


def get_default_bank_path() -> Path:
    """Return the default bank path of the node and the command line."""
    return Path(os.environ.get("ROS_HOME") or "~/.ros", "fewshot3d", "default.bank").expanduser()


class FileSignature(NamedTuple):
    inode: tuple[int, int]
    """The device and inode numbers."""
    modified_ns: int
    size: int


def read_file_signature(path: Path | None) -> FileSignature | None:
    """Return None for a missing file. It uses only `stat`: closing a descriptor would release SQLite's POSIX locks."""
    with suppress(OSError):
        if path is not None:
            status = path.stat()
            return FileSignature((status.st_dev, status.st_ino), status.st_mtime_ns, status.st_size)
    return None


class BankFile:
    """A connection to the file at `path`, which is created if it is missing, or to an in-memory database."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        with self.translate_errors():
            if path is not None and not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
            self.signature = read_file_signature(path)
            self._connection = sqlite3.connect(
                path or ":memory:", LOCK_TIMEOUT_S, isolation_level=None, check_same_thread=False
            )
            try:
                # A bank holds camera frames, so deleted pages are overwritten.
                for setting in ("foreign_keys = ON", "synchronous = EXTRA", "secure_delete = ON"):
                    self.execute(f"PRAGMA {setting}")
                if not self._has_schema():
                    self._create_schema()
                self._check_integrity()
            except BaseException:
                self.close()
                raise

    def execute(self, statement: str, *values: object) -> sqlite3.Cursor:
        return self._connection.execute(statement, values)

    def query_rows(self, query: str, *values: object) -> list[Any]:
        with self.translate_errors():
            return self.execute(query, *values).fetchall()

    def query_value(self, query: str, *values: object) -> Any:
        """Return the first column of the first row, or None if there is no row."""
        rows = self.query_rows(query, *values)
        return rows[0][0] if rows else None

    def read_data_version(self, timeout_s: float) -> int:
        """Return a number that changes when another connection commits. Wait at most `timeout_s` for its lock."""
        self.query_rows(f"PRAGMA busy_timeout = {round(1000 * timeout_s)}")
        try:
            return int(self.query_value("PRAGMA data_version"))
        finally:
            self.query_rows(f"PRAGMA busy_timeout = {1000 * LOCK_TIMEOUT_S}")

    def synchronize(self) -> None:
        """Reconnect if another file has replaced the open one, and drop cached pages if the file was modified."""
        signature = read_file_signature(self._path)
        if signature is None or self.signature is None or signature == self.signature:
            return
        if not signature.size:  # a copy has begun; opening the file would write a schema into it
            raise self._build_error("it was replaced by an empty file")
        if signature.inode == self.signature.inode:
            self.query_rows("PRAGMA shrink_memory")  # a file copied over this one may have the same change counter
        else:
            replacement = BankFile(self._path)
            self.close()
            self._connection, signature = replacement._connection, replacement.signature
        self.signature = signature

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit the enclosed statements durably, or roll them back on an exception."""
        with self.translate_errors(), self._connection:
            self.execute("BEGIN IMMEDIATE")
            yield

    @contextmanager
    def translate_errors(self, decoded_part: str = "") -> Iterator[None]:
        """Convert I/O errors, and DECODE_ERRORS if `decoded_part` is named, to a BankError that names the file."""
        try:
            yield
        except BankError:
            raise
        except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
            raise self._build_error(str(error)) from error
        except DECODE_ERRORS as error:
            if not decoded_part:
                raise
            raise self._build_error(f"{decoded_part} is damaged ({error})") from error

    def close(self) -> None:
        self._connection.close()

    def _has_schema(self) -> bool:
        return bool(self.query_value("SELECT count(*) FROM sqlite_master"))

    def _create_schema(self) -> None:
        with self.transaction():
            if self._has_schema():  # another process created it first
                return
            if self._path is not None:
                if self._path.stat().st_size:  # SQLite treats a file of one byte as empty
                    raise self._build_error("it is not empty, and not a bank")
                self._path.chmod(0o600)
            for statement in _SCHEMA:
                self.execute(statement)

    def _check_integrity(self) -> None:
        if self.query_value("PRAGMA application_id") != _APPLICATION_ID:
            raise self._build_error("it is a database of another program")
        if (version := self.query_value("PRAGMA user_version")) > FORMAT_VERSION:
            raise self._build_error(f"it has format {version}; upgrade fewshot3d, which reads up to {FORMAT_VERSION}")
        # SQLite writes to a file whose damaged page it has not read yet, which can spread the damage.
        if (fault := self.query_value("PRAGMA integrity_check(1)")) != "ok":
            raise self._build_error(f"it is damaged ({fault.splitlines()[-1]})")
        if table := self.query_value("PRAGMA foreign_key_check"):
            raise self._build_error(f"it is damaged (a row of the table {table} violates a foreign key)")

    def _build_error(self, cause: str) -> BankError:
        return BankError(f"Cannot use the support bank {self._path or 'in memory'}: {cause}")
