"""A result table: one experiment for each combination of its rows and columns."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic import Field, ValidationError

from fewshot3d_core.settings import Settings
from fewshot3d_core.training.config_loader import (
    ConfigTree,
    apply_changes,
    apply_overrides,
    get_variables,
    read_config,
    resolve_variables,
)
from fewshot3d_core.training.experiment import Experiment

Axes = dict[str, dict[str, dict[str, Any] | None] | None]
"""For each axis, such as `method`, its labels and the changes that each makes. Null removes an axis or a label."""
Labels = tuple[str, ...]


class TableLayout(Settings):
    rows: Axes = Field(default_factory=dict)
    columns: Axes = Field(default_factory=dict)
    mean: bool = False
    """Add the mean over the last axis of the columns."""
    figures: tuple[str, ...] = ()
    """The names of the metrics to show; empty for all."""


@dataclass(frozen=True)
class Cell:
    row: Labels
    column: Labels
    experiment: Experiment

    @property
    def name(self) -> str:
        return ", ".join(self.row + self.column)


@dataclass(frozen=True)
class Table:
    """The experiments of one file. A file without `table` has a single cell."""

    layout: TableLayout
    cells: list[Cell]

    @classmethod
    def read(cls, path: Path, overrides: list[str], only: list[str]) -> "Table":
        """Read and validate every cell. `only` restricts an axis to the named labels; `overrides` are applied last."""
        base_tree = read_config(path)
        tree = apply_overrides(base_tree, overrides)
        if unknown := set(get_variables(tree)) - set(get_variables(base_tree)):
            raise ValueError(f"{path} has no variable {min(unknown)}; it has: {', '.join(get_variables(base_tree))}")
        try:
            layout = TableLayout.model_validate(tree.get("table") or {})
            rows, columns = _filter_axes(layout.rows, only), _filter_axes(layout.columns, only)
            known = [
                label for axis in _filter_axes(layout.rows, []) + _filter_axes(layout.columns, []) for label in axis
            ]
            if unknown := set(only) - set(known):
                raise ValueError(f"{path} has no row or column {min(unknown)!r}; it has {known}")
            cells = []
            for row, column in product(product(*rows), product(*columns)):
                tree = base_tree
                for axis, label in zip(rows + columns, row + column, strict=True):
                    tree = apply_changes(tree, axis[label])
                tree = apply_overrides(tree, overrides)
                tree.pop("table", None)
                cells.append(Cell(row, column, Experiment.model_validate(resolve_variables(tree))))
        except ValidationError as error:
            messages = (f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}" for detail in error.errors())
            raise ValueError(f"{path}: {'; '.join(messages)}") from None
        return cls(layout, cells)

    def to_markdown(self, results: list[dict[str, float]]) -> str:
        """Format each cell's metrics in percent, as a Markdown table."""
        rows: dict[Labels, dict[tuple[Labels, str], float]] = {}
        for cell, metrics in zip(self.cells, results, strict=True):
            if missing := [name for name in self.layout.figures if name not in metrics]:
                raise ValueError(f"table.figures names {missing}, but the evaluation gives {list(metrics)}")
            selected = {(cell.column, name): metrics[name] for name in self.layout.figures or metrics}
            rows.setdefault(cell.row, {}).update(selected)
        if self.layout.mean:
            rows = {row: _insert_means(values) for row, values in rows.items()}
        columns = list(dict.fromkeys(column for values in rows.values() for column in values))
        names = list(dict.fromkeys(name for _, name in columns))
        shows_names = len(names) > 1 or not self.cells[0].column
        lines = [
            [
                "" if shows_names else names[0],
                *(" ".join((*labels, name) if shows_names else labels) for labels, name in columns),
            ]
        ]
        for row, values in rows.items():
            lines.append([", ".join(row), *(f"{100 * values[c]:.2f}" if c in values else "" for c in columns)])
        widths = [max(3, *map(len, texts)) for texts in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _filter_axes(axes: Axes, only: list[str]) -> list[dict[str, ConfigTree]]:
    """Drop null axes and labels, and restrict each axis that has a label in `only` to those labels."""
    enabled = [
        {label: change for label, change in (axis or {}).items() if change is not None} for axis in axes.values()
    ]
    return [{label: change for label, change in axis.items() if label in only} or axis for axis in enabled if axis]


def _insert_means(values: dict[tuple[Labels, str], float]) -> dict[tuple[Labels, str], float]:
    """After each group of columns that differ only in their last label, insert the mean of each shared metric."""
    result = {}
    for group in dict.fromkeys(labels[:-1] for labels, _ in values):
        members = {(labels, name): value for (labels, name), value in values.items() if labels[:-1] == group}
        result.update(members)
        columns = {labels for labels, _ in members}
        for name in dict.fromkeys(name for _, name in members):
            if len(columns) > 1 and all((labels, name) in members for labels in columns):
                result[(*group, "mean"), name] = fmean(members[labels, name] for labels in columns)
    return result
