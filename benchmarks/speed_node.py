"""Benchmarks of the node in its own process, with a camera that publishes at 30 Hz."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from fewshot3d_ros.srv import RemoveSupport
from rclpy.serialization import deserialize_message
from speed_camera import OPTIONAL_TOPICS, Camera, DetectionRecorder
from speed_tools import print_row, print_table_header, read_cpu_time_s, read_memory_mb
from vision_msgs.msg import Detection3DArray
from workload import Workload, sample_unorganized_cloud

from fewshot3d_core import Frame
from fewshot3d_ros.tools.sandbox import START_TIMEOUT_S, Sandbox

STREAM_HEADINGS = "Rate, Hz", "Median age, ms", "99th percentile, ms", "CPU a frame, ms", "Detections", "Resident, MB"
_SECONDS_PER_REPEAT = 0.5
_WARM_UP_S = 1.0


class NodeBenchmark(Sandbox):
    """A sandbox with a detector on `bank_path`, and a subscriber to `detections`."""

    def __init__(self, workload: Workload, bank_path: Path, large_messages: bool = True) -> None:
        super().__init__(large_messages)
        self.recorder, self.start_s = DetectionRecorder(self.node), time.time()
        self.detector = self.start_node("detector_node", bank_path=str(bank_path), device=workload.device)

    def wait_for_result(self, start_s: float, class_name: str = "", timeout_s: float = START_TIMEOUT_S) -> float:
        """Seconds from `start_s` to the first result for a later frame, with `class_name` if one is given."""
        description = f"a detection of {class_name!r}" if class_name else "a message on detections"
        arrival_s = self.wait_until(
            lambda: self.recorder.find_first_arrival_s(start_s, class_name), description, timeout_s
        )
        return arrival_s - start_s

    def measure_stream(self, repeats: int, topics: Sequence[str] = ()) -> list[float]:
        """The values of STREAM_HEADINGS, with `topics` subscribed too. A camera must be publishing."""
        self.wait_for_result(time.time())
        subscriptions = [
            self.node.create_subscription(OPTIONAL_TOPICS[topic], topic, lambda _: None, 2, raw=True)
            for topic in topics
        ]
        self.wait_for_result(time.time() + _WARM_UP_S)
        start_s, start_cpu_s = time.time(), read_cpu_time_s(self.detector.pid)
        self.wait_for_result(start_s + repeats * _SECONDS_PER_REPEAT)
        statistics = self.compute_stream_statistics(start_s, start_cpu_s)
        for subscription in subscriptions:
            self.node.destroy_subscription(subscription)
        return statistics

    def compute_stream_statistics(self, start_s: float, start_cpu_s: float) -> list[float]:
        """The values of STREAM_HEADINGS since `start_s`, when the detector's CPU time was `start_cpu_s`."""
        messages, duration_s = self.recorder.get_messages_since(start_s), time.time() - start_s
        cpu_ms = 1000 * (read_cpu_time_s(self.detector.pid) - start_cpu_s) / len(messages)
        ages_ms = 1000 * np.percentile([message.arrival_s - message.stamp_s for message in messages], [50, 99])
        detection_count = np.mean([len(deserialize_message(m.data, Detection3DArray).detections) for m in messages])
        return [len(messages) / duration_s, *ages_ms, cpu_ms, detection_count, read_memory_mb(self.detector.pid)]


def iterate_streams(workload: Workload) -> Iterator[tuple[str, list[Frame]]]:
    frames = workload.render_stream()
    yield "Images, 640x480, no color", [frame.without_color() for frame in frames]
    yield "Images, 1280x720", workload.render_stream(1280, 720)
    yield "Organized cloud, 640x480", [Frame.from_points(frame.xyz, frame.color) for frame in frames]
    for point_count in (20_000, 300_000):
        yield f"Unorganized cloud, {point_count:,} points", [sample_unorganized_cloud(f, point_count) for f in frames]


def measure_node(workload: Workload, repeats: int, large_messages: bool) -> None:
    """Start-up and the rate for 640x480 images, with each bank."""
    frames = workload.render_stream()
    banks = {
        f"{len(workload.support_masks)} objects": workload.object_bank,
        "1 class": workload.one_class_bank,
        "200 classes of 5 examples": workload.large_bank,
    }
    print_table_header("The node, 640x480", "Start to the first result, s", *STREAM_HEADINGS)
    for title, bank_path in banks.items():
        with NodeBenchmark(workload, bank_path, large_messages) as benchmark, Camera(benchmark, frames):
            print_row(title, benchmark.wait_for_result(benchmark.start_s), *benchmark.measure_stream(repeats))


def measure_topics(workload: Workload, repeats: int, large_messages: bool) -> None:
    """The rate with each output topic subscribed, and with each kind of input."""
    print_table_header(f"The node, {len(workload.support_masks)} objects", *STREAM_HEADINGS)
    with NodeBenchmark(workload, workload.object_bank, large_messages) as benchmark:
        with Camera(benchmark, workload.render_stream()):
            for topics in ([], *([topic] for topic in OPTIONAL_TOPICS), [*OPTIONAL_TOPICS]):
                title = ", ".join(f"`{topic}`" for topic in ("detections", *topics))
                print_row(f"Images, 640x480, to {title}", *benchmark.measure_stream(repeats, topics))
        for title, frames in iterate_streams(workload):
            with Camera(benchmark, frames):
                print_row(title, *benchmark.measure_stream(repeats))


def measure_teaching(workload: Workload, repeats: int, large_messages: bool) -> None:
    """Remove an object, and add it again by its box while the others are detected."""
    frames, boxes, trials = workload.render_stream(), list(workload.query_boxes.items())[: (repeats + 1) // 2], []
    bank_path = workload.copy_bank(workload.object_bank)
    with NodeBenchmark(workload, bank_path, large_messages) as benchmark, Camera(benchmark, frames) as camera:
        benchmark.wait_for_result(benchmark.start_s)
        for name, box in boxes:
            benchmark.call_service(RemoveSupport, "remove_support", class_name=name)
            benchmark.wait_for_result(time.time() + _WARM_UP_S)
            start_s = time.time()
            response = camera.add_support(name, box)
            response_s = time.time() - start_s
            assert response.success, response.message
            detection_s = benchmark.wait_for_result(start_s, name, timeout_s=30)
            arrivals_s = [start_s, *(message.arrival_s for message in benchmark.recorder.get_messages_since(start_s))]
            trials.append([response_s, detection_s, np.diff(arrivals_s).max()])
    print_table_header(
        f"`add_support` by a box, {len(trials)} objects", "Response, s", "First detection, s", "Longest output gap, s"
    )
    print_row("Median", *np.median(trials, 0))
    print_row("Maximum", *np.max(trials, 0))
