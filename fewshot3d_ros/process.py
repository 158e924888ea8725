"""Start-up, spinning and shutdown of a node's process."""

import os
import signal
import sys
import threading
from collections.abc import Callable

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.logging import get_logger
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions

from fewshot3d_core.runtime.process import configure_process
from fewshot3d_ros.log import EXPECTED_ERRORS, format_log_message
from fewshot3d_ros.transport import allow_large_messages

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
SHUTDOWN_TIMEOUT_S = 1.5
SPIN_TIMEOUT_S = 0.1


def run_node(name: str, create_node: Callable[[str], Node]) -> None:
    """Spin a node until SIGINT, SIGTERM or SystemExit. One of EXPECTED_ERRORS is logged and exits with status 1.

    rclpy's own signal handlers would shut the context down while other threads still publish.
    """
    configure_process()
    allow_large_messages()
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    received_signals: list[int] = []
    node = None

    def request_shutdown(signal_number: int, _: object) -> None:
        received_signals.append(signal_number)
        timer = threading.Timer(SHUTDOWN_TIMEOUT_S, _abort_shutdown, [name])
        timer.daemon = True
        timer.start()

    try:
        node = create_node(name)
        for signal_number in STOP_SIGNALS:
            signal.signal(signal_number, request_shutdown)
        executor = SingleThreadedExecutor()
        executor.add_node(node)
        while not received_signals:
            executor.spin_once(timeout_sec=SPIN_TIMEOUT_S)
    except EXPECTED_ERRORS as error:
        get_logger(name).fatal(format_log_message(str(error)))
        sys.exit(1)
    finally:
        if node is not None:
            node.destroy_node()
        rclpy.shutdown()


def _abort_shutdown(name: str) -> None:
    """Log the threads that still run and exit with status 1. Every acknowledged change of the bank is committed."""
    threads = ", ".join(thread.name for thread in threading.enumerate() if not isinstance(thread, threading.Timer))
    try:
        get_logger(name).error(f"Shutdown timed out after {SHUTDOWN_TIMEOUT_S} s; aborting the threads {threads}")
    finally:
        os._exit(1)
