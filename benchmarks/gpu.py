"""Check both branches of the default preset on a GPU against the CPU, and time them. Exits with 1 if a check fails.

    scripts/run python benchmarks/gpu.py [--device cuda:0] [--quality 2]

The CPU's image network computes in 8-bit integers, so the two agree closely and not exactly.
"""

import argparse
import sys
import warnings

import numpy as np
import torch
from speed_api import iterate_inputs
from speed_tools import measure_median_ms, print_row, print_table_header, teach_classes

from fewshot3d_core import NONE, FewShot3D, Result, configure_process
from fewshot3d_core.evaluation.overlap import compute_box_iou

MIN_LABEL_IOU, MIN_BOX_IOU, CONFIDENT_SCORE = 0.8, 0.5, 0.7


def compare_results(result: Result, reference: Result) -> tuple[float, float]:
    """The IoU of the labels, and the lowest IoU of a confident box of either with the other's best of its class."""
    is_labeled = (result.labels != NONE) | (reference.labels != NONE)
    overlaps = [
        max((compute_box_iou(one.box, other.box) for other in second.detections if other.name == one.name), default=0.0)
        for first, second in ((result, reference), (reference, result))
        for one in first.detections
        if one.score > CONFIDENT_SCORE
    ]
    is_same = (result.labels == reference.labels)[is_labeled]
    return float(np.mean(is_same)) if is_same.size else 1.0, min(overlaps, default=1.0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--quality", type=int, default=1)
    arguments = parser.parse_args()
    configure_process()
    warnings.filterwarnings("error", "frames run more slowly")
    try:
        model, cpu = (FewShot3D.load(device=name, quality=arguments.quality) for name in (arguments.device, "cpu"))
    except ValueError as error:
        parser.error(str(error))
    device_name = torch.cuda.get_device_name(model.device) if model.device.type == "cuda" else "The CPU"
    print(f"{device_name}, {model.backend}, PyTorch {torch.__version__}")
    for one in (model, cpu):
        teach_classes(one, 3)

    failures = []
    for match in ("instance", "category"):
        for one in (model, cpu):
            for name in one.class_names.values():
                one.configure_class(name, match=match)
        print_table_header(
            f"Input, 3 {match} classes", "Frame, ms", "Labels' IoU with the CPU's, %", "Lowest box IoU, %"
        )
        for title, build_frame in iterate_inputs():
            frame_ms = measure_median_ms(lambda build=build_frame: model(build()), repeats=20, warm_ups=5)
            label_iou, box_iou = compare_results(model(build_frame(), 0.1), cpu(build_frame(), 0.1))
            print_row(title, frame_ms, 100 * label_iou, 100 * box_iou)
            if label_iou < MIN_LABEL_IOU or box_iou < MIN_BOX_IOU:
                failures.append(f"{title} ({match})")
    if failures:
        sys.exit(f"The results differ from the CPU's for: {'; '.join(failures)}")


if __name__ == "__main__":
    main()
