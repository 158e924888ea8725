"""The per-frame outputs of `fewshot3d detect`."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from fewshot3d_core.cli.reports import IMAGE_FORMATS, write_image
from fewshot3d_core.datasets.recording import Recording
from fewshot3d_core.drawing import draw_result
from fewshot3d_core.files import write_atomically
from fewshot3d_core.formats.pcd import encode_pcd
from fewshot3d_core.formats.ply import encode_ply

if TYPE_CHECKING:
    from fewshot3d_core.stream.stream import StreamResult

Output = Callable[[int, "StreamResult"], None]
_CLOUD_ENCODERS = {".ply": encode_ply, ".pcd": encode_pcd}
_PER_FRAME_SUFFIXES = (*_CLOUD_ENCODERS, *IMAGE_FORMATS)
SUFFIXES = (".json", *_PER_FRAME_SUFFIXES, ".mcap")


def list_output_paths(paths: list[Path], indices: range) -> list[Path]:
    """Return the path of every file that the outputs `paths` produce for the frames `indices`."""
    return list(dict.fromkeys(_get_frame_path(path, index, indices) for path in paths for index in indices))


def open_outputs(stack: ExitStack, paths: list[Path], show: bool, recording: Recording, indices: range) -> list[Output]:
    """Open the viewer and every output but JSON, which is written at the end. Closing `stack` finalizes them."""
    outputs: list[Output] = []
    if show:
        # Without a display, Open3D would block on an offscreen window.
        if not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
            raise OSError("--show needs a display; write an image or a .ply with --out")
        from fewshot3d_core.cli.viewer import open_viewer

        show_result = stack.enter_context(
            open_viewer()
        )  # Entered first, so that the files are closed before it blocks.
        outputs.append(lambda _, result: show_result(result))
    for path in paths:
        if path.suffix.lower() in _PER_FRAME_SUFFIXES:
            outputs.append(partial(_write_frame, path, recording, indices))
        elif path.suffix.lower() == ".mcap":
            outputs.append(_open_mcap_output(stack, path, recording))
    return outputs


def _get_frame_path(path: Path, index: int, indices: range) -> Path:
    is_numbered = len(indices) > 1 and path.suffix.lower() in _PER_FRAME_SUFFIXES
    return path.with_stem(f"{path.stem}-{index:06}") if is_numbered else path


def _write_frame(path: Path, recording: Recording, indices: range, index: int, result: "StreamResult") -> None:
    path = _get_frame_path(path, index, indices)
    if encode_cloud := _CLOUD_ENCODERS.get(path.suffix.lower()):
        write_atomically(path, encode_cloud(result.frame, _assign_track_ids(result)), private=True)
    else:
        shape = None if result.frame.color is None else recording.image_shape
        write_image(path, draw_result(result.frame, result), shape)


def _open_mcap_output(stack: ExitStack, path: Path, recording: Recording) -> Output:
    from fewshot3d_core.formats.result_bag import open_mcap_writer

    write_result = stack.enter_context(open_mcap_writer(path, recording.frame_id or "scene"))
    return lambda index, result: write_result(
        recording.stamps_s[index], result.frame, _assign_track_ids(result), [track.id for track in result.detections]
    )


def _assign_track_ids(result: "StreamResult") -> "StreamResult":
    """Replace each point's detection index with that detection's track id."""
    return replace(result, instances=result.track_ids())
