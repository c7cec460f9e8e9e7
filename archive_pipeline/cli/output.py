"""What a command prints: tables for people, or one JSON document. Users' text is never markup."""

import json
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import typer
from rich.console import Console

from archive_pipeline.cli.progress import progress_on
from archive_pipeline.cli.table import fitted
from archive_pipeline.operations.reporting.observer import Observer

_WIDTH_IN_A_PIPE = 200
_CONTROL_CHARACTER = re.compile(r"(?!\n)[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


class Output:
    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._console = _console(stderr=as_json)
        self._errors = _console(stderr=True)

    def say(self, text: str, style: str | None = None) -> None:
        _print(self._console, text, style)

    def complain(self, text: str) -> None:
        _print(self._errors, text, "red")

    def notes(self, notes: Iterable[str]) -> None:
        for note in notes:
            self.say(f"Note: {note}")

    def table(self, title: str, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """A header that starts with `>` is aligned to the right. With no rows, nothing is printed."""
        if not (lines := [list(map(_shown, row)) for row in rows]):
            return
        if title:
            self.say(title, style="italic")
        for table in fitted(headers, lines, self._console.width):
            self._console.print(table)
            self._console.line()

    def document(self, content: object) -> None:
        """Printed with --json only."""
        if self._as_json:
            text = json.dumps(content, default=str, ensure_ascii=False, indent=2)
            # UTF-8 whatever the locale.
            typer.echo(text.encode(errors="backslashreplace"))

    def conclude(self, headline: str, notes: Iterable[str], document: object, *, failed: bool) -> None:
        """A command's last words. After a failure it exits with status 1."""
        self.notes(notes)
        (self.complain if failed else self.say)(headline)
        self.document(document)
        if failed:
            raise typer.Exit(1)

    @contextmanager
    def progress(self, description: str) -> Iterator[Observer]:
        with progress_on(self._errors, description) as observer:
            yield observer


def _console(*, stderr: bool) -> Console:
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _WIDTH_IN_A_PIPE
    return console


def _print(console: Console, text: str, style: str | None) -> None:
    """On a terminal, lines break between words. An indented one stays whole: it may be a command to copy."""
    for line in _shown(text).split("\n"):
        if console.is_terminal and not line.startswith(" "):
            line = textwrap.fill(line, console.width, break_long_words=False, break_on_hyphens=False)
        console.print(line, style=style, soft_wrap=True)


def _shown(value: object) -> str:
    """A name or a reason must not be able to send commands to the terminal."""
    return f"{value:,}" if type(value) is int else _CONTROL_CHARACTER.sub(" ", str(value))
