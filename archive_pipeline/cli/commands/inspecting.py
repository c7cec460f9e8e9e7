"""Looking, with no change to any revision: status, verify and history."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import asdict
from datetime import timedelta
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

import typer

from archive_pipeline.cli.command import command
from archive_pipeline.cli.options import Json, Properties, Reason, flags_for, given
from archive_pipeline.cli.output import Output
from archive_pipeline.engine.pause import current_pause
from archive_pipeline.engine.report import size
from archive_pipeline.engine.selection import parse_etalon_id
from archive_pipeline.engine.session import Session, this_user
from archive_pipeline.errors import Refusal
from archive_pipeline.journal.coverage import Periods
from archive_pipeline.journal.executions import REFUSED, ExecutionRecord, Launch, Mode
from archive_pipeline.journal.verifications import listed
from archive_pipeline.kinds import Kind
from archive_pipeline.operations import verify as verifying
from archive_pipeline.operations.history import Entry, History, read_history
from archive_pipeline.operations.history import export as export_payloads
from archive_pipeline.operations.status import (
    Overdue,
    read_assurance,
    read_executions,
    read_freshness,
    read_rounds,
)
from archive_pipeline.postgres.errors import DatabaseFailure
from archive_pipeline.settings.jobs import VERIFY_OPTIONS, Job
from archive_pipeline.settings.operations_file import find_operation
from archive_pipeline.settings.options import parameter_options
from archive_pipeline.settings.parameters import (
    LIMIT_PARAMETERS,
    RULE_PARAMETERS,
    Parameters,
    parse_parameters,
)
from archive_pipeline.timeline import Verdict

_EXECUTION_HEADERS = (
    "operation",
    "name",
    "mode",
    "status",
    "started",
    ">took",
    ">passes",
    ">moved",
    ">bytes",
)
_KINDS = {Kind.RECORD: "records", Kind.RELATION: "relations", Kind.CLASSIFIER: "classifications"}
_PERIODS = {None: "", Periods.SINGLE: " with one period", Periods.MULTI: " with several periods"}
_MAX_AGE = (
    "Exit with 1 if some kind, registry or classifier has had no complete pass on a shard for this long. "
    "With --operation, if that one's job is overdue."
)
_LACKING = {Job.ARCHIVE: "complete pass", Job.VERIFY: "verification without faults"}
_OPERATION = "Show only this one from operations.yaml, and judge only what it selects."

_REVISION_HEADERS = (">rev", "valid from", "valid to", "created", "by", "status", "where, and why")


def status(
    max_age_hours: Annotated[float | None, typer.Option(metavar="N", help=_MAX_AGE)] = None,
    operation: Annotated[str | None, typer.Option(metavar="NAME", help=_OPERATION)] = None,
    limit: Annotated[
        int, typer.Option(metavar="N", min=1, max=100_000, help="How many executions to show.")
    ] = 20,
    properties: Properties = None,
    as_json: Json = False,
) -> None:
    """Show the journal: operations, their state and counts, any pause, and how old the verification is."""
    with command(properties, as_json, despite_limits=True) as (session, output):
        if max_age_hours is not None and not max_age_hours >= 0:
            raise Refusal(f"--max-age-hours must be 0 or more, not {max_age_hours:g}.")
        named = None if operation is None else find_operation(session.settings.path, operation)
        job, selection = (named.job, named.parameters) if named else (Job.ARCHIVE, Parameters())
        pause = _show_pause(session, output)
        executions = read_executions(session, limit, operation)
        _show_executions(output, executions, operation)
        verification = _show_verification(session, output, selection.shards if job is Job.VERIFY else None)
        if max_age_hours is None and not as_json:
            return
        is_upkeep = job is not Job.ARCHIVE
        freshness = read_rounds(session, named) if named and is_upkeep else read_freshness(session, selection)
        overdue = [] if max_age_hours is None else freshness.overdue(max_age_hours)
        shards = sorted({shard for each in overdue for shard in each.shards})
        output.document(
            {
                **pause,
                "executions": [asdict(execution) for execution in executions],
                "last_passes": freshness.last_passes,
                "overdue_shards": shards,
                "overdue": [asdict(each) for each in overdue],
                "verification": verification,
            }
        )
        if overdue:
            lack = _LACKING.get(job, f"completed {job} by {operation}")
            parts = [f"\n  {_described(each.kind, each)}" for each in overdue if each.kind]
            output.complain(
                f"No {lack} in {max_age_hours:g} hours on shard {_listed(shards)}."
                + "".join([" Overdue:", *parts] if parts else [])
            )
            if freshness.store_problem:
                output.complain(
                    f"The store may not have all of that, but we can't ask it: {freshness.store_problem}"
                )
            raise typer.Exit(1)


def _show_pause(session: Session, output: Output) -> dict[str, object]:
    """Returns its part of the document. The journal is still worth reading while the live store is down."""
    try:
        pause = current_pause(session)
    except DatabaseFailure as error:
        output.notes([f"We can't see whether there is a pause: {error}"])
        return {"paused": None, "pause": None}
    if pause:
        output.say(f"All operations are {pause}", style="bold yellow")
    return {"paused": pause is not None, "pause": pause and pause.as_json()}


def _show_verification(session: Session, output: Output, shards: Collection[int] | None) -> object:
    """Returns its part of the document."""
    try:
        found = read_assurance(session, shards)
    except Refusal as refusal:
        output.notes([f"We can't see what is verified: {str(refusal).splitlines()[0]}"])
        return None
    of_all = f"of the archive's {len(found.standings)} partitions"
    if faulty := found.faulty:
        output.say(f"Verify found faults in {len(faulty)} {of_all}: {listed(faulty)}.", style="bold red")
    if never := found.never_verified:
        output.say(f"Never verified: {len(never)} {of_all}.")
    if found.oldest:
        oldest, moment = found.oldest
        age = timedelta(seconds=round((found.now - moment).total_seconds()))
        output.say(
            f"The oldest verification {'of the others' if faulty or never else of_all} is {age} old: "
            f"{oldest}, at {moment.astimezone():%Y-%m-%d %H:%M}."
        )
    if large := found.too_large:
        output.say(
            f"All of a verification's time was not enough for {listed(large)} alone. "
            "Verify with a longer max_minutes or window.",
            style="bold yellow",
        )
    return found.as_json()


def _show_executions(output: Output, executions: list[ExecutionRecord], operation: str | None) -> None:
    output.table("", _EXECUTION_HEADERS, map(_execution_row, executions))
    if not executions and operation:
        output.say(f"The journal has no execution of {operation}.")
    elif not executions:
        output.say("The journal is empty: no operation has run yet.")
    for execution in executions:
        if execution.exit_message:
            output.say(f"{execution.operation_id}: {execution.exit_message}")


def _execution_row(execution: ExecutionRecord) -> tuple[object, ...]:
    took = (execution.end_time or execution.last_updated) - execution.start_time
    return (
        execution.operation_id,
        execution.operation_name or "",
        f"{execution.mode} (delete for good)" if execution.mode == Mode.TRUNCATE else execution.mode,
        REFUSED if execution.exit_code == REFUSED else execution.status,
        f"{execution.start_time.astimezone():%Y-%m-%d %H:%M}",
        timedelta(seconds=round(took.total_seconds())),
        f"{execution.passes_done}/{execution.passes}" if execution.passes else "",
        execution.moved,
        size(execution.bytes) if execution.bytes else "",
    )


def _described(kind: Kind, overdue: Overdue) -> str:
    scopes = f" of {_listed(overdue.scopes)}" if overdue.scopes else ""
    return f"{_KINDS[kind]}{scopes}{_PERIODS[overdue.periods]}: shard {_as_ranges(overdue.shards)}"


def _as_ranges(shards: Iterable[int]) -> str:
    """As --shards takes them."""
    runs = [
        [shard for _, shard in run] for _, run in groupby(enumerate(shards), lambda each: each[1] - each[0])
    ]
    return ",".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)


def _listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


@flags_for(VERIFY_OPTIONS)
def verify(reason: Reason = None, properties: Properties = None, as_json: Json = False, **flags: Any) -> None:
    """Prove that the archive is sound.

    No archived revision would answer a read, none is damaged or missing, and none is in both places.
    The partitions that have been unverified the longest go first.
    """
    with command(properties, as_json) as (session, output):
        with output.progress("Verifying") as observer:
            findings = verifying.verify(
                session, parse_parameters(given(flags)), observer, launch=Launch(this_user(), reason=reason)
            )
        output.table(*findings.table())
        output.conclude(findings.headline, findings.notes, findings.as_json(), failed=bool(findings.faults))


@flags_for(parameter_options(*RULE_PARAMETERS, *LIMIT_PARAMETERS))
def history(
    etalon_id: Annotated[
        str, typer.Argument(metavar="ETALON_ID", help="The id of a record, relation or classification.")
    ],
    export: Annotated[str | None, typer.Option(metavar="DIR", help="Write the payloads there.")] = None,
    properties: Properties = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Show an etalon's revisions, live and archived.

    Says why each live one stays, under the operation parameters given here.
    """
    with command(properties, as_json, despite_limits=True) as (session, output):
        if export == "":
            raise Refusal("--export is empty. Name a directory.")
        parameters = parse_parameters(given(flags))
        found = read_history(session, parse_etalon_id(etalon_id), parameters)
        files = []
        if export:
            with output.progress("Exporting") as observer:
                files = export_payloads(session, found, Path(export), parameters, observer)
        if not as_json:
            _show_history(output, found)
        output.notes(found.notes)
        if export:
            output.say(f"Wrote {len(files):,} files to {export}.")
        output.document(found.as_json() | {"files": files})


def _show_history(output: Output, found: History) -> None:
    live = sum(entry.place.live for entry in found.entries)
    output.say(
        f"Etalon {found.etalon_id} ({found.kind}, {found.name}): "
        f"{live:,} live and {len(found.entries) - live:,} archived revisions. Dates are in UTC."
    )
    for origin_id, entries in groupby(found.entries, lambda entry: entry.details.origin_id):
        output.table(f"Origin {origin_id}", _REVISION_HEADERS, map(_revision_row, entries))
    archived = Counter(entry.details.archive_operation_id for entry in found.entries if not entry.place.live)
    for operation_id, count in archived.items():
        output.say(f"The operation {operation_id} archived {count:,} of them.")


def _revision_row(entry: Entry) -> tuple[object, ...]:
    row = entry.details
    where = str(entry.place)
    if entry.verdict is not None:
        where += f": {entry.verdict.reason}{', so it leaves next' if entry.verdict is Verdict.LEAVES else ''}"
    dates = ((date or "").removesuffix("+00") for date in (row.valid_from, row.valid_to, row.create_date))
    status = " ".join(filter(None, [row.status, None if row.approval == "APPROVED" else row.approval]))
    return (str(row.revision), *dates, row.created_by or "", status, where)
