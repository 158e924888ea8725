"""`fewshot3d detect`."""

import json
import logging
import os
import re
from collections import Counter, deque
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fewshot3d_core.cli import reports
from fewshot3d_core.cli.banks import require_bank_path, resolve_class_names
from fewshot3d_core.cli.options import (
    BankPath,
    Device,
    Force,
    Json,
    Preset,
    Quality,
    Source,
    Threads,
    add_input_options,
)
from fewshot3d_core.files import write_atomically
from fewshot3d_core.formats.input_options import InputOptions

if TYPE_CHECKING:
    from fewshot3d_core.datasets.recording import Recording
    from fewshot3d_core.stream.stream import Stream, StreamResult

_MAX_LOGGED_FAILURES = 3


@add_input_options
def detect_objects(
    options: InputOptions,
    source: Source,
    output_paths: Annotated[
        list[Path] | None,
        typer.Option("--out", "-o", help="A .json, .ply, .pcd, .png, .jpg or .mcap; may be repeated."),
    ] = None,
    show: Annotated[bool, typer.Option("--show", help="Open a 3D view.")] = False,
    frames: Annotated[str, typer.Option(metavar="START:STOP:STEP", help="The frames to read; or one index.")] = ":",
    min_score: Annotated[float | None, typer.Option(min=0, max=1, help="Overrides each class's threshold.")] = None,
    only: Annotated[list[str] | None, typer.Option(metavar="CLASS", help="Report this class; may be repeated.")] = None,
    max_range_m: Annotated[float, typer.Option(min=0, max=1000, help="Ignore farther points; 0 is no limit.")] = 0,
    tracking: Annotated[bool, typer.Option(help="Track objects across frames.")] = True,
    key_frames: Annotated[bool, typer.Option(help="On a CPU, run the image network on key frames only.")] = True,
    bank: BankPath = None,
    preset: Preset = "default",
    device: Device = "auto",
    threads: Threads = 0,
    quality: Quality = 1,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Detect the taught objects."""
    from fewshot3d_core.cli.outputs import SUFFIXES, list_output_paths, open_outputs
    from fewshot3d_core.formats.inputs import open_input

    bank, output_paths = require_bank_path(bank), output_paths or []
    recording = open_input(source, options)
    indices = _parse_frame_range(frames, len(recording))
    reports.check_outputs(list_output_paths(output_paths, indices), SUFFIXES, force, (source, options.color, bank))

    # torch reads this on import. Spin-waiting OpenMP threads would compete with the I/O thread for cores.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    from fewshot3d_core import FewShot3D, Stream, StreamSettings

    with ExitStack() as stack:
        outputs = open_outputs(stack, output_paths, show, recording, indices)
        model = stack.enter_context(closing(FewShot3D.load(preset, bank, device, threads=threads, quality=quality)))
        class_names = resolve_class_names(model.list_supports(), only or ())
        if not model.class_names:
            raise ValueError(f"{bank} has no example of any class; `fewshot3d teach` adds one")
        tracking &= recording.continuous
        settings = StreamSettings(
            min_score=min_score, classes=tuple(class_names), max_range_m=max_range_m, tracking=tracking
        )
        settings = settings if key_frames else settings.model_copy(update={"key_frame_s": 0.0})
        frame_entries: list[dict[str, Any]] = []
        skipped: list[dict[str, Any]] = []
        results = stack.enter_context(closing(_iter_results(Stream(model, settings), recording, indices, skipped)))
        for index, result in results:
            for output in outputs:
                output(index, result)
            detections = _serialize_detections(result)
            frame_entries.append({"index": index, "stamp_s": recording.stamps_s[index], "detections": detections})
        content = {"input": str(source), "classes": model.class_names, "frames": frame_entries, "skipped": skipped}
        for path in (path for path in output_paths if path.suffix.lower() == ".json"):
            write_atomically(path, json.dumps(content, indent=1).encode())
        reports.print_report(as_json, content, *_format_summary(frame_entries, len(skipped), tracking))


def _parse_frame_range(text: str, frame_count: int) -> range:
    if not re.fullmatch(r"-?\d+|(-?\d+)?:(-?\d+)?(:[1-9]\d*)?", text):
        raise ValueError(f"--frames takes a number or START:STOP:STEP, such as 100:200 or ::10, not {text!r}")
    start, *rest = (int(part) if part else None for part in text.split(":"))
    indices = range(frame_count)[slice(start, *rest) if rest else slice(start, (start or 0) + 1 or None)]
    if not indices:
        raise ValueError(f"--frames {text} selects no frame: the input has {frame_count}, indexed from 0")
    return indices


def _iter_results(
    stream: "Stream", recording: "Recording", indices: range, skipped: list[dict[str, Any]]
) -> Generator[tuple[int, "StreamResult"], None, None]:
    """Yield (index, result) pairs. Unreadable frames are appended to `skipped`; if all are, raise ValueError.

    Inference runs on a worker thread, while this thread writes the previous frame and reads the next.
    """
    from fewshot3d_core.progress import progress_bar

    pending: deque[tuple[int, Future[StreamResult]]] = deque()
    with progress_bar("Detecting", len(indices), shown=len(indices) > 1) as advance, ThreadPoolExecutor(1) as executor:
        for index in indices:
            try:
                stamped = recording[index]
            except ValueError as error:
                skipped.append({"index": index, "error": str(error)})
            else:
                pending.append((index, executor.submit(stream, stamped.frame, stamped.stamp_s)))
            while len(pending) > (index != indices[-1]):
                oldest_index, future = pending.popleft()
                yield oldest_index, future.result()
            advance("")
    if len(skipped) == len(indices):
        raise ValueError(skipped[0]["error"])
    for failure in skipped[:_MAX_LOGGED_FAILURES]:
        logging.getLogger(__name__).warning("Skipped frame %(index)d: %(error)s", failure)


def _serialize_detections(result: "StreamResult") -> list[dict[str, Any]]:
    return [
        {"id": d.id, "name": d.name, "label": d.label, "score": round(d.score, 4), **reports.serialize_box(d.box)}
        for d in result.detections
    ]


def _format_summary(frames: list[dict[str, Any]], skipped_count: int, tracking: bool) -> list[str]:
    """Return a table with one row for each track's last detection or, without `tracking`, for each detection."""
    detections = [(frame["index"], detection) for frame in frames for detection in frame["detections"]]
    frame_counts = Counter(detection["id"] for _, detection in detections)
    if tracking:
        detections = list({detection["id"]: (index, detection) for index, detection in detections}.values())
    is_sequence = len(frames) + skipped_count > 1
    header = ["id", "class", "score", "center (m)", "size (m)", *["frames" if tracking else "frame"] * is_sequence]
    rows = [
        [d["id"], d["name"], f"{d['score']:.2f}", reports.format_meters(d["center"]), reports.format_meters(d["size"])]
        + [frame_counts[d["id"]] if tracking else index] * is_sequence
        for index, d in detections
    ]
    total = reports.format_count(len(frames), "frame") + f", and {skipped_count} skipped" * bool(skipped_count)
    return (reports.format_table(header, rows) if rows else ["Found nothing"]) + [total] * is_sequence
