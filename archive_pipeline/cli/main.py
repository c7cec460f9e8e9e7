"""The `archive-pipeline` command."""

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

app = typer.Typer(
    help="Moves obsolete Universe MDM revisions to an archive while the platform keeps running.",
    no_args_is_help=True,
    add_completion=False,
    # Typer's own tracebacks can show local variables, and so passwords.
    pretty_exceptions_enable=False,
)
app.command()(demo.demo)
app.command()(init.init)
app.command()(check.check)
app.command()(forecast.forecast)
app.command()(run.run)
app.command()(status.status)
app.command()(verify.verify)
app.command()(compact.compact)
app.command()(history.history)
app.command()(restore.restore)
app.command()(purge.purge)
app.command()(adopt.adopt)
app.add_typer(hold.hold, name="hold")


def main() -> None:
    app()
