import shlex
import signal
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from archive_pipeline.cli.options import Json, UnreadProperties
from archive_pipeline.cli.output import Output
from archive_pipeline.cli.session import reporting
from archive_pipeline.demo.installation import RECIPE, SERVER_SETTINGS, forget_real_deployment, install
from archive_pipeline.demo.server import EmbeddedPostgres
from archive_pipeline.errors import Refusal

_THINGS_TO_TRY = """
Nothing is archived yet. Things to try:
  1. Jobs > archive_revisions > Launchpad: launch with dry_run: true, then
     with registries: person. The run's page shows progress and a summary.
  2. Catalog > record_archive > Materialize: backfill a few partitions.
  3. Automation: switch on operation_nightly_schedule.
  4. Jobs > change_system_parameters > Launchpad: change threads.
  5. In another terminal, use `status`, `forecast` or `verify` after
     export ARCHIVE_PIPELINE_PROPERTIES={properties}

Ctrl-C stops everything and deletes the data."""


def demo(
    ui: Annotated[bool, typer.Option("--ui", help="Stay up with Dagster's UI, and archive nothing.")] = False,
    port: Annotated[
        int | None, typer.Option(metavar="NUMBER", min=1, max=65535, help="The UI's port on loopback.")
    ] = None,
    _: UnreadProperties = None,
    as_json: Json = False,
) -> None:
    """Try it on a made-up store, with no set-up.

    Starts an embedded PostgreSQL, fills it, archives, and shows before and after.
    It reads none of your settings.
    """
    with reporting(as_json) as output:
        if port is not None and not ui:
            raise Refusal("--port is the port of the UI, so it needs --ui.")
        forget_real_deployment()
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.default_int_handler)
        output.say("Starting a throwaway PostgreSQL")
        with EmbeddedPostgres(SERVER_SETTINGS) as server:
            output.say(f"Generating {RECIPE.etalons:,} each of records, relations and classifications")
            installation = install(server)
            if ui:
                from archive_pipeline.demo.ui import serve

                output.say("Starting Dagster's webserver and daemon")
                serve(
                    installation.properties, server, partial(_invite, output, installation.properties), port
                )
            else:
                from archive_pipeline.cli.before_and_after import show_outcome
                from archive_pipeline.demo.story import archive_and_compare

                with output.progress("Archiving") as observer:
                    outcome = archive_and_compare(installation, observer)
                show_outcome(output, outcome)


def _invite(output: Output, properties: Path, url: str) -> None:
    output.say(f"\nDagster's UI is at {url}", style="bold green")
    output.say(_THINGS_TO_TRY.format(properties=shlex.quote(str(properties))))
    output.document({"status": "STARTED", "url": url, "properties": properties})
