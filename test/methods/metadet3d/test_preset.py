"""The shipped weights, on simulated rooms of primitive shapes that are not in the training data."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from typer.testing import CliRunner

from fewshot3d_core import FewShot3D
from fewshot3d_core.cli.main import app
from fewshot3d_core.datasets.dataset import DatasetConfig, open_dataset
from fewshot3d_core.evaluation.metrics import BoxMatcher
from fewshot3d_core.network import PRESET_DIRECTORY, Network, preset_config
from fewshot3d_core.simulation.config import SimulationConfig
from fewshot3d_core.simulation.simulator import write_simulation

ROOMS = {
    "scene": "room",
    "classes": {
        "platform": {"place": "wall", "shape": "cuboid", "size_m": [[1.4, 1.7], [1.4, 1.7], [0.5, 0.6]]},
        "bin": {"place": "floor", "shape": "cylinder", "size_m": [[0.45, 0.55], [0.45, 0.55], [0.8, 0.9]]},
    },
    "furniture": [3, 5],
    "clutter": [0, 0],
    "sensor": {"width": 160, "height": 120},
    "min_box_points": 200,
}


@pytest.fixture(scope="module")
def rooms(tmp_path_factory):
    directory = tmp_path_factory.mktemp("rooms")
    write_simulation(SimulationConfig.model_validate(ROOMS), directory, range(12), dev_every=2)
    return directory


def compute_map25(model, rooms):
    supports, queries = (
        open_dataset(DatasetConfig(kind="frames", root=rooms, split=s), "evaluate") for s in ("train", "dev")
    )
    for scene in supports:
        model.add_support(supports.classes[scene.boxes[0].label], scene.frame, box=scene.boxes[0].box)
    matcher = BoxMatcher()
    for scene in queries:
        detections = [
            (detection.name, detection.score, detection.box) for detection in model(scene.frame, 0.01).detections
        ]
        matcher.add(detections, [(queries.classes[labeled.label], labeled.box) for labeled in scene.boxes])
    return matcher.mean_average_precision(0.25)


def test_the_shipped_weights_outperform_random_ones(rooms):
    torch.manual_seed(0)
    assert compute_map25(FewShot3D(Network(preset_config("metadet3d"))), rooms) < 0.2
    assert compute_map25(FewShot3D.load("metadet3d"), rooms) > 0.5


def test_fine_tuning_starts_from_the_preset_and_updates_it(rooms, tmp_path):
    config, checkpoint = (
        Path(__file__).parents[3] / "experiments/metadet3d/finetune.yaml",
        tmp_path / "checkpoint.safetensors",
    )
    arguments = [f"variables={{root: '{rooms}', novel: [bin], shots: 1}}", f"output={tmp_path}", "evaluation.every=6"]
    arguments += ["phases.finetune={steps: 1, task: {batch_size: 1}}", "--export", str(checkpoint)]
    result = CliRunner().invoke(app, ["train", str(config), *arguments], catch_exceptions=False)
    assert result.exit_code == 0 and "mAP25" in result.stdout, result.output
    name = "detector.head.output.weight"
    difference = load_file(checkpoint)[name] - load_file(PRESET_DIRECTORY / "metadet3d.safetensors")[name]
    assert 0 < difference.abs().max() < 0.001
