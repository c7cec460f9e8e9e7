"""Restoring pages of archived revisions.

For each page we find the origins' live shards, and put the rows there in batches (`move.py`). A batch is
finished, by deleting its archived rows, once the platform's older transactions have ended. Rows that meet a
merge or a lock are tried again a few times. A dry run sorts the rows in the same way, and writes nothing.
"""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from uuid import UUID

import numpy as np

from archive_pipeline.archive.partition import ArchivedRow, ArchivePartition, RowFilter
from archive_pipeline.gate.throttle import Permit, Throttle
from archive_pipeline.gate.waits import wait_for_merges, wait_while
from archive_pipeline.journal.waiting import Wait
from archive_pipeline.operations.restore.move import (
    MoveBack,
    PutResult,
    RowLocked,
    UnsettledBatch,
    UnsettledBatches,
)
from archive_pipeline.operations.restore.options import RestoreOptions
from archive_pipeline.operations.restore.order import PAGE_ROWS, Page
from archive_pipeline.operations.restore.report import RestoreResults
from archive_pipeline.postgres.errors import DuplicateKey
from archive_pipeline.postgres.locks import OpenTransactionWait
from archive_pipeline.store.lookup import OriginLocations, find_origins, writers
from archive_pipeline.store.store import LiveShard
from archive_pipeline.tiers.reader import FrozenPage, PartitionReader
from archive_pipeline.tiers.strays import delete_strays

# Past this many revisions in both places, no more are put back until a wait has ended. It bounds the memory.
MOST_UNSETTLED = 150_000
_ATTEMPTS = 4
_MOST_SECONDS_BETWEEN_ATTEMPTS = 1.0


class _Setback(Enum):
    """Why rows are tried again. A merge that is half done can look like any of these."""

    NO_ORIGIN = auto()
    NEEDED = auto()
    MOVING = auto()
    LOCKED = auto()


@dataclass(frozen=True)
class _Task:
    source: ArchivePartition
    rows: list[ArchivedRow]
    attempt: int = 0
    setback: _Setback | None = None
    # A dry run can't thaw, so it reads frozen rows from this page and not from the table.
    frozen: FrozenPage | None = None


