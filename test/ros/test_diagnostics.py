"""The level and the message on /diagnostics, for faults that raise no error in inference."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus

from fewshot3d_core import Frame
from fewshot3d_ros.diagnostics import DiagnosticsPublisher


@pytest.mark.parametrize(
    ("parameters", "expected_text"),
    [
        ({"classes": ["mug", "mgu"]}, "classes names ['mgu']"),
        ({"max_range_m": 0.01}, "leave 0 of"),
    ],
)
def test_parameters_that_exclude_everything_give_a_warning(harness, scene, parameters, expected_text):
    assert harness.add_support("mug").success
    harness.set_parameters(**parameters)
    assert harness.wait_for_diagnostic(expected_text, scene.frame).level == DiagnosticStatus.WARN
    harness.set_parameters(**harness.defaults)
    assert harness.wait_for_diagnostic("Detecting", scene.frame).level == DiagnosticStatus.OK


def test_a_depth_image_without_valid_pixels_gives_a_warning(harness, scene):
    frame = Frame.from_depth(np.zeros_like(scene.frame.depth), scene.frame.intrinsics, scene.frame.color)
    assert harness.wait_for_diagnostic("only 0 valid points", frame).level == DiagnosticStatus.WARN


def test_a_locked_bank_gives_a_warning_while_detection_continues(harness, scene):
    assert harness.add_support("mug").success
    with closing(sqlite3.connect(harness.directory / "fewshot3d" / "default.bank", isolation_level=None)) as connection:
        connection.execute("BEGIN EXCLUSIVE")
        assert harness.wait_for_diagnostic("locked").level == DiagnosticStatus.WARN
        assert harness.get_class_names(scene.frame) == ["mug"]
    harness.wait_for_diagnostic("Detecting")


def test_a_failure_between_two_messages_is_published_once_as_a_warning(sandbox):
    messages, diagnostics = (
        sandbox.collect_messages(DiagnosticArray, "/diagnostics"),
        DiagnosticsPublisher(sandbox.node),
    )
    sandbox.wait_until(lambda: sandbox.node.count_subscribers(f"{sandbox.namespace}/diagnostics"), "discovery")
    diagnostics.record_failed_frame(ValueError("no transform"))
    diagnostics.record_processed_frame(0.0)
    for _ in range(2):
        diagnostics.publish_status("active", None, 0)
    sandbox.wait_until(lambda: len(messages) == 2, "two messages")
    assert [(message.status[0].level, message.status[0].message) for message in messages] == [
        (DiagnosticStatus.WARN, "Skipped a frame: no transform"),
        (DiagnosticStatus.OK, "Detecting"),
    ]
