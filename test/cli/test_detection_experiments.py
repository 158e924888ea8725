"""Meta-Det3D's experiment files at a tiny size."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.torch import load_file
from typer.testing import CliRunner

from fewshot3d_core import FewShot3D
from fewshot3d_core.cli.main import app
from fewshot3d_core.simulation.demo_scene import render_demo
from fewshot3d_core.training.table import Table

EXPERIMENTS = Path(__file__).parents[2] / "experiments" / "metadet3d"
LEVEL = "{centers: 24, radius_m: 0.6, neighbours: 4, widths: [16, 16]}"
TINY = [
    f"model.encoder={{points: 96, width: 16, levels: [{LEVEL}, {LEVEL}, {LEVEL}]}}",
    "model.detector={width: 16, hidden: 16, clusters: {centers: 6, neighbours: 4, widths: [16, 16]}}",
    "variables.task={batch_size: 2, episodes: {shots: 1}}",
    "variables.shots=2",
    "trainer.device=cpu",
]
SMALL_MODULE = f"model.encoder.reweighting={{points: 24, hidden: 16, levels: [{LEVEL}]}}"
BASE, FINETUNE = (f"phases.{name}={{steps: 2, validations: 1}}" for name in ("base", "finetune"))
NYU40_IDS = [3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 14, 16, 24, 28, 33, 34, 36, 39]


def write_scenes(directory, labels_of_scene, identical=False):
    """Write SUN RGB-D and ScanNet in VoteNet's layouts. A scene has three boxes, whose heights encode their class."""
    shared_rng, scans = np.random.default_rng(0), directory / "scannet_train_detection_data"
    scans.mkdir()

    def sample_scene(labels):
        rng = np.random.default_rng(0) if identical else shared_rng
        sizes = np.column_stack([[0.5] * 3, [0.4] * 3, 0.25 * 1.2**labels])
        centers = np.column_stack([[-2, 0, 2], rng.uniform(2, 4, 3), sizes[:, 2] / 2])
        xyz = (centers[:, None] + rng.uniform(-0.5, 0.5, (3, 40, 3)) * sizes[:, None]).reshape(-1, 3)
        return np.hstack([xyz, np.zeros_like(xyz)]), centers, sizes

    for split, numbers in (("train", range(12)), ("val", range(12, 18))):
        (views := directory / f"sunrgbd_pc_bbox_votes_50k_v1_{split}").mkdir()
        (directory / f"scannetv2_{split}.txt").write_text("".join(f"scene{n:04}_00\n" for n in numbers))
        for n in numbers:
            points, centers, sizes = sample_scene(labels := labels_of_scene(n) % 10)
            np.savez(views / f"{n:06}_pc.npz", pc=points)
            np.save(views / f"{n:06}_bbox.npy", np.column_stack([centers, sizes / 2, [0] * 3, labels]))
            points, centers, sizes = sample_scene(labels := labels_of_scene(n) % 18)
            ids = np.take(NYU40_IDS, labels)
            boxes = np.column_stack([centers, sizes, ids])
            arrays = {"vert": points, "sem_label": ids.repeat(40), "ins_label": ids.repeat(40), "bbox": boxes}
            for kind, array in arrays.items():
                np.save(scans / f"scene{n:04}_00_{kind}.npy", array)
    return directory


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("scenes"), lambda n: 3 * n + np.arange(3))