class PageWorker:
    def __init__(
        self,
        throttle: Throttle,
        options: RestoreOptions,
        results: RestoreResults,
        before_moving: Callable[[Collection[UUID]], None],
    ) -> None:
        """`before_moving` is given the etalons that are about to get revisions."""
        self._throttle, self._session, self._observer = throttle, throttle.session, throttle.observer
        self._results = results
        self._dry_run, self._repair = options.dry_run, options.repair
        self._before_moving = before_moving
        self._tasks: deque[_Task] = deque()
        # These tasks share one wait for merges. An origin that is still nowhere after it counts as wiped.
        self._without_origin: deque[_Task] = deque()
        self.settling = UnsettledBatches(self._session)

    def restore(self, page: Page) -> None:
        """Begins to restore a page. Some of its rows may still be in both places until `finish`."""
        self._begin(_Task(page.source, page.rows))

    def pretend_to_thaw(self, source: ArchivePartition, chosen: RowFilter) -> None:
        """Counts, in a dry run, what would become of the chosen revisions that a real run thaws first."""
        for rows, frozen in PartitionReader(self._session, source).rows_to_thaw(self._throttle, chosen):
            self._begin(_Task(source, rows, frozen=frozen))

    def finish(self) -> None:
        """Works until every row that was given has been moved, or reported as staying."""
        self._work_until(0)

    def remove_strays(self, source: ArchivePartition, rows: list[ArchivedRow]) -> None:
        """Deletes the live copies of these rows' origins that a wipe or a merge has left behind."""
        self._throttle.run(partial(self._find_origins, source, rows))

    def _begin(self, task: _Task) -> None:
        self._results.examined(task.source, task.rows)
        self._tasks.append(task)
        self._work_until(MOST_UNSETTLED)

    def _work_until(self, unsettled: int) -> None:
        """Does all tasks, and waits until at most `unsettled` revisions are left in either kind of wait."""
        session = self._session
        while (
            self._tasks or self.settling.revisions > unsettled or self._revisions_without_origin > unsettled
        ):
            if self._tasks:
                task = self._tasks.popleft()
                if task.setback not in (None, _Setback.NO_ORIGIN):
                    session.retry(partial(self._let_writers_finish, task.source))
                with self._throttle.permit() as permit:
                    self._attempt(permit, task)
            elif self.settling.revisions > unsettled:
                reason = partial(session.retry, self.settling.reason_to_wait_for_transactions)
                wait_while(reason, session, self._observer, Wait.TRANSACTIONS)
                reason = partial(session.retry, self.settling.reason_to_wait)
                wait_while(reason, session, self._observer, Wait.STANDBYS)
                with self._throttle.permit() as permit:
                    self._finish_settled(permit)
            else:
                wait_for_merges(session, {task.source.kind for task in self._without_origin}, self._observer)
                self._tasks.extend(self._without_origin)
                self._without_origin.clear()

    @property
    def _revisions_without_origin(self) -> int:
        return sum(len(task.rows) for task in self._without_origin)

    def _retry_later(self, task: _Task, rows: list[ArchivedRow], setback: _Setback) -> None:
        if rows:
            queue = self._without_origin if setback is _Setback.NO_ORIGIN else self._tasks
            frozen = task.frozen and task.frozen.narrowed_to([row.key for row in rows])
            queue.append(replace(task, rows=rows, attempt=task.attempt + 1, setback=setback, frozen=frozen))

    def _attempt(self, permit: Permit, task: _Task) -> None:
        source, results = task.source, self._results
        found = permit.run(partial(self._find_origins, source, task.rows))
        lost = [row for row in task.rows if row.origin_id not in found.locations]
        rows = [row for row in task.rows if row.origin_id in found.locations]
        if task.setback is _Setback.NO_ORIGIN:
            results.wiped += len(lost)
        else:
            self._retry_later(task, lost, _Setback.NO_ORIGIN)
        if task.attempt >= _ATTEMPTS:
            results.stayed(source, rows, "locked" if task.setback is _Setback.LOCKED else "changed")
            return
        results.without_live_column([row for row in rows if row.vanished])
        rows, settled = [row for row in rows if not row.vanished], found.settled
        self._retry_later(task, [row for row in rows if row.origin_id not in settled], _Setback.MOVING)
        groups: dict[tuple[int, tuple[str, ...]], list[ArchivedRow]] = defaultdict(list)
        for row in rows:
            if home := settled.get(row.origin_id):
                groups[home.shard.number, row.unknown].append(row)
        self._before_moving({home.etalon_id for home in settled.values()})
        for (number, _), group in groups.items():
            shard = self._session.store.catalog.shards[source.kind][number]
            homes = {row.origin_id: settled[row.origin_id] for row in group}
            on_hold = permit.run(partial(results.exposure.on_hold, shard, homes))
            self._put(permit, task, shard, group, on_hold)

    def _let_writers_finish(self, source: ArchivePartition) -> None:
        store, give_up_at = self._session.store, time.monotonic() + _MOST_SECONDS_BETWEEN_ATTEMPTS
        in_flight = OpenTransactionWait("", writers(store, store.catalog.shards[source.kind]))
        while in_flight.reason_to_wait() and time.monotonic() < give_up_at:
            self._session.stop.sleep(0.02)

    def _find_origins(self, source: ArchivePartition, rows: Sequence[ArchivedRow]) -> OriginLocations:
        """Finds the rows' origins in the live store. A real run first deletes their stray live copies."""
        look = partial(find_origins, self._session.store, source.kind, {row.origin_id for row in rows})
        found = look()
        if not found.strays or self._dry_run:
            return found
        # One stray keeps its whole origin from moving, so those that belong to other pages go too.
        scattered, after = RowFilter({id for ids in found.strays.values() for id in ids}), None
        with source.writing_alone() as archived:
            while keys := [row.key for row in archived.page(source.columns, scattered, after, PAGE_ROWS)]:
                self._results.strays += delete_strays(self._session.store, archived, keys, found.strays)
                after = keys[-1]
        return look()

    def _put(
        self,
        permit: Permit,
        task: _Task,
        shard: LiveShard,
        rows: list[ArchivedRow],
        on_hold: Mapping[UUID, UUID],
    ) -> None:
        session, results, source = self._session, self._results, task.source
        move = MoveBack(session, source, shard, self._observer, repair=self._repair)
        waiting, left, locked, needed = [rows], [], [], []
        while waiting:
            group = waiting.pop()
            placed, rest = permit.run(
                partial(self._put_batch, move, group, task.frozen),
                revisions=0 if self._dry_run else self._batch_size(group),
                writes_to=[] if self._dry_run else [session.store.database(shard), source.database],
            )
            waiting += filter(None, reversed(rest))
            left += placed.left
            locked += placed.locked
            needed += placed.needed
            results.exposure.add(placed.live, on_hold)
            results.in_conflict(source, placed.conflicts)
            results.damaged.add(source, placed.damaged)
            if self._dry_run:
                results.moved(source, placed.live)
            elif placed.live:
                self.settling.add(UnsettledBatch(move, placed, task.attempt))
                if session.retry(self.settling.reason_to_wait) is None:
                    self._finish_settled(permit)
        self._retry_later(task, left, _Setback.MOVING)
        self._retry_later(task, locked, _Setback.LOCKED)
        if task.setback is _Setback.NEEDED:
            results.needed.add(source, needed)
        else:
            self._retry_later(task, needed, _Setback.NEEDED)

    def _put_batch(
        self, move: MoveBack, rows: list[ArchivedRow], frozen: FrozenPage | None
    ) -> tuple[PutResult, list[list[ArchivedRow]]]:
        """Puts one batch of the rows back. Returns its result, and the groups of rows that are left.

        A batch that fails because of one row is halved until that row is alone.
        """
        size = self._batch_size(rows)
        batch, rest = rows[:size], rows[size:]
        if self._dry_run:
            return move.dry_run(batch, frozen), [rest]
        try:
            return move.put(batch), [rest]
        except RowLocked:
            if len({row.origin_id for row in batch}) == 1:
                return PutResult(locked=batch), [rest]
        except DuplicateKey:
            if size == 1:
                return PutResult(conflicts=batch), [rest]
        finally:
            self._throttle.batch_size.took(size, move.live_seconds)
        return PutResult(), [batch[: size // 2], batch[size // 2 :], rest]

    def _batch_size(self, rows: list[ArchivedRow]) -> int:
        size = self._throttle.batch_size
        return size.next(np.array([row.sent_bytes for row in rows[: size.rows]]))

    def _finish_settled(self, permit: Permit) -> None:
        in_doubt: dict[tuple[ArchivePartition, int], list[ArchivedRow]] = defaultdict(list)
        for arrival in self.settling.settled():
            move, placed = arrival.move, arrival.placed
            locations = permit.run(
                partial(self._find_origins, move.source, placed.live), writes_to=[move.source.database]
            ).settled
            at_home = {id for id, home in locations.items() if home.shard.number == move.shard.number}
            finished = permit.run(partial(move.finish, placed, at_home))
            self._results.moved(move.source, finished.moved)
            self.settling.revisions -= len(placed.live)
            # A restart says nothing about these rows, so it does not use up one of their attempts.
            in_doubt[move.source, arrival.attempt - finished.server_restarted] += finished.in_doubt
        for (source, attempt), rows in in_doubt.items():
            self._retry_later(_Task(source, rows, attempt), sorted(rows), _Setback.MOVING)
