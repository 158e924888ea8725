"""A bag as a recording: clouds, or depth images with the color images nearest in time."""

import logging
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from fewshot3d_core.datasets.calibration_files import load_intrinsics
from fewshot3d_core.datasets.frame_sequence import MAX_PAIRING_GAP_S, Recording
from fewshot3d_core.formats import realsense_bags
from fewshot3d_core.formats.bag import Bag, MessageKey
from fewshot3d_core.formats.bag_stamps import CameraInfoHistory, TopicIndex, convert_stamp_to_s
from fewshot3d_core.formats.bag_topics import choose_topics, find_info_topic
from fewshot3d_core.formats.bag_transforms import RecordedTransforms, normalize_frame_id, read_transforms
from fewshot3d_core.formats.camera_messages import CameraImage, add_color_message, read_depth_frame
from fewshot3d_core.formats.cloud_messages import read_cloud
from fewshot3d_core.formats.image_messages import read_color
from fewshot3d_core.formats.input_options import InputOptions
from fewshot3d_core.frame import Frame
from fewshot3d_core.progress import progress_bar

_IMAGE_OPTIONS = "depth_topic", "color_topic", "color_is_registered", "intrinsics"


def open_bag(path: Path, options: InputOptions) -> Recording:
    """Index the sensor's messages. Each frame is decoded on demand."""
    return _BagFrames(Bag(path), options).build_recording()


class _BagFrames:
    def __init__(self, bag: Bag, options: InputOptions) -> None:
        self._bag, self._options, self._topics = bag, options, choose_topics(bag, options)
        depth, color = self._topics.depth, self._topics.color
        self._sensor_topic = depth or self._topics.points or ""
        input_type, applicable = ("images", _IMAGE_OPTIONS) if depth else ("clouds", ("points_topic",))
        options.check_applicable(f"a bag of {input_type}", "fixed_frame", *applicable)
        self._info_topics = {topic: find_info_topic(bag, topic) for topic in (depth, color) if topic}
        if depth and self._info_topics[depth] is None and options.intrinsics is None:
            raise ValueError(f"{bag.path} has no camera_info beside {depth}; give --intrinsics fx,fy,cx,cy")
        self._intrinsics = None if options.intrinsics is None else load_intrinsics(options.intrinsics)
        self._units_per_m = options.units_per_m or realsense_bags.read_units_per_m(bag, self._sensor_topic)
        self._sensor_frame = normalize_frame_id(bag.read_first_message(self._sensor_topic).header.frame_id)
        self._frame_id = normalize_frame_id(options.fixed_frame or self._sensor_frame)

        self._sensor_index, self._color_index = TopicIndex(), TopicIndex()
        self._infos = {topic: CameraInfoHistory() for topic in self._info_topics.values() if topic}
        self._index_messages()
        self._order = self._sensor_index.compute_playback_order()

    def build_recording(self) -> Recording:
        if self._frame_id != self._sensor_frame and self._frame_id not in self._transforms.list_frames():
            frames = ", ".join(sorted({*self._transforms.list_frames(), self._sensor_frame}))
            raise ValueError(f"{self._bag.path} has no frame {self._frame_id!r}, only: {frames}")
        image_shape = None
        if self._topics.color:
            color_keys = (self._color_index.find_pair(self._sensor_index, index) for index in self._order)
            if key := next(filter(None, color_keys), None):
                with suppress(ValueError):  # reading that frame reports it
                    image_shape = read_color(self._bag.read_message(key)).shape[:2]
            else:
                message = "No image on %s is within %s s of one on %s, so there is no color"
                logging.getLogger(__name__).warning(message, self._topics.color, MAX_PAIRING_GAP_S, self._sensor_topic)
        stamps_s = self._sensor_index.stamps_s[self._order]
        return Recording(stamps_s, self.read_frame, frame_id=self._frame_id, image_shape=image_shape)

    def read_frame(self, frame_index: int) -> Frame:
        index = self._order[frame_index]
        key, stamp_s = self._sensor_index.keys[index], self._sensor_index.stamps_s[index]
        if self._topics.depth:
            depth = self._read_image(key)
            frame, message = read_depth_frame(depth, self._units_per_m), depth.message
            if color_key := self._color_index.find_pair(self._sensor_index, index):
                frame = self._add_color(frame, depth, self._read_image(color_key), stamp_s)
        else:
            frame = read_cloud(message := self._bag.read_message(key), self._units_per_m)
        if not self._options.fixed_frame:
            return frame
        source = normalize_frame_id(message.header.frame_id)
        transforms = RecordedTransforms() if source == self._frame_id else self._transforms
        return frame.apply_transform(transforms.lookup_transform(self._frame_id, source, stamp_s))

    @cached_property
    def _transforms(self) -> RecordedTransforms:
        return read_transforms(self._bag, self._sensor_topic, {self._frame_id, self._sensor_frame})

    def _index_messages(self) -> None:
        indices = {self._topics.color or "": self._color_index, self._sensor_topic: self._sensor_index}
        topics = [*indices, *self._infos]
        with progress_bar("Reading", self._bag.count_messages(topics)) as advance:
            for key, message in self._bag.iter_messages(topics):
                if key.topic in indices:
                    indices[key.topic].keys.append(key)
                    indices[key.topic].header_stamps_s.append(convert_stamp_to_s(message.header.stamp))
                else:  # ROS 1 names the matrices in uppercase
                    info = SimpleNamespace(**{name.lower(): value for name, value in vars(message).items()})
                    self._infos[key.topic].add_info(info, key.log_time_ns)
                advance("")

    def _read_image(self, key: MessageKey) -> CameraImage:
        image = CameraImage(self._bag.read_message(key), topic=key.topic)
        if self._intrinsics is not None and key.topic == self._sensor_topic:
            return replace(image, build_calibration=self._intrinsics.build_calibration)
        if (info_topic := self._info_topics[key.topic]) is None:
            return image
        stamp_s = convert_stamp_to_s(image.message.header.stamp)
        return replace(image, info=self._infos[info_topic].find_info(stamp_s, key.log_time_ns))

    def _add_color(self, frame: Frame, depth: CameraImage, color: CameraImage, stamp_s: float) -> Frame:
        def lookup_transform(target: str, source: str) -> np.ndarray:
            try:
                return self._transforms.lookup_transform(target, source, stamp_s)
            except ValueError as error:
                raise ValueError(f"the color is not registered to the depth, and {error}") from None

        extrinsics = realsense_bags.read_color_from_depth(self._bag, depth.topic, color.topic)
        try:
            is_registered = self._options.color_is_registered
            return add_color_message(frame, depth, color, lookup_transform, is_registered, extrinsics)[0]
        except ValueError as error:
            advice = "--color-is-registered if it is, or " * ("not registered" in str(error))
            raise ValueError(f"{error}; give {advice}--no-color") from None