@pytest.fixture
def train(root, tmp_path):
    def invoke(config, labels, *overrides):
        """Return the first cell's metrics. Its checkpoint is written to `tmp_path`."""
        arguments = [EXPERIMENTS / f"{config}.yaml", *TINY, f"variables.root={root}", f"output={tmp_path}", *overrides]
        arguments += ["--report", tmp_path / "report.json", "--export", tmp_path / "final.safetensors"]
        arguments += [token for label in labels for token in ("--only", label)]
        result = CliRunner().invoke(app, ["train", *map(str, arguments)], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads((tmp_path / "report.json").read_text())[0]["figures"]

    return invoke


@pytest.mark.parametrize(
    "config, labels, overrides, scored",
    [
        ("table1", ["VoteNet-JT", "Set 1"], [FINETUNE], "bed chair bathtub"),
        ("table1", ["VoteNet-FT", "Set 2"], [BASE, FINETUNE], "table sofa dresser"),
        ("table2", ["VoteNet-2", "Set 3"], [BASE, FINETUNE], "chair table sofa"),
        ("table3", ["Meta-Det3D", "Set 3", "30-shot"], [BASE, FINETUNE, SMALL_MODULE], "table chair desk"),
        ("table4", ["Meta-Det3D", "Set 2", "50-shot"], [BASE, FINETUNE, SMALL_MODULE], "bed sink otherfurniture"),
        ("table6", ["V.R.", "Novel", "Set 1"], [BASE, FINETUNE, SMALL_MODULE], "bed chair bathtub"),
        (
            "table6",
            ["O.R.", "Base", "Set 1"],
            [BASE, FINETUNE, SMALL_MODULE],
            "table sofa toilet desk dresser night_stand bookshelf",
        ),
        ("fs_sunrgbd", ["No fine-tuning", "1-shot"], [BASE, SMALL_MODULE], "bed table toilet night_stand"),
        (
            "fs_scannet",
            ["Meta-Det3D", "1-shot", "Split 2"],
            [BASE, FINETUNE, SMALL_MODULE],
            "table desk bed counter door shower_curtain",
        ),
    ],
)
def test_every_method_trains_and_is_scored(train, tmp_path, config, labels, overrides, scored):
    metrics = train(config, labels, *overrides)
    assert list(metrics) == ["mAP25", "mAP50", *scored.split()]
    assert metrics["mAP25"] == pytest.approx(np.mean([metrics[name] for name in scored.split()]))
    phases = sorted(path.parent.name.split("-")[0] for path in tmp_path.glob("*/weights.safetensors"))
    assert phases == [name for name, override in (("base", BASE), ("finetune", FINETUNE)) if override in overrides]
    guided = any("reweighting" in name for name in load_file(tmp_path / "final.safetensors"))
    assert guided == (SMALL_MODULE in overrides)


@pytest.mark.parametrize("method, overrides", [("Meta-Det3D", [SMALL_MODULE]), ("VoteNet-2", [])])
def test_training_learns_to_find_base_classes(train, tmp_path, method, overrides):
    write_scenes(tmp_path, lambda n: np.roll([0, 4, 9], n))
    settings = [
        *overrides,
        f"variables.root={tmp_path}",
        "variables={class_split: null, class_count: 3}",
        "variables.data={base_classes: [bed, toilet, bathtub]}",
        "variables.task.batch_size=6",
        "variables.task.loss={objectness_weight: 2, class_weight: 1}",
        "evaluation.classes=base",
        "phases.finetune=null",
    ]
    before = train("methods", [method], *settings, "phases.base=null")
    schedule = "phases.base={steps: 200, learning_rate: 0.02, cosine: true, decay_at: [], validations: 1}"
    after = train("methods", [method], *settings, schedule)
    assert before["mAP25"] < 0.3 and after["mAP25"] > 0.6


@pytest.mark.parametrize(
    "method, overrides",
    [("VoteNet-JT", []), ("VoteNet-FT", [BASE]), ("VoteNet-2", [BASE]), ("Meta-Det3D", [BASE, SMALL_MODULE])],
)
def test_every_method_overfits_the_novel_classes_of_one_scene(train, tmp_path, method, overrides):
    write_scenes(tmp_path, lambda n: np.array([0, 4, 9]), identical=True)
    settings = [
        *overrides,
        f"variables.root={tmp_path}",
        "variables={class_split: null, class_count: 3}",
        "variables.data={base_classes: [bed], novel_classes: [toilet, bathtub]}",
        "variables.task.batch_size=6",
        "variables.task.loss={objectness_weight: 2, class_weight: 1}",
        "phases.finetune={steps: 250, learning_rate: 0.02, cosine: true, decay_at: [], validations: 1}",
    ]
    assert train("methods", [method], *settings)["mAP25"] > 0.6


def test_a_baseline_with_fixed_classes_refuses_examples(train, tmp_path):
    train("table1", ["VoteNet-JT", "Set 1"], FINETUNE)
    view = render_demo(0, 80, 60)
    with pytest.raises(ValueError, match="fixed classes"):
        FewShot3D.load(tmp_path / "final.safetensors").add_support("mug", view.frame, mask=view.mask("mug"))


@pytest.mark.parametrize(
    "config, cells",
    [("table1", 12), ("table2", 12), ("table3", 24), ("table4", 24), ("table6", 18), ("fs_scannet", 12)],
)
def test_every_cell_is_scored_on_the_examples_that_it_was_tuned_on(config, cells):
    table = Table.read(EXPERIMENTS / f"{config}.yaml", ["variables.root=data", "variables.draw=7"], [])
    assert len(table.cells) == cells
    for experiment in (cell.experiment for cell in table.cells):
        if (phase := experiment.phases["finetune"]) is not None:
            tuned, scored = phase.task, experiment.evaluation
            assert (tuned.sources[0].data, tuned.novel_shots, tuned.seed) == (scored.supports, scored.shots, 7)
            assert scored.seed == 7


def test_checkpoints_cannot_be_chosen_on_novel_classes():
    with pytest.raises(ValueError, match="chosen on base classes"):
        Table.read(EXPERIMENTS / "paper.yaml", ["variables.root=data", "phases.base.task.validation.classes=novel"], [])
