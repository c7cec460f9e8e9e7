"""The command `hold`: adds, lists and removes legal holds.

A held etalon loses no revision, and nor does what a held record owns. Adding a hold works with no archive, or
with one that is down. Removing one needs both live node 0 and any archive, which has a copy.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Self
from uuid import UUID

from pydantic import model_validator

from archive_pipeline.advice import Advice
from archive_pipeline.checks import preflight
from archive_pipeline.errors import Refusal, first_few, refuse_any
from archive_pipeline.gate.slots import DuringPause, Paused
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.journal.executions import Launch
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.errors import DatabaseFailure, before_any_write
from archive_pipeline.reports.outcome import TextTable
from archive_pipeline.selection.holds import NOT_COPIED_YET, build_holds, list_holds, place_holds
from archive_pipeline.selection.naming import EtalonsOptions
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session
from archive_pipeline.settings.model import Mistake
from archive_pipeline.settings.parameters import Limits
from archive_pipeline.settings.system import Key
from archive_pipeline.store import archive_record, hold_access
from archive_pipeline.store import holds as hold_table
from archive_pipeline.store.hold_rows import Hold
from archive_pipeline.tiers.backfill import backfill

_HOLDS_AT_ONCE = 10_000
_MOST_NAMED = 3


class HoldRemovalOptions(EtalonsOptions):
    @model_validator(mode="after")
    def _check_something_is_named(self) -> Self:
        if not self.names_something:
            raise Mistake(Advice.NAME_ETALONS)
        return self


class HoldOptions(HoldRemovalOptions, Limits):
    """The options of `hold add`. The limits apply to migrating the archive, if that is still to do."""


@dataclass(frozen=True)
class HoldReport:
    holds: list[Hold]
    notes: list[str]
    # The held etalons of which nothing is live. None if a live node could not be read.
    wiped: list[UUID] | None

    def table(self, title: str) -> TextTable:
        wiped, otherwise = set(self.wiped or ()), "unknown" if self.wiped is None else "live"
        rows = [
            (
                *(each.etalon_id, each.kind, each.name, "wiped" if each.etalon_id in wiped else otherwise),
                *(len(each.origin_ids), each.held_by),
                *(f"{each.held_at.astimezone():%Y-%m-%d %H:%M %Z}", each.reason or ""),
            )
            for each in self.holds
        ]
        return TextTable(
            title, ["etalon", "kind", "name", "state", ">origins", "held by", "since", "reason"], rows
        )

    def after(self, notes: list[str]) -> "HoldReport":
        """Returns the report with these notes before its own."""
        return replace(self, notes=notes + self.notes)


def add_named(session: Session, options: HoldOptions, launch: Launch, observer: Observer) -> HoldReport:
    named = options.find_etalons(session, despite_outage=True)
    return add_holds(session, named.etalon_ids, options, launch, observer).after(named.notes)


def list_named(session: Session, options: EtalonsOptions) -> HoldReport:
    """Lists the holds on the named etalons, or all holds if none is named."""
    named = options.find_etalons(session, despite_outage=True)
    if options.external_id:
        holds = _covering(session, named.etalon_ids[0])
    else:
        holds = list_holds(session, named.etalon_ids or None)
    report = _report(session, holds, named.notes + session.hold_copies.known_gaps().notes)
    if wiped := report.wiped:
        report.notes.append(
            f"On hold, but wiped in the platform: {first_few(wiped, _MOST_NAMED)}. A wipe "
            "deletes the live revisions. The hold keeps the archived ones."
        )
    return report


def remove_named(session: Session, options: HoldRemovalOptions, launch: Launch) -> HoldReport:
    named = options.find_etalons(session)
    etalon_ids = named.etalon_ids
    if options.external_id and (holds := _covering(session, etalon_ids[0])):
        etalon_ids = tuple(hold.etalon_id for hold in holds)
        listed = ", ".join(map(str, etalon_ids))
        if len(holds) > 1:
            refuse_any([f"After a merge, this record has several holds: {listed}. Name them by etalon id."])
    return remove_holds(session, etalon_ids, launch).after(named.notes)


def _report(session: Session, holds: list[Hold], notes: list[str]) -> HoldReport:
    """Looks up which of the etalons are wiped. The holds are worth showing even if that fails."""
    live: set[UUID] = set()
    try:
        for start in range(0, len(holds), _HOLDS_AT_ONCE):
            piece = [hold.as_new() for hold in holds[start : start + _HOLDS_AT_ONCE]]
            live |= hold_table.widened_to_store(session.store, piece)[1]
    except (Refusal, DatabaseFailure) as error:
        doubt = f"We can't tell which of these etalons are still live: {_first_line(error)}"
        return HoldReport(holds, [*notes, doubt], None)
    return HoldReport(holds, notes, [hold.etalon_id for hold in holds if hold.etalon_id not in live])


def _covering(session: Session, record_id: UUID) -> list[Hold]:
    """Finds the holds on a record and on all merged into it. A hold keeps the id that it was added with."""
    with before_any_write():
        (record,) = build_holds(session, [record_id])
    ids = {record_id, *record.merged_ids, *record.origin_ids}
    return [
        hold
        for hold in list_holds(session)
        if not ids.isdisjoint([hold.etalon_id, *hold.merged_ids, *hold.origin_ids])
    ]


def add_holds(
    session: Session, etalon_ids: Sequence[UUID], limits: Limits, launch: Launch, observer: Observer
) -> HoldReport:
    """Places the holds, with no wait at the gate, and returns once the batches in flight have ended."""
    with before_any_write():
        refuse_any(preflight.hold_problems(session, preflight.ADDING_PRIVILEGES))
        session.insist_on_primaries()
        holds = build_holds(session, etalon_ids)
    notes: list[str] = []
    problems = _journal_problems(session)
    with _journalled_unless(problems, session, "hold_add", launch, etalon_ids, notes):
        place_holds(session, holds, launch, observer, notes)
        if session.settings.archive_nodes and problems:
            notes.append(NOT_COPIED_YET)
        if not problems:
            # During a pause we leave the rest of the backfill to the next operation.
            with suppress(Paused):
                backfill(Throttle(session, limits, observer, during_pause=DuringPause.GIVE_UP))
    if any(hold.kind is Kind.RECORD for hold in holds):
        notes += [
            f"{kind.etalons} does not name the owning record here, so a hold on a record does not protect "
            "its revisions of that kind from a run. Put those etalons on hold too."
            for kind in session.store.catalog.kinds_without_record_column
        ]
    with session.store.home.reading() as home:
        notes += hold_access.backup_notes(home)
    return _report(session, list_holds(session, etalon_ids), notes)


def remove_holds(session: Session, etalon_ids: Sequence[UUID], launch: Launch) -> HoldReport:
    holds, notes = list_holds(session, etalon_ids), list[str]()
    problems = _journal_problems(session)
    if problems and session.settings.archive_nodes:
        refuse_any(["A hold is removed together with its copy, and the archive can't be written.", *problems])
    held = {hold.etalon_id for hold in holds}
    refuse_any(f"There is no hold on {id}. {Advice.HOLD_LIST}" for id in etalon_ids if id not in held)
    with before_any_write():
        refuse_any(preflight.hold_problems(session, ["DELETE"]))
        with session.store.home.reading() as home:
            if archive_record.read_record(home) and not session.settings.archive_nodes:
                notes.append(
                    f"This store has had an archive, which {Key.ARCHIVE_NODES} does not name now. If that "
                    "archive has a copy of the hold, the hold returns when you use the archive again."
                )
    with _journalled_unless(problems, session, "hold_remove", launch, etalon_ids, notes):
        session.retry(partial(session.hold_copies.remove, etalon_ids))
    return _report(session, holds, notes)


def _journal_problems(session: Session) -> list[str]:
    try:
        return preflight.journal_problems(session)
    except (Refusal, DatabaseFailure) as error:
        return [_first_line(error)]


@contextmanager
def _journalled_unless(
    problems: list[str],
    session: Session,
    mode: str,
    launch: Launch,
    etalon_ids: Sequence[UUID],
    notes: list[str],
) -> Iterator[None]:
    """Journals the block as an execution. If the journal has `problems`, it adds a note instead."""
    if problems:
        notes.append(f"This is not in the journal, which can't be written: {problems[0]}")
        yield
        return
    with session.open_execution(mode, launch, {"etalons": list(map(str, etalon_ids))}):
        yield


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
