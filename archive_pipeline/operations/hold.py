"""Holds: a held etalon loses no revision, to any operation or purge. Nor does what a held record owns.

They are kept on live node 0, and work with no archive or with one that is down.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from uuid import UUID

from archive_pipeline.engine import preflight
from archive_pipeline.engine.backfill import backfill
from archive_pipeline.engine.holds import ADDING_PRIVILEGES, list_holds, new_holds, place_holds
from archive_pipeline.engine.observer import Observer
from archive_pipeline.engine.session import Session
from archive_pipeline.engine.slots import DuringPause, Paused
from archive_pipeline.engine.throttle import Throttle
from archive_pipeline.errors import Refusal, refuse_any
from archive_pipeline.journal.executions import Launch
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.errors import DatabaseFailure, before_any_write
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline.store import holds as hold_table
from archive_pipeline.store.holds import Hold


@dataclass(frozen=True)
class HoldReport:
    holds: list[Hold]
    notes: list[str]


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
            f"{kind.etalons} does not name the owning record here, so a hold on a record does not keep "
            "its revisions of that kind from a run. Hold those etalons too."
            for kind in session.store.catalog.kinds_with_no_owner
        ]
    return HoldReport(list_holds(session, etalon_ids), notes)


def remove_holds(session: Session, etalon_ids: Sequence[UUID], launch: Launch) -> HoldReport:
    report = HoldReport(list_holds(session, etalon_ids), [])
    held = {hold.etalon_id for hold in report.holds}
    refuse_any(
        f"There is no hold on {id}. See `archive-pipeline hold list`." for id in etalon_ids if id not in held
    )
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
