"""Which operations' revisions a restore takes: by operation id, by name and date, or by backfill."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from typing import NamedTuple

from psycopg import sql

from archive_pipeline.archive.partition import OperationRows
from archive_pipeline.errors import NOTHING_CHANGED, Refusal, nearest, refuse_any
from archive_pipeline.journal.executions import Journal, Mode
from archive_pipeline.journal.summaries import trimmed_until
from archive_pipeline.settings.moments import spelled

# The prefixes of `launched_by`. A backfill's id or a run's id follows.
_BACKFILL, _REPEAT = "backfill ", "Dagster re-execution of "
# An execution that died may have moved rows although its count is 0.
_EXECUTIONS = sql.SQL("""
    SELECT operation_id, mode, {operation_name},
           launched_by, dagster_run_id, start_time, coalesce(end_time, now()),
           moved > 0 OR (status IN ('STARTED', 'FAILED') AND exit_code <> 'REFUSED')
    FROM {schema}.batch_job_execution e
    WHERE mode IN ('archive', 'truncate')
    ORDER BY start_time, job_execution_id
""")


class _JournalRow(NamedTuple):
    operation_id: str
    mode: str
    name: str | None
    launched_by: str
    run_id: str | None
    start: datetime
    end: datetime
    may_have_moved: bool


@dataclass(frozen=True)
class Sources:
    """The selectors that name operations. Those that are given narrow one another."""

    operation_ids: tuple[str, ...] = ()
    operation: str | None = None
    since: datetime | None = None
    backfills: tuple[str, ...] = ()

    def as_json(self) -> dict[str, object]:
        ids = self.operation_ids
        given = {
            "operation_id": ids[0] if len(ids) == 1 else list(ids),
            "operation": self.operation,
            "since": self.since and spelled(self.since),
            "backfill": list(self.backfills),
        }
        return {name: value for name, value in given.items() if value}


def operation_rows(
    sources: Sources, journal: Journal, counted_ids: Collection[str]
) -> tuple[tuple[OperationRows, ...] | None, list[str]]:
    """Returns a filter for the selected operations' rows, or None if none is named, and notes for the user.

    `counted_ids` are the operation ids of which the archive has revisions.
    """
    if sources == Sources():
        return None, []
    journalled = [_JournalRow(*row) for row in journal.read(_EXECUTIONS)] if journal.exists() else []
    archiving = [each for each in journalled if each.mode == Mode.ARCHIVE]
    ids = _known_ids(sources.operation_ids, {*counted_ids, *(e.operation_id for e in archiving)}, journalled)
    if not (sources.operation or sources.backfills):
        return tuple(map(OperationRows, ids)), []

    chosen = [each for each in journalled if not ids or each.operation_id in ids]
    for of_source in _of_operation(sources, journalled), _of_backfills(sources.backfills, journalled):
        chosen = [each for each in chosen if each in of_source]
    if not chosen:
        refuse_any(["No execution matches all of these selectors, and they narrow one another."])
    archived = {each for each in chosen if each.mode == Mode.ARCHIVE}
    if not archived:
        refuse_any(["These executions ran with truncate on, so what they deleted cannot be restored."])
    first, last = (spelled(pick(each.start for each in archived).astimezone()) for pick in (min, max))
    notes = [
        f"The selection is 1 execution, which began at {first}."
        if len(archived) == 1
        else f"The selection is {len(archived):,} executions, which began from {first} to {last}."
    ]
    if truncated := sum(each.may_have_moved for each in chosen if each not in archived):
        notes.append(f"{truncated:,} more ran with truncate on, and what they deleted cannot be restored.")
    # An execution that was deleted from the journal may have had the id of a selected one.
    if trimmed := trimmed_until(journal):
        notes.append(
            f"The journal has no execution from before {spelled(trimmed.astimezone())}. What earlier ones "
            "archived is not selected."
        )
    by_id = defaultdict(list)
    for each in archiving:
        if each in archived or each.may_have_moved:
            by_id[each.operation_id].append(each)
    return tuple(rows for sharing in by_id.values() for rows in _periods(sharing, archived, trimmed)), notes


def _known_ids(texts: Sequence[str], known: set[str], journalled: Sequence[_JournalRow]) -> list[str]:
    """Returns the ids, and refuses unknown ones. A text is split at its commas unless it is an id itself."""
    ids = [part.strip() for text in texts for part in ([text] if text in known else text.split(","))]
    truncated, names = {each.operation_id for each in journalled}, {each.name for each in journalled}

    def advice(id: str) -> str:
        if id in truncated:
            return "It ran with truncate on, so what it deleted cannot be restored."
        if id in names:
            return "That is the name of an operation: give it as the operation, not as its id."
        return f"A dry run archives nothing. {nearest(id, known)}"

    refuse_any(
        f"operation_id: no operation {id!r} has archived. {advice(id)}" for id in ids if id not in known
    )
    return list(dict.fromkeys(ids))


def _of_operation(sources: Sources, journalled: Sequence[_JournalRow]) -> set[_JournalRow]:
    name, since = sources.operation, sources.since
    if name is None:
        return set(journalled)
    named = [each for each in journalled if each.name == name]
    if not named:
        known = {each.name for each in journalled if each.name}
        refuse_any([f"operation: no operation named {name!r} has archived. {nearest(name, known)}"])
    if since and named[-1].start < since:
        last = spelled(named[-1].start.astimezone(since.tzinfo))
        refuse_any([f"since: {name!r} has not run since {spelled(since)}. It last began at {last}."])
    return {each for each in named if since is None or each.start >= since}


def _of_backfills(texts: Sequence[str], journalled: Sequence[_JournalRow]) -> set[_JournalRow]:
    """Returns the executions of these backfills and of their re-executions, or all if none is named."""
    if not texts:
        return set(journalled)
    by_backfill, backfill_of_run = defaultdict(set), {}
    for each in journalled:
        if each.launched_by.startswith(_BACKFILL):
            backfill_of_run[each.run_id] = each.launched_by.removeprefix(_BACKFILL)
        elif (parent := each.launched_by.removeprefix(_REPEAT)) in backfill_of_run:
            backfill_of_run[each.run_id] = backfill_of_run[parent]
        else:
            continue
        by_backfill[backfill_of_run[each.run_id]].add(each)
    ids = [part.strip() for text in texts for part in text.split(",")]
    refuse_any(
        f"backfill: no backfill {id!r} has archived. A dry run archives nothing. {nearest(id, by_backfill)}"
        for id in ids
        if id not in by_backfill
    )
    return {each for id in ids for each in by_backfill[id]}


def _periods(
    sharing: Sequence[_JournalRow], chosen: Collection[_JournalRow], since: datetime | None
) -> Iterator[OperationRows]:
    """Yields the periods of the chosen executions, among those that share one operation id.

    Only its time tells which of them archived a row. That is by the clock of the row's own node, so a period
    ends halfway between two executions.
    """
    id = sharing[0].operation_id
    groups = [(is_chosen, list(group)) for is_chosen, group in groupby(sharing, lambda each: each in chosen)]
    for number, (is_chosen, group) in enumerate(groups, 1):
        until = None
        if number < len(groups):
            end, start = max(each.end for each in group), groups[number][1][0].start
            if end > start:
                raise Refusal(
                    f"Another execution used the operation id {id!r} at the same time as a selected one, so "
                    f"their revisions can't be distinguished.\n{NOTHING_CHANGED} Restore both by that id."
                )
            until = end + (start - end) / 2
        if is_chosen:
            yield OperationRows(id, since, until)
        since = until
