"""Selection of the topics that hold one sensor's data."""

import logging
import posixpath
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from fewshot3d_core.formats.bag import Bag
from fewshot3d_core.formats.bag_stamps import convert_stamp_to_s
from fewshot3d_core.formats.bag_transforms import normalize_frame_id, read_transforms
from fewshot3d_core.formats.input_options import InputOptions

_DEPTH_ENCODINGS = "16[US]C1|mono16|(32|64)FC1|compressedDepth"
_COLOR_ENCODINGS = "rgb|bgr|bayer|yuv|yuyv|uyvy|nv[12]|8UC[34]|^jpe?g$|^png$"
_OTHER_IMAGES = (
    "infra|/ir([/_]|$)|confidence|disparity|colori[sz]ed|debug|thermal|amplitude|intensity|reflec|nearir|signal"
    "|segment|semantic|label|mask|overlay|annotated"
)
_MAX_BASELINE_M, _MIN_AXIS_COSINE = 0.3, 0.9


@dataclass(frozen=True)
class Topics:
    """Either `points`, or `depth` with an optional `color`."""

    points: str | None = None
    depth: str | None = None
    color: str | None = None


def choose_topics(bag: Bag, options: InputOptions) -> Topics:
    """Return the topics that `options` name, or else the only ones that fit. Images are preferred, as in the node."""
    if options.points_topic and (options.depth_topic or options.color_topic):
        raise ValueError("give the topic of a cloud or those of images, not both")
    clouds, images = bag.list_topics("PointCloud2"), bag.list_topics("Image", "CompressedImage")
    if options.points_topic:
        return Topics(points=_resolve_topic(bag, options.points_topic, clouds, "PointCloud2"))
    samples = {}
    for topic in images:
        with suppress(ValueError):  # an unreadable topic is an error only if it is named
            if not _matches(_OTHER_IMAGES)(topic):
                samples[topic] = bag.read_first_message(topic)
    depths = [topic for topic, image in samples.items() if re.search(_DEPTH_ENCODINGS, _get_encoding(image))]
    if clouds:
        depths = [t for t in depths if _matches("depth")(t) and (options.intrinsics or find_info_topic(bag, t))]
    if options.depth_topic:
        depth = _resolve_topic(bag, options.depth_topic, images, "image")
    elif depths:
        preferences = _matches("depth"), _matches("aligned|registered"), _matches("rect"), _is_uncompressed
        depth = _choose_best(bag, depths, "depth", *preferences)
    elif clouds:
        return Topics(points=_choose_best(bag, clouds, "points", lambda topic: not topic.endswith("labeled_cloud")))
    else:
        listing = ", ".join(f"{topic} ({name})" for topic, name in list(bag.types.items())[:12])
        raise ValueError(f"{bag.path} has no depth image and no PointCloud2, only: {listing or 'no messages'}")

    if options.no_color:
        return Topics(depth=depth)
    if options.color_topic:
        return Topics(depth=depth, color=_resolve_topic(bag, options.color_topic, images, "image"))
    return Topics(depth=depth, color=_choose_color_topic(bag, depth, samples, options.color_is_registered))


def find_info_topic(bag: Bag, image_topic: str) -> str | None:
    """Return the CameraInfo topic beside `image_topic`, or where librealsense's ROS 1 recorder writes it."""
    namespace = posixpath.dirname(re.sub("/compressed(Depth)?$", "", image_topic))
    candidates = posixpath.join(namespace, "camera_info"), f"{posixpath.dirname(namespace)}/info/camera_info"
    return next((topic for topic in candidates if bag.types.get(topic) == "CameraInfo"), None)


def _choose_color_topic(bag: Bag, depth: str, samples: dict[str, Any], is_registered: bool) -> str | None:
    """Return the color topic of the device that publishes `depth`, given the first message of each image topic."""

    def is_color(topic: str) -> bool:
        encoding = _get_encoding(samples[topic])
        is_named_color = _matches("colou?r|rgb")(topic) and not re.search(_DEPTH_ENCODINGS, encoding)
        return topic != depth and bool(is_named_color or re.search(_COLOR_ENCODINGS, encoding))

    candidates, depth_header = list(filter(is_color, samples)), bag.read_first_message(depth).header
    colors = [topic for topic in candidates if _is_same_device(topic, depth)]
    colors = colors or [topic for topic in candidates if _is_adjacent(bag, depth, depth_header, samples[topic].header)]
    if not (colors := colors or (candidates if is_registered else [])):
        if candidates:
            message = "No color: %s is not of the camera of %s. Name a topic with --color-topic to use it"
            logging.getLogger(__name__).warning(message, ", ".join(candidates), depth)
        return None

    def count_shared_levels(topic: str) -> int:
        return posixpath.commonprefix([topic, depth]).count("/")

    preferences = _matches("color|rgb"), count_shared_levels, _matches("rect"), _is_uncompressed
    return _choose_best(bag, colors, "color", *preferences)


def _is_same_device(color_topic: str, depth_topic: str) -> bool:
    """Return whether `color_topic` is in the depth's device namespace, such as /camera for /camera/depth/image."""
    levels = re.sub(r"/sensor_\d+|/compressed(Depth)?$", "", depth_topic).strip("/").split("/")[:-1]
    stream_levels = [index for index, name in enumerate(levels) if _matches("depth|stereo")(name)]
    device = levels[: stream_levels[-1]] if stream_levels else levels
    color_levels = color_topic.strip("/").split("/")
    if device:
        return color_levels[: len(device)] == device
    return color_levels[:1] == levels[:1] or bool(re.fullmatch("(image_)?(colou?r|rgb)(_image)?", color_levels[0]))


def _is_adjacent(bag: Bag, depth_topic: str, depth_header: Any, color_header: Any) -> bool:
    """Return whether the color camera has the depth camera's frame, or is beside it and faces the same way."""
    frames = normalize_frame_id(color_header.frame_id), normalize_frame_id(depth_header.frame_id)
    with suppress(ValueError):
        transforms = read_transforms(bag, depth_topic, set())
        transform = transforms.lookup_transform(*frames, convert_stamp_to_s(depth_header.stamp))
        return all(frames) and abs(transform[:3, 3]).max() < _MAX_BASELINE_M and transform[2, 2] > _MIN_AXIS_COSINE
    return False


def _get_encoding(image: Any) -> str:
    return str(getattr(image, "format", None) or getattr(image, "encoding", ""))


def _matches(pattern: str) -> Callable[[str], bool]:
    return lambda topic: re.search(pattern, topic, re.IGNORECASE) is not None


def _is_uncompressed(topic: str) -> bool:
    return "/compressed" not in topic


def _resolve_topic(bag: Bag, name: str, topics: list[str], type_name: str) -> str:
    for topic in topics:
        if topic.lstrip("/") == name.lstrip("/"):
            return topic
    listing = ", ".join(topics) or "no topic"
    raise ValueError(f"{bag.path} has no {type_name} messages on {name}; it has them on: {listing}")


def _choose_best(bag: Bag, topics: list[str], role: str, *preferences: Callable[[str], int]) -> str:
    """Return the topic that ranks highest by `preferences`, in their order. Raise ValueError for a tie."""
    ranks = {topic: [preference(topic) for preference in preferences] for topic in topics}
    best = [topic for topic in topics if ranks[topic] == max(ranks.values())]
    if len(best) > 1:
        raise ValueError(f"{bag.path} has several {role} topics; name one with --{role}-topic: {', '.join(best)}")
    return best[0]
