"""Progress with an ETA: a bar on a terminal, and a line now and then in a log."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from archive_pipeline.operations.reporting.observer import LoggingObserver, Observer

# Leaves the longest activity its room in 80 columns, so the bar doesn't jump.
_BAR_WIDTH = 20


class _Bar(Observer):
    def __init__(self, bar: Progress, description: str) -> None:
        self._bar = bar
        self._task = bar.add_task(description, total=1, activity="")

    def progress(self, fraction: float, activity: str) -> None:
        self._bar.update(self._task, completed=fraction, activity=activity)

    def notice(self, text: str) -> None:
        self._bar.console.print(text, soft_wrap=True)


@contextmanager
def progress_on(console: Console, description: str) -> Iterator[Observer]:
    if not console.is_terminal:
        yield LoggingObserver(lambda line: console.print(line, soft_wrap=True))
        return
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(_BAR_WIDTH),
        TaskProgressColumn(),
        TextColumn("ETA"),
        TimeRemainingColumn(),
        TextColumn("{task.fields[activity]}", markup=False),
    )
    with Progress(*columns, console=console, transient=True, refresh_per_second=4) as bar:
        yield _Bar(bar, description)
