"""Recordings in the layout of TUM RGB-D (Sturm et al. 2012)."""

import logging
import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from fewshot3d_core.datasets import files
from fewshot3d_core.datasets.calibration_files import Intrinsics, load_intrinsics
from fewshot3d_core.datasets.frame_sequence import MAX_PAIRING_GAP_S, MissingPoseError, find_nearest_stamp
from fewshot3d_core.datasets.image_sequence import ImageSequence
from fewshot3d_core.files import translate_read_errors
from fewshot3d_core.geometry.calibration import build_camera_matrix
from fewshot3d_core.geometry.transforms import build_pose_matrix
from fewshot3d_core.images import read_depth_image

DEPTH_UNITS_PER_M = 5000
_DEFAULT_INTRINSICS = (525.0, 525.0, 319.5, 239.5)
_INTRINSICS_FILES = ("intrinsics.txt", "intrinsics.yaml", "camera_info.yaml", "ost.yaml")
_MIN_NEAR_DEPTH_M, _MIN_MEDIAN_DEPTH_M = 0.35, 0.7


def open_sequence(directory: Path, intrinsics: Intrinsics | None, units_per_m: float | None) -> ImageSequence:
    """Pair each line of `depth.txt` with the nearest of `rgb.txt` and of `groundtruth.txt`."""
    stamps_s, depth_paths = _read_image_list(directory / "depth.txt")
    color_stamps_s, color_paths = _read_image_list(directory / "rgb.txt")
    trajectory = _read_trajectory(trajectory_path := directory / "groundtruth.txt")
    color_indices = _pair_stamps(stamps_s, color_stamps_s, directory / "rgb.txt")
    pose_indices = _pair_stamps(stamps_s, trajectory[:, 0].copy(), trajectory_path)

    def read_pose(index: int) -> np.ndarray:
        if (row := pose_indices[index]) is None:
            raise MissingPoseError(f"{trajectory_path} has no pose within {MAX_PAIRING_GAP_S} s of {stamps_s[index]}")
        return build_pose_matrix(trajectory[row, 1:])

    return ImageSequence(
        stamps_s,
        depth_paths,
        [None if index is None else color_paths[index] for index in color_indices],
        intrinsics or _find_intrinsics(directory),
        _find_depth_unit(directory, depth_paths) if units_per_m is None else units_per_m,
        read_pose if len(trajectory) else None,
    )


def is_unit_ambiguous(depth_m: np.ndarray) -> bool:
    """Return whether `depth_m` is as near as a scene in millimetres is when it is read at DEPTH_UNITS_PER_M."""
    sample = depth_m[::4, ::4][depth_m[::4, ::4] > 0]
    return len(sample) > 0 and bool((np.percentile(sample, [2, 50]) < [_MIN_NEAR_DEPTH_M, _MIN_MEDIAN_DEPTH_M]).all())


def _find_depth_unit(directory: Path, depth_paths: list[Path]) -> float:
    """Return the unit that a comment in `depth.txt` declares, or else TUM's if the images are plausible in it."""
    text = (directory / "depth.txt").read_text(encoding="utf-8-sig")
    if declared := re.search(r"^\s*#\s*units_per_m\s*[:=]\s*(\d+\.?\d*)\s*$", text, re.MULTILINE):
        return float(declared[1])
    are_ambiguous = []
    for path in depth_paths[:: len(depth_paths) // 5 + 1]:
        with suppress(ValueError):  # reading that frame reports it
            are_ambiguous.append(is_unit_ambiguous(read_depth_image(path, DEPTH_UNITS_PER_M)))
    if sum(are_ambiguous) > len(are_ambiguous) / 2:
        raise ValueError(
            f"at TUM's {DEPTH_UNITS_PER_M} units a metre, the depth in {directory} starts under {_MIN_NEAR_DEPTH_M} m: "
            f"give --units-per-m 1000 if it is in millimetres, or {DEPTH_UNITS_PER_M} if the scene is that near"
        )
    return DEPTH_UNITS_PER_M


def _find_intrinsics(directory: Path) -> Intrinsics:
    if path := next((directory / name for name in _INTRINSICS_FILES if (directory / name).exists()), None):
        return load_intrinsics(path)
    advice = f"put 'fx fy cx cy' in {directory / 'intrinsics.txt'}, or give --intrinsics"
    logging.getLogger(__name__).warning("Assuming TUM's default intrinsics %s; %s", _DEFAULT_INTRINSICS, advice)
    return Intrinsics(build_camera_matrix(*_DEFAULT_INTRINSICS), "TUM's default intrinsics", (480, 640))


def _pair_stamps(stamps_s: np.ndarray, other_stamps_s: np.ndarray, path: Path) -> list[int | None]:
    indices = [find_nearest_stamp(other_stamps_s, stamp_s) for stamp_s in stamps_s]
    if path.exists() and set(indices) == {None}:
        raise ValueError(
            f"No line of {path} is within {MAX_PAIRING_GAP_S} s of one in depth.txt: "
            "both need timestamps in seconds on the same clock"
        )
    return indices


def _read_image_list(path: Path) -> tuple[np.ndarray, list[Path]]:
    """Return the stamps and paths of a list, in order of time; both are empty if the list does not exist."""
    with translate_read_errors(path, "lines of 'timestamp filename'"):
        rows = []
        for line in files.read_lines(path) if path.exists() else ():
            stamp, *name = line.split(maxsplit=1)
            if not name:
                raise ValueError(f"the line {line!r} has one field")
            rows.append((files.parse_numbers([stamp], 1).item(), path.parent / name[0].replace("\\", "/")))
    rows.sort()
    return np.array([stamp_s for stamp_s, _ in rows]), [image_path for _, image_path in rows]


def _read_trajectory(path: Path) -> np.ndarray:
    """Return [N, 8] in order of time; N is 0 if the file does not exist."""
    with translate_read_errors(path, "lines of 'timestamp tx ty tz qx qy qz qw'"):
        rows = files.parse_numbers(files.read_lines(path) if path.exists() else [], 8)
        if (is_invalid := np.abs(np.linalg.norm(rows[:, 4:], axis=1) - 1) > 0.05).any():
            raise ValueError(f"at {rows[is_invalid][0, 0]} its last four numbers are not a unit quaternion")
        return rows[rows[:, 0].argsort(kind="stable")]
