"""Formatting of results for stdout, and validation and writing of output files."""

import io
import json
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import typer
from rich.cells import cell_len

from fewshot3d_core.boxes import Box
from fewshot3d_core.files import write_atomically
from fewshot3d_core.text import escape_unprintable

if TYPE_CHECKING:
    from fewshot3d_core.bank.bank import Support

IMAGE_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}


def print_report(as_json: bool, content: Any, *lines: str) -> None:
    """Print `content` as JSON, or else `lines` with their unprintable characters escaped."""
    typer.echo(json.dumps(content) if as_json else "\n".join(map(escape_unprintable, lines)))


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    """Return the lines of a table with left-aligned columns. No cell is truncated."""
    cells = [[escape_unprintable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    padded = [[cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)] for row in cells]
    return ["  ".join(row).rstrip() for row in padded]


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def format_meters(values: Iterable[float], separator: str = " ") -> str:
    return separator.join(f"{value:.3f}" for value in values)


def serialize_box(box: Box) -> dict[str, Any]:
    """Return the JSON fields of `box`. `yaw` is None unless the box's third axis is the frame's z axis."""
    fields = {name: getattr(box, name).round(6).tolist() for name in ("center", "size", "rotation")}
    return fields | {"yaw": round(box.yaw, 6) if box.rotation[2, 2] > 1 - 1e-6 else None}


def serialize_support(support: "Support") -> dict[str, Any]:
    added = datetime.fromtimestamp(support.added).astimezone().isoformat(timespec="seconds")
    return vars(support) | {"added": added, "box": serialize_box(support.box)}


def check_outputs(paths: Sequence[Path], suffixes: Collection[str], force: bool, inputs: Iterable[Path | None]) -> None:
    """Raise ValueError if one of `paths` lacks one of `suffixes`, exists without `force`, or is among `inputs`."""
    existing_inputs = [path for path in inputs if path is not None and path.exists()]
    for path in paths:
        if suffixes and path.suffix.lower() not in suffixes:
            raise ValueError(f"{path} must end in one of {', '.join(suffixes)}")
        if path.is_dir():
            raise ValueError(f"{path} is a directory; expected a file")
        if not path.exists():
            continue
        if any(path.samefile(other) or other.resolve() in path.resolve().parents for other in existing_inputs):
            raise ValueError(f"{path} is an input of this command; write to another file")
        if not force:
            raise ValueError(f"{path} exists; pass --force to replace it")


def write_image(path: Path, pixels: np.ndarray, shape: tuple[int, ...] | None = None) -> None:
    """Write `pixels`, resized to `shape` (H, W) if given, with mode 0600 because they show camera frames."""
    from PIL import Image

    image, content = Image.fromarray(pixels), io.BytesIO()
    image = image if shape is None else image.resize((shape[1], shape[0]))
    image.save(content, IMAGE_FORMATS[path.suffix.lower()], quality=90, compress_level=3)
    write_atomically(path, content.getvalue(), private=True)
