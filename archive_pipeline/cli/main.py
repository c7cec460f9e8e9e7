"""The `archive-pipeline` command."""

import gc
import io
import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated

import typer

from archive_pipeline.cli.commands import (
    adopt,
    check,
    compact,
    demo,
    forecast,
    history,
    hold,
    init,
    purge,
    restore,
    run,
    status,
    verify,
)
from archive_pipeline.cli.parsing import StrictCommand


def _group(description: str, *commands: Callable[..., None]) -> typer.Typer:
    group = typer.Typer(
        help=description,
        no_args_is_help=True,
        add_completion=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
        # Rich's panels cut long flags short at 80 columns.
        rich_markup_mode=None,
        # Typer's own tracebacks can show local variables, and so passwords.
        pretty_exceptions_enable=False,
    )
    for command in commands:
        group.command(command.__name__.rstrip("_"), cls=StrictCommand)(command)
    return group


app = _group(
    "Moves obsolete Universe MDM revisions to an archive while the platform keeps running.",
    demo.demo,
    init.init,
    check.check,
    forecast.forecast,
    run.run,
    status.status,
    verify.verify,
    compact.compact,
    history.history,
    restore.restore,
    purge.purge,
    adopt.adopt,
)
app.add_typer(_group(hold.DESCRIPTION, hold.add, hold.remove, hold.list_), name="hold")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"archive-pipeline {version('archive-pipeline')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


def main() -> None:
    # A locale such as KOI8-R lacks some of our characters, and another some of the users'.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    # Dagster's import makes a great many objects that never die. By default the collector walks them
    # again and again, and once more at exit.
    gc.set_threshold(200_000)
    try:
        app()
    finally:
        gc.freeze()
