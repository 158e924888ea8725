import numpy as np
import pytest

from fewshot3d_core import Box, Frame
from fewshot3d_core.geometry.overlap import compute_upright_iou
from fewshot3d_core.selection.prompts import MAX_CLICKS, select_object


def select_by_prompt(frame, box=None, mask=None, point=None, roi=None):
    return select_object(frame, box, mask, point, roi)


def compute_mask_iou(a, b):
    return (a & b).sum() / (a | b).sum()


def get_center_point(frame, mask):
    points = frame.posed_xyz()[mask]
    return points[np.linalg.norm(points - points.mean(0), axis=1).argmin()]


def build_padded_rectangle(mask):
    rows, columns = np.nonzero(mask)
    return columns.min() - 12, rows.min() - 12, np.ptp(columns) + 24, np.ptp(rows) + 24


PROMPTS = {
    "click": lambda view, name: {"point": get_center_point(view.frame, view.mask(name))},
    "loose rectangle": lambda view, name: {"roi": build_padded_rectangle(view.mask(name))},
    "tight box": lambda view, name: {"box": view.box(name)},
    "box sunk into the table": lambda view, name: {
        "box": Box(view.box(name).center, view.box(name).size + 0.03, view.box(name).yaw)
    },
    "mask of 0 and 255": lambda view, name: {"mask": view.mask(name).astype(np.uint8) * 255},
}


@pytest.mark.parametrize("name", ["mug", "cereal box", "ball", "can", "book"])
@pytest.mark.parametrize("prompt", PROMPTS)
def test_each_prompt_selects_the_object_without_the_table(taught_view, prompt, name):
    assert (
        compute_mask_iou(
            select_by_prompt(taught_view.frame, **PROMPTS[prompt](taught_view, name)).mask, taught_view.mask(name)
        )
        > 0.75
    )


@pytest.mark.parametrize("colored", [True, False])
@pytest.mark.parametrize("cloud", [True, False])
def test_no_prompt_selects_the_object_at_the_center(taught_view, cloud, colored):
    frame, expected = taught_view.frame.with_pose(None), taught_view.mask("mug")
    if cloud:
        frame, expected = Frame.from_points(frame.xyz[frame.valid], frame.color[frame.valid]), expected[frame.valid]
    selection = select_by_prompt(frame if colored else frame.without_color())
    assert compute_mask_iou(selection.mask, expected) > 0.75
    assert compute_upright_iou(selection.box.transformed(taught_view.frame.pose), taught_view.box("mug")) > 0.5


def test_several_clicks_select_the_union(taught_view):
    masks = [taught_view.mask(name) for name in ("mug", "ball")]
    selection = select_by_prompt(taught_view.frame, point=[get_center_point(taught_view.frame, mask) for mask in masks])
    assert compute_mask_iou(selection.mask, masks[0] | masks[1]) > 0.75


def test_a_mask_that_overlaps_the_wall_keeps_the_objects_box(taught_view):
    mask = taught_view.mask("cereal box")
    selection = select_by_prompt(taught_view.frame, mask=mask | np.roll(mask, -4, 0))
    assert compute_upright_iou(selection.box, taught_view.box("cereal box")) > 0.6


@pytest.mark.parametrize(
    ("prompt", "cause"),
    [
        ({"point": [0, 0, 5]}, "m from the nearest valid point; the maximum is"),
        ({"point": np.zeros((MAX_CLICKS + 1, 3))}, "1 to 32 clicks, not 33"),
        ({"point": np.zeros((0, 3))}, "1 to 32 clicks, not 0"),
        ({"point": [-0.1, -0.15, 0.75]}, "floor, wall or table"),
        ({"point": [1, 2]}, "point must have shape"),
        ({"point": [0, 0, np.nan]}, "finite"),
        ({"box": Box([0, 0, 5], [1, 1, 1])}, "holds 0 points"),
        ({"box": (0, 0, 1)}, "must be a Box"),
        ({"mask": np.zeros((480, 640), bool)}, "mask holds 0 points"),
        ({"mask": np.ones((640, 480), bool)}, "shape"),
        ({"mask": np.arange(480 * 640).reshape(480, 640) % 3}, "only 0 and one other value"),
        ({"roi": (700, 0, 20, 20)}, "rectangle holds 0 points"),
        ({"roi": (10, 10, -5, 20)}, "positive"),
        ({"roi": (0, 0, 9, 9), "point": [0, 0, 1]}, "one way, not by point and roi"),
    ],
)
def test_a_prompt_that_is_invalid_names_the_cause(taught_view, prompt, cause):
    with pytest.raises(ValueError, match=cause):
        select_by_prompt(taught_view.frame, **prompt)


def test_a_bare_wall_has_no_object_at_the_center():
    with pytest.raises(ValueError, match="no object stands out"):
        select_by_prompt(Frame.from_depth(np.full((120, 160), 2.0), [[130, 0, 80], [0, 130, 60], [0, 0, 1]]))
