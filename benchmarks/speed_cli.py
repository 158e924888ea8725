"""Benchmarks of the `fewshot3d` command, from its start to its exit."""

import subprocess
import sys
import time
from contextlib import suppress
from itertools import islice
from pathlib import Path

from rclpy.serialization import serialize_message
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore
from speed_camera import build_frame_messages, replace_stamp
from speed_tools import print_row, print_table_header, read_memory_mb
from workload import RATE_HZ, Workload, cycle_indices

from fewshot3d_core import Frame
from fewshot3d_core.datasets.recording import StampedFrame, write_recording

_FRAMES_PER_REPEAT = 10


def measure_command(*arguments: str | Path) -> tuple[float, float]:
    """The wall time in seconds, and the peak resident memory in MB, of one `fewshot3d` process."""
    start_s, peak_mb = time.perf_counter(), 0.0
    command = [sys.executable, "-m", "fewshot3d_core.cli.main", *arguments]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        # A child's ru_maxrss starts from the resident memory of its parent, so /proc is polled instead.
        while process.poll() is None:
            with suppress(IndexError):  # the process is exiting
                peak_mb = read_memory_mb(process.pid, "VmHWM")
            time.sleep(0.02)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - start_s, peak_mb


def write_bag(output_directory: Path, frames: list[Frame]) -> None:
    """Write `frames` at RATE_HZ as an uncompressed MCAP bag."""
    typestore = get_typestore(Stores.ROS2_JAZZY)
    with Writer(output_directory, version=8, storage_plugin=StoragePlugin.MCAP) as writer:
        connections = [
            writer.add_connection(f"/{topic}", f"sensor_msgs/msg/{type(message).__name__}", typestore=typestore)
            for topic, message in build_frame_messages(frames[0]).items()
        ]
        for index, frame in enumerate(frames, 1):
            stamp_ns = index * 10**9 // RATE_HZ
            for connection, message in zip(connections, build_frame_messages(frame).values(), strict=True):
                writer.write(connection, stamp_ns, replace_stamp(serialize_message(message), stamp_ns))


def measure_cli(workload: Workload, repeats: int) -> None:
    directory, stream = workload.work_directory, workload.render_stream()
    frames = [stream[index] for index in islice(cycle_indices(len(stream)), _FRAMES_PER_REPEAT * repeats + 1)]
    recording = directory / "recording"
    write_recording(recording, (StampedFrame(index / RATE_HZ, frame) for index, frame in enumerate(frames)))
    write_bag(directory / "images", frames)
    write_bag(directory / "clouds", [Frame.from_points(frame.xyz, frame.color) for frame in frames])
    options = "--device", workload.device, "--bank", workload.object_bank
    large_bank_options = *options[:-1], workload.large_bank

    print_table_header("Command", "Seconds", "Peak memory, MB")
    print_row("`--help`", *measure_command("--help"))
    name, box = next(iter(workload.query_boxes.items()))
    box_option = "--box=" + ",".join(map(str, [*box.center, *box.size, box.yaw]))
    print_row(
        "`teach`", *measure_command("teach", name, recording, box_option, *options[:-1], directory / "teach.bank")
    )
    first_frame_s, peak_mb = measure_command("detect", recording, "--frames", "0", *options)
    print_row(f"`detect`, one frame, {len(workload.support_masks)} objects", first_frame_s, peak_mb)
    print_row("The same, 200 classes", *measure_command("detect", recording, "--frames", "0", *large_bank_options))

    print_table_header(
        f"`detect` on {len(frames)} frames, 640x480", "Seconds", "Each further frame, ms", "Peak memory, MB"
    )
    cases = [("A folder", recording, suffix) for suffix in (".json", ".pcd", ".png", ".mcap")]
    cases += [(f"A bag of {kind}", directory / kind, ".json") for kind in ("images", "clouds")]
    for index, (title, path, suffix) in enumerate(cases):
        total_s, peak_mb = measure_command("detect", path, "--out", directory / f"output{index}{suffix}", *options)
        print_row(f"{title} to `{suffix}`", total_s, 1000 * (total_s - first_frame_s) / (len(frames) - 1), peak_mb)
