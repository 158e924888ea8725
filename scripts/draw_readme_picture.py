"""Draws docs/images/tabletop.png: three objects, each taught once, seen from two other viewpoints."""

from pathlib import Path

import numpy as np
from PIL import Image

from fewshot3d_core import FewShot3D
from fewshot3d_core.drawing import draw_result
from fewshot3d_core.simulation.demo_scene import render_demo

model, support_view = FewShot3D.load(), render_demo(0.0)
for name in ("mug", "ball", "cereal box"):
    model.add_support(name, support_view.frame, mask=support_view.mask(name))
frames = [render_demo(phase).frame for phase in (0.2, 0.7)]
image = np.hstack([draw_result(frame, model(frame))[20:340] for frame in frames])
Image.fromarray(image).save(Path(__file__).parents[1] / "docs" / "images" / "tabletop.png", optimize=True)
