import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fewshot3d_core import FewShot3D
from fewshot3d_core.bank.bank import Bank
from fewshot3d_core.cli.bank_check import summarize_class
from fewshot3d_core.drawing import get_label_color


def list_classes(fewshot3d, bank="taught.bank"):
    return [(support["class_name"], support["label"]) for support in fewshot3d.run_json(f"bank list --bank {bank}")]


def test_rename_and_remove_apply_to_a_running_model(taught_cli):
    model = FewShot3D.load(bank="taught.bank")
    taught_cli("bank rename mug 'my\x1b[2J\nmug'")
    assert model.class_names == {1: "my\x1b[2J\nmug", 2: "ball"}
    assert taught_cli("bank list").stdout.splitlines()[1].startswith(r"my\x1b[2J\nmug  1")
    assert taught_cli.run_json("bank remove ball") == {"removed": 1}
    taught_cli(f"bank remove --id {model.list_supports()[0].id}")
    assert (model.class_names, taught_cli("bank list").stdout) == ({}, "The bank is empty\n")
    assert "no example of any class" in taught_cli.expect_error("detect later.npy")


def test_export_is_private_and_import_is_idempotent(taught_cli):
    taught_cli("bank export ball.bank ball")
    assert Path("ball.bank").stat().st_mode & 0o777 == 0o600
    assert b"mug" not in Path("ball.bank").read_bytes()[:40960]
    assert taught_cli("bank import ball.bank --bank robot.bank").stdout == "Imported 1 example of 1 class\n"
    assert taught_cli.run_json("bank import taught.bank --bank robot.bank")["already_there"] == 1
    assert taught_cli.run_json("bank import robot.bank --bank robot.bank")["ids"] == []
    assert list_classes(taught_cli, "robot.bank") == [("ball", 1), ("mug", 2)]
    detections = taught_cli.run_json("detect later.npy --bank robot.bank")["frames"][0]["detections"]
    assert {detection["name"] for detection in detections} == {"ball", "mug"}


def test_configure_stores_settings_that_list_shows_and_detect_applies(taught_cli):
    taught_cli("bank configure ' mug ' --min-score 1")
    expected = {"class_name": "mug", "match": "category", "min_score": 1}
    assert taught_cli.run_json("bank configure mug --match category") == expected
    rows = [line.split()[-2:] for line in taught_cli("bank list").stdout.splitlines()]
    assert rows == [["match", "min_score"], ["category", "1"], ["auto", "default"]]
    assert [entry["name"] for entry in taught_cli.run_json("detect later.npy")["frames"][0]["detections"]] == ["ball"]
    taught_cli("bank configure mug --min-score default")
    assert taught_cli("bank configure mug").stdout == '"mug": match category, min_score default\n'


def test_an_export_keeps_labels_and_settings(taught_cli):
    taught_cli("bank remove mug")
    taught_cli("bank configure ball --min-score 0.7")
    taught_cli("bank export backup.bank")
    [entry] = taught_cli.run_json("bank list --bank backup.bank")
    assert (entry["class_name"], entry["label"], entry["min_score"]) == ("ball", 2, 0.7)


def test_a_corrupt_example_is_reported_removable_and_never_copied(taught_cli):
    bank = Bank("taught.bank")
    support_id = bank.list_supports()[1].id
    bank._file.execute("UPDATE examples SET arrays = substr(arrays, 1, 5000) WHERE id = ?", support_id)
    for command in ("export a.bank", "import taught.bank --bank b.bank", "show"):
        assert f"the example {support_id}" in taught_cli.expect_error(f"bank {command}")
    assert not Path("a.bank").exists() and list_classes(taught_cli, "b.bank") == []
    taught_cli(f"bank remove --id {support_id}")
    assert len(taught_cli.run_json("bank export a.bank")["ids"]) == 1


def test_show_draws_each_example_in_its_label_color_to_a_private_file(taught_cli):
    taught_cli("bank show")
    sheet = np.array(Image.open("bank.png"))
    for label, tile in enumerate(np.hsplit(sheet, 2), 1):
        assert (np.abs(tile.astype(int) - get_label_color(label)).max(-1) < 40).sum() > 200
    assert Path("bank.png").stat().st_mode & 0o777 == 0o600


def test_check_reports_recognized_and_confused_classes(taught_cli, later_view):
    model = FewShot3D.load(bank="taught.bank")
    model.add_support("mug", later_view.frame, mask=later_view.mask("mug"))
    orange = model.add_support("orange", later_view.frame, mask=later_view.mask("ball"))
    before = Path("taught.bank").read_bytes()
    summaries = {summary["class_name"]: summary for summary in taught_cli.run_json("bank check")}
    assert (summaries["mug"]["recognised"], summaries["mug"]["advice"]) == (2, "")
    assert summaries["orange"]["taken_for"] == {orange.id: "ball"}
    assert summaries["ball"]["advice"].startswith('1 taken for "orange"')
    assert Path("taught.bank").read_bytes() == before


def test_check_advises_adding_an_example_like_a_missed_one():
    assert summarize_class("mug", {"a": "mug", "b": None})["advice"] == "add an example like b"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("list cup", 'no class named "cup"'),
        ("remove", "either a class or"),
        ("remove mug --id 1", "either a class or"),
        ("remove ''", "name is empty"),
        ("remove --id 1", "no example with the id '1'"),
        ("rename mug ball", 'named "ball" already'),
        ("rename cup bowl", 'no class named "cup"'),
        ("configure cup --match instance", 'no class named "cup"'),
        ("configure mug --match exact", 'match must be "auto"'),
        ("configure mug --match instance --min-score 1.5", "from 0 to 1, not 1.5"),
        ("configure mug --min-score high", "--min-score must be a number"),
        ("export k.txt", "k.txt exists"),
        ("export taught.bank mug --force", "is an input"),
        ("import depth.png", "depth.png: file is not a database"),
        ("import gone.bank", "no bank at gone.bank"),
    ],
)
def test_an_invalid_request_changes_nothing(taught_cli, arguments, cause):
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    assert cause in taught_cli.expect_error(f"bank {arguments}")
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before


def test_help_and_bank_commands_do_not_import_torch(taught_cli):
    program = """
import sys
from fewshot3d_core.cli.main import app
bank_commands = "list", "show", "configure mug --match instance", "export a.bank", "remove mug"
for line in ("--help", "detect --help", *(f"bank {command}" for command in bank_commands)):
    app(line.split(), standalone_mode=False)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    assert list_classes(taught_cli) == [("ball", 2)]
