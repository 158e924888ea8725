"""Time the Python interface, the node and the command line on real objects, and print Markdown tables.

    scripts/run python benchmarks/speed.py FRAME_FOLDER [PART...]

Up to ten objects are taught by their masks in one frame of FRAME_FOLDER, and detected in another. A stream is that
frame, resampled for a camera that pans at 15 degrees a second. Times are wall times, so use an idle machine.

  inputs    model(frame) for images, and for organized and unorganized clouds
  banks     loading, a frame and add_support, with 1 class, the objects, and 200 classes of 5 examples
  node      the node's start-up and rate at 640x480 and 30 Hz in, with the same banks
  topics    the node's rate with each output topic subscribed, and with each kind of input
  teaching  the time from an add_support request to the first detection
  cli       teach, and detect on a folder and on bags
"""

import os
import re
from functools import partial
from pathlib import Path

import torch
from speed_api import measure_banks, measure_inputs
from speed_cli import measure_cli
from speed_node import measure_node, measure_teaching, measure_topics
from speed_tools import measure_median_ms
from workload import build_argument_parser, open_workload

from fewshot3d_core import FewShot3D


@torch.inference_mode()
def measure_reference_ms(repeats: int) -> float:
    """A reference for comparing processors: one float32 PyTorch pass of 353 tokens through a ViT-S, on the CPU."""
    build_block = partial(torch.nn.TransformerEncoderLayer, activation="gelu", batch_first=True, norm_first=True)
    blocks = torch.nn.Sequential(*(build_block(384, 6, 4 * 384) for _ in range(12))).eval()
    return measure_median_ms(partial(blocks, torch.randn(1, 353, 384)), repeats, warm_ups=repeats)


def main() -> None:
    parser = build_argument_parser(__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help="by default all")
    parser.add_argument("--repeats", type=int, default=10, help="scales the number of timed frames in every part")
    parser.add_argument("--default-dds", action="store_true", help="run the camera without config/fastdds.xml")
    arguments = parser.parse_intermixed_args()
    node_parts = {"node": measure_node, "topics": measure_topics, "teaching": measure_teaching}
    parts = {
        "inputs": measure_inputs,
        "banks": measure_banks,
        **{name: partial(measure, large_messages=not arguments.default_dds) for name, measure in node_parts.items()},
        "cli": measure_cli,
    }
    if unknown_parts := set(arguments.parts) - set(parts):
        parser.error(f"PART must be one of {list(parts)}, not {min(unknown_parts)!r}")

    reference_ms = measure_reference_ms(arguments.repeats)  # before configure_process changes the allocator
    processors = set(re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())) or {os.uname().machine}
    with open_workload(arguments) as workload:
        backend = FewShot3D.load(device=arguments.device).backend  # this also fills the model caches
        print(f"{backend} on {len(os.sched_getaffinity(0))} cores of {', '.join(processors)}.")
        print(f"A float32 ViT-S pass takes {reference_ms:.0f} ms.")
        for name in dict.fromkeys(arguments.parts or parts):
            parts[name](workload, arguments.repeats)


if __name__ == "__main__":
    main()
