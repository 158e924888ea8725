"""`fewshot3d bank check`: leave-one-out validation of a bank."""

from collections import Counter
from contextlib import closing
from typing import Any

import numpy as np

from fewshot3d_core.cli import reports
from fewshot3d_core.cli.banks import filter_supports, open_bank
from fewshot3d_core.cli.options import BankPath, Classes, Device, Json, Preset, Quality, Threads
from fewshot3d_core.progress import progress_bar
from fewshot3d_core.result import NONE, Result

_MIN_COVERAGE = 0.25
"""The fraction of an example's points that a detection must contain to match it."""


def check_bank(
    classes: Classes = None,
    bank: BankPath = None,
    preset: Preset = "default",
    device: Device = "auto",
    threads: Threads = 0,
    quality: Quality = 1,
    as_json: Json = False,
) -> None:
    """Leave out each example in turn, and report the class that the other examples predict for it."""
    with closing(open_bank(bank)) as source:
        supports = filter_supports(source.list_supports(), classes)

        from fewshot3d_core.model import FewShot3D

        predictions: dict[str, dict[str, str | None]] = {s.class_name: {} for s in supports if s.class_name}
        model = FewShot3D.load(preset, source.path, device, threads=threads, quality=quality)
        with closing(model), progress_bar("Checking", len(supports)) as advance:
            for support in supports:
                if (example := source.read_example(support.id)) and not support.negative:
                    result = model.leave_out(support.id)
                    predictions[support.class_name][support.id] = find_predicted_class(result, example[1])
                advance("")
    summaries = [summarize_class(name, by_id) for name, by_id in predictions.items()]
    rows = [[s["class_name"], len(s["taken_for"]), s["recognised"], s["advice"] or "fine"] for s in summaries]
    table = reports.format_table(["class", "examples", "recognised", "advice"], rows)
    reports.print_report(as_json, summaries, *(table if rows else ["The bank has no class"]))


def find_predicted_class(result: Result, mask: np.ndarray) -> str | None:
    """Return the class of the detection that contains most of `mask`, or None if it contains under _MIN_COVERAGE."""
    instances = result.instances[mask]
    point_counts = np.bincount(instances[instances != NONE], minlength=1)
    if point_counts.max() < _MIN_COVERAGE * max(len(instances), 1):
        return None
    return result.detections[point_counts.argmax()].name


def summarize_class(name: str, predictions: dict[str, str | None]) -> dict[str, Any]:
    """Return the JSON summary of class `name`, given the predicted class of each of its support ids."""
    confusions = Counter(predicted for predicted in predictions.values() if predicted not in (name, None))
    missed_ids = [support_id for support_id, predicted in predictions.items() if predicted is None]
    advice = [f'{count} taken for "{other}": teach more of both' for other, count in confusions.most_common()]
    if not predictions:
        advice.append("it has only negatives: add an example")
    elif len(predictions) == 1:
        advice.append("add a second example, from another side")
    elif missed_ids:
        advice.append(f"add an example like {', '.join(missed_ids)}")
    correct_count = sum(predicted == name for predicted in predictions.values())
    return {"class_name": name, "recognised": correct_count, "taken_for": predictions, "advice": "; ".join(advice)}
