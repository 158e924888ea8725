"""Time the metadet3d preset on the CPU, from an array of 20,000 points to a result, with 3 classes taught.

The time depends a little on the scene, so the clouds and examples come from a frame folder that has boxes:

    python benchmarks/metadet3d_frame.py FOLDER --split dev
"""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np
import torch

from fewshot3d_core import FewShot3D, Frame
from fewshot3d_core.datasets.dataset import DatasetConfig, open_dataset
from fewshot3d_core.methods.metadet3d.preprocessing import sample_indices


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("frame_folder", type=Path)
    parser.add_argument("--split", default="dev")
    parser.add_argument("--preset", default="metadet3d")
    for name, default in (("points", 20000), ("classes", 3), ("frames", 30), ("threads", 2)):
        parser.add_argument(f"--{name}", type=int, default=default)
    arguments = parser.parse_args()

    torch.set_num_threads(arguments.threads)
    config = DatasetConfig(kind="frames", root=arguments.frame_folder, split=arguments.split, with_boxes=True)
    dataset, model = open_dataset(config, "evaluate"), FewShot3D.load(arguments.preset, device="cpu")
    objects = (
        (scene.frame, dataset.classes[labeled_box.label], labeled_box.box)
        for scene in dataset
        for labeled_box in scene.boxes or ()
    )
    for frame, name, box in objects:
        if frame is not None and name not in model.class_names.values():
            model.add_support(name, frame, box=box)
        if len(model.class_names) == arguments.classes:
            break

    durations_s, rng = [], np.random.default_rng(0)
    for index in range(arguments.frames):
        scene = dataset[index % len(dataset)]
        xyz = scene.xyz[sample_indices(len(scene.xyz), arguments.points, rng)]
        start_s = time.perf_counter()
        model(Frame.from_points(xyz, pose=np.eye(4)))
        durations_s.append(time.perf_counter() - start_s)
    print(f"{len(model.class_names)} classes, {arguments.points} points: first {durations_s[0]:.3f} s, ", end="")
    print(f"median {statistics.median(durations_s):.3f} s, ", end="")
    print(f"minimum {min(durations_s):.3f} s, maximum {max(durations_s):.3f} s")


if __name__ == "__main__":
    main()
