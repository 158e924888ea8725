import os
import re
import subprocess
import sys

import PIL.Image


def run_demo(*arguments, **environment):
    command = [sys.executable, "-m", "fewshot3d_ros.demo", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=900, env=os.environ | environment)


def test_the_demo_detects_the_mug_and_saves_an_image(tmp_path):
    """The environment selects Zenoh and a discovery server, neither of which runs."""
    environment = {"RMW_IMPLEMENTATION": "rmw_zenoh_cpp", "ROS_DISCOVERY_SERVER": "127.0.0.1:11811"}
    process = run_demo("--frames", 4, "--picture", tmp_path / "demo.png", **environment)
    assert process.returncode == 0, process.stderr
    assert len(re.findall(r"^Frame +\d: mug [^;\n]*$", process.stdout, re.MULTILINE)) == 4, process.stdout
    assert "Traceback" not in process.stderr
    assert PIL.Image.open(tmp_path / "demo.png").size == (640, 480)


def test_a_directory_without_a_recording_is_refused_without_a_traceback(tmp_path):
    process = run_demo(tmp_path)
    assert process.returncode == 1
    assert "depth.txt" in process.stderr and "Traceback" not in process.stderr
