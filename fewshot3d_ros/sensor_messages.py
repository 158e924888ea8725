"""Builders of Image, CameraInfo and PointCloud2 messages. `fewshot3d_core.formats` has the readers."""

import numpy as np
from sensor_msgs.msg import CameraInfo, Image, PointCloud2, PointField
from std_msgs.msg import Header

from fewshot3d_core import Frame, Result
from fewshot3d_core.formats.cloud_messages import build_cloud_layout, build_cloud_records


def build_camera_info_message(header: Header, intrinsics: np.ndarray, shape: tuple[int, ...]) -> CameraInfo:
    """Return the CameraInfo of an undistorted image of `shape` (H, W) with `intrinsics` [3, 3]."""
    return CameraInfo(
        header=header,
        height=shape[0],
        width=shape[1],
        distortion_model="plumb_bob",
        d=[0.0] * 5,
        k=intrinsics.ravel().tolist(),
        r=np.eye(3).ravel().tolist(),
        p=np.c_[intrinsics, np.zeros(3)].ravel().tolist(),
    )


def build_image_message(header: Header, pixels: np.ndarray, encoding: str) -> Image:
    """Return `pixels` [H, W] or [H, W, C] as an Image without row padding."""
    height, width = pixels.shape[:2]
    message = Image(header=header, height=height, width=width, encoding=encoding, step=pixels.nbytes // height)
    message.data.frombytes(np.ascontiguousarray(pixels).reshape(-1).view(np.uint8).data)  # assignment copies twice
    return message


def build_depth_message(header: Header, depth_m: np.ndarray) -> Image:
    """Return `depth_m` [H, W] as a 16UC1 Image in millimetres, with 0 for values that overflow."""
    depth_mm = np.rint(depth_m * 1000)
    return build_image_message(header, np.where(depth_mm <= 65535, depth_mm, 0).astype("<u2"), "16UC1")


def build_cloud_message(header: Header, frame: Frame, result: Result | None = None) -> PointCloud2:
    """Return the points of `frame` in input order, NaN where invalid, with the labels of `result` if given."""
    records = build_cloud_records(frame, result)
    message = PointCloud2(header=header, is_dense=bool(frame.valid.all()), **build_cloud_layout(records, PointField))
    message.data.frombytes(records.reshape(-1).view(np.uint8).data)
    return message
