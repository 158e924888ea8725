"""Recorded directories as sequences of stamped frames."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from fewshot3d_core.datasets import files, numbered_frames, tum
from fewshot3d_core.datasets.calibration_files import IntrinsicsSource, get_intrinsics_values, load_intrinsics
from fewshot3d_core.datasets.frame_index import read_frame, read_index
from fewshot3d_core.datasets.frame_sequence import MissingPoseError, Recording, StampedFrame
from fewshot3d_core.frame import Frame
from fewshot3d_core.images import write_depth_image

FRAME_FOLDER_RATE_HZ = 1.0  # its frames are independent views without stamps


def open_recording(
    folder: Path | str,
    intrinsics: IntrinsicsSource | None = None,
    *,
    units_per_m: float | None = None,
    color_is_registered: bool = False,
    use_poses: bool = True,
) -> Recording:
    """Open a directory in the layout of TUM RGB-D, ScanNet or 7-Scenes, or a frame folder.

    `intrinsics` (fx, fy, cx, cy, a camera matrix or a file) and `units_per_m` override those of the directory.
    `color_is_registered` turns off the correction of 7-Scenes' color, and `use_poses=False` ignores stored poses.
    """
    directory = Path(folder).expanduser()
    if len(sequences := [path for path in sorted(directory.glob("seq-[0-9]*")) if path.is_dir()]) > 1:
        raise ValueError(f"{directory} holds {len(sequences)} sequences; name one, such as {sequences[0]}")
    directory = sequences[0] if sequences else directory
    camera = None if intrinsics is None else load_intrinsics(intrinsics)
    if (directory / "depth.txt").is_file():
        sequence = tum.open_sequence(directory, camera, units_per_m)
    elif (directory / "index.json").is_file():
        if camera is not None or units_per_m is not None:
            raise ValueError(f"{directory} is a frame folder, which states its intrinsics and unit; none can be given")
        return _check_not_empty(_open_frame_folder(directory, use_poses), directory)
    elif numbered_frames.find_depth_images(directory):
        sequence = numbered_frames.open_sequence(directory, camera, units_per_m, color_is_registered)
    else:
        raise files.make_layout_error(
            directory,
            "a recording: depth.txt (TUM RGB-D), depth/0.png (ScanNet), frame-000000.depth.png (a sequence of "
            "7-Scenes), or index.json and frames/ (a frame folder)",
        )
    return _check_not_empty((sequence if use_poses else replace(sequence, read_pose=None)).build_recording(), directory)


def write_recording(folder: Path | str, frames: Iterable[StampedFrame]) -> None:
    """Write depth frames of one camera to a new or empty directory, in the TUM RGB-D layout with `intrinsics.txt`."""
    directory = files.create_output_directory(folder)
    lists: dict[str, list[str]] = {"intrinsics": [], "rgb": [], "groundtruth": [], "depth": []}
    needs_unit = False
    for index, stamped in enumerate(frames):
        frame, stamp = stamped.frame, f"{stamped.stamp_s:.6f}"
        if frame.depth is None or frame.intrinsics is None:
            raise ValueError(f"Frame {index} is a cloud; a recording holds depth images")
        camera = [" ".join(map(str, get_intrinsics_values(frame.intrinsics)))]
        if index and camera != lists["intrinsics"]:
            raise ValueError(f"Frame {index} has other intrinsics than the first; a recording holds one camera")
        lists["intrinsics"], needs_unit = camera, needs_unit or tum.is_unit_ambiguous(frame.depth)
        for kind in ("depth", "rgb"):
            (directory / kind).mkdir(exist_ok=True)
        write_depth_image(directory / f"depth/{index:06}.png", frame.depth, tum.DEPTH_UNITS_PER_M)
        lists["depth"].append(f"{stamp} depth/{index:06}.png")
        if frame.color is not None:
            Image.fromarray(frame.color).save(directory / f"rgb/{index:06}.png", compress_level=1)
            lists["rgb"].append(f"{stamp} rgb/{index:06}.png")
        if frame.pose is not None:
            values = [*frame.pose[:3, 3], *Rotation.from_matrix(np.array(frame.pose[:3, :3])).as_quat()]
            lists["groundtruth"].append(" ".join([stamp, *(f"{value:.8f}" for value in values)]))
    if needs_unit:
        lists["depth"].insert(0, f"# units_per_m: {tum.DEPTH_UNITS_PER_M}")
    for name, lines in lists.items():  # depth.txt last: it marks the recording as complete
        if lines:
            (directory / f"{name}.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")


def _open_frame_folder(directory: Path, use_poses: bool) -> Recording:
    entries = list(read_index(directory).frames.items())
    has_poses = use_poses and any(entry.pose is not None for _, entry in entries)

    def read_posed_frame(index: int) -> Frame:
        name, entry = entries[index]
        if has_poses and entry.pose is None:
            raise MissingPoseError(f"frame {name} has no pose in {directory / 'index.json'}, and other frames have")
        return read_frame(directory, name, entry if use_poses else entry.model_copy(update={"pose": None}))

    return Recording(np.arange(len(entries)) / FRAME_FOLDER_RATE_HZ, read_posed_frame, continuous=False)


def _check_not_empty(recording: Recording, directory: Path) -> Recording:
    if not len(recording):
        raise ValueError(f"{directory} lists no frames")
    return recording
