"""One class for each type of sensor input. Each converts its topics to captures, on the executor's thread."""

import math
import time
from collections.abc import Callable

from rclpy.node import Node
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, PointCloud2

from fewshot3d_ros.conversions import stamp_to_seconds
from fewshot3d_ros.inputs.captures import AnyImage, Capture, CloudCapture, ImageCapture
from fewshot3d_ros.inputs.subscription import MatchedSubscription
from fewshot3d_ros.inputs.synchronizer import MAX_LAG_S, DepthColorSynchronizer, ReceivedMessage
from fewshot3d_ros.parameters import NodeConfig

CaptureCallback = Callable[[Capture], None]
IMAGE_TYPES = (Image, CompressedImage)


class CloudSource:
    def __init__(self, node: Node, config: NodeConfig, callback: CaptureCallback) -> None:
        def on_cloud(cloud: PointCloud2) -> None:
            callback(CloudCapture(cloud.header, cloud, units_per_m=config.units_per_m or None))

        self._points = MatchedSubscription(node, "points", [PointCloud2], on_cloud)
        self.subscriptions = [self._points]

    def poll(self) -> None:
        self._points.match_publishers()

    def describe_timeout(self) -> str:
        return self._points.describe_timeout()


class ImageSource:
    def __init__(self, node: Node, config: NodeConfig, callback: CaptureCallback) -> None:
        self._config, self._callback = config, callback
        self._synchronizer: DepthColorSynchronizer[AnyImage] = DepthColorSynchronizer(config.max_color_gap_s)
        self._camera_infos: dict[str, CameraInfo] = {}
        self._depth_received_s = -math.inf
        self._has_received_color = False
        # The executor dispatches messages that arrive together in this order.
        self._depth_info = MatchedSubscription(node, "depth/camera_info", [CameraInfo], self._on_depth_info)
        self._color_info = MatchedSubscription(node, "color/camera_info", [CameraInfo], self._on_color_info)
        self._color = MatchedSubscription(node, "color/image", IMAGE_TYPES, self._on_color, depth=2)
        self._depth = MatchedSubscription(node, "depth/image", IMAGE_TYPES, self._on_depth, depth=2)
        self.subscriptions = [self._depth_info, self._color_info, self._color, self._depth]

    def poll(self) -> None:
        for subscription in self.subscriptions:
            subscription.match_publishers()
        self._emit_capture()

    def describe_timeout(self) -> str:
        if time.monotonic() - self._depth_received_s >= self._config.input_timeout_s:
            return self._depth.describe_timeout()
        missing = self._color if "depth" in self._camera_infos else self._depth_info
        return f"depth arrives, but {missing.describe_timeout()}"

    def _on_depth_info(self, info: CameraInfo) -> None:
        self._camera_infos["depth"] = info
        self._emit_capture()

    def _on_color_info(self, info: CameraInfo) -> None:
        self._camera_infos["color"] = info

    def _on_depth(self, image: AnyImage) -> None:
        if not self._depth.has_publisher:  # the driver started since the last poll, and may publish color too
            self._color.match_publishers()
        self._depth_received_s = time.monotonic()
        self._synchronizer.add_depth(
            ReceivedMessage(image, stamp_to_seconds(image.header.stamp), self._depth_received_s)
        )
        self._emit_capture()

    def _on_color(self, image: AnyImage) -> None:
        self._has_received_color = True
        self._synchronizer.add_color(ReceivedMessage(image, stamp_to_seconds(image.header.stamp), time.monotonic()))
        self._emit_capture()

    def _emit_capture(self) -> None:
        """Call the callback if the synchronizer has a depth image ready and its CameraInfo is known."""
        if "depth" not in self._camera_infos:
            return
        if (pair := self._synchronizer.pop_pair(time.monotonic(), self._color.has_publisher)) is None:
            return
        depth, color = pair
        capture = ImageCapture(
            header=depth.message.header,
            depth=depth.message,
            depth_info=self._camera_infos["depth"],
            color=color,
            color_info=self._camera_infos.get("color"),
            color_error=self._describe_missing_color() if color is None else "",
            color_is_registered=self._config.color_is_registered,
            depth_topic=self._depth.topic_name,
            color_topic=self._color.topic_name,
            received_s=depth.received_s,
            units_per_m=self._config.units_per_m or None,
        )
        self._callback(capture)

    def _describe_missing_color(self) -> str:
        """Return why a depth image has no color, or "" for a sensor without a color topic."""
        topic, offset_s = self._color.topic_name, self._synchronizer.get_color_offset_s(time.monotonic())
        if offset_s is not None and self._color.has_publisher:
            return (
                f"the stamps on {topic} are {offset_s:+.3f} s from the depth's; "
                f"a pair must be within max_color_gap_s, and arrive within {MAX_LAG_S:g} s"
            )
        expects_color = self._has_received_color or self._color.has_publisher or not topic.endswith("/color/image")
        return self._color.describe_timeout() if expects_color else ""


class SourceSelector:
    """Forwards the captures of the sources that `config.input` enables, and ignores clouds while images arrive."""

    def __init__(self, node: Node, config: NodeConfig, callback: CaptureCallback) -> None:
        self._callback, self._timeout_s = callback, config.input_timeout_s
        self._image_received_s = -math.inf
        self._received_s = time.monotonic()
        self._sources: list[ImageSource | CloudSource] = []
        if config.input != "cloud":
            self._sources.append(ImageSource(node, config, self._on_capture))
        if config.input != "images":
            self._sources.append(CloudSource(node, config, self._on_capture))

    def poll(self) -> None:
        for source in self._sources:
            source.poll()

    def close(self) -> None:
        for source in self._sources:
            for subscription in source.subscriptions:
                subscription.close()

    def describe_timeout(self) -> str:
        """Return why no capture has arrived within `input_timeout_s`, or "" if one has."""
        if time.monotonic() - self._received_s < self._timeout_s:
            return ""
        return "No input: " + "; ".join(source.describe_timeout() for source in self._sources)

    def _on_capture(self, capture: Capture) -> None:
        if isinstance(capture, ImageCapture):
            self._image_received_s = capture.received_s
        elif capture.received_s - self._image_received_s < self._timeout_s:
            return
        self._received_s = time.monotonic()
        self._callback(capture)
