"""What a command prints: tables for people, or one JSON document. Users' text is never markup."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.table import Table

from archive_pipeline.cli.progress import progress_on
from archive_pipeline.operations.observer import Observer

_WIDTH_IN_A_PIPE = 200


def _console(*, stderr: bool) -> Console:
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _WIDTH_IN_A_PIPE
    return console


class Output:
    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        self._console = _console(stderr=as_json)
        self._errors = _console(stderr=True)

    def say(self, text: str, style: str | None = None) -> None:
        self._console.print(text, style=style, soft_wrap=True)

    def complain(self, text: str) -> None:
        self._errors.print(text, style="red", soft_wrap=True)

    def notes(self, notes: Iterable[str]) -> None:
        for note in notes:
            self.say(f"Note: {note}")

    def table(self, title: str | None, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """A header that starts with `>` is aligned to the right. Whole numbers get their separators."""
        table = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False)
        for header in headers:
            numeric = header.startswith(">")
            table.add_column(header.lstrip(">"), justify="right" if numeric else "left", overflow="fold")
        for row in rows:
            table.add_row(*(f"{cell:,}" if type(cell) is int else str(cell) for cell in row))
        self._console.print(table)

    def document(self, content: object) -> None:
        """Printed with --json only."""
        if self.as_json:
            print(json.dumps(content, default=str, ensure_ascii=False, indent=2))

    @contextmanager
    def progress(self, description: str) -> Iterator[Observer]:
        with progress_on(self._errors, description) as observer:
            yield observer
