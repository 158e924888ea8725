"""RViz markers for detections, the workspace, and the selection of a teaching request."""

from collections.abc import Sequence

import numpy as np
from builtin_interfaces.msg import Duration
from std_msgs.msg import ColorRGBA, Header
from visualization_msgs.msg import Marker, MarkerArray

from fewshot3d_core import Box, Track, Workspace
from fewshot3d_core.drawing import get_label_color
from fewshot3d_ros.conversions import build_point_message

SELECTION_LIFETIME_S = 5
MAX_SELECTION_POINTS = 2000
_WHITE = ColorRGBA(r=1.0, g=1.0, b=1.0, a=1.0)
_GREEN, _RED = ColorRGBA(g=1.0, a=0.4), ColorRGBA(r=1.0, a=0.4)


def build_marker_array(markers: Sequence[Marker]) -> MarkerArray:
    """Return DELETEALL followed by `markers`, so that a viewer shows no marker of an earlier array."""
    return MarkerArray(markers=[Marker(action=Marker.DELETEALL), *markers])


def build_detection_markers(header: Header, tracks: Sequence[Track]) -> list[Marker]:
    """Return a wireframe and a caption for each track, translucent where `unseen_s` is above 0."""
    markers = []
    for track in tracks:
        red, green, blue = (channel / 255 for channel in get_label_color(track.label))
        color = ColorRGBA(r=red, g=green, b=blue, a=0.4 if track.unseen_s else 1.0)
        markers += [_build_wireframe(header, "boxes", track.id, track.box, color), _build_caption(header, track, color)]
    return markers


def build_workspace_markers(header: Header, workspace: Workspace) -> list[Marker]:
    return [
        _build_wireframe(header, namespace, index, box, color)
        for namespace, boxes, color in (("include", workspace.include, _GREEN), ("exclude", workspace.exclude, _RED))
        for index, box in enumerate(boxes)
    ]


def build_selection_markers(header: Header, box: Box, xyz: np.ndarray) -> list[Marker]:
    """Return the wireframe of `box`, and at most MAX_SELECTION_POINTS of the points `xyz` [N, 3]."""
    points = Marker(header=header, ns="selection", id=1, type=Marker.POINTS, color=_WHITE)
    points.scale.x = points.scale.y = _compute_line_width_m(box)
    points.points = [build_point_message(point) for point in xyz[:: len(xyz) // MAX_SELECTION_POINTS + 1]]
    markers = [_build_wireframe(header, "selection", 0, box, _WHITE), points]
    for marker in markers:
        marker.lifetime = Duration(sec=SELECTION_LIFETIME_S)
    return markers


def _compute_line_width_m(box: Box) -> float:
    return float(np.clip(box.size.max() / 60, 0.003, 0.02))


def _build_caption(header: Header, track: Track, color: ColorRGBA) -> Marker:
    """RViz draws one glyph for each byte of the text, so characters outside printable ASCII are escaped."""
    box, height_m = track.box, 8 * _compute_line_width_m(track.box)
    caption = Marker(header=header, ns="names", id=track.id, type=Marker.TEXT_VIEW_FACING, color=color)
    caption.text = f"{track.name.encode('unicode_escape').decode()} #{track.id} {track.score:.2f}"
    caption.scale.z = height_m
    caption.scale.x = height_m / 2  # the width of a space in RViz 2, whose default suits letters of 1 m
    caption.pose.position = build_point_message(box.center + box.rotation[:, 2] * (box.size[2] / 2 + height_m))
    return caption


def _build_wireframe(header: Header, namespace: str, marker_id: int, box: Box, color: ColorRGBA) -> Marker:
    corners = [build_point_message(corner) for corner in box.corners()]
    marker = Marker(header=header, ns=namespace, id=marker_id, type=Marker.LINE_LIST, color=color)
    marker.scale.x = _compute_line_width_m(box)
    marker.points = [corners[index] for edge in Box.EDGES for index in edge]
    return marker
