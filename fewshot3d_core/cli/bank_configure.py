"""`fewshot3d bank configure`: the per-class settings that a bank stores."""

from contextlib import closing
from dataclasses import asdict
from types import EllipsisType
from typing import Annotated, cast

import typer

from fewshot3d_core.cli import reports
from fewshot3d_core.cli.banks import open_bank
from fewshot3d_core.cli.options import BankPath, Json
from fewshot3d_core.methods.class_settings import MatchMode


def configure_class(
    name: Annotated[str, typer.Argument(metavar="CLASS")],
    match: Annotated[
        str | None, typer.Option(metavar="auto|instance|category", help="Match this object, or its category.")
    ] = None,
    min_score: Annotated[
        str | None, typer.Option(metavar="X|default", help="The class's score threshold, from 0 to 1.")
    ] = None,
    bank: BankPath = None,
    as_json: Json = False,
) -> None:
    """Store the given settings of a class, and print all its settings."""
    threshold = _parse_min_score(min_score)
    with closing(open_bank(bank)) as target:
        name = target.resolve_class_name(name)
        if match is None and min_score is None:
            settings = target.list_class_settings()[name]
        else:
            settings = target.configure_class(name, match=cast(MatchMode | None, match), min_score=threshold)
    text = f'"{name}": match {settings.match}, min_score {format_min_score(settings.min_score)}'
    reports.print_report(as_json, {"class_name": name, **asdict(settings)}, text)


def format_min_score(min_score: float | None) -> str:
    return "default" if min_score is None else f"{min_score:g}"


def _parse_min_score(text: str | None) -> float | EllipsisType | None:
    """Return the `min_score` argument of `configure_class`: Ellipsis keeps the stored value, and None clears it."""
    if text is None:
        return ...
    try:
        return None if text == "default" else float(text)
    except ValueError:
        raise ValueError(f"--min-score must be a number from 0 to 1 or 'default', not {text!r}") from None
