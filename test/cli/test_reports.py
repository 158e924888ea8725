import json
import subprocess
import sys

import numpy as np
from scipy.spatial.transform import Rotation

from fewshot3d_core import Box
from fewshot3d_core.cli import reports


def test_a_tilted_box_is_serialized_with_its_rotation_and_no_yaw():
    rotation = Rotation.from_rotvec([0.5, 0.7, 0.2]).as_matrix()
    fields = json.loads(json.dumps(reports.serialize_box(Box([1, 2, 3], [1, 1, 2], rotation=rotation))))
    np.testing.assert_allclose(fields["rotation"], rotation, atol=1e-6)
    assert fields["yaw"] is None
    assert reports.serialize_box(Box([1, 2, 3], [1, 1, 2], 0.5))["yaw"] == 0.5


def test_table_columns_align_with_wide_and_escaped_characters():
    assert reports.format_table(["name", "n"], [["杯子", 1], ["a\nb", 2]]) == ["name  n", "杯子  1", r"a\nb  2"]


def test_control_characters_are_escaped_in_results_warnings_and_errors(taught_cli, tmp_path):
    assert r"a\x1b[2J.png" in taught_cli("bank show -o 'a\x1b[2J.png'").stdout
    assert r"cup\x1b[2J" in taught_cli.expect_error("bank list 'cup\x1b[2J'")
    directory = (tmp_path / "scene/recording").rename("r\x1b[2J")
    (directory / "depth/000001.png").write_bytes(b"")
    command = [sys.executable, "-m", "fewshot3d_core.cli.main", "detect", directory, "--frames", ":2"]
    stderr = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert r"Skipped frame 1: Cannot read r\x1b[2J" in stderr and "\x1b" not in stderr
