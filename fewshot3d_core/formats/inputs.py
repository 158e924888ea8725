"""Any input as a recording: a cloud file, a depth image, a recorded directory or a bag."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from fewshot3d_core.checks import check_point_count
from fewshot3d_core.datasets.calibration_files import load_intrinsics
from fewshot3d_core.datasets.files import read_array
from fewshot3d_core.datasets.recording import Recording, open_recording
from fewshot3d_core.files import translate_read_errors
from fewshot3d_core.formats.color_encodings import convert_color_to_uint8
from fewshot3d_core.formats.input_options import InputOptions
from fewshot3d_core.formats.pcd import read_pcd
from fewshot3d_core.formats.ply import read_ply
from fewshot3d_core.frame import Frame
from fewshot3d_core.geometry.registration import attach_registered_color
from fewshot3d_core.geometry.transforms import build_pose_matrix
from fewshot3d_core.images import convert_depth_to_m, read_color_image, read_image_samples

_DEPTH_SUFFIXES = (".png", ".tif", ".tiff", ".pgm")
_BAG_SUFFIXES = (".bag", ".mcap", ".db3")
_MIN_IMAGE_SIDE_PX = 16


def open_input(path: Path | str, options: InputOptions | None = None) -> Recording:
    """Open `path` by its suffix, or by its content if it is a directory."""
    path, options = Path(path).expanduser(), options or InputOptions()
    if not path.exists():
        raise ValueError(f"{path} does not exist")
    if options.pose is not None and options.fixed_frame:
        raise ValueError("give --pose or --fixed-frame, not both")
    pose = None if options.pose is None else build_pose_matrix(options.pose)
    recording = _open_by_type(path, options)

    def read_frame(index: int) -> Frame:
        frame = recording.read(index)
        frame = frame.without_color() if options.no_color else frame
        return frame if pose is None else frame.apply_transform(pose)

    return replace(recording, read=read_frame, frame_id=recording.frame_id if pose is None else None)


def _open_by_type(path: Path, options: InputOptions) -> Recording:
    suffix = path.suffix.lower()
    if (path / "metadata.yaml").is_file() or (suffix in _BAG_SUFFIXES and path.is_file()):
        from fewshot3d_core.formats.bag_frames import open_bag  # rosbags is slow to import

        return open_bag(path, options)
    if path.is_dir():
        return _open_directory(path, options)
    if suffix in _DEPTH_SUFFIXES:
        return _open_depth_image(path, read_image_samples(path, "a depth image"), options)
    if suffix == ".npy":
        array = read_array(path)
        array = array[..., 0] if array.ndim == 3 and array.shape[2] == 1 else array
        if array.ndim == 2 and min(array.shape) >= _MIN_IMAGE_SIDE_PX:
            return _open_depth_image(path, array, options)
    readers = {".pcd": read_pcd, ".ply": read_ply, ".npy": _read_point_array}
    if suffix not in readers:
        known = ", ".join([*readers, *_DEPTH_SUFFIXES, *_BAG_SUFFIXES])
        raise ValueError(f"{path} is not a cloud, a depth image or a bag: expected one of {known}, or a directory")
    options.check_applicable("a cloud")
    frame = readers[suffix](path, options.units_per_m)
    return Recording(np.zeros(1), lambda _: frame)


def _open_directory(path: Path, options: InputOptions) -> Recording:
    if bag_files := [file for file in sorted(path.iterdir()) if file.suffix in _BAG_SUFFIXES]:
        raise ValueError(f"{path} has no metadata.yaml: name a file in it, such as {bag_files[0]}")
    options.check_applicable("a recorded directory", "intrinsics", "color_is_registered")
    return open_recording(
        path,
        options.intrinsics,
        units_per_m=options.units_per_m,
        color_is_registered=options.color_is_registered,
        use_poses=options.pose is None,
    )


def _read_point_array(path: Path, units_per_m: float | None) -> Frame:
    array = read_array(path)
    expected = "an HxW depth image, or points with the columns xyz, xyz and intensity, or xyz and rgb"
    with translate_read_errors(path, expected):
        if array.ndim not in (2, 3) or array.shape[-1] not in (3, 4, 6):
            raise ValueError(f"its shape is {array.shape}")
        if array.dtype == np.uint8 or array.dtype.kind not in "fiu":
            raise ValueError(f"it holds {array.dtype} values, not coordinates")
        check_point_count(array.shape[:-1], "it")
        color = convert_color_to_uint8(array[..., 3:]) if array.shape[-1] == 6 else None
        return Frame.from_points(array[..., :3].copy(), color, units_per_m=units_per_m)


def _open_depth_image(path: Path, values: np.ndarray, options: InputOptions) -> Recording:
    options.check_applicable("a depth image", "color", "intrinsics")
    check_point_count(values.shape, str(path))
    if values.dtype.kind not in "fiu" or values.dtype.itemsize < 2:
        raise ValueError(f"{path} holds {values.dtype} values: depth is 16-bit millimetres, or floating-point metres")
    if options.intrinsics is None:
        raise ValueError(f"{path} is a depth image, so it needs --intrinsics fx,fy,cx,cy")
    color = None if options.color is None else read_color_image(options.color)
    calibration = load_intrinsics(options.intrinsics).build_calibration(values.shape)
    frame = calibration.build_frame(convert_depth_to_m(values, options.units_per_m))
    frame = frame if color is None else attach_registered_color(frame, color, str(options.color))
    return Recording(np.zeros(1), lambda _: frame, image_shape=None if color is None else color.shape[:2])
