"""Reports what was archived, restored, frozen and erased since a date, by month and scope.

It reads the journal and no revision, and does not wait at the gate. An execution counts whole in the month in
which it began. uncounted.py adds what a killed execution did not write to the journal.
"""

from collections import Counter, defaultdict
from dataclasses import replace
from datetime import datetime
from typing import Annotated

from pydantic import Field

from archive_pipeline.journal.executions import Journal
from archive_pipeline.journal.summaries import (
    ExecutionCounts,
    known_relation_scopes,
    read_execution_counts,
    trimmed_until,
)
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.report.figures import MODES, UNKNOWN_SCOPE, Scope, WorkReport, WorkTotals
from archive_pipeline.operations.report.uncounted import uncounted
from archive_pipeline.postgres.errors import DatabaseFailure, before_any_write
from archive_pipeline.reports.phrases import Phrase, spelled_time
from archive_pipeline.session.earlier_journal import earlier_journal
from archive_pipeline.session.session import Session
from archive_pipeline.settings.model import Flag, Options, parsed_by
from archive_pipeline.settings.moments import parse_moment
from archive_pipeline.store.scopes import scope_of

# These modes don't change the number of archived revisions, so `uncounted` can't find their lost counts.
_NO_TRACE = ("truncate", "freeze", "compact")


class ReportOptions(Options):
    since: Annotated[datetime, parsed_by(parse_moment), Flag(metavar="DATE")] = Field(
        description="The first day, like 2026-01-01 or 01.01.2026. Months use its time zone, or else the "
        "host's."
    )


def report(session: Session, options: ReportOptions) -> WorkReport:
    """Returns the report from the given day until now."""
    since, journal = options.since, session.archive.journal
    with before_any_write():
        session.refuse_a_foreign_journal()
        found = WorkReport(since, journal.clock.now().astimezone(since.tzinfo))
        if since > found.until:
            found.notes.append(Phrase("{time} is in the future.", time=spelled_time(since)))
        everything, trimmed, missed, types = [], None, Counter[int](), {}
        if journal.exists():
            everything, trimmed = read_execution_counts(journal, MODES), trimmed_until(journal)
            missed = uncounted(session.archive, everything, is_whole=trimmed is None)
            types = known_relation_scopes(journal)
    try:
        if earlier := earlier_journal(session):
            everything += _only_in(earlier, everything)
            types = known_relation_scopes(earlier) | types
    except DatabaseFailure as error:
        found.notes.append(
            Phrase("Runs with truncate from before the archive existed may be missing: {error}", error=error)
        )
    # A relation type whose registry was unknown is journalled as unresolved. We may know the registry now.
    registries = {scope_of(Kind.RELATION, name, {}): registry for name, registry in types.items()}
    chosen = [each for each in everything if each.start_time >= since]
    for work in chosen:
        month = f"{work.start_time.astimezone(since.tzinfo):%Y-%m}"
        for scope, figures in _by_scope(work, missed[work.execution_id], registries).items():
            found.add(month, scope, figures)
    found.notes += _notes(chosen, sum(missed[each.execution_id] for each in chosen), since, trimmed)
    return found


def _only_in(earlier: Journal, known: list[ExecutionCounts]) -> list[ExecutionCounts]:
    """Returns the earlier journal's executions that `known` lacks. Their ids are negated, to stay unique."""
    keys = {(each.execution_id, each.start_time) for each in known}
    return [
        replace(each, execution_id=-each.execution_id)
        for each in read_execution_counts(earlier, MODES)
        if (each.execution_id, each.start_time) not in keys
    ]


def _by_scope(
    work: ExecutionCounts, missed: int, registries: dict[str, str]
) -> dict[Scope | None, WorkTotals]:
    """Splits an execution's totals by scope. A compaction's key is None, as all scopes share its tables."""
    if work.mode == "compact":
        return {None: WorkTotals(disk_returned_bytes=work.bytes)}
    found: dict[Scope | None, WorkTotals] = defaultdict(WorkTotals)
    for kind, name, revisions, size in work.scopes:
        scope = Scope(kind, registries.get(name, name) if kind is Kind.RELATION else name)
        found[scope] += WorkTotals.of(work.mode, revisions, size)
    revisions = work.moved + missed - sum(each.revisions for each in work.scopes)
    if revisions > 0:
        size = work.bytes - sum(each.bytes for each in work.scopes)
        found[UNKNOWN_SCOPE] = WorkTotals.of(work.mode, revisions, size)
    return found


def _notes(
    chosen: list[ExecutionCounts], missed: int, since: datetime, trimmed: datetime | None
) -> list[str]:
    """Returns the notes that say where the figures may be incomplete."""
    notes: list[str] = []
    if old := sum(each.moved for each in chosen if not each.scopes):
        notes.append(
            Phrase(
                "{count:,} revisions have an unknown scope, because an earlier release journalled them.",
                count=old,
            )
        )
    if missed:
        notes.append(
            Phrase(
                "{count:,} revisions were moved after their execution's last entry in the journal, as before "
                "a kill. We found their number from the archive's counts. Their scope and size are unknown.",
                count=missed,
            )
        )
    if unsure := [each for each in chosen if each.mode in _NO_TRACE and each.status in ("STARTED", "FAILED")]:
        notes.append(
            Phrase(
                "These executions have not ended, or have failed, so their last seconds of work may be "
                "missing: {executions}.",
                executions=", ".join(f"{each.operation_id} ({each.mode})" for each in unsure),
            )
        )
    if trimmed and trimmed > since:
        minute = trimmed.astimezone(since.tzinfo).replace(second=0, microsecond=0)
        notes.append(
            Phrase(
                "The journal has no execution from before {time}. Earlier ones seem to have been deleted, "
                "and their work is not in this report.",
                time=spelled_time(minute),
            )
        )
    return notes
