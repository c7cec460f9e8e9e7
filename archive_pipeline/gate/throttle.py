"""The gate: every piece of work on a database waits here until all limits allow it.

Work goes ahead within `max_revisions_per_second`, at the pace that the servers' other users allow, while the
replicas and the WAL's consumers keep up, and with a slot, which also means that there is no pause.
`Throttle.run` waits for all of these, and repeats the work after a transient error.

While we wait, we hold no transaction and no slot, and we tell the user why we wait. Only a rest of some
milliseconds keeps the slot. Work that needs the cold tier is interrupted for that: see `slotless.py`.
"""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from copy import copy
from functools import partial
from typing import TypeVar

from archive_pipeline.gate.batch_size import BatchSize
from archive_pipeline.gate.lag import LagWatch
from archive_pipeline.gate.pacing import GENTLE_READ_ROWS, Pacer
from archive_pipeline.gate.slotless import Answers, SlotlessWork, in_a_step
from archive_pipeline.gate.slots import DuringPause, Slot, Slots
from archive_pipeline.gate.wal import WalWatch
from archive_pipeline.journal.waiting import Wait
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.errors import GaveWay, Transient, Unwatched
from archive_pipeline.postgres.server import replicas
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.session.observer import REMIND_EVERY_SECONDS, Observer, OutageLog
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Limits

Result = TypeVar("Result")

# With a rate, each second's revisions are spread over at least so many steps.
STEPS_PER_SECOND = 10

_LOOK_EVERY_SECONDS = 0.5
_CONFIRM_EVERY_SECONDS = 0.1
# A shorter wait for a slot or for the rate gets no message, since such waits are normal.
SILENT_WAIT_SECONDS = 1.0
# To give up the slot for a shorter rest would cost the server more than the rest saves.
_REST_WITH_SLOT_SECONDS = 0.05
_AFTER_GIVING_WAY_SECONDS = 1.0
# We give up on work that ends in `Unwatched` so many times in a row.
_UNWATCHED_ATTEMPTS = 3


