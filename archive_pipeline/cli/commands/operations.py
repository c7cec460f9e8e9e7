"""Makes a command of each declared operation."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from archive_pipeline.cli.command import command
from archive_pipeline.cli.options import Json, Properties, Reason, flags_for, given
from archive_pipeline.cli.pages import check_page_path, write_page
from archive_pipeline.execution.driver import needs_confirmation, perform, will_write
from archive_pipeline.execution.operation import AnyOperation, Effect
from archive_pipeline.journal.executions import Launch
from archive_pipeline.session.session import this_user
from archive_pipeline.settings.model import Flag, OptionField

_Html = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a page with charts.")]


def command_of(declared: type[AnyOperation]) -> Callable[..., None]:
    """Makes the function that Typer turns into the operation's command."""
    options = declared.options_model.declared()
    if needs_confirmation(declared):
        # Leaving out --yes is such a command's dry run.
        yes = OptionField("yes", declared.yes_help, bool, flag=Flag("--yes"))
        options = [yes, *(each for each in options if each.name != "dry_run")]
    unused = ["html"] * (not declared.has_page) + ["reason"] * (declared.effect is Effect.READS)

    @flags_for(options, without=unused)
    def run(
        html: _Html = None,
        reason: Reason = None,
        properties: Properties = None,
        as_json: Json = False,
        **flags: Any,
    ) -> None:
        with command(properties, as_json) as (session, output):
            confirmed, launch = bool(flags.pop("yes", False)), Launch(this_user(), reason=reason)
            if html is not None:
                check_page_path(html, session.settings.path, f"{declared.name}.html")
            writes = will_write(declared, confirmed=confirmed, dry_run=bool(flags.get("dry_run")))
            with output.progress(declared.activity if writes else declared.preview_activity) as observer:
                outcome = perform(declared, session, given(flags), launch, observer, confirmed=confirmed)
            output.show(outcome)
            if html is not None and (page := outcome.page()):
                write_page(output, html, page)
            output.finish(outcome)

    run.__name__, run.__doc__ = str(declared.name), declared.__doc__
    return run
