"""The messages of one sensor frame. They are decoded on demand, so a dropped frame costs no decoding."""

import time
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TypeAlias

from sensor_msgs.msg import CameraInfo, CompressedImage, Image, PointCloud2
from std_msgs.msg import Header

from fewshot3d_core import Frame
from fewshot3d_core.formats.camera_messages import CameraImage, add_color_message, read_depth_frame
from fewshot3d_core.formats.cloud_messages import read_cloud
from fewshot3d_ros.conversions import stamp_to_seconds
from fewshot3d_ros.inputs.transforms import TransformProvider

AnyImage: TypeAlias = Image | CompressedImage


@dataclass(frozen=True, eq=False)
class DecodedCapture:
    header: Header
    """The input's stamp, and the TF frame of boxes and clicks."""
    frame: Frame
    image_shape: tuple[int, ...]
    """The shape of the image that a request's roi and mask refer to. `frame` may have another resolution."""
    color_error: str = ""
    """Why `frame` has no color although a color topic is in use."""


@dataclass(frozen=True, eq=False)
class Capture:
    header: Header
    received_s: float = field(default_factory=time.monotonic, kw_only=True)
    units_per_m: float | None = field(default=None, kw_only=True)

    @cached_property
    def stamp_s(self) -> float:
        return stamp_to_seconds(self.header.stamp)

    @property
    def byte_count(self) -> int:
        """The size of the messages' pixel or point data."""
        raise NotImplementedError

    def decode(self, transforms: TransformProvider) -> DecodedCapture:
        """Return the frame, with its pose if `fixed_frame` is set. Raises ValueError for invalid messages."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class CloudCapture(Capture):
    cloud: PointCloud2

    @cached_property
    def byte_count(self) -> int:
        return len(self.cloud.data)

    def decode(self, transforms: TransformProvider) -> DecodedCapture:
        header, frame = transforms.apply_fixed_frame(self.header, read_cloud(self.cloud, self.units_per_m))
        return DecodedCapture(header, frame, frame.shape)


@dataclass(frozen=True, eq=False)
class ImageCapture(Capture):
    depth: AnyImage
    depth_info: CameraInfo
    color: AnyImage | None = None
    color_info: CameraInfo | None = None
    color_error: str = ""
    color_is_registered: bool = False
    depth_topic: str = ""
    color_topic: str = ""
    """The resolved topic names, which distinguish rectified images from raw ones."""

    @cached_property
    def byte_count(self) -> int:
        return len(self.depth.data) + (0 if self.color is None else len(self.color.data))

    def decode(self, transforms: TransformProvider) -> DecodedCapture:
        depth = CameraImage(self.depth, self.depth_info, self.depth_topic)
        frame = read_depth_frame(depth, self.units_per_m)
        image_shape, color_error = frame.shape, self.color_error
        if self.color is not None:
            color = CameraImage(self.color, self.color_info, self.color_topic)
            lookup_transform = partial(transforms.lookup_transform, stamp=self.header.stamp)
            try:
                frame, image_shape = add_color_message(frame, depth, color, lookup_transform, self.color_is_registered)
                color_error = "the color image has one constant color" if frame.color is None else ""
            except ValueError as error:
                color_error = str(error)
        return DecodedCapture(*transforms.apply_fixed_frame(self.header, frame), image_shape, color_error)
