"""The commands of `archive-pipeline`, and how their flags are read."""

import re
from collections.abc import Callable
from importlib.metadata import version
from itertools import pairwise
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

from archive_pipeline.cli.commands import demo, deployment, history, holds, monitoring, pausing, run, serve
from archive_pipeline.cli.commands.operations import command_of
from archive_pipeline.cli.output import Output
from archive_pipeline.execution.registry import operations

_FLAG = re.compile(r"--[a-z][a-z-]*(=.*)?")


class StrictCommand(TyperCommand):
    """Reads a command's flags more strictly than Typer does."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Parses the flags. With --json, a mistake in them gets its document, as any other refusal does."""
        output = Output(as_json="--json" in args)
        try:
            self._refuse_missing_values(ctx, args)
            return super().parse_args(ctx, args)
        except typer.TyperException as mistake:
            output.document({"status": "REFUSED", "message": mistake.format_message()})
            raise

    def _refuse_missing_values(self, ctx: Any, args: list[str]) -> None:
        """Refuses a flag in place of a value. With $WHY unset, `--reason $WHY --dry-run` would be real."""
        options = [each for each in self.params if isinstance(each, TyperOption) and not each.is_flag]
        for flag, value in pairwise(args):
            if _FLAG.fullmatch(value) and any(flag in option.opts for option in options):
                ctx.fail(f"{flag} needs a value, but the flag {value} comes next.")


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
    deployment.init,
    deployment.check,
    run.run,
    monitoring.status,
    monitoring.report,
    pausing.pause,
    pausing.resume,
    history.history,
    serve.serve,
    *map(command_of, operations().values()),
)
app.add_typer(_group(holds.HOLD_DESCRIPTION, holds.add, holds.remove, holds.list_), name="hold")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"archive-pipeline {version('archive-pipeline')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass
