import signal
import subprocess
import sys

HANGING_NODE = """
import threading
from rclpy.node import Node
from fewshot3d_ros.process import run_node

class HangingNode(Node):
    def __init__(self, name):
        super().__init__(name)
        self.create_timer(0.1, lambda: (print("spinning", flush=True), threading.Event().wait()))

run_node("hanging", HangingNode)
"""


def test_a_shutdown_that_times_out_is_logged_and_exits_with_status_1(sandbox):
    with subprocess.Popen(
        [sys.executable, "-c", HANGING_NODE],
        env=sandbox.environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        assert process.stdout.readline() == "spinning\n"
        process.send_signal(signal.SIGTERM)
        _, log = process.communicate(timeout=60)
    assert process.returncode == 1
    assert "Shutdown timed out after 1.5 s" in log
