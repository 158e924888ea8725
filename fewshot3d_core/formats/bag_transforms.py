"""The tf2 tree that a bag recorded for one sensor."""

import logging
import posixpath
from bisect import bisect_left, insort
from collections import defaultdict
from operator import itemgetter
from typing import Any

import numpy as np

from fewshot3d_core.datasets.frame_sequence import MAX_PAIRING_GAP_S, MissingPoseError
from fewshot3d_core.formats.bag import Bag
from fewshot3d_core.formats.bag_stamps import convert_stamp_to_s
from fewshot3d_core.geometry.transforms import build_pose_matrix

MAX_INTERPOLATION_GAP_S = 2.0
_STAMP = itemgetter(0)


class RecordedTransforms:
    """Each frame's parent and its transform into that parent, as x, y, z, qx, qy, qz, qw."""

    def __init__(self) -> None:
        self._static: dict[str, tuple[str, list[float]]] = {}
        self._dynamic: dict[str, list[tuple[float, str, list[float]]]] = defaultdict(list)

    def add_topics(self, bag: Bag, topics: list[str]) -> None:
        """Add the transforms on `topics`, except those of frames that already have a parent."""
        known_children = {*self._static, *self._dynamic}
        for key, message in bag.iter_messages(topics):
            for link in message.transforms:
                child, parent = normalize_frame_id(link.child_frame_id), normalize_frame_id(link.header.frame_id)
                if child in known_children:
                    continue
                values = get_transform_values(link.transform)
                if key.topic.endswith("tf_static"):
                    self._static[child] = parent, values
                else:
                    stamp_s = convert_stamp_to_s(link.header.stamp) or key.log_time_ns * 1e-9
                    insort(self._dynamic[child], (stamp_s, parent, values), key=_STAMP)

    def list_frames(self) -> set[str]:
        """Return every frame id."""
        parents = {parent for links in self._dynamic.values() for _, parent, _ in links}
        return {*self._static, *self._dynamic, *parents, *(parent for parent, _ in self._static.values())}

    def lookup_transform(self, target: str, source: str, stamp_s: float) -> np.ndarray:
        """Return the 4x4 transform of points from `source` to `target`, or raise MissingPoseError."""
        target_ancestors = self._find_ancestors(target, stamp_s)
        for name, transform in self._find_ancestors(source, stamp_s).items():
            if name in target_ancestors:
                return np.linalg.inv(target_ancestors[name]) @ transform
        raise MissingPoseError(f"the bag has no transform from {source!r} to {target!r} at {stamp_s:.3f} s")

    def _find_ancestors(self, name: str, stamp_s: float) -> dict[str, np.ndarray]:
        """Return the transforms from frame `name` into itself and into each ancestor, nearest first."""
        ancestors = {name: np.eye(4)}
        while (link := self._interpolate_link(name, stamp_s)) and link[0] not in ancestors:
            ancestors[link[0]] = build_pose_matrix(link[1]) @ ancestors[name]
            name = link[0]
        return ancestors

    def _interpolate_link(self, child: str, stamp_s: float) -> tuple[str, Any] | None:
        if not (links := self._dynamic.get(child)):
            return self._static.get(child)
        index = bisect_left(links, stamp_s, key=_STAMP)
        neighbors = links[max(index - 1, 0) : index + 1]
        (start_s, parent, start), (end_s, next_parent, end) = neighbors[0], neighbors[-1]
        if len(neighbors) == 1 or parent != next_parent or (end_s - start_s > MAX_INTERPOLATION_GAP_S and start != end):
            nearest = min(neighbors, key=lambda link: abs(link[0] - stamp_s))
            return nearest[1:] if abs(nearest[0] - stamp_s) <= MAX_PAIRING_GAP_S else None
        first, second = np.array([start, end])
        second[3:] *= 1 if first[3:] @ second[3:] >= 0 else -1  # q and -q are the same rotation
        values = first + (second - first) * (stamp_s - start_s) / (end_s - start_s)
        values[3:] /= np.linalg.norm(values[3:])
        return parent, values


def read_transforms(bag: Bag, sensor_topic: str, required_frames: set[str]) -> RecordedTransforms:
    """Return the tree on `tf` and `tf_static` in the namespaces that contain `sensor_topic`, innermost first.

    If it lacks one of `required_frames` and the sensor has no TF namespace of its own, another namespace is added,
    provided that it is the only one.
    """
    namespaces: dict[str, list[str]] = defaultdict(list)
    for topic in bag.list_topics("TFMessage"):
        namespace, name = posixpath.split(f"/{topic.lstrip('/')}")
        namespaces[f"{namespace.rstrip('/')}/" if name in ("tf", "tf_static") else topic].append(topic)
    enclosing = sorted((name for name in namespaces if f"/{sensor_topic.lstrip('/')}".startswith(name)), reverse=True)
    transforms = RecordedTransforms()
    for namespace in enclosing:
        transforms.add_topics(bag, namespaces.pop(namespace))
    if namespaces and set(enclosing) <= {"/"} and not required_frames <= transforms.list_frames():
        topics = [topic for group in namespaces.values() for topic in group]
        if len(namespaces) > 1:
            raise ValueError(f"{sensor_topic} is in the namespace of none of the TF trees {', '.join(topics)}")
        logging.getLogger(__name__).warning("Using the transforms on %s for %s", ", ".join(topics), sensor_topic)
        transforms.add_topics(bag, topics)
    return transforms


def get_transform_values(transform: Any) -> list[float]:
    """Return x, y, z, qx, qy, qz, qw of a Transform."""
    return [*(getattr(transform.translation, a) for a in "xyz"), *(getattr(transform.rotation, a) for a in "xyzw")]


def normalize_frame_id(frame_id: str) -> str:
    """Return `frame_id` without the leading slash of ROS 1."""
    return frame_id.lstrip("/")
