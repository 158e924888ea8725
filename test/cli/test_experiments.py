"""The train and eval commands, on attMPTI's own experiment files at a tiny size."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from typer.testing import CliRunner

from fewshot3d_core.cli.main import app

EXPERIMENTS = Path(__file__).parents[2] / "experiments" / "attmpti"
TINY = [
    "model.encoder={block_points: 32, attention_width: 8, metric_widths: [8, 8]}",
    "model.encoder.backbone={neighbours: 3, edge_widths: [8, 8], mlp_widths: [16]}",
    "variables.blocks={least_block_points: 50, least_class_points: 10}",
    "variables.episodic={steps: 2, validations: 1, task: {validation_episodes: 1}}",
    "phases.pretraining={steps: 2, validations: 1, task: {batch: 2, block_points: 32}}",
    "variables={prototypes: 4, neighbours: 4}",
    "evaluation.episodes=1",
    "trainer.device=cpu",
]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """S3DIS and ScanNet rooms in attMPTI's layout. A block has four layers, each of one class and its color."""
    directory, rng = tmp_path_factory.mktemp("rooms"), np.random.default_rng(0)
    (directory / "data").mkdir()
    palette = rng.integers(256, size=(21, 3))
    for name, classes, length in (("Area_1_office_{}", 13, 13), ("scene000{}_00", 21, 7)):
        for room in range(10):
            block, layer = np.divmod(np.arange(length * 4).repeat(20), 4)
            labels = rng.permutation(classes)[(block * 4 + layer) % classes]
            xyz = rng.uniform(0, 0.5, (len(labels), 3)) + np.stack([block * 1.01, 0 * block, layer / 2], 1)
            np.save(directory / "data" / name.format(room), np.column_stack([xyz, palette[labels], labels]))
    return directory


@pytest.fixture
def build_arguments(root, tmp_path):
    def build(command, config, *extra):
        roots = ["s3dis", "scannet"] if config in ("table3", "figure3") else ["root"]
        path_overrides = [f"variables.{name}={root}" for name in roots] + [f"output={tmp_path / 'runs'}"]
        return [command, str(EXPERIMENTS / f"{config}.yaml"), *TINY, *path_overrides, *map(str, extra)]

    return build


