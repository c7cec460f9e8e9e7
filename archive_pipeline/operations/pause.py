"""`pause` and `resume`: one switch for every operation on every host.

They write only to live node 0, and to no table, so they work with no archive or with one that is down.
"""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

from pydantic import Field

from archive_pipeline.advice import Advice
from archive_pipeline.errors import NOTHING_CHANGED, Failure, Refusal, refuse_any
from archive_pipeline.gate.failover import write_on_standbys_too
from archive_pipeline.gate.pause import current_pause
from archive_pipeline.gate.slots import CLUSTER_LOCK_CLASS
from archive_pipeline.gate.waits import wait_while
from archive_pipeline.journal.executions import Launch
from archive_pipeline.journal.waiting import Wait
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.errors import DatabaseFailure
from archive_pipeline.postgres.locks import LockHolders, OpenTransactionWait, Side, shard_lock_class
from archive_pipeline.postgres.server import read_only_problems
from archive_pipeline.postgres.stop import Stopped
from archive_pipeline.reports.outcome import Outcome
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session
from archive_pipeline.settings.model import Flag, Options
from archive_pipeline.settings.moments import EXAMPLES, parse_future_moment
from archive_pipeline.store.pause_record import Pause, write_pause
from archive_pipeline.store.schema_comment import commenting_problems


class PauseOptions(Options):
    # It stays text here, because a time of day can be read only by the database's clock.
    until: Annotated[str | None, Flag(metavar="TIME")] = Field(
        default=None,
        description=f"When operations continue automatically, such as {EXAMPLES}. With no zone, it is the "
        "host's.",
    )


@dataclass(kw_only=True)
class PauseOutcome(Outcome):
    # The pause that is in force now, and the one that it replaced or that was ended.
    pause: Pause | None = None
    earlier: Pause | None = None

    @property
    def summary(self) -> str:
        if self.pause:
            return f"All operations are {self.pause}"
        if self.earlier:
            return "The pause is over. Waiting operations continue automatically."
        return f"There is no pause. {NOTHING_CHANGED}"

    def as_json(self) -> dict[str, object]:
        return super().as_json() | {
            "paused": self.pause is not None,
            "pause": self.pause and self.pause.as_json(),
            "earlier": self.earlier and self.earlier.as_json(),
        }


def pause(session: Session, until: str | None, launch: Launch, observer: Observer) -> PauseOutcome:
    """Begins a pause, or replaces the one in force, and returns once the batches in flight have ended."""
    now = session.retry_or_refuse(session.now)
    try:
        ends = None if until is None else parse_future_moment(until, now)
    except Refusal as refusal:
        raise Refusal(f"until: {refusal}\n{NOTHING_CHANGED}") from None
    since = now.astimezone(ends.tzinfo if ends else None).replace(microsecond=0)
    new = Pause(since, ends, launch.launched_by, launch.reason)
    refuse_any(session.retry_or_refuse(partial(_writing_problems, session)))
    try:
        earlier, notes = _switch(session, new, observer)
        notes += _wait_for_batches(session, observer)
    except (Stopped, DatabaseFailure) as error:
        raise type(error)(
            f"{error}\nBatches may still be in flight, and the pause may be in force: {Advice.PAUSE_SHOWN} "
            "Pause again to wait for them, or resume."
        ) from None
    if earlier:
        notes.append(f"This replaces an earlier pause. Operations were {earlier}")
    return PauseOutcome(mode="pause", pause=new, earlier=earlier, notes=notes)


def resume(session: Session, observer: Observer) -> PauseOutcome:
    earlier, notes = None, list[str]()
    # On a standby that lags, finding no pause would prove nothing.
    refuse_any(session.retry_or_refuse(partial(read_only_problems, session.store.home)))
    if session.retry_or_refuse(partial(current_pause, session)):
        refuse_any(session.retry_or_refuse(partial(_writing_problems, session)))
        earlier, notes = _switch(session, None, observer)
    return PauseOutcome(mode="resume", earlier=earlier, notes=notes)


def _writing_problems(session: Session) -> list[str]:
    with session.store.home.reading() as home:
        problems = commenting_problems(home, "a pause")
    return read_only_problems(session.store.home) or problems


def _switch(session: Session, new: Pause | None, observer: Observer) -> tuple[Pause | None, list[str]]:
    """Writes the new pause, or none. Returns the pause that was in force, and the notes."""
    found: list[Pause | None] = []

    def write() -> None:
        # We don't wait for synchronous standbys here, since nobody would see the pause until they answer.
        with session.store.home.writing() as home:
            found.append(write_pause(home, new))
            home.commit()

    what = "the pause" if new else "the end of the pause"
    notes = write_on_standbys_too(
        session, partial(session.retry, write), observer, what=what, shown_by="status"
    )
    # A repeated attempt may have found what the first one wrote.
    return found[0], notes


def _wait_for_batches(session: Session, observer: Observer) -> list[str]:
    """Waits for the work that began before the pause, and returns notes. `gate/slots.py` has the rule."""

    def wait_for(transactions: LockHolders) -> None:
        batches = OpenTransactionWait("it is work that began before the pause", [transactions])

        def reason_to_wait() -> str | None:
            if (reason := batches.reason_to_wait()) and not current_pause(session):
                raise Failure(
                    "The pause was over before the batches in flight had ended. Operations continue."
                )
            return reason

        wait_while(reason_to_wait, session, observer, Wait.OTHER_OPERATION)

    session.retry(partial(wait_for, LockHolders(session.store.home, lock_classes=[CLUSTER_LOCK_CLASS])))
    # A batch can outlive its slot, as when node 0 restarts. It still has its shard's lock.
    shard_locks = [shard_lock_class(side, kind) for side in Side for kind in Kind]
    archive = session.archive.data.databases if session.settings.archive_nodes else []
    notes = []
    for database in (*session.store.databases, *archive):
        try:
            wait_for(LockHolders(database, lock_classes=shard_locks))
        except DatabaseFailure as error:
            notes.append(f"No operation has a slot, but one node could not be asked for batches: {error}")
    return notes
