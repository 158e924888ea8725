"""Timing, process statistics and Markdown tables for the benchmarks."""

import os
import re
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from fewshot3d_core import FewShot3D
from fewshot3d_core.simulation.demo_scene import render_demo


def measure_median_ms(function: Callable[[], object], repeats: int, warm_ups: int = 1) -> float:
    """The median wall time of `repeats` calls of `function`, after `warm_ups` untimed calls."""
    durations_s = []
    for _ in range(warm_ups + repeats):
        start_s = time.perf_counter()
        function()
        durations_s.append(time.perf_counter() - start_s)
    return 1000 * float(np.median(durations_s[warm_ups:]))


def read_memory_mb(pid: int, field: str = "VmRSS") -> float:
    """A `field` of /proc/PID/status: VmRSS is the resident memory, and VmHWM its peak."""
    return int(re.findall(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) * 1024 / 1e6


def read_cpu_time_s(pid: int) -> float:
    """The user and system CPU time of all threads of a process."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[11:13]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def print_table_header(*headings: str) -> None:
    """Print the header of a Markdown table."""
    print(f"\n| {' | '.join(headings)} |\n{'|---' * len(headings)}|", flush=True)


def print_row(*cells: str | float) -> None:
    """Print a row of a Markdown table. Floats have three significant digits, or all of their integer digits."""
    texts = (f"{cell:{'.3g' if cell < 100 else '.0f'}}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)


def teach_classes(model: FewShot3D, class_count: int) -> None:
    """Add one example of each of the demo scene's first `class_count` objects."""
    view = render_demo()
    for name in view.names[:class_count]:
        model.add_support(name, view.frame, mask=view.mask(name))
