"""The `archive-pipeline` command."""

from importlib import import_module
from pkgutil import iter_modules

import typer

from archive_pipeline.cli import commands

app = typer.Typer(
    help="Moves obsolete Universe MDM revisions to an archive while the platform keeps running.",
    no_args_is_help=True,
    add_completion=False,
    # Typer's own tracebacks can show local variables, and so passwords.
    pretty_exceptions_enable=False,
)
for module in iter_modules(commands.__path__):
    command = getattr(import_module(f"{commands.__name__}.{module.name}"), module.name)
    if isinstance(command, typer.Typer):
        app.add_typer(command, name=module.name)
    else:
        app.command()(command)


def main() -> None:
    app()
