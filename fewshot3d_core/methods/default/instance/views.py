"""The views that the instance branch works on."""

from fewshot3d_core.frame import Frame
from fewshot3d_core.geometry.frame_tensors import CAMERA_TANGENT_SPAN, FrameTensors
from fewshot3d_core.geometry.views import View, render_views, trim_filled_gaps


def render_instance_views(frame: Frame) -> list[View]:
    """Return CPU views in which the objects of a cloud have a camera's scale and their own outlines."""
    tensors = FrameTensors.from_frame(frame, min_span=CAMERA_TANGENT_SPAN)
    views = render_views(tensors)
    return [trim_filled_gaps(view) for view in views] if tensors.is_cloud else views
