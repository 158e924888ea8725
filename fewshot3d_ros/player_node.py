"""The player node, which publishes a recording directory or a bag on a camera's topics."""

import time
from typing import Literal

import numpy as np
from pydantic import Field
from rclpy.node import Node

from fewshot3d_core import Frame
from fewshot3d_core.formats.input_options import InputOptions
from fewshot3d_core.formats.inputs import open_input
from fewshot3d_core.settings import Settings
from fewshot3d_ros.log import format_log_message
from fewshot3d_ros.parameters import ConfigParameters
from fewshot3d_ros.process import run_node
from fewshot3d_ros.tools.camera_publisher import CameraPublisher

DISCOVERY_DELAY_S = 1.0  # before the first frame and after the last, so that subscribers miss neither


class PlayerConfig(Settings):
    folder: str = Field("", description="A recording directory")
    bag: str = Field("", description="A ROS 1 or ROS 2 bag, in place of a folder")
    depth_topic: str = Field("", description="The depth topic, if the bag has several")
    color_topic: str = Field("", description="The color topic, if the bag has several")
    points_topic: str = Field("", description="The bag's PointCloud2 topic to play")
    color_is_registered: bool = Field(False, description="A bag's color is aligned with its depth in any case")
    fixed_frame: str = Field("", description="The frame of a bag's TF that is published as world")
    intrinsics: str = Field("", description="'fx fy cx cy' of depth images that come without them")
    units_per_m: float = Field(0.0, ge=0, le=100000, description="Depth or cloud units in a metre; 0 is the format's")
    rate_hz: float = Field(0.0, ge=0, le=1000, description="Frames a second; 0 is the recorded rate")
    loop: bool = Field(True, description="Start again after the last frame")
    output: Literal["images", "cloud"] = Field("images", description="Depth and color images, or a PointCloud2")


class PlayerNode(Node):
    """Stamps each frame with its publication time, so that stamps keep increasing when the recording loops."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        config = ConfigParameters(self, PlayerConfig).read_config()
        if bool(config.folder) == bool(config.bag):
            raise ValueError("Set either the parameter folder or the parameter bag")
        options = InputOptions(
            intrinsics=[float(value) for value in config.intrinsics.replace(",", " ").split()] or None,
            depth_topic=config.depth_topic or None,
            color_topic=config.color_topic or None,
            points_topic=config.points_topic or None,
            color_is_registered=config.color_is_registered,
            units_per_m=config.units_per_m or None,
            fixed_frame=config.fixed_frame or None,
        )
        self._recording, self._loop = open_input(config.folder or config.bag, options), config.loop
        self._index, self._frame = 0, self._read_frame(0)
        sample_frames = [
            self._recording.read_first_complete_frame()[1],
            *filter(None, [self._read_frame(len(self._recording) // 2)]),
        ]
        # LiDAR frames, and depth that was registered to a separate color camera, have points but no depth image.
        as_cloud = config.output == "cloud" or any(frame.depth is None for frame in sample_frames)
        self._camera = CameraPublisher(self, as_cloud, any(frame.color is not None for frame in sample_frames))

        intervals_s = np.diff(self._recording.stamps_s)
        intervals_s = intervals_s[intervals_s > 0]
        period_s = 1 / config.rate_hz if config.rate_hz else float(np.median(intervals_s)) if len(intervals_s) else 1.0
        self.get_logger().info(
            f"{len(self._recording)} frames at {1 / period_s:.1f} Hz; they play once a node subscribes"
        )
        self._period_s = period_s
        self._discovery_timer = self.create_timer(0.1, self._start_if_subscribed)

    def _start_if_subscribed(self) -> None:
        if self._camera.has_subscriber:
            self._discovery_timer.cancel()
            time.sleep(DISCOVERY_DELAY_S)
            self.create_timer(self._period_s, self._publish_next_frame)

    def _publish_next_frame(self) -> None:
        if self._frame is not None:
            self._camera.publish_frame(self._frame, self.get_clock().now().to_msg())
        self._index = (self._index + 1) % len(self._recording)
        if not self._index and not self._loop:
            time.sleep(DISCOVERY_DELAY_S)
            raise SystemExit
        self._frame = self._read_frame(self._index)

    def _read_frame(self, index: int) -> Frame | None:
        try:
            return self._recording.read(index)
        except ValueError as error:
            self.get_logger().warning(format_log_message(f"Skipping frame {index}: {error}"), throttle_duration_sec=5)
            return None


def main() -> None:
    run_node("player", PlayerNode)
