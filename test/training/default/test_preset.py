from pathlib import Path

import numpy as np
import torch
import yaml
from typer.testing import CliRunner

from fewshot3d_core.cli.main import app
from fewshot3d_core.datasets.frame_folder import write_scenes
from fewshot3d_core.datasets.scene import LabeledBox, Scene
from fewshot3d_core.network import Network, preset_config
from fewshot3d_core.simulation.demo_scene import render_demo
from fewshot3d_core.training.default.encoded_scenes import mirror_scene

RECIPE = Path(__file__).parents[3] / "experiments" / "default" / "preset.yaml"


def labelled(view, name="view"):
    boxes = tuple(LabeledBox(label, box, label) for label, box in enumerate(view.boxes))
    return Scene.from_frame(name, view.frame, view.labels, view.labels, boxes)


def test_a_mirrored_scene_keeps_each_object_in_its_box(later_view):
    scene = mirror_scene(labelled(later_view), np.random.default_rng(0))
    for one, before in zip(scene.boxes, later_view.boxes, strict=True):
        assert one.box.center[0] == -before.center[0]
        assert one.box.contains(scene.xyz[scene.labels == one.label], 0.01).mean() > 0.97


def test_the_recipe_trains_every_weight_of_the_category_branch(tmp_path):
    views = [render_demo(phase, 160, 120) for phase in (0, 0.2)]
    root = str(tmp_path / "scenes")
    write_scenes(root, views[0].names, [("train", labelled(view, str(i))) for i, view in enumerate(views)])
    source = {"data": {"root": root, "split": "train", "novel_classes": []}, "unlabelled_is_background": True}
    source |= {"background_classes": [], "plain_share": 1}
    phases = {name: {"steps": 3} for name in yaml.safe_load(RECIPE.read_text())["phases"]}
    phases["boxes"]["task"] = {"episodes": 4, "queries": 2, "batch_size": 4, "sources": {"rows": {"plain_share": 1}}}
    variables = {"rooms": root, "objects": root, "furniture": root, "real": source}
    variables |= {"rows": root, "shapes": ["mug"], "sources": {"furniture": source}}
    sizes = {"encoder": {"patches": 48}, "segmenter": {"pool": 32, "memories": 16}}
    tiny = {"extends": str(RECIPE), "variables": variables, "model": sizes, "phases": phases}
    (tmp_path / "tiny.yaml").write_text(yaml.safe_dump(tiny | {"output": str(tmp_path / "runs")}, sort_keys=False))
    arguments = ["train", str(tmp_path / "tiny.yaml"), "--export", str(tmp_path / "trained.safetensors")]
    finished = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert finished.exit_code == 0, finished.output

    after = Network.load(tmp_path / "trained.safetensors")
    torch.manual_seed(0)  # the experiment's seed, so that `before` holds its initial weights
    before = Network(after.config).state_dict()
    assert set(before) == set(Network(preset_config("default")).state_dict())
    unchanged = {name for name, weight in after.state_dict().items() if torch.equal(weight, before[name])}
    assert unchanged == {name for name in before if name.startswith("instance.")}  # instance.yaml trains those
