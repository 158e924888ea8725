"""The vertices of PLY files, as text or in either byte order."""

import json
from pathlib import Path

import numpy as np
from numpy.lib.recfunctions import repack_fields

from fewshot3d_core.datasets.point_records import PLY_DTYPES, read_ply_vertices
from fewshot3d_core.files import translate_read_errors
from fewshot3d_core.formats.cloud_messages import build_cloud_records
from fewshot3d_core.formats.columns import build_cloud_frame
from fewshot3d_core.frame import Frame
from fewshot3d_core.result import Result

_TYPE_NAMES = {np.dtype(f"<{code}"): name for name, code in PLY_DTYPES.items()}


def read_ply(path: Path, units_per_m: float | None = None) -> Frame:
    """Return the [N] points of a cloud, or the vertices of a mesh."""
    with translate_read_errors(path, "a PLY file", TypeError), path.open("rb") as file:
        return build_cloud_frame(read_ply_vertices(file), units_per_m)


def encode_ply(frame: Frame, result: Result) -> bytes:
    """Return a binary PLY file of the valid points, with their colors and labels."""
    packed = build_cloud_records(frame, result).compress(frame.valid.ravel())
    fields = {name: field[:2] for name, field in (packed.dtype.fields or {}).items()}
    start = fields.pop("rgb")[1]
    fields |= {name: (np.dtype("u1"), start + 2 - index) for index, name in enumerate(("red", "green", "blue"))}
    formats, offsets = zip(*fields.values(), strict=True)
    layout = np.dtype({"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": packed.itemsize})
    lines = [
        "ply\nformat binary_little_endian 1.0",
        *(f"comment label {label} {json.dumps(name)}" for label, name in result.class_names.items()),
        f"element vertex {len(packed)}",
        *(f"property {_TYPE_NAMES[kind]} {name}" for name, kind in zip(fields, formats, strict=True)),
        "end_header\n",
    ]
    return "\n".join(lines).encode() + repack_fields(packed.view(layout)).tobytes()