class Throttle:
    """One operation's limits, shared by its threads and its passes."""

    def __init__(
        self,
        session: Session,
        parameters: Limits,
        observer: Observer,
        execution_id: int | None = None,
        *,
        during_pause: DuringPause = DuringPause.WAIT,
    ) -> None:
        """Given an `execution_id`, the journal accounts for the rate, so that several hosts share it."""
        self.session, self.observer = session, observer
        self.slots = Slots(session, observer, during_pause, session.interrupt_long_statements)
        self._parameters = parameters
        self._rate, self._execution_id = parameters.max_revisions_per_second, execution_id
        self._full_speed = parameters.full_speed
        self._lock = threading.Lock()
        self._paced_until: float | None = None
        session.on_transient, session.on_wait = OutageLog(observer), observer.waiting
        self._databases = session.databases
        # The databases that the last step or the planning used. The next step is likely to use them too.
        self._in_use: list[Database] = []
        self._create_watches(Pacer(session.bookkeeping_databases))
        self._record_step(began=0)

    def _create_watches(self, pacer: Pacer) -> None:
        """Sets the pacer, and creates the batch size and the watches of one live node.

        Siblings do not share a watch, because it holds its lock while it waits for a node's answer.
        """
        parameters = self._parameters
        self.pacer = pacer
        self.batch_size = BatchSize(
            self._within_rate(parameters.largest_batch), pacer, lambda text: self.observer.notice(text)
        )
        self._wal = WalWatch(parameters.max_retained_wal_mb)
        self._lag = LagWatch(parameters.max_replica_lag_seconds)
        # For each wait that we have reported, when to report it again.
        self._remind_at: dict[tuple[Wait, object], float] = {}

    def sibling(self) -> "Throttle":
        """Returns a throttle for the passes on one live node.

        Siblings share the slots, the rate that the journal accounts for, and each server's time.
        """
        sibling = copy(self)
        sibling._create_watches(self.pacer.sibling())
        return sibling

    def pace_by(self, databases: Sequence[Database], observer: Observer) -> None:
        """Makes only these databases set the pace, and reports to `observer` from now on."""
        self._databases, self._in_use, self.observer = list(databases), list(databases), observer
        if not self._full_speed:
            self.pacer.record_step(databases, time.monotonic())

    def step(self, most: int) -> int:
        """Returns how many revisions to read at once: `most`, or fewer on a busy server or at a low rate."""
        return self._within_rate(min(most, GENTLE_READ_ROWS) if self.pacer.gentle else most)

    @property
    def has_rate(self) -> bool:
        return self._rate is not None

    @property
    def round_trip_seconds(self) -> float:
        """The network's share of a round trip to the farthest node."""
        return max((database.latency.least for database in self._databases), default=0)

    def _within_rate(self, most: int) -> int:
        return most if self._rate is None else min(most, max(1, int(self._rate / STEPS_PER_SECOND)))

    def run(
        self, work: Callable[[], Result], *, revisions: int = 0, writes_to: Sequence[Database] = ()
    ) -> Result:
        """Does one piece of work with a slot of its own. See `Permit.run`."""
        with self.permit() as permit:
            return permit.run(work, revisions=revisions, writes_to=writes_to)

    @contextmanager
    def permit(self) -> Iterator["Permit"]:
        """Gives a `Permit`, for several pieces of work that keep one slot unless they have to wait."""
        permit = Permit(self)
        try:
            yield permit
        finally:
            permit.release_slot()

    def wait(
        self,
        revisions: int,
        writes_to: Sequence[Database] = (),
        release_slot: Callable[[], None] = lambda: None,
    ) -> None:
        """Waits for every limit but the slots. Calls `release_slot` before any wait but a short rest."""
        session = self.session
        if writes_to:
            session.retry(session.identity.advance_if_due)
        if (seconds := session.retry(partial(self._seconds_until_due, revisions))) > 0:
            release_slot()
            while seconds > 0:
                session.waits.note(Wait.RATE, min(seconds, REMIND_EVERY_SECONDS))
                if seconds >= SILENT_WAIT_SECONDS:
                    self.report_wait(
                        Wait.RATE,
                        f"max_revisions_per_second is {self._rate:g}, "
                        f"so the next step is due in {seconds:.0f} s.",
                        seconds=min(seconds, REMIND_EVERY_SECONDS),
                    )
                session.stop.sleep(min(seconds, REMIND_EVERY_SECONDS))
                seconds -= REMIND_EVERY_SECONDS
        retained = None
        while True:
            was_retained = retained
            self._rest(release_slot)
            lag = session.retry(partial(self._lag.reason_to_wait, writes_to))
            retained = session.retry(partial(self._wal.reason_to_wait, writes_to, self._in_use))
            problem = self.slots.problem
            if writes_to:
                self.report_wait(Wait.REPLICAS, lag, when_over="The replicas have caught up. Continuing.")
            if writes_to or retained or was_retained:
                self.report_wait(Wait.WAL, retained, when_over="The WAL can be recycled again. Continuing.")
            self.report_wait(Wait.LIMITS, problem, when_over="The thread limits are valid again. Continuing.")
            if not (lag or retained or problem):
                return
            release_slot()
            session.stop.sleep(_LOOK_EVERY_SECONDS)

    def _rest(self, release_slot: Callable[[], None]) -> None:
        """Sleeps for as long as the pacer asks."""
        seconds, reason = self.pacer.seconds_to_rest(), self.pacer.reason
        self.report_wait(
            Wait.LOAD,
            reason and f"{reason}. We work in small steps, and wait after each. full_speed turns this off.",
            when_over="The servers are quiet again. Continuing at full speed.",
            heading="Slowing down",
        )
        if seconds > _REST_WITH_SLOT_SECONDS:
            release_slot()
        if seconds > 0:
            self.session.waits.note(Wait.LOAD, seconds)
            self.session.stop.sleep(seconds)

    def attempt_step(self, work: Callable[[], Result], writes_to: Sequence[Database]) -> Result:
        """Does the work once. A long statement in it is ended if its WAL can't be recycled."""
        began = time.monotonic()
        with ExitStack() as watches:
            for database in writes_to:
                watches.enter_context(
                    database.watchdog.interrupting_for(partial(self._wal.reason_to_interrupt, database))
                )
            watches.callback(self._record_step, began)
            return work()

    def reason_to_stop_reading(self, database: Database) -> str | None:
        """Checks the WAL and the thread limits during a long read, and updates `pacer.gentle`."""
        self.pacer.seconds_to_rest()
        return self._wal.reason_to_wait((), [database]) or self.slots.problem

    def reason_to_slow_down(self, database: Database, transaction: Transaction) -> str | None:
        """Returns the load or the lag on the node that a statement at full speed must yield to."""
        load = None if self._full_speed else self.pacer.load_on(database, transaction)
        return load or self._lag.look(transaction)

    def only_while_idle(self, database: Database, what_we_do: str) -> AbstractContextManager[None]:
        """Makes the block's long statements give way to a load and to a replica's lag too."""

        def reason_to_interrupt() -> str | None:
            with database.watchdog_reading() as transaction:
                reason = self.reason_to_slow_down(database, transaction)
            return reason and f"{what_we_do}, because {reason}"

        return database.watchdog.interrupting_for(reason_to_interrupt)

    def _record_step(self, began: float) -> None:
        self._in_use = [database for database in self._databases if database.used_at > began]
        if not self._full_speed:
            self.pacer.record_step(self._in_use, began)

    def take_slot(self) -> Slot:
        began = time.monotonic()

        def tell(reason: str) -> None:
            if time.monotonic() >= began + SILENT_WAIT_SECONDS:
                self.report_wait(Wait.LIMITS if reason == self.slots.problem else Wait.SLOTS, reason)

        return self.slots.take(tell)

    def _seconds_until_due(self, revisions: int) -> float:
        """Counts the revisions against the rate, and returns how long to wait for them."""
        if self._rate is None or not revisions:
            return 0
        if self._execution_id is not None:
            return self.session.archive.journal.reserve_pace(self._execution_id, revisions / self._rate)
        with self._lock:
            # The time since the last step counts, up to one step, so the work itself does not slow the rate.
            now = time.monotonic()
            self._paced_until = max((self._paced_until or now) + revisions / self._rate, now)
            return self._paced_until - now

    def report_wait(
        self,
        cause: Wait,
        reason: str | None,
        when_over: str = "",
        heading: str = "Waiting",
        *,
        on: object = None,
        seconds: float = 0,
    ) -> None:
        """Tells the user of a wait, and again now and then, however many threads report it.

        A `reason` of None means that the wait is over. `on` distinguishes waits with the same cause. A caller
        that sleeps for long before it looks again gives those `seconds`.
        """
        with self._lock:
            if reason is None:
                if self._remind_at.pop((cause, on), None):
                    self.observer.waiting(cause, None)
                    self.observer.notice(when_over)
                return
            # The load only slows the work, and the caller of any other wait looks again soon.
            self.session.waits.note(cause, _LOOK_EVERY_SECONDS, why="" if cause is Wait.LOAD else reason)
            if cause is not Wait.LOAD:
                self.observer.waiting(cause, reason, seconds)
            if time.monotonic() >= self._remind_at.get((cause, on), 0):
                self._remind_at[cause, on] = time.monotonic() + REMIND_EVERY_SECONDS
                self.observer.notice(f"{heading}: {reason}")


