"""The topics that carry each frame's result."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

from geometry_msgs.msg import Transform, TransformStamped
from rclpy.node import Node
from sensor_msgs.msg import Image, PointCloud2
from std_msgs.msg import Header
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import Detection3D, Detection3DArray, ObjectHypothesisWithPose
from visualization_msgs.msg import Marker, MarkerArray

from fewshot3d_core import StreamResult, Track, Workspace
from fewshot3d_core.drawing import draw_result
from fewshot3d_ros.compat import NO_PUBLISHER_EVENTS, publish_serialized, serialize_cloud
from fewshot3d_ros.conversions import build_box_messages, build_vector_message, read_vector
from fewshot3d_ros.diagnostics import DiagnosticsPublisher
from fewshot3d_ros.outputs.markers import (
    SELECTION_LIFETIME_S,
    build_detection_markers,
    build_marker_array,
    build_workspace_markers,
)
from fewshot3d_ros.sensor_messages import build_image_message
from fewshot3d_ros.worker import LatestItemWorker


def build_detections_message(header: Header, tracks: Sequence[Track]) -> Detection3DArray:
    message = Detection3DArray(header=header)
    for track, box in zip(tracks, build_box_messages([track.box for track in tracks]), strict=True):
        result = ObjectHypothesisWithPose()
        result.hypothesis.class_id, result.hypothesis.score = track.name, float(track.score)
        result.pose.pose = box.center
        message.detections.append(Detection3D(header=header, results=[result], bbox=box, id=str(track.id)))
    return message


def build_tf_message(detections: Detection3DArray, prefix: str) -> TFMessage:
    """Return each box's pose as the frame `prefix`/object_ID. A class name need not be a valid frame id."""
    message = TFMessage()
    for detection in detections.detections:
        pose = detection.bbox.center
        transform = Transform(translation=build_vector_message(read_vector(pose.position)), rotation=pose.orientation)
        child = f"{prefix}/object_{detection.id}"
        message.transforms.append(TransformStamped(header=detections.header, child_frame_id=child, transform=transform))
    return message


class ResultPublisher:
    """Publishes `detections` for every frame, and `markers`, `labeled_cloud` and `debug_image` while subscribed."""

    def __init__(self, node: Node, diagnostics: DiagnosticsPublisher, publish_tf: bool) -> None:
        create_publisher = partial(node.create_publisher, event_callbacks=NO_PUBLISHER_EVENTS)
        self._diagnostics = diagnostics
        self._detections = create_publisher(Detection3DArray, "detections", 5)
        self._tf = create_publisher(TFMessage, "/tf", 100) if publish_tf else None
        self._frame_prefix = node.get_fully_qualified_name().lstrip("/")
        self._markers = create_publisher(MarkerArray, "markers", 5)
        self._cloud = create_publisher(PointCloud2, "labeled_cloud", 2)
        self._image = create_publisher(Image, "debug_image", 2)
        self._get_selection_markers: Callable[[], list[Marker]] = list
        self._selection_expiry_s = 0.0
        # The cloud and the image take milliseconds to build and send, which would delay the next frame's inference.
        self._worker = LatestItemWorker(self._publish_cloud_and_image, self._report_error, "outputs")

    def publish_result(self, header: Header, result: StreamResult, workspace: Workspace) -> None:
        detections = build_detections_message(header, result.detections)
        if self._tf is not None and detections.detections:  # first, so that a subscriber's lookup succeeds at once
            self._tf.publish(build_tf_message(detections, self._frame_prefix))
        self._detections.publish(detections)
        if self._markers.get_subscription_count():
            markers = build_detection_markers(header, result.detections) + build_workspace_markers(header, workspace)
            selection = self._get_selection_markers() if time.monotonic() < self._selection_expiry_s else []
            self._markers.publish(build_marker_array(markers + selection))
        if self._cloud.get_subscription_count() or self._image.get_subscription_count():
            self._worker.submit((header, result))

    def show_selection(self, build_markers: Callable[[], list[Marker]]) -> None:
        """Publish the markers now and with each frame for SELECTION_LIFETIME_S. They are built only if subscribed."""
        self._get_selection_markers = cache(build_markers)
        self._selection_expiry_s = time.monotonic() + SELECTION_LIFETIME_S
        if self._markers.get_subscription_count():
            self._markers.publish(MarkerArray(markers=self._get_selection_markers()))

    def clear_markers(self) -> None:
        self._markers.publish(build_marker_array([]))

    def close(self) -> None:
        self._worker.close()

    def _publish_cloud_and_image(self, item: tuple[Header, StreamResult]) -> None:
        header, result = item
        if self._cloud.get_subscription_count():
            result_with_ids = replace(result, instances=result.track_ids())
            publish_serialized(self._cloud, serialize_cloud(header, result.frame, result_with_ids))
        if self._image.get_subscription_count():
            self._image.publish(build_image_message(header, draw_result(result.frame, result), "rgb8"))
        self._diagnostics.set_problem("output", "")

    def _report_error(self, error: Exception) -> None:
        self._diagnostics.set_problem("output", f"Cannot publish labeled_cloud or debug_image: {error}", error)
