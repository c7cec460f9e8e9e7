"""What a command prints: tables for people, or one JSON document. Users' text is never markup."""

import json
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from archive_pipeline.cli import streams
from archive_pipeline.cli.table import fitted
from archive_pipeline.journal.waiting import Wait
from archive_pipeline.reports.outcome import Outcome, TextTable
from archive_pipeline.session.estimate import Estimate
from archive_pipeline.session.observer import LoggingObserver, Observer

_WIDTH_IN_A_PIPE = 200
_CONTROL_CHARACTER = re.compile(r"(?!\n)[\x00-\x1f\x7f-\x9f\ud800-\udfff]")

# With this width the longest activity fits in 80 columns, so the bar doesn't jump.
_BAR_WIDTH = 20


class Output:
    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._console = _console(stderr=as_json)
        self._errors = _console(stderr=True)

    @property
    def width(self) -> int:
        return self._console.width

    def say(self, text: str, style: str | None = None) -> None:
        _print(self._console, text, style)

    def complain(self, text: str) -> None:
        _print(self._errors, text, "red")

    def notice(self, text: str) -> None:
        _print(self._errors, text, None)

    def notes(self, notes: Iterable[str]) -> None:
        for note in notes:
            self.say(f"Note: {note}")

    def table(self, title: str, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """Prints a table, unless it has no rows. A header that starts with `>` is aligned to the right."""
        if not (lines := [list(map(_shown, row)) for row in rows]):
            return
        if title:
            self.say(title, style="italic")
        for table in fitted(headers, lines, self._console.width):
            self._console.print(table)
            self._console.line()

    def document(self, content: object) -> None:
        """Prints the JSON document, if --json was given."""
        if self._as_json:
            text = json.dumps(content, default=str, ensure_ascii=False, indent=2)
            # JSON is written as UTF-8, whatever the locale is.
            typer.echo(text.encode(errors="backslashreplace"))

    def show(self, outcome: Outcome) -> None:
        """Prints an operation's tables, notes and headline, and what to type next."""
        for table in outcome.tables():
            self.table(*table)
        self.notes(outcome.notes)
        (self.complain if outcome.failed else self.say)(outcome.headline)
        if outcome.next_step and not outcome.failed:
            self.say(outcome.next_step)

    def finish(self, outcome: Outcome) -> None:
        """Prints the JSON document of an outcome that was shown. After a failure it exits with status 1."""
        self.document(outcome.as_json())
        if streams.is_stdout_lost() and not (outcome.failed or self._as_json):
            # The headline may be the only record of what was done, such as a purge's receipt.
            self.notice(outcome.headline)
        if outcome.failed:
            raise typer.Exit(1)

    @contextmanager
    def progress(self, description: str) -> Iterator[Observer]:
        """Shows a progress bar on a terminal, and otherwise a line now and then."""
        if not self._errors.is_terminal:
            lines = LoggingObserver(lambda line: self._errors.print(line, soft_wrap=True))
            yield _TerminalObserver(lines.progress, lines.estimate, self._errors, self)
            return
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(_BAR_WIDTH),
            TaskProgressColumn(),
            TextColumn("{task.fields[ending]}", markup=False),
        )
        with Progress(*columns, console=self._errors, transient=True, refresh_per_second=4) as bar:
            ending = _BarEnding(Estimate())
            task = bar.add_task(description, total=1, ending=ending)

            def update(fraction: float, activity: str) -> None:
                ending.estimate.progress(fraction)
                ending.activity = activity
                bar.update(task, completed=fraction)

            yield _TerminalObserver(update, ending.estimate, self._errors, self, bar)


@dataclass
class _BarEnding:
    """The text after the progress bar. The bar reads it at each refresh, also while no progress comes."""

    estimate: Estimate
    activity: str = ""

    def __str__(self) -> str:
        left, wait = self.estimate.time_left, self.estimate.wait
        doing = f"waiting: {wait.cause}" if wait else self.activity
        return f"ETA {'-:--:--' if left is None else left} {doing}"


@dataclass(frozen=True)
class _TerminalObserver(Observer):
    """Shows progress and notices on stderr. What an operation announces goes where its result does."""

    show_progress: Callable[[float, str], None]
    estimate: Estimate
    errors: Console
    output: Output
    bar: Progress | None = None

    def progress(self, fraction: float, activity: str) -> None:
        self.show_progress(fraction, activity)

    def notice(self, text: str) -> None:
        self.errors.print(text, soft_wrap=True)

    def waiting(self, cause: Wait, why: str | None, seconds: float = 0) -> None:
        self.estimate.waiting(cause, why, seconds)

    def announce(self, part: TextTable | str) -> None:
        # The bar is on stderr, so it can't make room for stdout by itself.
        if self.bar:
            self.bar.stop()
        if isinstance(part, str):
            self.output.say(part)
        else:
            self.output.table(*part)
        if self.bar:
            self.bar.start()


def _console(*, stderr: bool) -> Console:
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _WIDTH_IN_A_PIPE
    return console


def _print(console: Console, text: str, style: str | None) -> None:
    """Prints text, broken between words on a terminal. An indented line may be a command, and stays whole."""
    for line in _shown(text).split("\n"):
        if console.is_terminal and not line.startswith(" "):
            line = textwrap.fill(line, console.width, break_long_words=False, break_on_hyphens=False)
        console.print(line, style=style, soft_wrap=True)


def _shown(value: object) -> str:
    """Formats a value. Control characters go, so that users' text can't send commands to the terminal."""
    return f"{value:,}" if type(value) is int else _CONTROL_CHARACTER.sub(" ", str(value))