class Permit:
    """Runs one thread's work. It takes a slot when there is work, and releases it whenever it must wait."""

    def __init__(self, throttle: Throttle) -> None:
        self._throttle = throttle
        self._slot: Slot | None = None
        self._background: ThreadPoolExecutor | None = None
        self._confirmed_at = 0.0
        # The most seconds between asking for some work and its last attempt. Callers may reset it.
        self.longest_wait = 0.0

    def run(
        self, work: Callable[[], Result], *, revisions: int = 0, writes_to: Sequence[Database] = ()
    ) -> Result:
        """Waits until the limits allow the work, does it, and repeats it after a transient error.

        `revisions` count against the rate. We wait for the replicas and the WAL of `writes_to`.
        """
        throttle, unwatched, asked_at = self._throttle, 0, time.monotonic()
        answers: Answers = {}

        def timed_work() -> Result:
            self.longest_wait = max(self.longest_wait, time.monotonic() - asked_at)
            with in_a_step(answers):
                return work()

        while True:
            throttle.wait(revisions, writes_to, self.release_slot)
            try:
                return self._retry(timed_work, writes_to)
            except SlotlessWork as needed:
                self.release_slot()
                answers[needed.question] |= {
                    source: throttle.session.retry(read) for source, read in needed.reads.items()
                }
                revisions = 0
            except GaveWay as error:
                # Giving way is no outage. It may happen any number of times, and we check the limits again.
                unwatched = unwatched + 1 if isinstance(error, Unwatched) else 0
                if unwatched == _UNWATCHED_ATTEMPTS:
                    raise
                throttle.report_wait(Wait.LOCKS, f"{str(error).rstrip('.')}. We try again.")
                throttle.session.stop.sleep(_AFTER_GIVING_WAY_SECONDS)
                revisions = 0

    def _retry(self, work: Callable[[], Result], writes_to: Sequence[Database]) -> Result:
        """Does the work with a slot, and repeats it after any transient error but `GaveWay`."""
        waited = 0.0

        def attempt() -> Result:
            nonlocal waited
            try:
                waited += self._hold_slot(writes_to)
                return self._throttle.attempt_step(work, writes_to)
            except Transient:
                self.release_slot()
                raise

        # The time that we wait for a slot does not count towards giving up on the error.
        return self._throttle.session.retry(attempt, lambda: time.monotonic() - waited, but=GaveWay)

    def confirm(self, database: Database) -> None:
        """Raises `GaveWay` if a long read must end. Such a read can't wait, so it calls this often."""
        if time.monotonic() < self._confirmed_at + _CONFIRM_EVERY_SECONDS:
            return
        self._confirmed_at = time.monotonic()
        assert self._slot
        try:
            self._slot.ping()
        except Transient as error:
            raise GaveWay(f"we released our slot: {error}") from None
        if reason := self._throttle.reason_to_stop_reading(database):
            raise GaveWay(reason)

    def in_background(self, work: Callable[[], Result]) -> Future[Result]:
        """Starts `work` on another thread, from within `run`. The slot is kept until it has ended."""
        self._background = self._background or ThreadPoolExecutor(1, "background")
        return self._background.submit(work)

    def release_slot(self) -> None:
        executor, self._background = self._background, None
        if executor is not None:
            executor.shutdown()
        slot, self._slot = self._slot, None
        if slot is not None:
            slot.release()

    def _hold_slot(self, writes_to: Sequence[Database]) -> float:
        """Takes a slot, unless we still have one. Returns the seconds that this took."""
        began = time.monotonic()
        while not self._has_slot():
            looks_are_old_at = time.monotonic() + _LOOK_EVERY_SECONDS
            self._slot = self._throttle.take_slot()
            if time.monotonic() <= looks_are_old_at:
                break
            # After a long wait for the slot, as during a pause, the servers may be in another state.
            self._throttle.wait(0, writes_to, self.release_slot)
        return time.monotonic() - began

    def _has_slot(self) -> bool:
        if self._slot is not None:
            try:
                self._slot.ping()
            except Transient:
                # The slot was lost with its connection, or there is a pause.
                self.release_slot()
        return self._slot is not None


def unseen_replicas_notes(databases: Iterable[Database]) -> list[str]:
    notes = []
    for database in databases:
        with database.reading() as transaction:
            if not all(replica.visible for replica in replicas(transaction)):
                notes.append(
                    f"{database.node} has replicas whose lag we may not see, so we can't wait for them. "
                    "Grant pg_monitor to the user."
                )
    return notes
