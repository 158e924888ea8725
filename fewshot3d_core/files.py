"""Atomic file writes, and read errors that name the file."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import BadZipFile

from pydantic import ValidationError

_READ_ERRORS = (OSError, ValueError, LookupError, EOFError, BadZipFile)


@contextmanager
def replace_atomically(path: Path, private: bool = False) -> Iterator[Path]:
    """Yield an empty temporary file that replaces `path` unless an exception occurs. A private file has mode 0600."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name[:40]}.{uuid.uuid4().hex}")
    try:
        temporary.touch(0o600 if private else 0o666)
        yield temporary
        with temporary.open("rb") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        if temporary.name in str(error):  # report the destination, not the temporary file
            raise type(error)(str(error).replace(temporary.name, path.name)) from error
        raise
    finally:
        temporary.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes, private: bool = False) -> None:
    """Replace the file at `path` with `content`, or leave it unchanged."""
    with replace_atomically(path, private) as temporary:
        temporary.write_bytes(content)


@contextmanager
def translate_read_errors(path: Path, expected: str, *parser_errors: type[Exception]) -> Iterator[None]:
    """Convert a failure to read or parse `path` into a one-line ValueError that names the `expected` content."""
    error_types: tuple[type[Exception], ...] = (*_READ_ERRORS, *parser_errors)
    try:
        yield
    except FileNotFoundError:
        raise ValueError(f"{path} is missing: expected {expected}") from None
    except error_types as error:
        raise ValueError(f"Cannot read {path} as {expected}: {_describe_error(error)}") from error


def _describe_error(error: Exception) -> str:
    if isinstance(error, ValidationError):  # one error in an index repeats for every frame
        causes = [f"{'.'.join(map(str, cause['loc'])) or 'the file'}: {cause['msg']}" for cause in error.errors()]
        return "; ".join(causes[:3]) + (f"; and {len(causes) - 3} more" if len(causes) > 3 else "")
    return f"it has no {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
