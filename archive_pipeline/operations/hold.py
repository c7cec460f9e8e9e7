"""Holds: a held etalon loses no revision, to any operation or purge. Nor does what a held record owns.

They are kept on live node 0, and work with no archive or with one that is down.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from archive_pipeline.advice import Advice
from archive_pipeline.engine import preflight
from archive_pipeline.engine.backfill import backfill
from archive_pipeline.engine.external_ids import etalons_named
from archive_pipeline.engine.holds import ADDING_PRIVILEGES, list_holds, new_holds, place_holds
from archive_pipeline.engine.observer import Observer
from archive_pipeline.engine.report import TextTable
from archive_pipeline.engine.session import Session
from archive_pipeline.engine.slots import DuringPause, Paused
from archive_pipeline.engine.throttle import Throttle
from archive_pipeline.errors import Refusal, refuse_any
from archive_pipeline.journal.executions import Launch
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.errors import DatabaseFailure, before_any_write
from archive_pipeline.settings.options import parameters_among
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline.store import holds as hold_table
from archive_pipeline.store.holds import Hold


@dataclass(frozen=True)
class HoldReport:
    holds: list[Hold]
    notes: list[str]

    def table(self, title: str) -> TextTable:
        rows = [
            (
                *(each.etalon_id, each.kind, each.name, len(each.origin_ids), each.held_by),
                *(f"{each.held_at.astimezone():%Y-%m-%d %H:%M %Z}", each.reason or ""),
            )
            for each in self.holds
        ]
        return TextTable(title, ["etalon", "kind", "name", ">origins", "held by", "since", "reason"], rows)


def add_named(session: Session, values: Mapping[str, Any], launch: Launch, observer: Observer) -> HoldReport:
    """`values` name the etalons, by their ids or by an external id, and may have limits."""
    limits, named = parameters_among(values), etalons_named(session, values, despite_outage=True)
    report = add_holds(session, named.etalon_ids, limits, launch, observer)
    return HoldReport(report.holds, named.notes + report.notes)


def list_named(session: Session, values: Mapping[str, Any]) -> HoldReport:
    """All holds if `values` name no etalon."""
    named = etalons_named(session, values, despite_outage=True)
    if "external_id" in values:
        return HoldReport(_covering(session, named.etalon_ids[0]), named.notes)
    return HoldReport(list_holds(session, named.etalon_ids or None), named.notes)


def remove_named(session: Session, values: Mapping[str, Any], launch: Launch) -> HoldReport:
    etalon_ids, notes, is_doubtful = etalons_named(session, values, despite_outage=True)
    if "external_id" in values and (holds := _covering(session, etalon_ids[0])):
        etalon_ids = tuple(hold.etalon_id for hold in holds)
        listed = ", ".join(map(str, etalon_ids))
        if len(holds) > 1:
            refuse_any([f"After a merge, this record has several holds: {listed}. Name them by etalon id."])
        if is_doubtful and _is_a_wiped_record_held(session):
            refuse_any(
                [
                    "The archive can't be read, and a record on hold that was wiped may have the same "
                    f"external id. The live record's hold is on {listed}. Name it by that etalon id."
                ]
            )
    report = remove_holds(session, etalon_ids, launch)
    return HoldReport(report.holds, notes + report.notes)


def _covering(session: Session, record_id: UUID) -> list[Hold]:
    """An external id leads to a merge's survivor, while a hold stays under the id that it was added with."""
    with before_any_write():
        (record,) = new_holds(session, [record_id])
    ids = {record_id, *record.merged_ids, *record.origin_ids}
    return [
        hold
        for hold in list_holds(session)
        if not ids.isdisjoint([hold.etalon_id, *hold.merged_ids, *hold.origin_ids])
    ]


def _is_a_wiped_record_held(session: Session) -> bool:
    records = [hold.as_new() for hold in list_holds(session) if hold.kind == Kind.RECORD]
    with before_any_write():
        return len(hold_table.as_they_reach(session.store, records)[1]) < len(records)


def add_holds(
    session: Session, etalon_ids: Sequence[UUID], limits: Parameters, launch: Launch, observer: Observer
) -> HoldReport:
    """Returns once the batches that were in flight have ended.

    The hold itself waits for no limit. `limits` are for migrating the archive, if this is its first write.
    """
    with before_any_write():
        refuse_any(preflight.hold_problems(session, ADDING_PRIVILEGES))
        session.insist_on_primaries()
        holds = new_holds(session, etalon_ids)
    notes: list[str] = []
    with _journalled_if_possible(session, "hold_add", launch, etalon_ids, notes) as journalling:
        place_holds(session, holds, launch, observer, notes)
        if journalling:
            # The next operation goes on with it.
            with suppress(Paused):
                backfill(Throttle(session, limits, observer, during_pause=DuringPause.GIVE_UP))
    if any(hold.kind is Kind.RECORD for hold in holds):
        notes += [
            f"{kind.etalons} does not name the owning record here, so a hold on a record does not protect "
            "its revisions of that kind from a run. Put those etalons on hold too."
            for kind in session.store.catalog.kinds_with_no_owner
        ]
    return HoldReport(list_holds(session, etalon_ids), notes)


def remove_holds(session: Session, etalon_ids: Sequence[UUID], launch: Launch) -> HoldReport:
    report = HoldReport(list_holds(session, etalon_ids), [])
    held = {hold.etalon_id for hold in report.holds}
    refuse_any(f"There is no hold on {id}. {Advice.HOLD_LIST}" for id in etalon_ids if id not in held)
    with before_any_write():
        refuse_any(preflight.hold_problems(session, ["DELETE"]))

    def remove() -> None:
        with session.store.home.writing() as transaction:
            hold_table.remove(transaction, etalon_ids)
            transaction.commit()

    with _journalled_if_possible(session, "hold_remove", launch, etalon_ids, report.notes):
        session.retry(remove)
    return report


@contextmanager
def _journalled_if_possible(
    session: Session, mode: str, launch: Launch, etalon_ids: Sequence[UUID], notes: list[str]
) -> Iterator[bool]:
    try:
        problems = preflight.journal_problems(session)
    except (Refusal, DatabaseFailure) as error:
        problems = [str(error).partition("\n")[0]]
    if problems:
        notes.append(f"This is not in the journal, which can't be written: {problems[0]}")
        yield False
        return
    with session.open_execution(mode, launch, {"etalons": list(map(str, etalon_ids))}):
        yield True
