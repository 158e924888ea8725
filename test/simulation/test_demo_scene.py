import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from fewshot3d_core.simulation.demo_objects import DEMO_OBJECTS
from fewshot3d_core.simulation.demo_scene import render_demo


@pytest.mark.parametrize("phase", [0, 0.25, 0.6, 0.75])
def test_every_object_is_visible_and_fills_its_box(phase):
    view = render_demo(phase, 240, 180)
    xyz = view.frame.posed_xyz()
    assert view.frame.valid.all()
    assert view.names[view.labels[90, 120]] == "mug"
    for name in view.names:
        points, box = xyz[view.mask(name)], view.box(name)
        assert len(points) > 150 and box.contains(points, 1e-4).all()
        assert (np.ptp((points - box.center) @ box.rotation, axis=0) > 0.6 * box.size).all()
    assert np.median(xyz[view.labels < 0, 2]) == pytest.approx(0.75, abs=1e-4)


def test_camera_path_is_periodic():
    np.testing.assert_allclose(render_demo(0, 32, 24).frame.depth, render_demo(1, 32, 24).frame.depth, atol=1e-5)


def test_objects_can_be_moved_and_removed():
    view = render_demo(0, 80, 60, [replace(DEMO_OBJECTS[0], position=(0.2, 0, 0.75))])
    assert not view.mask("ball").any()
    assert view.frame.posed_xyz()[view.mask("mug"), 0].mean() == pytest.approx(0.2, abs=0.03)


def test_the_demo_does_not_import_open3d():
    code = "import sys, fewshot3d_core.simulation.demo_scene; print({'open3d'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
