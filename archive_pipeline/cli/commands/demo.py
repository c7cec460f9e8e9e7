"""The command `demo`, and the tables of its outcome."""

import shlex
import signal
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from archive_pipeline.cli.command import reporting_errors
from archive_pipeline.cli.options import Json, UnreadProperties
from archive_pipeline.cli.output import Output
from archive_pipeline.demo.installation import RECIPE, SERVER_SETTINGS, forget_real_deployment, install
from archive_pipeline.demo.server import EmbeddedPostgres
from archive_pipeline.errors import Refusal
from archive_pipeline.journal.executions import Status
from archive_pipeline.reports.report import size

if TYPE_CHECKING:
    from archive_pipeline.demo.story import DemoOutcome

_THINGS_TO_TRY = """
Nothing is archived yet. Things to try:
  1. Jobs > archive_revisions > Launchpad: launch with dry_run: true, then
     with registries: person. The run's page shows progress and a summary.
  2. Catalog > archive_overview: the archive's size and the latest executions.
  3. Jobs > pause > Launchpad: launch it, and then archive_revisions. Runs shows
     why that run waits. Launch the job resume, and it continues.
  4. Jobs > create_operation > Launchpad: launch with these three lines. Then
     switch on operation_orgs_schedule under Automation.
       name: orgs
       registries: org
       cron: "0 2 * * *"
  5. Catalog > record_archive > Materialize: backfill a few partitions.
  6. Jobs > show_history > Launchpad: launch with external_id: CRM-26.
  7. Catalog > archive_jobs: all jobs by purpose, and which can't be undone.
  8. In another terminal, try `forecast`, `status`, `verify`, `export tables`,
     `history --external-id CRM-26 --known-at 2024-06-01` or
     `freeze --older-than-days 0` after
     export ARCHIVE_PIPELINE_PROPERTIES={properties}

Ctrl-C stops everything and deletes the data."""

_COUNT = "{:,}".format
_VOLUMES: dict[str, tuple[str, Callable[[float], str]]] = {
    "live_revisions": ("live revisions", _COUNT),
    "archived_revisions": ("archived revisions", _COUNT),
    "live_bytes": ("live tables", size),
    "archive_bytes": ("archive in PostgreSQL", size),
    "cold_bytes": ("Parquet files", size),
    "total_bytes": ("total disk", size),
}
_READS = {"as_of_read_ms": "a get of a record", "timeline_read_ms": "a record's timeline"}
_ON_VOLUMES = """\
Sizes include all tables, their indexes and our bookkeeping, but not WAL. Live
tables are measured after a rewrite, about what `compact` gives. Without it,
freed space is reused but the files don't shrink. Payloads are made up: 25
attributes in 1 kB, of which an edit changes one to three. Shorter histories
compress less. `forecast` estimates the sizes for your own store.
"""
_ON_READS = """\
Read times are medians with warm caches, for our SQL of the platform's reads,
measured in turn on the store and on an untouched copy. A get visits every
revision to find the last update, and each edit loads the timeline.
"""
_ON_THE_PAST = """\
The compared reads are those of today's data, on every date of validity.
The platform's reads of a past state (lastUpdate, operationId) change outside
the last data.keep.days days, 30 by default. `history --known-at` shows a past
state, with the archive included.
"""


def demo(
    ui: Annotated[
        bool,
        typer.Option(
            "--ui", help="Keep running with Dagster's UI and the history pages, and archive nothing."
        ),
    ] = False,
    port: Annotated[
        int | None, typer.Option(metavar="NUMBER", min=1, max=65535, help="The UI's port on loopback.")
    ] = None,
    _: UnreadProperties = None,
    as_json: Json = False,
) -> None:
    """Try it on a made-up store, with no set-up.

    Starts an embedded PostgreSQL, fills it, archives, freezes, and shows before and after.
    It reads none of your settings.
    """
    with reporting_errors(as_json) as output:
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
                properties = installation.properties
                serve(properties, server, partial(_invite, output, properties), port)
            else:
                from archive_pipeline.demo.story import archive_and_compare

                with output.progress("Demo") as observer:
                    outcome = archive_and_compare(installation, observer)
                show_outcome(output, outcome)


def _invite(output: Output, properties: Path, url: str, pages: str) -> None:
    output.say(f"\nDagster's UI is at {url}", style="bold green")
    output.say(f"The history pages are at this link. Search there for CRM-26.\n  {pages}", style="bold green")
    output.say(_THINGS_TO_TRY.format(properties=shlex.quote(str(properties))))
    output.document({"status": "STARTED", "url": url, "pages_url": pages, "properties": properties})


def show_outcome(output: Output, outcome: "DemoOutcome") -> None:
    """Prints the outcome. Exits with 1 if a read changed, a revision is missing or a step is unfinished."""
    before = asdict(outcome.before) | asdict(outcome.times_before)
    after = asdict(outcome.after) | asdict(outcome.times_after)
    stages = before, asdict(outcome.archived), after
    output.table(*outcome.report.table())
    output.table(
        "",
        ("", ">before", ">archived", ">frozen", ">change"),
        (
            (label, *(shown(stage[name]) for stage in stages), _change(before[name], after[name]))
            for name, (label, shown) in _VOLUMES.items()
        ),
    )
    output.say(_ON_VOLUMES, style="dim")
    output.table(
        "",
        ("", ">before", ">after", ">change"),
        (
            (label, f"{before[name]:.2f} ms", f"{after[name]:.2f} ms", _change(before[name], after[name]))
            for name, label in _READS.items()
        ),
    )
    output.say(_ON_READS, style="dim")
    output.document(
        outcome.report.as_json()
        | {
            "status": Status.FAILED if outcome.faults else Status.COMPLETED,
            "before": before,
            "archived": asdict(outcome.archived),
            "after": after,
            "reads_compared": outcome.reads_compared,
            "etalons_compared": outcome.etalons_compared,
            "etalons_changed": outcome.etalons_changed,
            "restored_exactly": outcome.restored_exactly,
            "faults": outcome.faults,
        }
    )
    if outcome.faults:
        output.complain("\n".join(outcome.faults))
        raise typer.Exit(1)
    output.say(_ON_THE_PAST, style="dim")
    output.say(
        f"Compared {outcome.reads_compared:,} reads of {outcome.etalons_compared:,} etalons: all the same.\n"
        f"Live and frozen revisions add up to the original {outcome.before.live_revisions:,}.\n"
        f"A restore brought all {outcome.after.frozen_revisions:,} back, the same in every column.",
        style="green",
    )


def _change(before: float, after: float) -> str:
    return f"{after / before - 1:+.0%}" if before else ""
