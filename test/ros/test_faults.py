"""Faults injected into a detector that runs in the test's process."""

import pytest
import torch
from rclpy.lifecycle import TransitionCallbackReturn
from rclpy.parameter import Parameter

from fewshot3d_core import BankError, FewShot3D
from fewshot3d_ros.detector_node import DetectorNode


def create_detector(sandbox, **parameters):
    overrides = [Parameter(name, value=value) for name, value in parameters.items()]
    return DetectorNode(
        "fewshot3d", context=sandbox.node.context, cli_args=sandbox.get_ros_arguments(), parameter_overrides=overrides
    )


def test_a_corrupt_bank_fails_autostart_and_configure_and_is_unchanged(sandbox):
    bank = sandbox.directory / "notes.bank"
    bank.write_text("not a bank " * 100)
    with pytest.raises(BankError, match=r"notes\.bank"):
        create_detector(sandbox, bank_path=str(bank))
    node = create_detector(sandbox, bank_path=str(bank), autostart=False)
    assert (node.trigger_configure(), node.state) == (TransitionCallbackReturn.FAILURE, "unconfigured")
    assert bank.read_text() == "not a bank " * 100
    assert (node.trigger_shutdown(), node.state) == (TransitionCallbackReturn.SUCCESS, "finalized")
    node.destroy_node()


def test_an_out_of_memory_error_fails_only_its_frame(create_harness, scene, monkeypatch):
    detect, faults = FewShot3D.__call__, []

    def detect_or_fail(*arguments, **options):
        if faults:
            raise faults.pop()
        return detect(*arguments, **options)

    monkeypatch.setattr(FewShot3D, "__call__", detect_or_fail)
    with create_harness(own_process=False) as harness:
        harness.add_node(create_detector(harness, bank_path=str(harness.directory / "bank"), input_timeout_s=600.0))
        harness.detect(scene.frame)
        harness.add_support("mug")
        before = harness.detect_track_ids(scene.frame)
        faults.append(torch.cuda.OutOfMemoryError("CUDA out of memory"))
        harness.camera.publish_frame(scene.frame, harness.build_header().stamp)
        harness.wait_until(
            lambda: "Skipped a frame: CUDA out of memory" in harness.wait_for_status()[0].message, "the diagnostic"
        )
        assert harness.detect_track_ids(scene.frame) == before != {}
        assert harness.wait_for_status()[1]["frames_failed"] == "1"
