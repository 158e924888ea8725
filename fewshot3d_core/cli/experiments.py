"""`fewshot3d train`, and `fewshot3d eval` on an experiment file."""

import json
import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from fewshot3d_core.training.table import Table
    from fewshot3d_core.training.trainer import Trainer

Overrides = Annotated[
    list[str] | None,
    typer.Argument(help="Overrides of an experiment file, such as variables.root=/data/s3dis.", show_default=False),
]
Only = Annotated[list[str] | None, typer.Option(help="Run only this row or column of an experiment; may be repeated.")]
Report = Annotated[Path | None, typer.Option(help="Also write an experiment's metrics to this JSON file.")]


def train_experiment(
    config: Annotated[Path, typer.Argument(help="An experiment file.", show_default=False)],
    overrides: Overrides = None,
    only: Only = None,
    export: Annotated[Path | None, typer.Option(help="Also write the final checkpoint to this file.")] = None,
    report: Report = None,
) -> None:
    """Train an experiment, resuming from its last checkpoint, and then evaluate it."""
    from fewshot3d_core.training.table import Table
    from fewshot3d_core.training.trainer import Trainer

    table = Table.read(config, overrides or [], only or [])
    if export is not None and len(table.cells) > 1:
        raise ValueError(f"--export writes one checkpoint, but {config} has {len(table.cells)} cells; use --only")
    trainer = Trainer(table.cells[0].experiment.trainer)
    for cell in table.cells:
        network = cell.experiment.network(trainer)
        if export is not None and trainer.fabric.is_global_zero:
            network.save(export)
    if trainer.fabric.is_global_zero and all(cell.experiment.evaluation for cell in table.cells):
        _print_results(table, trainer, report)


def evaluate_experiment(
    config: Path, overrides: list[str], only: list[str], weights: str | None, untrained: bool, report: Path | None
) -> None:
    """Evaluate a trained experiment, and print its table in percent."""
    from fewshot3d_core.training.table import Table
    from fewshot3d_core.training.trainer import Trainer

    if weights and untrained:
        raise ValueError("--weights and --untrained are mutually exclusive")
    weight_overrides = ["phases=null", f"weights={weights or 'null'}"] if weights or untrained else []
    table = Table.read(config, [*overrides, *weight_overrides], only)
    trainer = Trainer(table.cells[0].experiment.trainer)
    if trainer.fabric.is_global_zero:
        _print_results(table, trainer, report)


def _print_results(table: "Table", trainer: "Trainer", report: Path | None) -> None:
    import torch

    from fewshot3d_core.files import write_atomically
    from fewshot3d_core.progress import console

    results = []
    for cell in table.cells:
        if cell.experiment.evaluation is None:
            raise ValueError("this experiment has no evaluation")
        network = cell.experiment.network().to(trainer.fabric.device)
        torch.manual_seed(cell.experiment.seed)
        with torch.no_grad():
            results.append(cell.experiment.evaluation.measure(network))
        if len(table.cells) > 1:
            name, value = next(iter(results[-1].items()))
            console.print(f"{cell.name}: {name} {100 * value:.2f}")
    if report is not None:
        serialized = [{name: None if math.isnan(value) else value for name, value in row.items()} for row in results]
        cells = [{"row": c.row, "column": c.column, "figures": r} for c, r in zip(table.cells, serialized, strict=True)]
        write_atomically(report, json.dumps(cells, indent=1).encode())
    typer.echo(table.to_markdown(results))