@pytest.fixture
def run_cli(build_arguments):
    def invoke(*tokens, exit_code=0):
        result = CliRunner().invoke(app, build_arguments(*tokens), catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result

    return invoke


def build_only_options(*labels):
    return [token for label in labels for token in ("--only", label)]


@pytest.mark.parametrize(
    ("config", "selection", "cells", "pretrainings", "episodic_runs"),
    [
        ("table1", [*build_only_options("FT", "2-way 1-shot", "S0"), "model.segmenter.steps=2"], 1, 1, 0),
        ("table1", build_only_options("ProtoNet", "AttProtoNet", "MPTI", "attMPTI", "2-way 1-shot"), 8, 2, 8),
        ("table1", build_only_options("attMPTI", "3-way 5-shot", "S1"), 1, 1, 1),
        ("table2", build_only_options("attMPTI", "2-way 1-shot", "S1"), 1, 1, 1),
        ("table3", build_only_options("S3DIS"), 7, 1, 7),
        ("figure3", build_only_options("S3DIS"), 15, 1, 15),
        ("figure3", build_only_options("ScanNet", "k=50"), 1, 1, 1),
    ],
)
def test_every_baseline_and_ablation_trains_and_evaluates(
    run_cli, tmp_path, config, selection, cells, pretrainings, episodic_runs
):
    table = run_cli("train", config, *selection, "--report", tmp_path / "report.json").stdout
    report = json.loads((tmp_path / "report.json").read_text())
    assert len(report) == cells
    assert any(cell["figures"]["mIoU"] > 0 for cell in report)
    for cell in report:
        assert f"{100 * cell['figures']['mIoU']:.2f}" in table
    phases = [path.parent.name.split("-")[0] for path in tmp_path.glob("runs/*/weights.safetensors")]
    assert (phases.count("pretraining"), phases.count("episodic")) == (pretrainings, episodic_runs)


def test_training_lowers_the_loss_and_eval_reproduces_its_metrics(run_cli, tmp_path):
    overrides = ["phases.pretraining={steps: 40, learning_rate: 0.01}", "trainer.precision=bfloat16"]
    trained = run_cli("train", "paper", *overrides, "--export", tmp_path / "model.safetensors").stdout
    log = EventAccumulator(str(next(tmp_path.glob("runs/pretraining-*")))).Reload()
    losses = [event.value for event in log.Scalars("loss/total")]
    assert len(losses) == 40
    assert np.mean(losses[-10:]) < 0.8 * np.mean(losses[:3])
    assert run_cli("eval", "paper", *overrides).stdout == trained
    assert run_cli("eval", "paper", "--weights", tmp_path / "model.safetensors").stdout == trained
    assert run_cli("eval", "paper", "--untrained").stdout != trained


def test_two_processes_under_torchrun_learn_from_both_their_batches(build_arguments, run_cli, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command = build_arguments("train", "paper", f"output={tmp_path / 'two'}", "--export", tmp_path / "two.safetensors")
    process = subprocess.run(
        [*launcher, f"--master-port={port}", "-m", "fewshot3d_core.cli.main", *command],
        capture_output=True,
        text=True,
        timeout=300,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
    )
    assert process.returncode == 0, process.stderr
    assert process.stdout.count("mIoU") == 1
    run_cli("train", "paper", "evaluation=null", "--export", tmp_path / "one.safetensors")
    # Rank 0 draws the batches of a single-process run_cli, so any difference comes from the gradients of rank 1.
    one, two = (load_file(tmp_path / f"{name}.safetensors") for name in ("one", "two"))
    name = "encoder.backbone.edge_convs.0.first.linear.weight"
    assert 1e-4 < (one[name] - two[name]).abs().max() < 1e-2


def test_second_run_in_a_locked_directory_is_refused(run_cli, tmp_path):
    run_cli("train", "paper", "phases.episodic=null", "evaluation=null")
    weights = next(tmp_path.glob("runs/*/weights.safetensors"))
    weights.unlink()
    with FileLock(weights.with_name(".lock")):
        assert "another run" in run_cli("train", "paper", exit_code=1).stderr


@pytest.mark.parametrize(
    ("tokens", "cause"),
    [
        (["train", "missing"], "missing.yaml"),
        (["train", "paper", "variables.root=???"], "variables.root="),
        (["train", "paper", "variables.root=/nowhere"], "/nowhere"),
        (["train", "paper", "variables.rot=x"], "no variable rot"),
        (["train", "paper", "phases.pretraining.step=3"], "phases.pretraining.step"),
        (["train", "paper", "seed"], "NAME=VALUE"),
        (["train", "paper", "phases.pretraining.learning_rates={encoder.tail: 0}"], "encoder.tail"),
        (["train", "paper", "phases.pretraining.part=tail"], "'tail'"),
        (["train", "table1", "--only", "Proto"], "'Proto'"),
        (["train", "table1", "--export", "model.safetensors"], "40 cells"),
        (["eval", "paper"], "is not trained"),
        (["eval", "paper", "--untrained", "evaluation.shots=500"], "need more blocks"),
        (["eval", "paper", "--weights", "attmpti"], "do not fit"),
    ],
)
def test_invalid_input_gives_a_one_line_error(run_cli, tokens, cause):
    result = run_cli(*tokens, exit_code=1)
    *_, line = result.stderr.splitlines()
    assert line.startswith("Error: ")
    assert cause in line
    assert not result.stdout


def test_episodes_with_empty_query_blocks_train(run_cli, tmp_path):
    for count in (0, 2):
        overrides = ["phases.pretraining=null", "evaluation=null", f"variables.episodic.task.empty_queries={count}"]
        run_cli("train", "paper", *overrides, "--export", tmp_path / f"{count}.safetensors")
    without_empty, with_empty = (load_file(tmp_path / f"{count}.safetensors") for count in (0, 2))
    name = "encoder.backbone.edge_convs.0.first.linear.weight"
    assert with_empty[name].isfinite().all() and not with_empty[name].equal(without_empty[name])
