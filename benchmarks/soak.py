"""Stream 640x480 images at 30 Hz while examples are added and removed, and check that memory and latency are stable.

    scripts/run python benchmarks/soak.py FRAME_FOLDER

Every output topic has a subscriber. The objects are taught in turn, each keeping its two newest examples, and every
seventh request first removes its class. The first fifth of the run is the warm-up. The exit status is 1 if, from the
second fifth to the last, anonymous memory grows by more than 5% or the median age by more than 20%.
"""

import sys
import time
from itertools import cycle

import numpy as np
from fewshot3d_ros.srv import ListSupports, RemoveSupport
from speed_camera import OPTIONAL_TOPICS, Camera
from speed_node import STREAM_HEADINGS, NodeBenchmark
from speed_tools import print_row, print_table_header, read_cpu_time_s, read_memory_mb
from workload import Workload, build_argument_parser, open_workload

from fewshot3d_core import Box

INTERVAL_COUNT, SHOT_COUNT, CLASS_REMOVAL_PERIOD = 5, 2, 7
MAX_MEMORY_GROWTH, MAX_AGE_GROWTH = 0.05, 0.2


def replace_example(benchmark: NodeBenchmark, camera: Camera, request_index: int, name: str, box: Box) -> bool:
    """Add an example of `name` and remove all but its SHOT_COUNT newest. Returns whether it was added."""
    if request_index % CLASS_REMOVAL_PERIOD == 0:
        benchmark.call_service(RemoveSupport, "remove_support", class_name=name)
    response = camera.add_support(name, box)
    supports = benchmark.call_service(ListSupports, "list_supports").supports
    for support in [support for support in supports if support.class_name == name][:-SHOT_COUNT]:
        benchmark.call_service(RemoveSupport, "remove_support", support_id=support.id)
    return response.success


def run_soak(workload: Workload, interval_s: float, teach_period_s: float) -> list[tuple[float, float]]:
    """Print a row for each interval, and return its median anonymous memory in MB and median age in ms."""
    frames, requests, results = workload.render_stream(), enumerate(cycle(workload.query_boxes.items()), 1), []
    with NodeBenchmark(workload, workload.object_bank) as benchmark, Camera(benchmark, frames) as camera:
        for topic, message_type in OPTIONAL_TOPICS.items():
            benchmark.node.create_subscription(message_type, topic, lambda _: None, 2, raw=True)
        benchmark.wait_for_result(benchmark.start_s)
        pid = benchmark.detector.pid
        print_table_header("Minutes", *STREAM_HEADINGS, "Anonymous, MB", "Examples added")
        for interval in range(1, INTERVAL_COUNT + 1):
            benchmark.recorder.messages.clear()
            start_s, start_cpu_s, memory_mb, successes = time.time(), read_cpu_time_s(pid), [], []
            while time.time() < start_s + interval_s:
                request_index, (name, box) = next(requests)
                successes.append(replace_example(benchmark, camera, request_index, name, box))
                time.sleep((start_s - time.time()) % teach_period_s)
                # File-backed pages are excluded, since the kernel may evict them at any time.
                memory_mb.append(read_memory_mb(pid, "RssAnon") + read_memory_mb(pid, "VmSwap"))
            statistics = benchmark.compute_stream_statistics(start_s, start_cpu_s)
            results.append((np.median(memory_mb), statistics[1]))
            print_row(interval * interval_s / 60, *statistics, results[-1][0], f"{sum(successes)} of {len(successes)}")
        start_s = time.monotonic()
        status = benchmark.stop_process(benchmark.detector)
        print(f"\nSIGINT stopped the node in {time.monotonic() - start_s:.1f} s, with status {status}")
    return results


def main() -> None:
    parser = build_argument_parser(__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--teach-every-s", type=float, default=5)
    arguments = parser.parse_args()
    with open_workload(arguments) as workload:
        results = run_soak(workload, 60 * arguments.minutes / INTERVAL_COUNT, arguments.teach_every_s)
    memory_growth, age_growth = np.divide(results[-1], results[1]) - 1
    print(f"Since the warm-up, memory has changed by {memory_growth:+.1%} and the median age by {age_growth:+.1%}")
    sys.exit(int(memory_growth > MAX_MEMORY_GROWTH or age_growth > MAX_AGE_GROWTH))


if __name__ == "__main__":
    main()
