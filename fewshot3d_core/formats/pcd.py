"""The Point Cloud Library's PCD files: ascii, binary and compressed, of any header version."""

import json
import struct
from pathlib import Path
from typing import BinaryIO

import lzf
import numpy as np

from fewshot3d_core.checks import check_point_count
from fewshot3d_core.datasets.point_records import build_record_dtype, iter_header_lines, read_records
from fewshot3d_core.files import translate_read_errors
from fewshot3d_core.formats.cloud_messages import build_cloud_records, get_cloud_dtype
from fewshot3d_core.formats.columns import build_cloud_frame
from fewshot3d_core.frame import Frame
from fewshot3d_core.result import Result

_MAX_LZF_RATIO = 88  # a 3-byte back reference copies at most 264 bytes


def read_pcd(path: Path, units_per_m: float | None = None) -> Frame:
    """Return [H, W] points if the cloud is organized, otherwise [N]. As in PCL, VIEWPOINT does not move them."""
    with translate_read_errors(path, "a PCD file", struct.error, TypeError), path.open("rb") as file:
        header = {words[0]: words[1:] for words in iter_header_lines(file, "DATA")}
        width, height = int((header.get("WIDTH") or header["POINTS"])[0]), int(header.get("HEIGHT", "1")[0])
        count = int(header.get("POINTS", [width * height])[0])
        check_point_count((count,), "it")
        if count != width * height or min(width, height) < 0:
            raise ValueError(f"its header declares {count} POINTS, but WIDTH {width} and HEIGHT {height}")
        encoding = " ".join(header["DATA"]).lower()
        dtype = _build_point_dtype(header, is_text=encoding == "ascii")
        if encoding == "binary_compressed" and count:
            columns = _decompress_columns(file, dtype, count)
        elif encoding in ("ascii", "binary") or not count:
            columns = read_records(file, dtype, count, is_text=encoding == "ascii")
        else:
            raise ValueError(f"its DATA is {encoding!r}, not ascii, binary or binary_compressed")
        for name in {"rgb", "rgba"} & set(columns) if encoding == "ascii" else ():
            columns[name] = _pack_text_color(columns[name])
        shape = (height, width) if min(height, width) > 1 else (count,)
        return build_cloud_frame({name: c.reshape(shape + c.shape[1:]) for name, c in columns.items()}, units_per_m)


def encode_pcd(frame: Frame, result: Result) -> bytes:
    """Return a binary PCD file in the frame's layout, NaN where invalid. Labels have 4 bytes, as PCL requires."""
    fields = [(name, "<u4" if kind == "<u2" else kind) for name, kind, *_ in get_cloud_dtype(frame, result).descr]
    records = build_cloud_records(frame, result, out=np.zeros(frame.shape, fields))
    names, (height, width) = records.dtype.names or (), np.atleast_2d(records).shape
    lines = [
        "# .PCD v0.7 - Point Cloud Data file format",
        *(f"# label {label} {json.dumps(name)}" for label, name in result.class_names.items()),
        "VERSION 0.7",
        "FIELDS " + " ".join(names),
        "SIZE " + " ".join(str(records.dtype[name].itemsize) for name in names),
        "TYPE " + " ".join(records.dtype[name].kind.upper() for name in names),
        "COUNT" + " 1" * len(names),
        f"WIDTH {width}\nHEIGHT {height}\nVIEWPOINT 0 0 0 1 0 0 0\nPOINTS {records.size}\nDATA binary\n",
    ]
    return b"".join(["\n".join(lines).encode(), records.reshape(-1).view(np.uint8).data])


def _build_point_dtype(header: dict[str, list[str]], is_text: bool) -> np.dtype:
    names = header.get("COLUMNS") or header["FIELDS"]
    defaults = {"TYPE": "F", "SIZE": "4", "COUNT": "1"}
    kinds, sizes, counts = (header.get(key, [default] * len(names)) for key, default in defaults.items())
    if not len(names) == len(kinds) == len(sizes) == len(counts):
        raise ValueError("its FIELDS, SIZE, TYPE and COUNT differ in length")
    formats = []
    for name, kind, size, count in zip(names, kinds, sizes, counts, strict=True):
        number = "<f8" if is_text and kind == "F" and name in ("rgb", "rgba") else f"<{kind.lower()}{int(size)}"
        formats.append(np.dtype(number if int(count) == 1 else (number, int(count))))
    return build_record_dtype(names, formats, is_text)


def _pack_text_color(values: np.ndarray) -> np.ndarray:
    """Return the 4-byte colors of a text column, which holds either floats or the integer value of their bits."""
    if values.dtype.kind != "f":
        return values
    with np.errstate(invalid="ignore"):
        is_integer = ((values % 1 == 0) & (values >= -(2**31)) & (values < 2**32)).all()
    return values.astype(np.int64).astype(np.uint32) if is_integer else values.astype(np.float32)


def _decompress_columns(file: BinaryIO, dtype: np.dtype, count: int) -> dict[str, np.ndarray]:
    """Compressed data holds one whole field after another, and none of the padding."""
    names = [name for name in dtype.names or () if name.split()[0] != "_"]
    lengths = [dtype[name].itemsize * count for name in names]
    packed_size, size = struct.unpack("<II", file.read(8))
    if len(packed := file.read(packed_size)) < packed_size:
        raise ValueError(f"it is truncated: it holds {len(packed)} of {packed_size} bytes of points")
    if (
        not size == sum(lengths) <= _MAX_LZF_RATIO * packed_size
        or len(data := lzf.decompress(packed, size) or b"") != size
    ):
        raise ValueError("its compressed points do not match its header")
    starts = np.cumsum([0, *lengths]).tolist()
    return {name: np.frombuffer(data, dtype[name], count, start) for name, start in zip(names, starts, strict=False)}
