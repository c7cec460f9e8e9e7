"""Pages of archived revisions: find their origins, put them there in batches, and finish the batches."""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from uuid import UUID

import numpy as np

from archive_pipeline.archive.partition import ArchivedRow, ArchivedRows, archive_alone, timeline_of
from archive_pipeline.engine.observer import Observer
from archive_pipeline.engine.session import Session
from archive_pipeline.engine.strays import sweep
from archive_pipeline.engine.throttle import Permit, Throttle
from archive_pipeline.engine.waits import wait_for_merges, wait_while
from archive_pipeline.operations.restore.move import Arrival, MoveBack, Placed, RowLocked, Settling
from archive_pipeline.operations.restore.plan import Request
from archive_pipeline.operations.restore.report import Ledger
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.postgres.errors import DuplicateKey
from archive_pipeline.postgres.locks import Outlasting
from archive_pipeline.store.lookup import OriginLocations, find_origins, timelines, writers
from archive_pipeline.store.store import LiveShard
from archive_pipeline.timeline import needed
from archive_pipeline.vistory import RevisionKey, as_revisions, key_of, state_of

# Past this many revisions in both places, no more are put back until a wait has ended. It bounds the memory.
MOST_UNSETTLED = 150_000
_ATTEMPTS = 4
_MOST_SECONDS_BETWEEN_ATTEMPTS = 1.0


class _Setback(Enum):
    """Why rows go round again. A merge that is half done can look like any of these."""

    NO_ORIGIN = auto()
    NEEDED = auto()
    MOVING = auto()
    LOCKED = auto()


@dataclass(frozen=True)
class _Task:
    source: ArchivedRows
    rows: list[ArchivedRow]
    attempt: int = 0
    setback: _Setback | None = None


