"""Tables of points with named columns, as PLY and PCD files store them."""

import os
import warnings
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import BinaryIO

import numpy as np

from fewshot3d_core.checks import check_point_count

_MAX_HEADER_LINES, _MAX_LINE_BYTES, _MAX_POINT_BYTES = 2000, 1 << 16, 1 << 14
PLY_DTYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"}
PLY_DTYPES |= {"float": "f4", "double": "f8"}
_PLY_BYTE_ORDERS = {"ascii": "<", "binary_little_endian": "<", "binary_big_endian": ">"}


def iter_header_lines(file: BinaryIO, last_keyword: str) -> Iterator[list[str]]:
    """Yield the words of each header line, up to and including the one that begins with `last_keyword`."""
    for _ in range(_MAX_HEADER_LINES):
        if words := file.readline(_MAX_LINE_BYTES).decode("utf-8-sig", "replace").split():
            yield words
            if words[0] == last_keyword:
                return
    raise ValueError(f"it has no header that ends in a line {last_keyword}")


def build_record_dtype(names: Iterable[str], formats: Iterable[np.dtype | str], is_text: bool) -> np.dtype:
    """Return the dtype of one point. A repeated name, such as PCL's padding `_`, gets its index as a suffix.

    Coordinates in text are parsed as float64 whatever the header declares, so that no digit is lost.
    """
    names = [name.lower() for name in names]
    if missing := [name for name in "xyz" if name not in names]:
        raise ValueError(f"its points have no {', '.join(missing)}, only {', '.join(names)}")
    unique_names = [f"{name} {index}" if name in names[:index] else name for index, name in enumerate(names)]
    fields = zip(unique_names, formats, strict=True)
    dtype = np.dtype([(name, "<f8" if is_text and name in ("x", "y", "z") else kind) for name, kind in fields])
    if dtype.itemsize > _MAX_POINT_BYTES:
        raise ValueError(f"each point has {dtype.itemsize:,} bytes, over the limit of {_MAX_POINT_BYTES:,}")
    return dtype


def read_records(file: BinaryIO, dtype: np.dtype, count: int, is_text: bool) -> dict[str, np.ndarray]:
    """Return the columns [count] of binary records or of lines of numbers, by name."""
    check_point_count((count,), "it")
    if is_text:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # about no lines
            # Before numpy 1.23, `max_rows` counted blank lines too.
            records = np.loadtxt(islice(filter(bytes.strip, file), count), dtype, ndmin=1)
    else:
        stored_count = (os.fstat(file.fileno()).st_size - file.tell()) // dtype.itemsize
        records = np.fromfile(file, dtype, min(count, stored_count))
    if len(records) != count:
        raise ValueError(f"it is truncated: its header declares {count} points, and it holds {len(records)}")
    return {name: records[name] for name in dtype.names or ()}


def read_ply_vertices(file: BinaryIO) -> dict[str, np.ndarray]:
    """Return the properties [N] of a PLY file's vertices, by lowercase name."""
    encoding = ""
    elements: list[tuple[str, int, list[list[str]]]] = []
    for keyword, *words in iter_header_lines(file, "end_header"):
        if keyword == "format":
            encoding = words[0]
        elif keyword == "element":
            elements.append((words[0], int(words[1]), []))
        elif keyword == "property":
            elements[-1][2].append(words)
    if encoding not in _PLY_BYTE_ORDERS:
        raise ValueError(f"its format is {encoding!r}, not one of {', '.join(_PLY_BYTE_ORDERS)}")
    name, count, properties = next((e for e in elements if e[1] or e[0] == "vertex"), ("", 0, []))
    if name != "vertex" or any(words[0] == "list" for words in properties):
        raise ValueError("its first element must be vertices, with no lists among their properties")
    formats = (_PLY_BYTE_ORDERS[encoding] + np.dtype(PLY_DTYPES.get(kind, kind)).str[1:] for kind, _ in properties)
    dtype = build_record_dtype((name for _, name in properties), formats, is_text=encoding == "ascii")
    return read_records(file, dtype, count, is_text=encoding == "ascii")
