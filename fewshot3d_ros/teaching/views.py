"""The further views of an AddSupport request whose `views` is above 1."""

import time
from collections.abc import Iterator

from fewshot3d_core import Box, Frame
from fewshot3d_core.stream.views import ViewCollector
from fewshot3d_ros.parameters import LiveConfig
from fewshot3d_ros.pipeline import Pipeline
from fewshot3d_ros.srv import AddSupport

MAX_VIEWS = 20


def check_views_request(request: AddSupport.Request, class_name: str, settings: LiveConfig) -> None:
    """Raise ValueError if `request.views` is above 1 and the object cannot be tracked."""
    if request.views <= 1:
        return
    if request.views > MAX_VIEWS:
        raise ValueError(f"views must be at most {MAX_VIEWS}, not {request.views}")
    if request.negative:
        raise ValueError("views above 1 cannot be combined with negative")
    if request.cloud.width:
        raise ValueError("views above 1 cannot be combined with cloud")
    if not settings.tracking:
        raise ValueError("views above 1 needs the parameter tracking")
    if settings.classes and class_name not in settings.classes:
        raise ValueError("views above 1 needs the class in the parameter classes")


def iter_new_views(pipeline: Pipeline, class_name: str, frame: Frame, box: Box) -> Iterator[tuple[Frame, Box]]:
    """Track the object taught as `box` in `frame`, and yield each frame and box that shows it from a new direction.

    Raises ValueError after `views_timeout_s`, or when the node is deactivated.
    """
    collector, timeout_s = ViewCollector(class_name, frame, box), pipeline.get_settings().views_timeout_s
    deadline_s, result = time.monotonic() + timeout_s, None
    while (result := pipeline.wait_for_result(result, deadline_s - time.monotonic())) is not None:
        if (new_box := collector.select_new_view(result)) is None:
            continue
        if result.level is None:
            yield result.frame, new_box
        else:
            yield result.frame.with_pose(result.level), new_box.transformed(result.level)
    cause = "was not detected" if collector.track_id is None else "was not seen from a new direction"
    raise ValueError(f"within views_timeout_s, {timeout_s:g} s, the object {cause}")
