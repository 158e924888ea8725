import numpy as np
import pytest
import torch

from fewshot3d_core import FewShot3D, Frame
from fewshot3d_core.geometry.overlap import compute_upright_iou
from fewshot3d_core.methods.default.category.object_clouds import is_object_cloud, render_object_views
from fewshot3d_core.methods.support import SupportExample


def make_object_cloud(view, name, every=1):
    xyz, color = (values[view.mask(name)][::every] for values in (view.frame.xyz, view.frame.color))
    return SupportExample(Frame.from_points(xyz, color, view.frame.pose), np.ones(len(xyz), bool), view.box(name))


def test_only_a_cloud_that_is_all_object_is_an_object_cloud(taught_view):
    frame, mask, box = taught_view.frame, taught_view.mask("mug"), taught_view.box("mug")
    assert is_object_cloud(make_object_cloud(taught_view, "mug"))
    assert not is_object_cloud(SupportExample(Frame.from_points(frame.xyz), mask, box))
    assert not is_object_cloud(
        SupportExample(frame.mask_points(mask), mask, box)
    )  # its image shows the real surroundings


@pytest.mark.parametrize("every", [1, 13])
def test_a_rendered_object_cloud_keeps_its_outline_and_has_no_gaps(taught_view, every):
    [view] = render_object_views(make_object_cloud(taught_view, "ball", every), torch.device("cpu"))
    pixels_per_tangent = view.depth.numel() ** 0.5 / 1.05
    area = taught_view.mask("ball").sum() * (pixels_per_tangent / taught_view.frame.intrinsics[0, 0]) ** 2
    assert (view.depth > 0).sum() == pytest.approx(area, rel=0.15)


@pytest.mark.parametrize("name", ["mug", "ball", "cereal box"])
def test_an_object_cloud_is_found_in_a_scene_and_nothing_else_is(taught_view, later_view, name):
    model, example = FewShot3D.load(), make_object_cloud(taught_view, name)
    model.add_support(name, example.frame, mask=example.mask)
    model.configure_class(name, match="category")
    [found] = model(later_view.frame).detections
    assert compute_upright_iou(found.box, later_view.box(name)) > 0.25
