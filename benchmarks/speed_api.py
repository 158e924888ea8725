"""Benchmarks of the Python interface: each kind of input, and the size of the bank."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import count

from speed_tools import measure_median_ms, print_row, print_table_header
from workload import RATE_HZ, Workload, cycle_indices, render_panned_frame, sample_unorganized_cloud

from fewshot3d_core import FewShot3D, Frame, Stream
from fewshot3d_core.simulation.demo_scene import render_demo


def iterate_inputs(source: Frame | None = None) -> Iterator[tuple[str, Callable[[], Frame]]]:
    """Titles and frame constructors, so that construction is timed too. `source` defaults to the demo scene."""
    source = render_demo(0.15).frame if source is None else source
    for width, height in ((1280, 720), (640, 480)):
        frame = render_panned_frame(source, 0, width, height)
        build_frame = partial(Frame.from_depth, frame.depth, frame.intrinsics)
        yield f"Images, {width}x{height}", partial(build_frame, frame.color, frame.pose)
    yield "The same with no pose", partial(build_frame, frame.color)
    yield "The same with no color", partial(build_frame, None, frame.pose)
    yield "Organized cloud, 640x480", partial(Frame.from_points, frame.xyz, frame.color, frame.pose)
    for point_count in (20_000, 3_000_000, 300_000):
        cloud = sample_unorganized_cloud(frame, point_count)
        build_frame = partial(Frame.from_points, cloud.points)
        yield f"Unorganized cloud, {point_count:,} points", partial(build_frame, cloud.color, cloud.pose)
    yield "The same with no pose", partial(build_frame, cloud.color)
    yield "The same with no color", partial(build_frame, None, cloud.pose)


def measure_inputs(workload: Workload, repeats: int) -> None:
    print_table_header(f"`model(frame)`, {len(workload.support_masks)} classes", "Frame, ms", "Detections")
    with closing(FewShot3D.load(bank=workload.object_bank, device=workload.device)) as model:
        for title, build_frame in iterate_inputs(workload.query_frame):
            frame_ms = measure_median_ms(lambda build_frame=build_frame: model(build_frame()), repeats)
            print_row(title, frame_ms, len(model(build_frame()).detections))


def measure_stream_ms(model: FewShot3D, frames: list[Frame], frame_count: int) -> float:
    """The mean wall time of a frame in a `Stream`; a median would omit the key frames."""
    stream, indices, stamps_s = Stream(model), cycle_indices(len(frames)), count(step=1 / RATE_HZ)
    start_s = time.perf_counter()
    for _ in range(frame_count):
        stream(frames[next(indices)], next(stamps_s))
    return 1000 * (time.perf_counter() - start_s) / frame_count


def measure_banks(workload: Workload, repeats: int) -> None:
    frames, (name, mask) = workload.render_stream(), next(iter(workload.support_masks.items()))
    paths, baseline_ms = (workload.one_class_bank, workload.object_bank, workload.large_bank), None
    headings = "File, MB", "Load and first frame, s", "Frame, ms", "Ratio to one class", "In a stream, ms", "Detections"
    print_table_header("Classes", "Examples", *headings, "`add_support`, ms")
    for path in paths:
        start_s = time.perf_counter()
        with closing(FewShot3D.load(bank=path, device=workload.device)) as model:
            detection_count = len(model(workload.query_frame).detections)
            load_s = time.perf_counter() - start_s
            frame_ms = measure_median_ms(partial(model, workload.query_frame), 2 * repeats)
            baseline_ms = baseline_ms or frame_ms
            stream_ms = measure_stream_ms(model, frames, 4 * repeats)
            add_ms = measure_median_ms(
                partial(model.add_support, name, workload.support_frame, mask=mask), 1, warm_ups=0
            )
            model.remove_support(model.list_supports()[-1].id)
            sizes = len(model.class_names), len(model.list_supports()), path.stat().st_size / 1e6
            print_row(*sizes, load_s, frame_ms, frame_ms / baseline_ms, stream_ms, detection_count, add_ms)
