import json
import re
from pathlib import Path

import numpy as np
import pytest
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory
from PIL import Image

from fewshot3d_core import Box, FewShot3D
from fewshot3d_core.datasets.point_records import read_ply_vertices
from fewshot3d_core.formats.inputs import open_input
from fewshot3d_core.formats.result_bag import TYPESTORE

SETUP = Path(__file__).parents[2] / "scripts" / "setup"


def test_all_output_formats_hold_the_same_detections(taught_cli, later_view):
    outputs = " ".join(f"-o out/a.{suffix}" for suffix in ("json", "ply", "pcd", "jpg", "mcap"))
    content = taught_cli.run_json(f"detect recording --frames 1: {outputs}")
    assert content == json.loads(Path("out/a.json").read_text())
    assert [(frame["index"], frame["stamp_s"]) for frame in content["frames"]] == [(1, 5.1), (2, 5.2)]
    first, last = ({d["name"]: d for d in frame["detections"]} for frame in content["frames"])
    numbered = [f"a-00000{index}.{suffix}" for index in (1, 2) for suffix in ("jpg", "pcd", "ply")]
    assert sorted(path.name for path in Path("out").iterdir()) == [*numbered, "a.json", "a.mcap"]
    assert {Path("out", name).stat().st_mode & 0o777 for name in [*numbered, "a.mcap"]} == {0o600}
    assert Image.open("out/a-000002.jpg").size == open_input("out/a-000002.pcd").read(0).shape[::-1] == (640, 480)

    # The mcap package is the format's reference reader.
    with Path("out/a.mcap").open("rb") as file:
        decoded = make_reader(file, decoder_factories=[DecoderFactory()]).iter_decoded_messages()
        messages = {channel.topic: message for _, channel, _, message in decoded}  # the last frame's
    published = {d.results[0].hypothesis.class_id: d for d in messages["/detections"].detections}
    cubes = {marker.id: marker for marker in messages["/markers"].markers if marker.ns == "boxes"}
    with Path("out/a-000002.ply").open("rb") as file:
        columns = read_ply_vertices(file)
    for name in ("mug", "ball"):
        detection = last[name]
        assert detection["id"] == first[name]["id"] == int(published[name].id)
        assert content["classes"][str(detection["label"])] == name
        np.testing.assert_allclose(detection["center"], later_view.box(name).center, atol=0.04)
        for position in (published[name].bbox.center.position, cubes[detection["id"]].pose.position):
            np.testing.assert_allclose([position.x, position.y, position.z], detection["center"], atol=1e-5)
        instance_points = {key: values[columns["instance"] == detection["id"]] for key, values in columns.items()}
        inside = Box(detection["center"], detection["size"], rotation=detection["rotation"]).contains(
            np.c_[instance_points["x"], instance_points["y"], instance_points["z"]], 0.01
        )
        assert inside.mean() > 0.7 and set(instance_points["label"]) == {detection["label"]}
    np.testing.assert_allclose(open_input("out/a.mcap").read(1).xyz, later_view.frame.posed_xyz(), atol=1e-3)


def test_the_mcap_detection_type_has_the_ros_type_hash():
    assert TYPESTORE.hash_rihs01("vision_msgs/msg/Detection3DArray") == re.search(r"RIHS01_\w+", SETUP.read_text())[0]


def test_a_corrupt_frame_is_skipped(taught_cli, caplog):
    Path("recording/depth/000001.png").write_bytes(b"")
    lines = taught_cli("detect recording --only ball").stdout.splitlines()
    assert (lines[1].split()[1], lines[1].split()[-1], lines[-1]) == ("ball", "2", "2 frames, and 1 skipped")
    assert "mug" not in "".join(lines) and re.search("Skipped frame 1: .*000001.png", caplog.text)
    assert "000001.png" in taught_cli.expect_error("detect recording --frames 1 -o a.mcap")
    assert not list(Path().glob("*.mcap")) + list(Path().glob(".*"))


def test_frames_before_a_corrupt_last_frame_are_reported_in_order(taught_cli):
    Path("recording/depth/000002.png").write_bytes(b"")
    content = taught_cli.run_json("detect recording")
    assert [[frame["index"] for frame in content[kind]] for kind in ("frames", "skipped")] == [[0, 1], [2]]


@pytest.mark.parametrize("command", ["detect later.npy", "teach mug recording", "bank check", "download"])
@pytest.mark.parametrize(("options", "expected"), [("", (0, 1)), ("--threads 3 --quality 2", (3, 2))])
def test_threads_and_quality_are_passed_to_the_model(taught_cli, monkeypatch, command, options, expected):
    def load(*_, threads, quality, **__):
        raise ValueError((threads, quality))

    monkeypatch.setattr(FewShot3D, "load", load)
    assert str(expected) in taught_cli.expect_error(f"{command} {options}")


def test_a_file_is_replaced_only_when_forced(taught_cli):
    Path("a.json").write_text("mine")
    assert "a.json exists; pass --force" in taught_cli.expect_error("detect later.npy -o a.json")
    assert Path("a.json").read_text() == "mine"
    assert taught_cli("detect later.npy -o a.json --force --max-range-m 0.1").stdout == "Found nothing\n"
    assert json.loads(Path("a.json").read_text())["frames"][0]["detections"] == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("later.npy --bank typo.bank", "there is no bank at typo.bank"),
        ("later.npy --bank k.txt", "k.txt: file is not a database"),
        ("later.npy --only cup", 'no class named "cup"; the bank has "mug", "ball"'),
        ("later.npy -o a.csv", "must end in one of .json"),
        ("later.npy --device cuda:99", "is missing"),
        ("later.npy --show", "--show needs a display"),
        ("depth.png --intrinsics k.txt -o depth.png --force", "is an input"),
        ("recording --frames 0 -o recording/rgb/000000.png --force", "is an input"),
        ("recording --frames 3", "selects no frame: the input has 3"),
        ("recording --frames 1-2", "START:STOP:STEP"),
        ("recording/rgb", "Expected a recording"),
    ],
)
def test_an_invalid_request_gives_a_one_line_error_and_writes_nothing(taught_cli, monkeypatch, arguments, cause):
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    before = {path: path.stat().st_mtime_ns for path in Path().rglob("*")}
    assert cause in taught_cli.expect_error(f"detect {arguments}")
    assert {path: path.stat().st_mtime_ns for path in Path().rglob("*")} == before


def test_every_real_file_gives_a_result_or_a_specific_error(fewshot3d, shared_data):
    directory = shared_data / "clouds"
    fewshot3d(f"teach milk {directory}/milk_color.pcd --cut-out")
    assert "no x, y, z, only brisk_scale" in fewshot3d.expect_error(f"detect {directory}/brisk_descriptors_gt.pcd")
    paths = [path for path in directory.iterdir() if "brisk" not in path.name]
    frames = {path.stem: fewshot3d.run_json(f"detect {path}")["frames"] for path in paths}
    assert {name: len(entries) for name, entries in frames.items() if len(entries) != 1} == {"realsense": 2}
    [carton] = frames["milk_cartoon_all_small_clorox"][0]["detections"]
    np.testing.assert_allclose(carton["center"], [-0.06, -0.14, 0.8], atol=0.03)
