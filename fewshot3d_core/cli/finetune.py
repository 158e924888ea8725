"""`fewshot3d finetune`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from fewshot3d_core.cli import reports
from fewshot3d_core.cli.banks import require_bank_path
from fewshot3d_core.cli.options import BankPath, Device, Force, Json, Threads


def finetune_checkpoint(
    output: Annotated[Path, typer.Argument(help="The .safetensors checkpoint to write; use it as a preset.")],
    bank: BankPath = None,
    preset: Annotated[str, typer.Option(help="default, or a checkpoint of the same method.")] = "default",
    steps: Annotated[int, typer.Option(min=1, help="Steps for each of the two heads: with and without color.")] = 30,
    device: Device = "auto",
    threads: Threads = 0,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Fine-tune a copy of the model's category branch on the bank's classes. The bank's examples are not modified.

    The instance branch, which finds small objects by default, is not tuned. To give a class to the category branch,
    run: fewshot3d bank configure NAME --match category
    """
    bank = require_bank_path(bank)
    reports.check_outputs([output], [".safetensors"], force, [bank, Path(preset)])

    from fewshot3d_core.model import FewShot3D
    from fewshot3d_core.progress import progress_bar
    from fewshot3d_core.training.default.finetuning import finetune_model

    with closing(FewShot3D.load(preset, bank, device, threads=threads)) as model:
        if not (names := list(model.class_names.values())):
            raise ValueError(f"{bank} holds no example of a class to train on")
        with progress_bar("Fine-tuning", 2 * steps) as advance:
            finetune_model(model, steps, advance)
        model.network.save(output)
    text = (
        f"Wrote {output}, tuned to {reports.format_count(len(names), 'class')}. Use it as --preset with this bank.\n"
        "Only the category branch is tuned: small objects use it after `bank configure NAME --match category`."
    )
    reports.print_report(as_json, {"checkpoint": str(output), "classes": names}, text)
