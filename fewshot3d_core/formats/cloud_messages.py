"""PointCloud2 messages, of rclpy or of a bag, read and written through numpy structured dtypes."""

from typing import Any

import numpy as np

from fewshot3d_core.checks import check_point_count
from fewshot3d_core.formats.color_encodings import convert_color_to_uint8
from fewshot3d_core.frame import Frame, iter_blocks
from fewshot3d_core.geometry.transforms import select_coordinate_dtype
from fewshot3d_core.result import Result

UINT8, UINT16, INT32, UINT32, FLOAT32, FLOAT64 = 2, 4, 5, 6, 7, 8  # of sensor_msgs/PointField
CHANNEL_NAMES = (("red", "green", "blue"), ("r", "g", "b"), ("diffuse_red", "diffuse_green", "diffuse_blue"))
_FIELD_DTYPES = {1: "u1", UINT8: "u1", 3: "i2", UINT16: "u2", INT32: "i4", UINT32: "u4", FLOAT32: "f4", FLOAT64: "f8"}
_DATATYPES = {np.dtype("<f4"): FLOAT32, np.dtype("<f8"): FLOAT64, np.dtype("<u2"): UINT16}
_RGB_FIELDS = [("rgb", "<f4")]  # 0x00RRGGBB under PCL's float type; with a zero top byte it is never a NaN
_LABEL_FIELDS = [("label", "<u2"), ("instance", "<u2"), ("confidence", "<f4")]
_GRAY = 160


def read_cloud(message: Any, units_per_m: float | None = None) -> Frame:
    """Return the cloud's points and colors: [H, W] if it is organized, otherwise [N].

    A cloud in a distant map frame is recentered and has a pose, so add a transform with `Frame.apply_transform`.
    """
    if not message.width or not message.height:
        return Frame.from_points(np.empty((0, 3), np.float32))
    check_point_count((message.height, message.width), "the cloud")
    dtype = _build_point_dtype(message)
    packed_step = message.width * message.point_step
    # Some drivers leave row_step at 0, or at its value from before the holes were removed.
    is_packed = len(message.data) == message.height * packed_step
    row_step = packed_step if is_packed else max(message.row_step, packed_step)
    expected_bytes = (message.height - 1) * row_step + packed_step
    if len(message.data) < expected_bytes:
        raise ValueError(f"the cloud has {len(message.data)} bytes of data, but its header describes {expected_bytes}")

    records = np.ndarray((message.height, message.width), dtype, message.data, 0, (row_step, message.point_step))
    if 1 in records.shape:
        records = records[0] if message.height == 1 else records[:, 0]
    has_color = "r" in (dtype.names or ())
    color = np.empty((*records.shape, 3), np.result_type(*(dtype[name] for name in "rgb"))) if has_color else None
    xyz = np.empty((*records.shape, 3), np.result_type(*(dtype[name] for name in "xyz")))
    for block in iter_blocks(records.shape):
        for column in range(3):
            xyz[block][..., column] = records[block]["xyz"[column]]
            if color is not None:
                color[block][..., column] = records[block]["rgb"[column]]
    return Frame.from_points(xyz, None if color is None else convert_color_to_uint8(color), units_per_m=units_per_m)


def get_cloud_dtype(frame: Frame, result: Result | None = None) -> np.dtype:
    """Return the dtype of `build_cloud_records`. Coordinates are float64 if the pose is too distant for float32."""
    coordinates = [(name, select_coordinate_dtype(frame.pose).str) for name in "xyz"]
    has_color = frame.color is not None or result
    return np.dtype(coordinates + (_RGB_FIELDS if has_color else []) + (_LABEL_FIELDS if result else []))


def build_cloud_records(frame: Frame, result: Result | None = None, out: np.ndarray | None = None) -> np.ndarray:
    """Return the posed points in the frame's layout, NaN where invalid, with the labels of `result` if given.

    They are written into `out` if it is given. It must hold zeros, and may have wider fields after the color.
    """
    records = np.zeros(frame.shape, get_cloud_dtype(frame, result)) if out is None else out
    for block in iter_blocks(frame.shape):
        part = records[block]
        part["x"], part["y"], part["z"] = frame.iter_coordinates(frame.pose, block)
        if rgb_field := (records.dtype.fields or {}).get("rgb"):
            bgr = part[..., None].view(np.uint8)[..., rgb_field[1] :]
            for channel in range(3):
                bgr[..., 2 - channel] = _GRAY if frame.color is None else frame.color[block][..., channel]
        if result:
            part["label"], part["instance"] = result.labels[block], result.instances[block]
            part["confidence"] = result.confidence[block]
    return records


def build_cloud_layout(records: np.ndarray, point_field: type) -> dict[str, Any]:
    """Return the members of a PointCloud2 that describe `records`. `point_field` constructs a PointField."""
    height, width = np.atleast_2d(records).shape
    fields = [
        point_field(name=name, offset=field[1], datatype=_DATATYPES[field[0]], count=1)
        for name, field in (records.dtype.fields or {}).items()
    ]
    step = records.itemsize
    return {"height": height, "width": width, "fields": fields, "point_step": step, "row_step": width * step}


def _build_point_dtype(message: Any) -> np.dtype:
    """Return the dtype of one point, with the fields `x y z` and, if it has color, `r g b`."""
    fields = {field.name.lower(): field for field in message.fields}
    byte_order = ">" if message.is_bigendian else "<"
    layout = {}
    for name in "xyz":
        if name not in fields:
            raise ValueError(f"the cloud has no field '{name}', only {list(fields)}")
        if fields[name].datatype not in (FLOAT32, FLOAT64):
            raise ValueError(f"the cloud's field '{name}' must be FLOAT32 or FLOAT64, in metres")
        layout[name] = (byte_order + _FIELD_DTYPES[fields[name].datatype], fields[name].offset)

    channel_names = next((names for names in CHANNEL_NAMES if set(names) <= set(fields)), None)
    if (packed := fields.get("rgb", fields.get("rgba", fields.get("bgra")))) is not None:
        if packed.datatype not in (FLOAT32, UINT32, INT32) or packed.count > 1:
            raise ValueError(f"the cloud's field '{packed.name}' must be one FLOAT32 or UINT32")
        offsets = (1, 2, 3) if message.is_bigendian else (2, 1, 0)
        layout |= {name: ("u1", packed.offset + offset) for name, offset in zip("rgb", offsets, strict=True)}
    elif channel_names:
        for name, field in zip("rgb", map(fields.__getitem__, channel_names), strict=True):
            if field.datatype not in _FIELD_DTYPES:
                raise ValueError(f"the cloud's field '{field.name}' has the unknown datatype {field.datatype}")
            layout[name] = (byte_order + _FIELD_DTYPES[field.datatype], field.offset)

    formats, field_offsets = zip(*layout.values(), strict=True)
    dtype = np.dtype({"names": list(layout), "formats": formats, "offsets": field_offsets})
    if dtype.itemsize > message.point_step:
        raise ValueError(f"the cloud's fields reach byte {dtype.itemsize}, past its point_step {message.point_step}")
    return dtype
