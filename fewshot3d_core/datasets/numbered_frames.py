"""Directories of numbered frames: ScanNet's (Dai et al. 2017) and those of 7-Scenes (Shotton et al. 2013)."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from fewshot3d_core.checks import check_rigid_transform
from fewshot3d_core.datasets import files
from fewshot3d_core.datasets.calibration_files import Intrinsics, load_intrinsics
from fewshot3d_core.datasets.frame_sequence import MissingPoseError
from fewshot3d_core.datasets.image_sequence import ImageSequence
from fewshot3d_core.files import translate_read_errors
from fewshot3d_core.geometry.calibration import build_camera_matrix

_RATE_HZ, _DEPTH_UNITS_PER_M = 30.0, 1000
_INTRINSICS_FILES = (
    *("intrinsic/intrinsic_depth.txt", "intrinsics_depth.txt", "intrinsic_depth.txt", "intrinsics.txt"),
    *("camera-intrinsics.txt", "../camera-intrinsics.txt"),
)
_SEVEN_SCENES_INTRINSICS = Intrinsics(build_camera_matrix(585, 585, 320, 240), "7-Scenes' intrinsics", (480, 640))
_SEVEN_SCENES_COLOR_FOCAL_PX = 525


def find_depth_images(directory: Path) -> dict[int, Path]:
    """Return the files `depth/N.png` or `frame-N.depth.png` (or .pgm) by frame number, in order."""
    paths = [*directory.glob("depth/*"), *directory.glob("frame-*.depth.*")]
    matches = ((re.fullmatch(r"(?:frame-)?(\d+)(?:\.depth)?\.(?:png|pgm)", path.name), path) for path in paths)
    return dict(sorted((int(match[1]), path) for match, path in matches if match))


def open_sequence(
    directory: Path, intrinsics: Intrinsics | None, units_per_m: float | None, color_is_registered: bool
) -> ImageSequence:
    """Return the frames, stamped at 30 Hz by their numbers. Their depth is in millimetres."""
    numbered = find_depth_images(directory)
    depth_paths = list(numbered.values())
    color_paths = [_find_sibling(path, "color", ".jpg", ".png") for path in depth_paths]
    pose_paths = [_find_sibling(path, "pose", ".txt") for path in depth_paths]
    info_path = directory / "_info.txt"  # of ScanNet's C++ exporter
    is_seven_scenes = depth_paths[0].parent == directory and not info_path.exists()
    intrinsics = intrinsics or _find_intrinsics(directory, info_path, is_seven_scenes)
    # The color camera of 7-Scenes is not registered: it has a wider field of view than the depth camera.
    is_unregistered = is_seven_scenes and np.allclose(intrinsics.matrix, _SEVEN_SCENES_INTRINSICS.matrix)
    sequence = ImageSequence(
        np.array(list(numbered)) / _RATE_HZ,
        depth_paths,
        color_paths,
        intrinsics,
        _DEPTH_UNITS_PER_M if units_per_m is None else units_per_m,
        partial(_read_pose, depth_paths, pose_paths) if any(pose_paths) else None,
        _SEVEN_SCENES_COLOR_FOCAL_PX / intrinsics.matrix[0, 0] if is_unregistered and not color_is_registered else 1,
    )
    return _align_with_gravity(sequence) if is_seven_scenes else sequence


def _find_sibling(depth_path: Path, kind: str, *suffixes: str) -> Path | None:
    is_flat = ".depth." in depth_path.name
    directory = depth_path.parent if is_flat else depth_path.parent.parent / kind
    paths = (directory / (depth_path.stem.replace("depth", kind) + suffix) for suffix in suffixes)
    return next((path for path in paths if path.exists()), None)


def _find_intrinsics(directory: Path, info_path: Path, is_seven_scenes: bool) -> Intrinsics:
    if path := next((directory / name for name in _INTRINSICS_FILES if (directory / name).exists()), None):
        return load_intrinsics(path)
    if info_path.exists():
        with translate_read_errors(info_path, "ScanNet's sensor description"):
            return load_intrinsics(
                files.parse_numbers([files.read_assignments(info_path)["m_calibrationDepthIntrinsic"]], 16)
            )
    if is_seven_scenes:
        return _SEVEN_SCENES_INTRINSICS
    raise ValueError(f"{directory} has no {_INTRINSICS_FILES[0]}; give the depth camera's --intrinsics fx,fy,cx,cy")


def _read_pose(depth_paths: list[Path], pose_paths: list[Path | None], index: int) -> np.ndarray:
    if (path := pose_paths[index]) is None:
        raise MissingPoseError(f"{depth_paths[index]} has no pose file")
    with translate_read_errors(path, "a 4x4 pose"):
        text = " ".join(files.read_lines(path))
        if not re.search("inf|nan|ind", text, re.IGNORECASE):
            return check_rigid_transform(files.parse_numbers([text], 16).reshape(4, 4), "the pose")
    raise MissingPoseError(f"{path} is not finite, which marks a frame whose pose is unknown")


def _align_with_gravity(sequence: ImageSequence) -> ImageSequence:
    """Rotate the poses so that z is up, unless it already is. The world frame of 7-Scenes is one of its cameras."""
    if (read_pose := sequence.read_pose) is None:
        return sequence

    @cache
    def estimate_alignment() -> np.ndarray:
        from fewshot3d_core.geometry.gravity import compute_alignment_from_up, estimate_up  # it imports torch

        estimates = []
        for index in range(0, len(sequence.stamps_s), len(sequence.stamps_s) // 15 + 1):
            with suppress(ValueError):
                estimates.append(read_pose(index)[:3, :3] @ estimate_up(sequence.read_frame(index).with_pose(None)))
        up = np.median(estimates or [[0, 0, 1]], axis=0)
        return np.eye(4) if up[2] >= 0.995 * np.linalg.norm(up) else compute_alignment_from_up(up)

    def read_aligned_pose(index: int) -> np.ndarray:
        pose = read_pose(index)
        return estimate_alignment() @ pose

    return replace(sequence, read_pose=read_aligned_pose)
