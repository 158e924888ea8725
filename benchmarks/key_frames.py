"""Compare the category branch's accuracy and speed with and without key frames, on the demo scene with a moving camera.

    scripts/run python benchmarks/key_frames.py [RECORDING...]

A RECORDING, such as TUM RGB-D's fr1/rpy, has no ground truth, so the two settings are compared with each other.
"""

import sys
import time

import numpy as np
from speed_tools import print_row, print_table_header, teach_classes
from workload import RATE_HZ

from fewshot3d_core import NONE, FewShot3D, Stream, StreamSettings, configure_process
from fewshot3d_core.datasets.recording import open_recording
from fewshot3d_core.simulation.demo_scene import render_demo

FRAME_COUNT = 40


def compute_mask_iou(first: np.ndarray, second: np.ndarray) -> float:
    return float((first & second).sum() / (first | second).sum())


def compare_on_recording(directory: str) -> None:
    """The object at the center of the middle frame is taught."""
    recording, model = open_recording(directory), FewShot3D.load(device="cpu")
    model.add_support("object", recording[len(recording) // 2].frame)
    model.configure_class("object", match="category")
    streams = Stream(model, StreamSettings(key_frame_s=0)), Stream(model)
    pairs = [[stream(stamped.frame, stamped.stamp_s) for stream in streams] for stamped in recording]
    masks = np.array([[result.labels != NONE for result in pair] for pair in pairs]).swapaxes(0, 1)
    box_counts = np.sum([[len(result.detections) for result in pair] for pair in pairs], 0).tolist()
    print_table_header("Frames", "IoU of the labels with and without key frames, %", "Boxes without", "Boxes with")
    print_row(len(recording), 100 * compute_mask_iou(*masks), *box_counts)


def compare_on_demo_scene() -> None:
    model = FewShot3D.load(device="cpu")
    teach_classes(model, 3)
    for name in model.class_names.values():
        model.configure_class(name, match="category")
    print_table_header("Camera", "`key_frame_s`", "mIoU, %", "Objects with a box, %", "Mean frame, ms")
    for title, phase_step in (("0.45 m/s", 1 / 180), ("1.35 m/s", 1 / 60)):
        views = [render_demo(phase_step * (index - FRAME_COUNT / 2)) for index in range(FRAME_COUNT)]
        for key_frame_s in (0.0, StreamSettings().key_frame_s):
            stream, start_s = Stream(model, StreamSettings(key_frame_s=key_frame_s)), time.perf_counter()
            results = [stream(view.frame, index / RATE_HZ) for index, view in enumerate(views)]
            frame_ms, ious, is_detected = 1000 * (time.perf_counter() - start_s) / FRAME_COUNT, [], []
            for view, result in zip(views, results, strict=True):
                for label, name in model.class_names.items():
                    ious.append(compute_mask_iou(result.labels == label, view.mask(name)))
                    center = view.box(name).center
                    is_detected.append(any(d.name == name and d.box.contains(center) for d in result.detections))
            print_row(title, key_frame_s, 100 * np.mean(ious), 100 * np.mean(is_detected), frame_ms)


if __name__ == "__main__":
    configure_process()
    compare_on_demo_scene()
    for directory in sys.argv[1:]:
        compare_on_recording(directory)
