"""`fewshot3d bank`: inspection and modification of a support bank. Only `check` loads the model."""

from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from fewshot3d_core.bank.bank import Bank, Support
from fewshot3d_core.cli import reports
from fewshot3d_core.cli.bank_check import check_bank
from fewshot3d_core.cli.bank_configure import configure_class, format_min_score
from fewshot3d_core.cli.banks import (
    filter_supports,
    open_bank,
    require_bank_path,
    resolve_bank_path,
    resolve_class_names,
)
from fewshot3d_core.cli.options import BankPath, Classes, Force, Json
from fewshot3d_core.methods.class_settings import ClassSettings
from fewshot3d_core.progress import progress_bar

app = typer.Typer(help="List, draw, check, modify, export and import the taught examples.", no_args_is_help=True)


@app.command("list")
def list_examples(classes: Classes = None, bank: BankPath = None, as_json: Json = False) -> None:
    """List the examples, grouped by class, with each class's settings."""
    with closing(open_bank(bank)) as source:
        supports, settings = filter_supports(source.list_supports(), classes), source.list_class_settings()
    entries, rows = [], []
    for support in supports:
        class_settings = settings.get(support.class_name, ClassSettings())
        entries.append(reports.serialize_support(support) | asdict(class_settings))
        kind, size = "negative" if support.negative else "example", reports.format_meters(support.box.size)
        row = [support.class_name, support.label, support.id, kind, size, entries[-1]["added"]]
        rows.append([*row, class_settings.match, format_min_score(class_settings.min_score)])
    header = ["class", "label", "id", "kind", "size (m)", "added", "match", "min_score"]
    table = reports.format_table(header, rows)
    reports.print_report(as_json, entries, *(table if rows else ["The bank is empty"]))


@app.command("show")
def draw_examples(
    classes: Classes = None,
    output: Annotated[Path, typer.Option("--out", "-o", help="A .png or .jpg.")] = Path("bank.png"),
    bank: BankPath = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Draw the examples on a contact sheet that only its owner can read."""
    from fewshot3d_core.drawing import build_contact_sheet, draw_example

    with closing(open_bank(bank)) as source:
        reports.check_outputs([output], reports.IMAGE_FORMATS, force, [source.path])
        supports, tiles = _require_supports(source, classes), []
        with progress_bar("Drawing", len(supports)) as advance:
            for support in supports:
                if example := source.read_example(support.id):
                    caption = "NOT " * support.negative + (support.class_name or "any class")
                    image = draw_example(*example, support.box, support.label, crop=True)
                    tiles.append((image.copy(), [caption, support.id]))
                advance("")
    reports.write_image(output, build_contact_sheet(tiles))
    text = f"Drew {reports.format_count(len(tiles), 'example')} in {output}"
    reports.print_report(as_json, {"file": str(output), "ids": [support.id for support in supports]}, text)


@app.command("remove")
def remove_examples(
    name: Annotated[str | None, typer.Argument(metavar="[CLASS]", help="A class, with all its examples.")] = None,
    support_id: Annotated[str | None, typer.Option("--id", help="One example.")] = None,
    bank: BankPath = None,
    as_json: Json = False,
) -> None:
    """Permanently remove a class or one example."""
    if (name is None) == (support_id is None):
        raise ValueError("pass either a class or --id")
    with closing(open_bank(bank)) as target:
        if name is not None:
            # The empty name belongs to the negatives of every class, which are removed by id.
            named_supports = [support for support in target.list_supports() if support.class_name]
            count = target.remove_class(*resolve_class_names(named_supports, [name]))
        elif not (count := target.remove_support(str(support_id))):
            raise ValueError(f"there is no example with the id {support_id!r}")
    reports.print_report(as_json, {"removed": count}, f"Removed {reports.format_count(count, 'example')}")


@app.command("rename")
def rename_class(name: str, new_name: str, bank: BankPath = None, as_json: Json = False) -> None:
    """Rename a class. It keeps its label."""
    with closing(open_bank(bank)) as target:
        new_name = target.rename_class(name, new_name)
    reports.print_report(as_json, {"class_name": new_name}, f'Renamed "{name}" to "{new_name}"')


@app.command("export")
def export_examples(
    file: Annotated[Path, typer.Argument(help="The bank file to write.")],
    classes: Classes = None,
    bank: BankPath = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Copy classes into a bank that only its owner can read. It holds each example's whole frame."""
    with closing(open_bank(bank)) as source:
        reports.check_outputs([file], (), force, [source.path])
        copied = source.export(file, _require_supports(source, classes))
    text = f"Exported {_format_support_count(copied)} to {file}"
    reports.print_report(as_json, {"file": str(file), "ids": [support.id for support in copied]}, text)


@app.command("import")
def import_examples(
    file: Annotated[Path, typer.Argument(help="An export, or any other bank.")],
    classes: Classes = None,
    bank: BankPath = None,
    as_json: Json = False,
) -> None:
    """Add the examples of FILE that the bank lacks. Classes of the same name are merged."""
    with closing(Bank(require_bank_path(file))) as source:
        supports = filter_supports(source.list_supports(), classes)
        with closing(Bank(resolve_bank_path(bank))) as target:
            copied = target.copy_from(source, supports)
    duplicate_count = len(supports) - len(copied)
    text = f"Imported {_format_support_count(copied)}"
    text += f"; the bank had {duplicate_count} already" if duplicate_count else ""
    reports.print_report(as_json, {"ids": [support.id for support in copied], "already_there": duplicate_count}, text)


app.command("configure")(configure_class)
app.command("check")(check_bank)


def _require_supports(bank: Bank, classes: list[str] | None) -> list[Support]:
    if not (supports := filter_supports(bank.list_supports(), classes)):
        raise ValueError(f"the bank {bank.path} is empty")
    return supports


def _format_support_count(supports: list[Support]) -> str:
    class_count = len({support.class_name for support in supports} - {""})
    return f"{reports.format_count(len(supports), 'example')} of {reports.format_count(class_count, 'class')}"
