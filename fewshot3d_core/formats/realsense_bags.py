"""Metadata that librealsense's recorder stores on topics of its own, in ROS 1 bags and in .db3 files."""

import numpy as np

from fewshot3d_core.formats.bag import Bag
from fewshot3d_core.formats.bag_transforms import get_transform_values
from fewshot3d_core.geometry.transforms import build_pose_matrix


def read_units_per_m(bag: Bag, depth_topic: str) -> float | None:
    """Return the recorded depth units in a metre, or None if the bag does not state them."""
    sensor = _get_stream_namespace(depth_topic).rpartition("/")[0]
    for topic in (f"{sensor}/option/Depth Units/value", f"{sensor}/option/Depth_Units/value"):
        if bag.types.get(topic) in ("Float32", "String") and (unit_m := float(bag.read_first_message(topic).data)) > 0:
            return 1 / unit_m
    return None


def read_color_from_depth(bag: Bag, depth_topic: str, color_topic: str) -> np.ndarray | None:
    """Return the 4x4 transform between two streams of a ROS 1 recording, or None. A .db3 file has /tf_static."""
    topics = [f"{_get_stream_namespace(topic)}/tf/0" for topic in (depth_topic, color_topic)]
    if any(bag.types.get(topic) != "Transform" for topic in topics):
        return None
    to_depth, to_color = (build_pose_matrix(get_transform_values(bag.read_first_message(topic))) for topic in topics)
    return to_color @ np.linalg.inv(to_depth)


def _get_stream_namespace(image_topic: str) -> str:
    return image_topic.partition("/image/data")[0]