class PageWorker:
    def __init__(
        self,
        session: Session,
        request: Request,
        throttle: Throttle,
        ledger: Ledger,
        observer: Observer,
        before_moving: Callable[[Collection[UUID]], None],
    ) -> None:
        """`before_moving` is given the etalons that are about to get revisions."""
        self._session, self._throttle, self._ledger, self._observer = session, throttle, ledger, observer
        self._dry_run, self._repair = request.parameters.dry_run, request.repair
        self._before_moving = before_moving
        self._tasks: deque[_Task] = deque()
        # These share one wait, after which an origin that is still nowhere is wiped.
        self._without_origin: deque[_Task] = deque()
        self.settling = Settling(session)

    def restore(self, source: ArchivedRows, rows: list[ArchivedRow]) -> None:
        self._ledger.examined(source.shard, rows)
        self._tasks.append(_Task(source, rows))
        self._work_until(MOST_UNSETTLED)

    def finish(self) -> None:
        self._work_until(0)

    def remove_strays(self, source: ArchivedRows, rows: list[ArchivedRow]) -> None:
        with self._throttle.slot(self._observer) as permit:
            self._session.retry(partial(self._find, permit, source, rows))

    def _work_until(self, unsettled: int) -> None:
        session = self._session
        while (
            self._tasks or self.settling.revisions > unsettled or self._revisions_without_origin > unsettled
        ):
            if self._tasks:
                task = self._tasks.popleft()
                if task.setback not in (None, _Setback.NO_ORIGIN):
                    session.retry(partial(self._let_writers_finish, task.source))
                with self._throttle.slot(self._observer) as permit:
                    self._attempt(permit, task)
            elif self.settling.revisions > unsettled:
                wait_while(partial(session.retry, self.settling.reason_to_wait), session.stop, self._observer)
                with self._throttle.slot(self._observer) as permit:
                    self._finish_settled(permit)
            else:
                wait_for_merges(
                    session, {task.source.shard.kind for task in self._without_origin}, self._observer
                )
                self._tasks.extend(self._without_origin)
                self._without_origin.clear()

    @property
    def _revisions_without_origin(self) -> int:
        return sum(len(task.rows) for task in self._without_origin)

    def _again(self, task: _Task, rows: list[ArchivedRow], setback: _Setback) -> None:
        if rows:
            queue = self._without_origin if setback is _Setback.NO_ORIGIN else self._tasks
            queue.append(_Task(task.source, rows, task.attempt + 1, setback))

    def _attempt(self, permit: Permit, task: _Task) -> None:
        source, ledger = task.source, self._ledger
        found = self._session.retry(partial(self._find, permit, source, task.rows))
        lost = [row for row in task.rows if row.origin_id not in found.locations]
        rows = [row for row in task.rows if row.origin_id in found.locations]
        if task.setback is _Setback.NO_ORIGIN:
            ledger.wiped += len(lost)
        else:
            self._again(task, lost, _Setback.NO_ORIGIN)
        if task.attempt >= _ATTEMPTS:
            ledger.stayed(source.shard, rows, "locked" if task.setback is _Setback.LOCKED else "changed")
            return
        ledger.without_live_column([row for row in rows if row.vanished])
        rows, settled = [row for row in rows if not row.vanished], found.settled
        self._again(task, [row for row in rows if row.origin_id not in settled], _Setback.MOVING)
        groups: dict[tuple[int, tuple[str, ...]], list[ArchivedRow]] = defaultdict(list)
        for row in rows:
            if home := settled.get(row.origin_id):
                groups[home.shard.number, row.unknown].append(row)
        self._before_moving({home.etalon_id for home in settled.values()})
        for (number, _), group in groups.items():
            shard = self._session.store.catalog.shards[source.shard.kind][number]
            self._put(
                permit, task, shard, group if self._repair else self._harmless(permit, task, shard, group)
            )

    def _let_writers_finish(self, source: ArchivedRows) -> None:
        store, give_up_at = self._session.store, time.monotonic() + _MOST_SECONDS_BETWEEN_ATTEMPTS
        in_flight = Outlasting("", writers(store, store.catalog.shards[source.shard.kind]))
        while in_flight.reason_to_wait() and time.monotonic() < give_up_at:
            self._session.stop.sleep(0.02)

    def _find(self, permit: Permit, source: ArchivedRows, rows: Sequence[ArchivedRow]) -> OriginLocations:
        permit.hold_slot()
        look = partial(find_origins, self._session.store, source.shard.kind, {row.origin_id for row in rows})
        found = look()
        if not found.strays or self._dry_run:
            return found
        with archive_alone(source.shard) as archive:
            self._ledger.strays += sweep(
                self._session.store, archive, source, [r.key for r in rows], found.strays
            )
        return look()

    def _harmless(
        self, permit: Permit, task: _Task, shard: LiveShard, rows: list[ArchivedRow]
    ) -> list[ArchivedRow]:
        """Those whose return changes no read."""
        keys = self._session.retry(partial(self._needed, permit, task.source, shard, rows))
        harmful = [row for row in rows if row.key in keys]
        if task.setback is _Setback.NEEDED:
            self._ledger.needed(task.source.shard, harmful)
        else:
            self._again(task, harmful, _Setback.NEEDED)
        return [row for row in rows if row.key not in keys]

    def _needed(
        self, permit: Permit, source: ArchivedRows, shard: LiveShard, rows: list[ArchivedRow]
    ) -> set[RevisionKey]:
        permit.hold_slot()
        with source.shard.database.reading(BY_INDEX) as archive:
            archived = timeline_of(archive, source.shard, state_of(source.columns), [row.key for row in rows])
        with self._session.store.database(shard).reading(BY_INDEX) as live:
            _, present = timelines(live, shard, {row.origin_id for row in rows})
        both = np.concatenate([archived, present])
        return set(map(key_of, both[needed(as_revisions(both), np.arange(len(both)) < len(archived))]))

    def _put(self, permit: Permit, task: _Task, shard: LiveShard, rows: list[ArchivedRow]) -> None:
        session, ledger, source = self._session, self._ledger, task.source
        move = MoveBack(session, source, shard, self._observer)
        waiting, left, locked = [rows] if rows else [], [], []
        while waiting:
            group = waiting.pop()
            if not self._dry_run:
                permit.wait_for_batch(
                    self._batch_size(group), [session.store.database(shard), source.shard.database]
                )
            placed, rest = session.retry(partial(self._batch, permit, move, group))
            waiting += filter(None, reversed(rest))
            left += placed.left
            locked += placed.locked
            ledger.in_conflict(source.shard, placed.conflicts)
            ledger.damaged(source.shard, placed.damaged)
            if self._dry_run:
                ledger.moved(source.shard, placed.live)
            elif placed.live:
                self.settling.add(Arrival(move, placed, task.attempt))
                if session.retry(self.settling.reason_to_wait) is None:
                    self._finish_settled(permit)
        self._again(task, left, _Setback.MOVING)
        self._again(task, locked, _Setback.LOCKED)

    def _batch(
        self, permit: Permit, move: MoveBack, rows: list[ArchivedRow]
    ) -> tuple[Placed, list[list[ArchivedRow]]]:
        """Returns what is left of the rows too. A batch that one row spoils is halved until that is alone."""
        permit.hold_slot()
        size = self._batch_size(rows)
        batch, rest = rows[:size], rows[size:]
        if self._dry_run:
            return move.pretend(batch), [rest]
        try:
            return move.put(batch), [rest]
        except RowLocked:
            if batch[0].origin_id == batch[-1].origin_id:
                return Placed(locked=batch), [rest]
        except DuplicateKey:
            if size == 1:
                return Placed(conflicts=batch), [rest]
        finally:
            self._throttle.batch_size.took(size, move.live_seconds)
        return Placed(), [batch[: size // 2], batch[size // 2 :], rest]

    def _batch_size(self, rows: list[ArchivedRow]) -> int:
        size = self._throttle.batch_size
        return size.next(np.array([row.sent_bytes for row in rows[: size.rows]]))

    def _finish_settled(self, permit: Permit) -> None:
        in_doubt: dict[tuple[ArchivedRows, int], list[ArchivedRow]] = defaultdict(list)
        for arrival in self.settling.settled():
            move, placed = arrival.move, arrival.placed
            permit.wait_for_replicas([move.source.shard.database])
            locations = self._session.retry(partial(self._find, permit, move.source, placed.live)).settled
            at_home = {id for id, home in locations.items() if home.shard.number == move.shard.number}
            finished = self._session.retry(partial(move.finish, placed, at_home))
            self._ledger.moved(move.source.shard, finished.moved)
            self.settling.revisions -= len(placed.live)
            # A restart says nothing about these rows, so it does not use up one of their attempts.
            in_doubt[move.source, arrival.attempt - finished.server_restarted] += finished.in_doubt
        for (source, attempt), rows in in_doubt.items():
            self._again(_Task(source, rows, attempt), sorted(rows), _Setback.MOVING)
