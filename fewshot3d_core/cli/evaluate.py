"""`fewshot3d eval`, on a frame folder or an experiment file."""

from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from fewshot3d_core.cli import reports
from fewshot3d_core.cli.banks import require_bank_path
from fewshot3d_core.cli.experiments import Only, Overrides, Report, evaluate_experiment
from fewshot3d_core.cli.options import Device, Force, Json, Preset, Quality, Threads
from fewshot3d_core.evaluation.settings import EvaluatorSettings, InputKind

_EXPERIMENT_PARAMETERS = ("overrides", "only", "weights", "untrained", "report")


def evaluate_model(
    context: typer.Context,
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="A frame folder, or an experiment's YAML file.")],
    overrides: Overrides = None,
    task: Annotated[str | None, typer.Option(help="The episodes' task; required if there are several.")] = None,
    shots: Annotated[int | None, typer.Option(min=1, help="Supports per class; by default the task's most.")] = None,
    draws: Annotated[int | None, typer.Option(min=1, help="Run only the first N episodes.")] = None,
    bank: Annotated[Path | None, typer.Option(help="Evaluate this bank instead of the episodes.")] = None,
    split: Annotated[str | None, typer.Option(help="The frames for --bank; by default dev, or else all.")] = None,
    every: Annotated[int, typer.Option(min=1, help="Score every Nth query frame.")] = 1,
    input_kind: Annotated[InputKind, typer.Option("--input", help="The form of the model's input.")] = InputKind.RGBD,
    no_pose: Annotated[bool, typer.Option("--no-pose", help="Withhold the pose; boxes are not scored.")] = False,
    min_score: Annotated[float | None, typer.Option(min=0, max=1, help="For F1, precision and recall.")] = None,
    errors: Annotated[Path | None, typer.Option(help="Draw the worst errors into this .png or .jpg.")] = None,
    preset: Preset = "default",
    device: Device = "auto",
    threads: Threads = 0,
    quality: Quality = 1,
    force: Force = False,
    as_json: Json = False,
    only: Only = None,
    weights: Annotated[str | None, typer.Option(help="Evaluate an experiment with this preset or checkpoint.")] = None,
    untrained: Annotated[bool, typer.Option("--untrained", help="Evaluate an experiment with random weights.")] = False,
    report: Report = None,
) -> None:
    """Score a preset or a bank on a frame folder, or a trained experiment by its paper's protocol."""
    if not source.exists():
        raise ValueError(f"{source} does not exist; expected a frame folder or an experiment file")
    if not source.is_dir():
        directory_parameters = [name for name in context.params if name not in ("source", *_EXPERIMENT_PARAMETERS)]
        _reject_parameters(context, directory_parameters, f"needs a frame folder, and {source} is a file")
        return evaluate_experiment(source, overrides or [], only or [], weights, untrained, report)
    _reject_parameters(context, _EXPERIMENT_PARAMETERS, f"needs an experiment file, and {source} is a directory")
    if bank is None:
        _reject_parameters(context, ["split"], "needs --bank; an episode lists its own query frames")
    else:
        _reject_parameters(context, ["task", "shots", "draws"], "selects episodes, and cannot be used with --bank")
        bank = require_bank_path(bank)
    if no_pose and input_kind is InputKind.MAP:
        raise ValueError("--no-pose cannot be used with --input map, which is in the upright frame")
    reports.check_outputs([errors] if errors else [], reports.IMAGE_FORMATS, force, [source / "frames", bank])

    from fewshot3d_core.evaluation.episodes import read_annotated_index

    index = read_annotated_index(source)
    episodes, frame_names = (
        ([], index.select_frames(split)) if bank else (index.select_episodes(task, shots, draws), [])
    )
    masks = [source / support.mask for episode in index.episodes for support in episode.supports if support.mask]
    reports.check_outputs([errors] if errors else [], (), force, masks)

    from fewshot3d_core.evaluation.evaluator import Evaluator
    from fewshot3d_core.evaluation.timing import measure_reference_s
    from fewshot3d_core.model import FewShot3D

    reference_s = measure_reference_s()  # Measured first, because `threads` changes PyTorch's thread count.
    evaluator = Evaluator(source, index, EvaluatorSettings(input_kind, no_pose, every, min_score))
    load_model = partial(FewShot3D.load, preset, bank, device, threads=threads, quality=quality)
    for episode in episodes:
        with closing(load_model()) as model:
            evaluator.evaluate_episode(model, episode)
    if bank is not None:
        with closing(load_model()) as model:
            evaluator.evaluate_bank(model, frame_names)
    content = evaluator.build_report(reference_s)
    reports.print_report(as_json, content, *_format_report(content))
    if errors is not None:
        reports.write_image(errors, evaluator.error_sheet.render_image(evaluator.read_sample))


def _reject_parameters(context: typer.Context, names: Sequence[str], reason: str) -> None:
    """Raise ValueError with `reason` if any of the parameters `names` was given on the command line."""
    for parameter in context.command.params:
        origin = context.get_parameter_source(str(parameter.name))
        if parameter.name in names and context.params[parameter.name] != () and origin and origin.name != "DEFAULT":
            raise ValueError(f"{parameter.opts[0]} {reason}")


def _format_report(content: dict[str, Any]) -> list[str]:
    from fewshot3d_core.evaluation.scores import METRICS

    metrics, draws = [metric for metric in METRICS if metric in content], content["draws"]
    groups = [*content["classes"].items(), ("(all)", content)]
    groups += [(f"(draw {number})", draw) for number, draw in enumerate(draws, 1) if len(draws) > 1]
    rows = [[name, *(values.get(metric, "-") for metric in metrics)] for name, values in groups]
    timing = ", ".join(f"{key} {value}" for key, value in content.items() if key.endswith(("_ms", "_ratio")))
    table = reports.format_table(["class", *metrics], rows) if metrics else ["The taught classes have no ground truth"]
    return [*table, f"{reports.format_count(content['frame_count'], 'frame')}: {timing}"]
