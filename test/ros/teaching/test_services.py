"""Requests that queue up. The test holds the bank's write lock, so that the first request blocks the others."""

import sqlite3
from contextlib import closing, contextmanager
from dataclasses import replace

import pytest
from builtin_interfaces.msg import Time
from fewshot3d_ros.srv import AddSupport
from std_msgs.msg import Header

from fewshot3d_core.simulation.demo_objects import DEMO_OBJECTS
from fewshot3d_core.simulation.demo_scene import render_demo
from fewshot3d_ros.teaching.services import MAX_PENDING_REQUESTS


@contextmanager
def block_queue(harness):
    with closing(sqlite3.connect(harness.directory / "fewshot3d" / "default.bank", isolation_level=None)) as connection:
        connection.execute("BEGIN EXCLUSIVE")
        yield harness.send_request(AddSupport, "add_support", class_name="first")


def test_every_request_of_a_burst_gets_a_response_and_those_over_the_limit_a_refusal(harness):
    with block_queue(harness) as first:
        futures = [first]
        for _ in range(MAX_PENDING_REQUESTS + 19):
            futures.append(harness.send_request(AddSupport, "add_support", class_name=""))
        harness.wait_until(lambda: sum(future.done() for future in futures) == 20, "the refusals")
    harness.wait_until(lambda: all(future.done() for future in futures), "the responses")
    assert first.result().success
    is_overflow = ["the queue is full" in future.result().message for future in futures]
    assert is_overflow == [False] * MAX_PENDING_REQUESTS + [True] * 20
    assert harness.add_support("mug", dry_run=True).success


@pytest.mark.parametrize("has_stamp", [False, True])
def test_a_queued_request_uses_the_frame_from_its_arrival(harness, scene, assert_box_matches, has_stamp):
    stamp = harness.detections[-1].header.stamp
    other_frame = render_demo(0, 320, 240, [replace(DEMO_OBJECTS[1], position=DEMO_OBJECTS[0].position)]).frame

    def publish_later_frame(header):
        header.stamp.sec += 10  # evicts the first frame from the history
        harness.camera.publish_frame(other_frame, header.stamp)

    with block_queue(harness):
        header = Header(stamp=stamp) if has_stamp else Header()
        future = harness.send_request(AddSupport, "add_support", class_name="mug", header=header)
        # This is refused on arrival, so its response shows that the previous request has arrived.
        assert not harness.add_support("mug", header=Header(stamp=Time(sec=1))).success
        for _ in range(2):
            harness.publish_until_detected(publish_later_frame)
        assert not future.done()
    harness.wait_until(future.done, "the response")
    assert future.result().header.stamp == stamp
    assert_box_matches(future.result().box, scene, "mug")
