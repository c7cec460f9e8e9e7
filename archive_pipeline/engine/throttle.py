"""When work may go ahead: with a slot, within the rate, and while the replicas keep up."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from archive_pipeline.engine.locking import MOST_BYTES
from archive_pipeline.engine.observer import REMIND_EVERY_SECONDS, Observer
from archive_pipeline.engine.session import Session
from archive_pipeline.engine.slots import Slot, Slots
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.errors import Transient
from archive_pipeline.postgres.server import Replica, replicas
from archive_pipeline.settings.parameters import Parameters

Result = TypeVar("Result")
_FIRST_ROWS = 1000
_TOO_LONG_SECONDS = 1.0
_ROOM_TO_GROW_SECONDS = 0.75
_QUICK_SECONDS = 0.25
_STEPS_PER_SECOND = 10

_LOOK_EVERY_SECONDS = 0.5


class Throttle:
    """One operation's limits, shared by its threads and its passes."""

    def __init__(self, session: Session, parameters: Parameters, execution_id: int | None) -> None:
        self.session = session
        self.slots = Slots(session)
        self.batch_size = BatchSize(parameters.revision_block_size, parameters.max_revisions_per_second)
        self.lag = LagWatch(parameters.max_replica_lag_seconds)
        self._rate = parameters.max_revisions_per_second
        self._execution_id = execution_id

    @contextmanager
    def slot(self, observer: Observer) -> Iterator["Permit"]:
        permit = Permit(self, observer)
        try:
            permit.hold_slot()
            yield permit
        finally:
            permit.release_slot()

    def seconds_until_due(self, revisions: int) -> float:
        """The journal keeps the account, so the rate holds over several hosts too."""
        if self._rate is None or self._execution_id is None:
            return 0
        return self.session.archive.journal.reserve_pace(self._execution_id, revisions / self._rate)


class Permit:
    """A block's hold on a slot, which it gives up whenever it has to wait."""

    def __init__(self, throttle: Throttle, observer: Observer) -> None:
        self._throttle = throttle
        self._session = throttle.session
        self._observer = observer
        self._slot: Slot | None = None
        self._helper: ThreadPoolExecutor | None = None

    def in_background(self, work: Callable[[], Result]) -> Future[Result]:
        """Does it on another thread. The slot is not given up before it has ended."""
        self._helper = self._helper or ThreadPoolExecutor(1, "alongside")
        return self._helper.submit(work)

    def wait_for_batch(self, revisions: int, writes_to: Sequence[Database]) -> None:
        self._session.retry(self._session.identity.advance_if_due)
        if (seconds := self._session.retry(lambda: self._throttle.seconds_until_due(revisions))) > 0:
            self.release_slot()
            self._session.stop.sleep(seconds)
        self.wait_for_replicas(writes_to)

    def wait_for_replicas(self, databases: Sequence[Database]) -> None:
        self._throttle.lag.wait(self._session, databases, self._observer, self.release_slot)

    def hold_slot(self) -> None:
        """No work is done without a slot: one that was given up or lost is taken again first."""
        if self._slot is not None:
            try:
                self._slot.ping()
                return
            except Transient:
                self.release_slot()
        self._slot = self._throttle.slots.take()

    def release_slot(self) -> None:
        helper, self._helper = self._helper, None
        if helper is not None:
            helper.shutdown()
        slot, self._slot = self._slot, None
        if slot is not None:
            slot.release()


class BatchSize:
    """Starts small, shrinks when a batch takes over a second, and grows back."""

    def __init__(self, most_rows: int, revisions_per_second: float | None = None) -> None:
        if revisions_per_second is not None:
            most_rows = min(most_rows, max(1, int(revisions_per_second / _STEPS_PER_SECOND)))
        self._most_rows = most_rows
        self.rows = min(_FIRST_ROWS, most_rows)

    def next(self, sizes: NDArray[np.int64]) -> int:
        """How many of the rows of these sizes the next batch takes. A very large row goes alone."""
        return max(1, int(np.searchsorted(np.cumsum(sizes[: self.rows]), MOST_BYTES, side="right")))

    def took(self, rows: int, seconds: float) -> None:
        if seconds > _TOO_LONG_SECONDS:
            self.rows = min(self.rows, max(1, int(rows * _TOO_LONG_SECONDS / seconds / 2)))
        elif seconds < _ROOM_TO_GROW_SECONDS:
            # Over a slow link even one row is not quick, and the size must still recover.
            grown = rows * 2 if seconds < _QUICK_SECONDS else rows + rows // 4 + 1
            self.rows = min(self._most_rows, max(self.rows, grown))


def unseen_replicas_notes(databases: Iterable[Database]) -> list[str]:
    return [
        f"{database.node} has replicas whose lag we may not see, so we can't wait for them. "
        "Grant pg_monitor to the user."
        for database in databases
        if not all(replica.visible for replica in replicas(database))
    ]


class LagWatch:
    """Shared by an operation's threads, so that they look, and speak, as one."""

    def __init__(self, most_seconds: float) -> None:
        self._most_seconds = most_seconds
        self._lock = threading.Lock()
        # By node: when we last looked, and the reason to wait that we found.
        self._looks: dict[str, tuple[float, str | None]] = {}
        # By node and replica: a WAL position that it had not replayed, and since when we know.
        self._owed: dict[tuple[str, int], tuple[int, float]] = {}
        self._remind_at: float | None = None

    def wait(
        self,
        session: Session,
        databases: Sequence[Database],
        observer: Observer,
        let_go: Callable[[], None] = lambda: None,
    ) -> None:
        """`let_go` is called before any waiting, to give up what the caller holds."""
        waited = False
        while reason := session.retry(partial(self._reason_to_wait, databases)):
            let_go()
            waited = True
            with self._lock:
                if self._remind_at is None or time.monotonic() >= self._remind_at:
                    self._remind_at = time.monotonic() + REMIND_EVERY_SECONDS
                    observer.notice(f"Waiting: {reason}.")
            session.stop.sleep(_LOOK_EVERY_SECONDS)
        with self._lock:
            if waited and self._remind_at is not None:
                self._remind_at = None
                observer.notice("The replicas have caught up. Going on.")

    def _reason_to_wait(self, databases: Sequence[Database]) -> str | None:
        with self._lock:
            for database in databases:
                address = database.node.address
                looked_at, reason = self._looks.get(address, (None, None))
                if looked_at is None or time.monotonic() >= looked_at + _LOOK_EVERY_SECONDS:
                    reason = self._look(database)
                    self._looks[address] = time.monotonic(), reason
                if reason:
                    return reason
        return None

    def _look(self, database: Database) -> str | None:
        lags = [(self._lag(database, replica), replica.name) for replica in replicas(database)]
        seconds, name = max(lags, default=(0, ""))
        if seconds <= self._most_seconds:
            return None
        return (
            f"the replica {name!r} of {database.node} is {seconds:.1f} s behind, "
            f"and max_replica_lag_seconds is {self._most_seconds:g}"
        )

    def _lag(self, database: Database, replica: Replica) -> float:
        """The server's figure stands still between a replica's reports, so we keep our own time too."""
        key, now = (database.node.address, replica.pid), time.monotonic()
        if replica.replayed is None or replica.replayed >= replica.written:
            self._owed.pop(key, None)
            return 0
        if key not in self._owed or replica.replayed >= self._owed[key][0]:
            self._owed[key] = replica.written, now
        return max(replica.reported_lag_seconds, now - self._owed[key][1])
