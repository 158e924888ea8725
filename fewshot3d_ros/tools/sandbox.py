"""An isolated ROS 2 graph whose nodes run as subprocesses, for the demo, the benchmarks and the tests."""

import json
import os
import random
import signal
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import rclpy
from ament_index_python.packages import get_package_prefix
from rcl_interfaces.srv import SetParametersAtomically
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.qos import QoSProfile
from rclpy.task import Future
from rclpy.utilities import get_rmw_implementation_identifier

from fewshot3d_ros.srv import ListSupports
from fewshot3d_ros.transport import allow_large_messages, restrict_to_localhost

Value = TypeVar("Value")

START_TIMEOUT_S = 900.0  # the first start downloads the model
TIMEOUT_S = 60.0
_GLOBAL_TOPICS = ("tf", "tf_static", "diagnostics", "clock")


class Sandbox:
    """Uses localhost discovery and its own domain, namespace and ROS home, so that it cannot affect a robot.

    `node` is this process's node in the graph; a background thread spins it.
    """

    def __init__(self, large_messages: bool = True) -> None:
        """Without `large_messages`, `node` publishes with the DDS defaults, as a camera driver does."""
        if "zenoh" in get_rmw_implementation_identifier():
            raise RuntimeError(
                "Zenoh needs a router, so it cannot be isolated; set RMW_IMPLEMENTATION=rmw_fastrtps_cpp"
            )
        restrict_to_localhost()
        domain_id = random.SystemRandom().randint(50, 101)  # higher ones overlap Linux's ephemeral ports
        self._temporary_directory = TemporaryDirectory(prefix="fewshot3d-")
        self.directory = Path(self._temporary_directory.name)
        self.namespace = f"/sandbox_{uuid.uuid4().hex[:8]}"
        self.environment = os.environ | {"ROS_DOMAIN_ID": str(domain_id), "ROS_HOME": str(self.directory)}
        if large_messages:
            allow_large_messages()
        self._processes: list[subprocess.Popen] = []
        self._clients: dict[str, Any] = {}

        self._context = rclpy.Context()
        rclpy.init(args=[], context=self._context, domain_id=domain_id)
        self.node = rclpy.create_node("client", context=self._context, cli_args=self.get_ros_arguments())
        self._executor = SingleThreadedExecutor(context=self._context)
        self._executor.add_node(self.node)
        self._stop_event = threading.Event()
        self._spin_thread = threading.Thread(target=self._spin, daemon=True)
        self._spin_thread.start()

    def __enter__(self) -> "Sandbox":
        return self

    def __exit__(self, *_: object) -> None:
        for process in list(self._processes):
            self.stop_process(process)
        self._stop_event.set()
        self._spin_thread.join()
        nodes = self._executor.get_nodes()
        self._executor.shutdown()
        for node in nodes:
            node.destroy_node()
        self._context.try_shutdown()
        self._temporary_directory.cleanup()

    def get_ros_arguments(self, sub_namespace: str = "") -> list[str]:
        """Return the remapping arguments that put a node and its global topics in the sandbox's namespace."""
        rules = [f"__ns:={self.namespace}/{sub_namespace}".rstrip("/")]
        rules += [f"/{topic}:={self.namespace}/{topic}" for topic in _GLOBAL_TOPICS]
        return ["--ros-args", *(argument for rule in rules for argument in ("-r", rule))]

    def start_node(self, executable: str, sub_namespace: str = "", **parameters: Any) -> subprocess.Popen:
        """Start one of the package's executables with `parameters`."""
        params_file = self.directory / f"{uuid.uuid4().hex}.yaml"
        params_file.write_text(json.dumps({"/**": {"ros__parameters": parameters}}, ensure_ascii=False), "utf-8")
        program = Path(get_package_prefix("fewshot3d_ros"), "lib", "fewshot3d_ros", executable)
        arguments = self.get_ros_arguments(sub_namespace) + (["--params-file", str(params_file)] if parameters else [])
        return self.start_process([sys.executable, str(program), *arguments])

    def add_node(self, node: Node) -> None:
        """Spin another node of this process. The sandbox destroys it on exit."""
        self._executor.add_node(node)

    def start_process(self, command: list[str]) -> subprocess.Popen:
        """Start `command` in the sandbox's domain. `wait_until` raises if it exits with a nonzero status."""
        self._processes.append(subprocess.Popen(command, env=self.environment, stdin=subprocess.DEVNULL))
        return self._processes[-1]

    def stop_process(self, process: subprocess.Popen) -> int:
        """Send SIGINT, then SIGKILL after TIMEOUT_S, and return the exit status."""
        self._processes.remove(process)
        process.send_signal(signal.SIGINT)
        try:
            return process.wait(TIMEOUT_S)
        except subprocess.TimeoutExpired:
            process.kill()
            return process.wait()

    def wait_for_detector(self) -> None:
        self.call_service(ListSupports, "list_supports", START_TIMEOUT_S)

    def set_parameters(self, **values: Any) -> None:
        """Set the detector's parameters atomically. Raises ValueError with the reason if it rejects them."""
        changes = [Parameter(name, value=value).to_parameter_msg() for name, value in values.items()]
        response = self.call_service(SetParametersAtomically, "fewshot3d/set_parameters_atomically", parameters=changes)
        if not response.result.successful:
            raise ValueError(response.result.reason)

    def collect_messages(self, message_type: type, topic: str, qos: QoSProfile | int = 100) -> list[Any]:
        """Return a list to which each message on `topic` is appended."""
        messages: list[Any] = []
        self.node.create_subscription(message_type, topic, messages.append, qos)
        return messages

    def send_request(self, service_type: Any, name: str, timeout_s: float = TIMEOUT_S, **fields: Any) -> Future:
        """Wait up to `timeout_s` for the service `name`, send a request, and return the future of its response."""
        if name not in self._clients:
            self._clients[name] = self.node.create_client(service_type, name, qos_profile=QoSProfile(depth=100))
        self.wait_until(self._clients[name].service_is_ready, f"the service {name}", timeout_s)
        return self._clients[name].call_async(service_type.Request(**fields))

    def call_service(self, service_type: Any, name: str, timeout_s: float = TIMEOUT_S, **fields: Any) -> Any:
        """Return the response. `timeout_s` applies to the service's discovery, and again to the response."""
        future = self.send_request(service_type, name, timeout_s, **fields)
        self.wait_until(future.done, f"a response from {name}", timeout_s)
        return future.result()

    def wait_until(
        self, predicate: Callable[[], Value | None], description: str, timeout_s: float = TIMEOUT_S
    ) -> Value:
        """Return the first truthy value of `predicate`. Raises TimeoutError, or RuntimeError if a process fails."""
        deadline_s = time.monotonic() + timeout_s
        while not (value := predicate()):
            for process in self._processes:
                if process.poll():
                    raise RuntimeError(
                        f"A node exited with status {process.returncode} while waiting for {description}"
                    )
            if time.monotonic() > deadline_s:
                raise TimeoutError(f"Timed out waiting for {description} (timeout_s={timeout_s:g})")
            time.sleep(0.01)
        return value

    def _spin(self) -> None:
        while not self._stop_event.is_set():
            self._executor.spin_once(timeout_sec=0.1)
