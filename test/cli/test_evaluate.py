import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fewshot3d_core.datasets.frame_folder import write_scenes
from fewshot3d_core.datasets.scene import LabeledBox, Scene


@pytest.fixture
def index(fewshot3d, taught_view, later_view):
    """Write the frame folder `frames` with two tasks, and return the content of its index."""
    scenes = []
    for split, view in (("support", taught_view), ("dev", later_view)):
        boxes = tuple(LabeledBox(key + 1, box, key) for key, box in enumerate(view.boxes))
        scenes.append((split, Scene.from_frame(split, view.frame, view.labels + 1, view.labels, boxes)))
    write_scenes("frames", ["background", *taught_view.names], scenes)
    Image.fromarray(taught_view.mask("mug")).save("frames/mug.png")
    box = taught_view.box("can")
    prompts = {
        "mug": {"mask": "mug.png"},
        "ball": {"click": np.argwhere(taught_view.mask("ball")).mean(0).astype(int)[::-1].tolist()},
        "can": {"box": {"center": box.center.tolist(), "size": box.size.tolist(), "yaw": box.yaw}},
    }
    supports = [{"class": name, "frame": "support", **prompt} for name, prompt in prompts.items()]
    episode = {"task": "mixed", "shots": 1, "scores": ["masks", "instances", "boxes"], "queries": ["dev", "support"]}
    content = json.loads(Path("frames/index.json").read_text())
    content["episodes"] = [episode | {"supports": supports}, episode | {"task": "simple", "supports": supports[:2]}]
    Path("frames/index.json").write_text(json.dumps(content))
    return content


@pytest.mark.parametrize("options", ["", "--input xyzrgb"])
def test_mask_click_and_box_supports_are_taught_and_scored(fewshot3d, index, monkeypatch, options):
    monkeypatch.setenv("FEWSHOT3D_BANK", "taught.bank")  # It must not select a bank.
    report = fewshot3d.run_json(f"eval frames --task mixed {options}")
    assert list(report["classes"]) == ["ball", "can", "mug"]
    assert min(report[key] for key in ("mIoU", "maskAP", "mAP25", "F1", "precision", "recall")) > 60
    assert (report["frame_count"], report["refused"]) == (2, [])
    assert report["frame_ratio"] == pytest.approx(report["frame_ms"] / report["reference_ms"], abs=0.02)


def test_a_refused_support_scores_zero_and_no_pose_scores_no_boxes(fewshot3d, index):
    Image.new("L", (640, 480)).save("frames/mug.png")
    report = fewshot3d.run_json("eval frames --task simple --no-pose --every 2")
    assert [entry["class"] for entry in report["refused"]] == ["mug"]
    assert report["classes"]["mug"]["mIoU"] == 0 and report["classes"]["ball"]["mIoU"] > 60
    assert "mAP25" not in report and report["frame_count"] == 1


def test_a_bank_is_scored_on_the_dev_split_with_a_private_error_sheet(fewshot3d, index):
    fewshot3d("bank rename ball can --bank taught.bank")
    supports = fewshot3d.run_json("bank list --bank taught.bank")
    header, *rows, timing = fewshot3d("eval frames --bank taught.bank --errors errors.png").stdout.splitlines()
    recalls = {row.split()[0]: row.split()[header.split().index("recall")] for row in rows}
    assert recalls == {"can": "0.0", "mug": "100.0", "(all)": "50.0"}
    assert timing.startswith("1 frame: reference_ms")
    assert Image.open("errors.png").width >= 400 and Path("errors.png").stat().st_mode & 0o777 == 0o600
    assert fewshot3d.run_json("bank list --bank taught.bank") == supports


def test_a_class_is_scored_at_its_configured_threshold_unless_overridden(fewshot3d, index):
    fewshot3d("bank configure mug --min-score 1 --bank taught.bank")
    for options, expected_recall in (("", 0), ("--min-score 0.3", 100)):
        scores = fewshot3d.run_json(f"eval frames --bank taught.bank {options}")["classes"]["mug"]
        assert (scores["recall"], scores["maskAP"]) == (expected_recall, 100)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing", "missing does not exist"),
        ("recording", "index.json is missing"),
        ("frames", "--task must be one of mixed, simple"),
        ("frames --task mixed --shots 5", "--shots must be one of 1, not 5"),
        ("frames --bank taught.bank --split test", "--split must be one of dev, support, not 'test'"),
        ("frames --bank taught.bank --task mixed", "--task selects episodes"),
        ("frames --bank typo.bank", "no bank at typo.bank"),
        ("frames --split dev", "--split needs --bank"),
        ("frames --untrained", "--untrained needs an experiment file"),
        ("frames seed=1", "needs an experiment file"),
        ("k.txt --preset attmpti", "--preset needs a frame folder"),
        ("frames --task mixed --no-pose --input map", "--no-pose cannot be used with --input map"),
        ("frames --task mixed --errors depth.png", "depth.png exists"),
        ("frames --task mixed --errors frames/mug.png --force", "is an input"),
    ],
)
def test_invalid_arguments_give_a_one_line_error(fewshot3d, index, arguments, cause):
    assert cause in fewshot3d.expect_error(f"eval {arguments}")


@pytest.mark.parametrize(
    ("support", "cause"),
    [
        ({"class": "cup", "frame": "dev", "click": [1, 1]}, "the class 'cup' is not in 'classes'"),
        ({"class": "mug", "frame": "other", "click": [1, 1]}, "the frame 'other'"),
        ({"class": "mug", "frame": "dev"}, "exactly one of"),
        ({"class": "mug", "frame": "dev", "box": {"center": [0, 0, 0], "size": [1, 1, 1]}}, "a yaw or a rotation"),
        ({"class": "mug", "mesh": "mug.obj"}, "photo or mesh supports"),
    ],
)
def test_an_invalid_episode_gives_a_one_line_error(fewshot3d, index, support, cause):
    index["episodes"][0]["supports"] = [support]
    Path("frames/index.json").write_text(json.dumps(index))
    assert cause in fewshot3d.expect_error("eval frames --task mixed")
