import json
import shlex
import shutil

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from fewshot3d_core import FewShot3D
from fewshot3d_core.cli.main import app
from fewshot3d_core.datasets.calibration_files import get_intrinsics_values
from fewshot3d_core.datasets.recording import StampedFrame, write_recording
from fewshot3d_core.images import write_depth_image


class CommandRunner:
    """Runs `fewshot3d` in this process."""

    def __call__(self, command_line, exit_code=0):
        result = CliRunner().invoke(app, shlex.split(command_line), catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result

    def run_json(self, command_line, exit_code=0):
        return json.loads(self(f"{command_line} --json", exit_code).stdout)

    def expect_error(self, command_line):
        result = self(command_line, 1)
        assert (result.stdout, result.stderr.count("\n"), result.stderr[:7]) == ("", 1, "Error: ")
        return result.stderr


@pytest.fixture(scope="session")
def scene_files(tmp_path_factory, taught_view, later_view):
    """Write the generated scene in several file formats, and a bank with the classes mug and ball."""
    directory, frame = tmp_path_factory.mktemp("scene"), taught_view.frame
    write_depth_image(directory / "depth.png", frame.depth, 1000)
    Image.fromarray(frame.color).resize((1280, 960), Image.Resampling.NEAREST).save(directory / "color.jpg", quality=95)
    (directory / "k.txt").write_text(" ".join(map(str, get_intrinsics_values(frame.intrinsics))))
    np.save(directory / "later.npy", np.dstack([later_view.frame.xyz, later_view.frame.color]).reshape(-1, 6))
    write_recording(directory / "recording", [StampedFrame(5 + index / 10, later_view.frame) for index in range(3)])
    model = FewShot3D.load(bank=directory / "taught.bank")
    for name in ("mug", "ball"):
        model.add_support(name, frame, mask=taught_view.mask(name))
    model.close()
    return directory


@pytest.fixture
def fewshot3d(scene_files, tmp_path, monkeypatch):
    """Return a runner whose working directory is a copy of `scene_files`, with a temporary ROS home."""
    monkeypatch.chdir(shutil.copytree(scene_files, tmp_path / "scene"))
    monkeypatch.setenv("ROS_HOME", str(tmp_path / "ros"))
    monkeypatch.delenv("FEWSHOT3D_BANK", raising=False)
    return CommandRunner()


@pytest.fixture
def taught_cli(fewshot3d, monkeypatch):
    monkeypatch.setenv("FEWSHOT3D_BANK", "taught.bank")
    return fewshot3d
