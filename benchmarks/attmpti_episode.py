"""Time one 2-way 1-shot attMPTI episode on the CPU: 4 blocks of 2,048 points, n = 100, k = 200, float32.

The time runs from the blocks to the labels of both queries. The blocks come from a data set, because the graph,
and so the number of solver steps, depends on real features:

    python benchmarks/attmpti_episode.py experiments/attmpti/rooms.yaml variables.root=ROOMS
"""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np
import torch

from fewshot3d_core.network import Network
from fewshot3d_core.training.attmpti.block_dataset import BlockSettings, Episode, open_blocks
from fewshot3d_core.training.attmpti.evaluation import compute_episode_logits
from fewshot3d_core.training.table import Table


def sample_episodes(config: Path, overrides: list[str], episode_count: int) -> list[Episode]:
    settings = Table.read(config, overrides, []).cells[0].experiment.evaluation
    assert isinstance(settings, BlockSettings)
    blocks, rng = open_blocks(settings, 1.0, "evaluate"), np.random.default_rng(0)
    return [
        blocks.sample_episode(rng.choice(blocks.list_eligible_classes(2, 1), 2, replace=False), 1, 2048, rng)
        for _ in range(episode_count)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("config", type=Path)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--episodes", type=int, default=20)
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()

    torch.set_num_threads(arguments.threads)
    network, durations_s = Network.load("attmpti").eval(), []
    with torch.inference_mode():
        for episode in sample_episodes(arguments.config, arguments.overrides, arguments.episodes + 1):
            start_s = time.perf_counter()
            compute_episode_logits(network, episode).argmax(1)
            durations_s.append(time.perf_counter() - start_s)
    durations_s = durations_s[1:]  # the first episode initializes kernels
    print(f"median {statistics.median(durations_s):.3f} s, ", end="")
    print(f"minimum {min(durations_s):.3f} s, maximum {max(durations_s):.3f} s")


if __name__ == "__main__":
    main()
