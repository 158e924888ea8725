"""Results as one MCAP file, on the node's topics and in its types."""

import io
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from rosbags.interfaces import Nodetype
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from scipy.spatial.transform import Rotation

from fewshot3d_core.drawing import draw_result, get_label_color
from fewshot3d_core.files import replace_atomically
from fewshot3d_core.formats.cloud_messages import build_cloud_layout, build_cloud_records
from fewshot3d_core.frame import Frame
from fewshot3d_core.result import Result

_VISION_MSGS = {
    "ObjectHypothesis": "string class_id\nfloat64 score",
    "ObjectHypothesisWithPose": "ObjectHypothesis hypothesis\ngeometry_msgs/PoseWithCovariance pose",
    "BoundingBox3D": "geometry_msgs/Pose center\ngeometry_msgs/Vector3 size",
    "Detection3D": "std_msgs/Header header\nObjectHypothesisWithPose[] results\nBoundingBox3D bbox\nstring id",
    "Detection3DArray": "std_msgs/Header header\nDetection3D[] detections",
}
_TOPICS = {
    "/detections": "vision_msgs/msg/Detection3DArray",
    "/markers": "visualization_msgs/msg/MarkerArray",
    "/labeled_cloud": "sensor_msgs/msg/PointCloud2",
    "/debug_image/compressed": "sensor_msgs/msg/CompressedImage",
}
_CUBE, _TEXT, _DELETE_ALL = 1, 9, 3  # of visualization_msgs/Marker
TYPESTORE = get_typestore(Stores.ROS2_JAZZY)
for _name, _definition in _VISION_MSGS.items():
    TYPESTORE.register(get_types_from_msg(_definition, f"vision_msgs/msg/{_name}"))

AddResult = Callable[[float, Frame, Result, list[int]], None]
"""Takes a stamp in seconds, a frame, its result with ids as instances, and the id of each detection."""


@contextmanager
def open_mcap_writer(path: Path, frame_id: str) -> Iterator[AddResult]:
    """Yield a function that appends one result. The file appears when it is complete, with mode 0600."""
    with (
        replace_atomically(path, private=True) as temporary,
        tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as directory,
    ):
        writer = Writer(Path(directory, "results"), version=8, storage_plugin=StoragePlugin.MCAP)
        writer.set_compression(CompressionMode.STORAGE, CompressionFormat.ZSTD)
        with writer:
            connections = [writer.add_connection(topic, name, typestore=TYPESTORE) for topic, name in _TOPICS.items()]

            def add_result(stamp_s: float, frame: Frame, result: Result, ids: list[int]) -> None:
                stamp_ns = round(stamp_s * 1e9)
                header = {"stamp": {"sec": stamp_ns // 10**9, "nanosec": stamp_ns % 10**9}, "frame_id": frame_id}
                for connection, fields in zip(
                    connections, _build_topic_fields(header, frame, result, ids), strict=True
                ):
                    name = connection.msgtype
                    writer.write(connection, stamp_ns, TYPESTORE.serialize_cdr(build_message(name, fields), name))

            yield add_result
        written = Path(directory, "results", "results.mcap")
        shutil.copymode(temporary, written)
        written.replace(temporary)


def build_message(name: str, fields: dict[str, Any], types: Any = TYPESTORE) -> Any:
    """Return a message built from nested dictionaries. Omitted fields are zero or empty."""
    values = {field: _build_field(kind, fields.get(field), types) for field, kind in types.fielddefs[name][1]}
    return types.types[name](**values)


def _build_field(kind: Any, value: Any, types: Any) -> Any:
    node, details = kind
    if node == Nodetype.NAME:
        return build_message(details, value or {}, types)
    if node == Nodetype.BASE:
        return value if value is not None else "" if details[0] == "string" else 0
    (item_node, item), length = details
    if item_node == Nodetype.NAME:
        return [build_message(item, fields, types) for fields in value or ()]
    return np.zeros(length if node == Nodetype.ARRAY else 0, item[0]) if value is None else np.asarray(value, item[0])


def _build_topic_fields(header: dict[str, Any], frame: Frame, result: Result, ids: list[int]) -> list[dict[str, Any]]:
    """Return the fields of one message for each topic."""
    detections, markers = [], [{"header": header, "action": _DELETE_ALL}]
    to_xyzw = partial(_name_components, "xyzw")
    for key, detection in zip(ids, result.detections, strict=True):
        box, color = detection.box, _name_components("rgb", np.array(get_label_color(detection.label)) / 255)
        pose = {"position": to_xyzw(box.center), "orientation": to_xyzw(Rotation.from_matrix(box.rotation).as_quat())}
        hypothesis = {"hypothesis": {"class_id": detection.name, "score": detection.score}, "pose": {"pose": pose}}
        bbox = {"center": pose, "size": to_xyzw(box.size)}
        detections.append({"header": header, "results": [hypothesis], "bbox": bbox, "id": str(key)})
        cube = {"ns": "boxes", "type": _CUBE, "pose": pose, "scale": to_xyzw(box.size), "color": color | {"a": 0.3}}
        height = float(np.clip(box.size.max() / 8, 0.025, 0.15))
        above = pose | {"position": to_xyzw(box.center + box.rotation[:, 2] * (box.size[2] / 2 + height))}
        text = {"ns": "names", "type": _TEXT, "pose": above, "color": color | {"a": 1.0}}
        text["scale"] = {"x": height / 3, "z": height}  # RViz takes x as the width of a space
        text["text"] = f"{detection.name} {detection.score:.2f}"
        markers += [{"header": header, "id": key, **marker} for marker in (cube, text)]

    records, jpeg_file = build_cloud_records(frame, result), io.BytesIO()
    Image.fromarray(draw_result(frame, result)).save(jpeg_file, "JPEG", quality=90)
    return [
        {"header": header, "detections": detections},
        {"markers": markers},
        {"header": header, "data": records.reshape(-1).view(np.uint8), **build_cloud_layout(records, dict)},
        {"header": header, "format": "jpeg", "data": np.frombuffer(jpeg_file.getvalue(), np.uint8)},
    ]


def _name_components(names: str, values: np.ndarray) -> dict[str, float]:
    return dict(zip(names, values.tolist(), strict=False))
