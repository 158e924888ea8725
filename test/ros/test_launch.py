"""The launch file under ROS 2's own launch and command line, which only an installed ROS 2 has."""

import shutil
import subprocess
import sys

import pytest
from rcl_interfaces.srv import GetParameters
from vision_msgs.msg import Detection3DArray

from fewshot3d_core.datasets.recording import StampedFrame, write_recording
from fewshot3d_core.simulation.demo_scene import render_demo

pytestmark = pytest.mark.skipif(not shutil.which("ros2"), reason="needs the ros2 command")
LAUNCH = ["ros2", "launch", "fewshot3d_ros", "detector.launch.py"]


def run_command(sandbox, *command):
    return subprocess.run(command, env=sandbox.environment, capture_output=True, text=True, timeout=120)


def test_arguments_reach_the_node_and_the_command_line_teaches(sandbox):
    params_file = sandbox.directory / "my robot.yaml"
    params_file.write_text("/**/fewshot3d:\n  ros__parameters:\n    device: cuda:9\n    tf_timeout_s: 1\n")
    write_recording(sandbox.directory / "scene", [StampedFrame(0.0, render_demo().frame)])
    arguments = {
        "namespace": sandbox.namespace,
        "python": sys.executable,
        "params_file": params_file,
        "device": "cpu",
        "threads": 1,
        "bank_path": sandbox.directory / "0123",
        "camera": "realsense",
        "camera_prefix": "/wrist/camera",
        "points_topic": "points",
        "publish_tf": "true",
    }
    launch = sandbox.start_process([*LAUNCH, *(f"{name}:={value}" for name, value in arguments.items())])
    detections = sandbox.collect_messages(Detection3DArray, "detections")
    sandbox.wait_for_detector()
    sandbox.start_node("player_node", folder=str(sandbox.directory / "scene"), output="cloud", rate_hz=2)
    sandbox.wait_until(lambda: detections, "detections")

    names = ["device", "tf_timeout_s", "publish_tf", "threads"]
    device, timeout, publish_tf, threads = sandbox.call_service(
        GetParameters, "fewshot3d/get_parameters", names=names
    ).values
    assert (device.string_value, timeout.integer_value, publish_tf.bool_value) == ("cpu", 1, True)
    assert threads.integer_value == 1
    assert sandbox.node.count_subscribers("/wrist/camera/aligned_depth_to_color/image_raw") == 1
    service = f"{sandbox.namespace}/add_support"
    process = run_command(
        sandbox, "ros2", "service", "call", service, "fewshot3d_ros/srv/AddSupport", "{class_name: 'mug'}"
    )
    assert "success=True" in process.stdout, process
    assert sandbox.wait_until(lambda: detections[-1].detections, "the mug")[0].results[0].hypothesis.class_id == "mug"
    assert sandbox.stop_process(launch) == 0
    assert (sandbox.directory / "0123").is_file()


@pytest.mark.parametrize(
    ("argument", "cause"),
    [("device:=cuda:99", "cuda:99"), ("quality:=high", "quality is 'high'"), ("params_file:=none.yaml", "none.yaml")],
)
def test_launch_fails_when_the_node_cannot_run(sandbox, argument, cause):
    process = run_command(sandbox, *LAUNCH, argument)
    assert process.returncode != 0
    assert cause in process.stdout + process.stderr


def test_a_camera_preset_gives_its_topics_and_parameters(sandbox):
    sandbox.start_process([*LAUNCH, f"namespace:={sandbox.namespace}", f"python:={sys.executable}", "camera:=gazebo"])
    sandbox.wait_for_detector()
    assert sandbox.call_service(GetParameters, "fewshot3d/get_parameters", names=["use_sim_time"]).values[0].bool_value
    topics = [f"/rgbd_camera/{name}" for name in ("depth_image", "image", "camera_info")]
    sandbox.wait_until(
        lambda: [sandbox.node.count_subscribers(topic) for topic in topics] == [1, 1, 2], "the subscriptions"
    )
