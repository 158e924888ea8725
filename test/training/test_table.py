from pathlib import Path

import pytest

from fewshot3d_core.training.table import Table

BASE = """
variables: {root: '???', data: {kind: frames, root: $root, novel_classes: [no, 0123]}}
model: {preset: attmpti, segmenter: {kind: mpti, sigma: 1e-1}}
evaluation: {kind: episodes, data: $data}
"""
GRID = """
extends: ../base.yaml
evaluation.data.split: dev
table:
  mean: true
  rows: {method: {A: {}, B: {model.segmenter: {kind: protonet}}}}
  columns: {shots: {one: {evaluation.shots: 1}, five: {evaluation.shots: 5}}}
"""


@pytest.fixture
def grid_path(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "base.yaml").write_text(BASE, "utf-8-sig", newline="\r\n")
    (tmp_path / "sub" / "grid.yaml").write_text(GRID)
    return tmp_path / "sub" / "grid.yaml"


def test_cells_combine_the_files_their_labels_and_the_overrides(grid_path):
    cells = Table.read(grid_path, ["variables.root=0123 #1: a=b"], []).cells
    assert [(cell.name, cell.experiment.model.segmenter.kind, cell.experiment.evaluation.shots) for cell in cells] == [
        ("A, one", "mpti", 1),
        ("A, five", "mpti", 5),
        ("B, one", "protonet", 1),
        ("B, five", "protonet", 5),
    ]
    data = cells[0].experiment.evaluation.data
    assert (data.root, data.split, data.novel_classes) == (Path("0123 #1: a=b"), "dev", ("no", "0123"))
    assert cells[0].experiment.model.segmenter.sigma == 0.1


def test_overrides_of_one_key_are_merged(grid_path):
    overrides = ["variables.root=x", "evaluation={ways: 3, episodes: 1}", "evaluation={episodes: 7}"]
    evaluation = Table.read(grid_path, overrides, ["A", "five"]).cells[0].experiment.evaluation
    assert (evaluation.ways, evaluation.shots, evaluation.episodes) == (3, 5, 7)


def test_table_prints_percent_with_means(grid_path):
    table = Table.read(grid_path, ["variables.root=x"], [])
    assert table.to_markdown([{"mIoU": value} for value in (0.1, 0.2, 0.5, 1.0)]).splitlines() == [
        "| mIoU | one   | five   | mean  |",
        "| ---- | ----- | ------ | ----- |",
        "| A    | 10.00 | 20.00  | 15.00 |",
        "| B    | 50.00 | 100.00 | 75.00 |",
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("extends: bad.yaml", "extends itself"),
        ("", "mapping"),
        ("model: [", "not valid YAML"),
        ("model: $nothing", r"\$nothing"),
        ("variables: {a: $b, b: $a}\nmodel: $a", "refers to itself"),
        ("model: {preset: nothing}", "not a preset"),
        ("variables: 3", "variables must be a mapping"),
        ("seed: 1\nseed: 2", "seed is given twice"),
    ],
)
def test_invalid_file_is_rejected_with_its_cause(tmp_path, text, cause):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(ValueError, match=cause):
        Table.read(tmp_path / "bad.yaml", [], [])
