from dataclasses import replace

import numpy as np
import pytest
import torch

from fewshot3d_core import FewShot3D, Frame
from fewshot3d_core.geometry.overlap import compute_upright_iou
from fewshot3d_core.methods.default.category.canonical_frame import CanonicalFrame
from fewshot3d_core.methods.default.category.detector_input import sample_stratified
from fewshot3d_core.simulation.demo_objects import DEMO_OBJECTS
from fewshot3d_core.simulation.demo_scene import render_demo

OBJECTS = {thing.name: thing for thing in DEMO_OBJECTS}


def test_a_sample_follows_the_weights_and_skips_zeros():
    [sampled_indices] = sample_stratified(torch.tensor([[0.0, 3, 0, 1, 0]]), 100)
    assert torch.bincount(sampled_indices, minlength=5).tolist() == [0, 75, 0, 25, 0]


def test_a_canonical_frame_puts_the_sensor_in_one_octant_and_is_invertible():
    torch.manual_seed(0)
    centers, yaws = 3 * torch.randn(200, 3), torch.rand(200) * 6
    canonical_frame = CanonicalFrame.from_yaws(centers, yaws)
    x, y, _ = canonical_frame.to_local(torch.zeros(200, 1, 3))[:, 0].T
    assert (x <= 1e-5).all() and (y <= x + 1e-5).all()
    assert (4 * (canonical_frame.yaws - yaws)).cos() == pytest.approx(1, abs=1e-4)
    points = torch.randn(200, 5, 3)
    assert torch.allclose(canonical_frame.to_aligned(canonical_frame.to_local(points)), points, atol=1e-4)


@pytest.mark.parametrize("name", ["can", "cereal box"])
def test_touching_objects_of_one_class_get_a_box_each(taught_view, name):
    model = FewShot3D.load()
    model.add_support(name, taught_view.frame, mask=taught_view.mask(name))
    model.configure_class(name, match="category")
    width = taught_view.box(name).size[0]
    twins = [replace(OBJECTS[name], position=(side * width / 2, 0.02 * side, 0.75), yaw=0.0) for side in (-1, 1)]
    view = render_demo(0.1, objects=twins)
    found = model(view.frame, min_score=0.55).detections  # a third box between the two can score about 0.5
    assert len(found) == 2
    assert all(max(compute_upright_iou(one.box, box) for one in found) > 0.3 for box in view.boxes)


@pytest.mark.parametrize("factor", [0.5, 6])
def test_a_scene_at_another_scale_gives_the_boxes_at_that_scale(taught_view, later_view, factor):
    def scaled(frame):
        pose = frame.pose.copy()
        pose[:3, 3] *= factor
        return Frame.from_depth(frame.depth * np.float32(factor), frame.intrinsics, frame.color, pose)

    model, true = FewShot3D.load(), later_view.box("ball")
    model.add_support("ball", scaled(taught_view.frame), mask=taught_view.mask("ball"))
    model.configure_class("ball", match="category")
    box = model(scaled(later_view.frame)).detections[0].box
    assert compute_upright_iou(type(box)(box.center / factor, box.size / factor, box.yaw), true) > 0.4
