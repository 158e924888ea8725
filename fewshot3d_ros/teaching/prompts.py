"""Conversion of an AddSupport request to a frame and the prompt that `FewShot3D.select` takes."""

import math
import time
from dataclasses import dataclass, field
from typing import TypedDict

import numpy as np
from sensor_msgs.msg import Image, RegionOfInterest

from fewshot3d_core import Box, Frame
from fewshot3d_core.formats.cloud_messages import read_cloud
from fewshot3d_core.formats.image_messages import read_mask
from fewshot3d_core.geometry.gravity import compute_gravity_alignment
from fewshot3d_core.geometry.registration import resize_image
from fewshot3d_core.geometry.transforms import transform_points
from fewshot3d_ros.conversions import read_box, read_vector, stamp_to_seconds
from fewshot3d_ros.inputs.captures import Capture, DecodedCapture
from fewshot3d_ros.inputs.transforms import TransformError
from fewshot3d_ros.inputs.workspace import lookup_workspace
from fewshot3d_ros.pipeline import Pipeline
from fewshot3d_ros.srv import AddSupport

TF_TIMEOUT_S = 3.0
"""Long enough for a listener that the request starts to discover the TF publishers."""


class Prompt(TypedDict, total=False):
    """The keyword arguments of `FewShot3D.add_support` that specify the object: at most one."""

    point: np.ndarray
    box: Box
    roi: tuple[int, int, int, int]
    mask: np.ndarray


@dataclass(frozen=True, eq=False)
class PromptedFrame:
    decoded: DecodedCapture
    frame: Frame
    """`decoded.frame`, cropped to the workspace."""
    prompt: Prompt
    output_from_prompt: np.ndarray = field(default_factory=lambda: np.eye(4))
    """The transform [4, 4] from the coordinates of `prompt` to `decoded.header.frame_id`."""
    is_cropped: bool = False


class PromptReader:
    """Binds a request to its frame and to the workspace when it is constructed, which never blocks."""

    def __init__(self, request: AddSupport.Request, pipeline: Pipeline) -> None:
        """Raises ValueError if the request has several prompts, or its frame is missing or too old."""
        self._request, self._prompt_type = request, _get_prompt_type(request)
        self._history, self._transforms, self._settings = pipeline.history, pipeline.transforms, pipeline.get_settings()
        self._units_per_m = pipeline.config.units_per_m or None
        self._stamp_s = stamp_to_seconds(request.header.stamp)
        self._capture = None if self._prompt_type == "cloud" else self._history.find_capture(self._stamp_s)
        self._deadline_s = time.monotonic() + TF_TIMEOUT_S

    def read_prompt(self) -> PromptedFrame:
        """Decode the frame and the prompt, waiting up to TF_TIMEOUT_S for transforms. Raises ValueError on failure."""
        capture = self._capture
        while True:
            try:
                return self._read_cloud_prompt() if capture is None else self._read_capture_prompt(capture)
            except TransformError:
                if time.monotonic() > self._deadline_s:
                    raise
                time.sleep(0.05)
                # A listener never receives the non-static transforms that were published before it was discovered.
                if capture and not self._stamp_s and self._is_listener_starting(capture):
                    capture = self._history.find_capture(0)

    def _is_listener_starting(self, capture: Capture) -> bool:
        return capture.received_s < self._transforms.listener_started_s + TF_TIMEOUT_S

    def _read_cloud_prompt(self) -> PromptedFrame:
        header, frame = self._request.cloud.header, read_cloud(self._request.cloud, self._units_per_m)
        if header.frame_id:
            header, frame = self._transforms.apply_fixed_frame(header, frame)
        return PromptedFrame(DecodedCapture(header, frame, frame.shape), frame, {"mask": frame.valid})

    def _read_capture_prompt(self, capture: Capture) -> PromptedFrame:
        request, settings, transforms = self._request, self._settings, self._transforms
        decoded = capture.decode(transforms)
        workspace = lookup_workspace(decoded.header, settings.include_boxes, settings.exclude_boxes, transforms)
        frame = workspace.crop(decoded.frame, settings.min_range_m, settings.max_range_m)
        is_cropped, prompt_from_output = frame is not decoded.frame, np.eye(4)
        if is_cropped and frame.pose is None and frame.valid.any():  # the crop may lack the planes that give gravity
            prompt_from_output = compute_gravity_alignment(decoded.frame)
            frame = frame.with_pose(prompt_from_output)

        prompt: Prompt = {}
        if self._prompt_type in ("roi", "mask") and len(decoded.image_shape) != 2:
            raise ValueError(
                f"{self._prompt_type} needs an image, but the input is an unordered cloud; give points or box"
            )
        if self._prompt_type == "roi":
            prompt = {"roi": _scale_roi(request.roi, decoded)}
        elif self._prompt_type == "mask":
            prompt = {"mask": _scale_mask(request.mask, decoded)}
        elif self._prompt_type is not None:
            source, target = request.header.frame_id or capture.header.frame_id, decoded.header.frame_id
            transform = prompt_from_output @ transforms.lookup_transform(target, source, capture.header.stamp)
            if self._prompt_type == "box":
                prompt = {"box": read_box(request.box).transformed(transform)}
            else:
                prompt = {"point": transform_points(transform, np.array([read_vector(p) for p in request.points]))}
        return PromptedFrame(decoded, frame, prompt, prompt_from_output.T, is_cropped)


def _get_prompt_type(request: AddSupport.Request) -> str | None:
    """Return the name of the prompt field that is set. A partly filled field counts, so that it is validated."""
    box, roi = request.box, request.roi
    is_set = {
        "points": len(request.points),
        "box": read_vector(box.size).any() or read_vector(box.center.position).any(),
        "roi": roi.width or roi.height or roi.x_offset or roi.y_offset,
        "mask": request.mask.width or request.mask.height or request.mask.encoding or len(request.mask.data),
        "cloud": request.cloud.width or len(request.cloud.fields) or len(request.cloud.data),
    }
    field_names = [name for name in is_set if is_set[name]]
    if len(field_names) > 1:
        raise ValueError(f"set at most one of {', '.join(is_set)}; the request has {' and '.join(field_names)}")
    return field_names[0] if field_names else None


def _scale_roi(roi: RegionOfInterest, decoded: DecodedCapture) -> tuple[int, int, int, int]:
    """Return (x, y, width, height) of `roi`, scaled from `decoded.image_shape` to the frame's shape."""
    height, width = decoded.image_shape
    if not (0 < roi.width <= width - roi.x_offset and 0 < roi.height <= height - roi.y_offset):
        raise ValueError(
            f"the roi, {roi.width}x{roi.height} at ({roi.x_offset}, {roi.y_offset}), "
            f"must have a size and lie within the {width}x{height} image"
        )
    y, x = np.divide(decoded.frame.shape, decoded.image_shape)
    return int(roi.x_offset * x), int(roi.y_offset * y), math.ceil(roi.width * x), math.ceil(roi.height * y)


def _scale_mask(message: Image, decoded: DecodedCapture) -> np.ndarray:
    """Return the bool mask of `message`, resized from `decoded.image_shape` to the frame's shape."""
    mask = read_mask(message)
    if mask.shape != decoded.image_shape:
        height, width = decoded.image_shape
        raise ValueError(f"the mask is {mask.shape[1]}x{mask.shape[0]}, but the image is {width}x{height}")
    return resize_image(mask * np.uint8(255), decoded.frame.shape) > 127
