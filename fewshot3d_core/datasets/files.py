"""Readers of the text, JSON and NumPy files of data sets, with errors that name the file."""

from pathlib import Path
from typing import TypeVar

import numpy as np
from pydantic import BaseModel

from fewshot3d_core.files import translate_read_errors

Model = TypeVar("Model", bound=BaseModel)
_MAX_COPIED_BYTES = 1 << 26


def make_layout_error(directory: Path, expected: str) -> ValueError:
    """Return the error for a directory whose layout is not the `expected` one."""
    if not directory.is_dir():
        return ValueError(f"{directory} is not a directory. Expected {expected}")
    names = sorted(path.name for path in directory.iterdir())
    listing = ", ".join(names[:6]) + (", ..." if len(names) > 6 else "")
    return ValueError(f"{directory} holds {listing or 'nothing'}. Expected {expected}")


def read_json(path: Path, model: type[Model], expected: str) -> Model:
    """Return the content of a JSON file, validated as `model`."""
    with translate_read_errors(path, expected):
        return model.model_validate_json(path.read_text(encoding="utf-8-sig"))


def read_lines(path: Path) -> list[str]:
    """Return the stripped lines of a text file, without blank ones and `#` comments."""
    lines = (line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def read_assignments(path: Path) -> dict[str, str]:
    """Return the values of a text file's `key = value` lines."""
    return {key.strip(): value.strip() for key, _, value in (line.partition("=") for line in read_lines(path))}


def parse_numbers(lines: list[str], column_count: int) -> np.ndarray:
    """Return [rows, column_count] from lines of finite numbers that whitespace separates."""
    table = np.loadtxt(lines, ndmin=2) if any(lines) else np.empty((0, column_count))
    if table.shape[1] != column_count:
        raise ValueError(f"its lines have {table.shape[1]} numbers, not {column_count}")
    if not np.isfinite(table).all():
        raise ValueError("it holds a number that is not finite")
    return table


def read_array(path: Path, column_count: int | None = None, key: str | None = None) -> np.ndarray:
    """Return the array of a .npy file, or the one under `key` in a .npz file. Pickled objects are refused.

    A large .npy file is mapped copy-on-write, so that its shape can be checked before any of its data is read.
    """
    expected = "a NumPy array" if column_count is None else f"a NumPy array with {column_count} columns"
    with translate_read_errors(path, expected):
        if key is None:
            array = np.asarray(np.lib.format.open_memmap(path, "c"))
            array = array if array.nbytes > _MAX_COPIED_BYTES else array.copy()  # a mapping holds a file descriptor
        else:
            with np.load(path, allow_pickle=False) as archive:
                array = archive[key]
        if column_count is None:
            return array
        if array.size and (array.ndim < 2 or array.shape[-1] != column_count):
            raise ValueError(f"its shape is {array.shape}")
        return array if array.size else array.reshape(0, column_count)


def create_output_directory(path: Path | str) -> Path:
    """Create the directory `path`, or accept an empty one. Raise ValueError for anything else."""
    directory = Path(path).expanduser()
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise ValueError(f"{directory} exists and is not an empty directory; nothing was written")
    directory.mkdir(parents=True, exist_ok=True)
    return directory
