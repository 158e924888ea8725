"""An Open3D window that displays each frame's result."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
import open3d as o3d

from fewshot3d_core.boxes import Box
from fewshot3d_core.drawing import blend_label_colors, get_label_color
from fewshot3d_core.geometry.cameras import is_optical_frame, sample_points
from fewshot3d_core.geometry.gravity import compute_gravity_alignment
from fewshot3d_core.progress import console

if TYPE_CHECKING:
    from fewshot3d_core.stream.stream import StreamResult


@contextmanager
def open_viewer() -> Iterator[Callable[["StreamResult"], None]]:
    """Yield a function that displays a result. On exit, block until the window is closed."""
    o3d.utility.set_verbosity_level(o3d.utility.VerbosityLevel.Error)
    window = o3d.visualization.Visualizer()
    if not window.create_window("fewshot3d", 1280, 800):
        raise OSError("--show cannot open a window with OpenGL here; write an image or a .ply with --out")
    window.get_render_option().background_color, window.get_render_option().point_size = (0.1, 0.1, 0.1), 2
    is_open, has_initial_view = True, False

    def show_result(result: "StreamResult") -> None:
        nonlocal is_open, has_initial_view
        if not is_open or not result.frame.valid.any():
            return
        window.clear_geometries()
        for geometry in build_geometries(result):
            window.add_geometry(geometry, reset_bounding_box=not has_initial_view)
        if not has_initial_view:
            _set_initial_view(window.get_view_control(), result)
        is_open, has_initial_view = window.poll_events(), True
        if not is_open:
            window.destroy_window()

    try:
        yield show_result
        if is_open:
            console.print("Close the window, or press Ctrl-C, to exit")
        while is_open and window.poll_events():  # `Visualizer.run` would not return on Ctrl-C.
            time.sleep(0.02)
    finally:
        if is_open:
            window.destroy_window()


def build_geometries(result: "StreamResult") -> list[Any]:
    """Return the cloud with its label overlay, and a wireframe box for each detection."""
    frame, to_vectors = result.frame, o3d.utility.Vector3dVector
    cloud = o3d.geometry.PointCloud(to_vectors(frame.posed_xyz()[frame.valid].astype(float)))
    cloud.colors = to_vectors(blend_label_colors(frame, result)[frame.valid] / 255)
    edges = o3d.utility.Vector2iVector(np.array(Box.EDGES))
    return [cloud] + [
        o3d.geometry.LineSet(to_vectors(d.box.corners()), edges).paint_uniform_color(
            np.divide(get_label_color(d.label), 255)
        )
        for d in result.detections
    ]


def _set_initial_view(control: Any, result: "StreamResult") -> None:
    """Look along the optical axis for a camera frame, and down from above for any other cloud."""
    frame = result.frame
    sample = sample_points(frame.xyz.reshape(-1, 3))
    pose = np.eye(4) if frame.pose is None else frame.pose
    up = compute_gravity_alignment(frame)[2, :3] @ pose[:3, :3].T
    control.set_lookat(pose[:3, :3] @ np.median(sample, 0) + pose[:3, 3])
    control.set_front(-pose[:3, 2] + 0.1 * up if is_optical_frame(sample) else up - pose[:3, 0])
    control.set_up(up)
    control.set_zoom(0.28)
