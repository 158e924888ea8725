"""Requests with `views` above 1."""

import numpy as np
import pytest
from fewshot3d_ros.srv import AddSupport

from fewshot3d_core.simulation.demo_scene import render_demo
from fewshot3d_ros.conversions import build_box_message


def test_one_request_collects_distinct_views_without_blocking_others(harness, scene):
    harness.set_parameters(views_timeout_s=600.0, max_unseen_s=600.0)
    future = harness.send_request(
        AddSupport,
        "add_support",
        class_name="box",
        box=build_box_message(scene.box("cereal box").transformed(np.linalg.inv(scene.frame.pose))),
        views=3,
    )
    harness.wait_until(harness.list_supports, "the first view")
    for _ in range(3):
        harness.detect(scene.frame)
    assert len(harness.list_supports()) == 1

    def orbit_camera(phases, shots):
        for phase in phases:
            frame = render_demo(phase, 320, 240).frame
            harness.detect(frame)
        harness.wait_until(lambda: harness.detect(frame) and len(harness.list_supports()) >= shots, "the next view")

    orbit_camera([0.05, 0.1, 0.15, 0.22], shots=2)
    orbit_camera([0.15, 0.1, 0.05, 0, -0.05, -0.1, -0.15, -0.22], shots=3)
    harness.wait_until(future.done, "the answer")
    response = future.result()
    assert (response.success, response.shots, "Kept 3 of 3 views" in response.message) == (True, 3, True)
    assert response.support_ids == [support.id for support in harness.list_supports()]


def test_a_views_timeout_is_reported_and_the_first_view_is_kept(harness):
    harness.set_parameters(views_timeout_s=0.1)
    response = harness.add_support("mug", views=4)
    assert (response.success, len(response.support_ids), len(harness.list_supports())) == (True, 1, 1)
    assert "Kept 1 of 4 views: within views_timeout_s" in response.message


@pytest.mark.parametrize(("name", "value"), [("tracking", False), ("classes", ["can"])])
def test_views_of_an_untracked_class_are_refused(harness, name, value):
    harness.set_parameters(**{name: value})
    response = harness.add_support("mug", views=2)
    assert not response.success and f"parameter {name}" in response.message and not harness.list_supports()
