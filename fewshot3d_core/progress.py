"""Progress bars and status messages. They are written to stderr, so that stdout holds only results."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def progress_bar(title: str, total: int, done: int = 0, shown: bool = True) -> Iterator[Callable[[str], None]]:
    """Yield a function that advances the bar by one item and sets the note beside it. `done` is the initial count."""
    columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), TextColumn("{task.fields[note]}", markup=False)
    title_column = TextColumn("{task.description}", markup=False)
    with Progress(
        title_column, *columns, console=console, transient=True, disable=not (shown and console.is_terminal)
    ) as bar:
        task_id = bar.add_task(title, total=total, completed=done, note="")
        yield lambda note: bar.update(task_id, advance=1, note=note)
