"""Restoring pages of archived revisions.

For each page we find the origins' live shards, and put the rows there in batches (`move.py`). A batch is
finished, by deleting its archived rows, once the platform's older transactions have ended. Rows that meet a
merge or a lock are tried again a few times. A dry run sorts the rows in the same way, and writes nothing.
"""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from itertools import groupby
from uuid import UUID

import numpy as np

from archive_pipeline.archive.listed import ListedRows, keys_in
from archive_pipeline.archive.partition import ArchivedRow, ArchivePartition, RowFilter
from archive_pipeline.gate.throttle import Permit, Throttle
from archive_pipeline.gate.waits import wait_for_merges, wait_while
from archive_pipeline.journal.waiting import Wait
from archive_pipeline.operations.restore.move import (
    FinishResult,
    LiveCopies,
    MoveBack,
    PutResult,
    RowLocked,
    Settled,
)
from archive_pipeline.operations.restore.options import RestoreOptions
from archive_pipeline.operations.restore.order import PAGE_ROWS, Page, PlainBatch
from archive_pipeline.operations.restore.report import RestoreResults
from archive_pipeline.operations.restore.settling import UnsettledBatch, UnsettledBatches
from archive_pipeline.postgres.errors import DuplicateKey
from archive_pipeline.postgres.ids import Ids, IdSet, as_ids, as_uuids
from archive_pipeline.postgres.locks import OpenTransactionWait
from archive_pipeline.store.lookup import OriginLocations, find_origins, writers
from archive_pipeline.store.store import LiveShard
from archive_pipeline.tiers.reader import FrozenPage, PartitionReader
from archive_pipeline.tiers.strays import delete_strays
from archive_pipeline.timeline.arrays import Mask

# Past this many revisions in both places, no more are put back until a wait has ended. It bounds the memory.
MOST_UNSETTLED = 150_000
# Plain batches wait so many revisions at a time, since each time we look for their origins on all shards.
SETTLE_TOGETHER = 50_000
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
        self.is_dry_run, self._repair = options.dry_run, options.repair
        self._before_moving = before_moving
        self._tasks: deque[_Task] = deque()
        # These tasks share one wait for merges. An origin that is still nowhere after it counts as wiped.
        self._without_origin: deque[_Task] = deque()
        self.settling = UnsettledBatches(self._session)
        # The batches whose wait is over, and that are yet to be finished.
        self._settled: deque[tuple[UnsettledBatch, Settled]] = deque()

    def restore(self, page: Page) -> None:
        """Begins to restore a page. Some of its rows may still be in both places until `finish`."""
        self._begin(_Task(page.source, page.rows))

    def before_plain_rows(self, etalon_ids: Ids, is_held: Mask) -> None:
        """Gets the etalon of each of some plain origins, before any of their rows comes."""
        self._results.exposure.add_etalons(etalon_ids, is_held)
        self._before_moving(as_uuids(IdSet(etalon_ids).ids))

    def restore_plain(self, batch: PlainBatch) -> Page | None:
        """Does `restore` for a batch of plain rows. If they prove not to be, it returns them as a page."""
        throttle, source, rows = self._throttle, batch.source, batch.rows
        attempt = self._read_plain if self.is_dry_run else self._put_plain
        if rows.records["is_live"].any() or not attempt(batch):
            batch.plain.drop_read_ahead()
            return Page(source, throttle.run(partial(self._rows_with, source, rows)), batch.done)
        self._results.examined(source, rows)
        if self.is_dry_run:
            self._results.moved(source, rows)
        elif self.settling.revisions_waiting >= throttle.step(SETTLE_TOGETHER):
            with throttle.permit() as permit:
                self._take_settled(permit)
                # On an idle server the archive finishes them later, while the live side inserts.
                if throttle.pacer.gentle or any(each.plain is None for each, _ in self._settled):
                    self._finish_settled(permit)
        self._work_until(MOST_UNSETTLED)
        return None

    def _read_plain(self, batch: PlainBatch) -> bool:
        def read() -> bool:
            with batch.source.reading() as archive:
                return batch.plain.read(archive, batch.rows.records) is not None

        return self._throttle.run(read)

    def _put_plain(self, batch: PlainBatch) -> bool:
        throttle, rows = self._throttle, batch.rows
        move = MoveBack(self._session, batch.source, batch.shard, self._observer, repair=self._repair)
        earlier = self._settled[0][1] if self._settled and self._settled[0][0].plain is batch.plain else None

        def put() -> tuple[LiveCopies | None, FinishResult | None]:
            # A batch that has timed out is too large for a second attempt.
            if throttle.batch_size.rows < len(rows):
                return None, None
            with throttle.batch_size.timing(len(rows)):
                return move.put_plain(rows, batch.plain, earlier)

        writes_to = [self._session.store.database(batch.shard), batch.source.database]
        with throttle.permit() as permit:
            copies, finished = permit.run(put, revisions=len(rows), writes_to=writes_to)
            if copies:
                self.settling.add(UnsettledBatch(move, copies, attempt=0, plain=batch.plain))
            if finished:
                self._count_finished(permit, finished)
        return copies is not None

    def pretend_to_thaw(self, source: ArchivePartition, chosen: RowFilter) -> None:
        """Counts, in a dry run, what would become of the chosen revisions that a real run thaws first."""
        for rows, frozen in PartitionReader(self._session, source).rows_to_thaw(self._throttle, chosen):
            self._begin(_Task(source, rows, frozen=frozen))

    def finish(self) -> None:
        """Works until every row that was given has been moved, or reported as staying."""
        self._work_until(0)

    def remove_strays(self, source: ArchivePartition, rows: list[ArchivedRow]) -> None:
        """Deletes the live copies of these rows' origins that a wipe or a merge has left behind."""
        self._throttle.run(partial(self._find_origins, source, {row.origin_id for row in rows}))

    def _begin(self, task: _Task) -> None:
        self._results.examined(task.source, ListedRows.of(task.rows))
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
            elif self.settling.revisions > unsettled and self._settled:
                with self._throttle.permit() as permit:
                    self._finish_settled(permit)
            elif self.settling.revisions > unsettled:
                reason = partial(session.retry, self.settling.reason_to_wait_for_transactions)
                wait_while(reason, session, self._observer, Wait.TRANSACTIONS)
                reason = partial(session.retry, self.settling.reason_to_wait)
                wait_while(reason, session, self._observer, Wait.STANDBYS)
                with self._throttle.permit() as permit:
                    self._take_settled(permit)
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
        found = permit.run(partial(self._find_origins, source, {row.origin_id for row in task.rows}))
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

    def _find_origins(self, source: ArchivePartition, origin_ids: set[UUID]) -> OriginLocations:
        """Finds the origins in the live store. A real run first deletes their stray live copies."""
        look = partial(find_origins, self._session.store, source.kind, origin_ids)
        found = look()
        if not found.strays or self.is_dry_run:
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
                revisions=0 if self.is_dry_run else self._batch_size(group),
                writes_to=[] if self.is_dry_run else [session.store.database(shard), source.database],
            )
            waiting += filter(None, reversed(rest))
            left += placed.left
            locked += placed.locked
            needed += placed.needed
            results.exposure.add(placed.live, on_hold)
            results.in_conflict(source, placed.conflicts)
            results.damaged.add(source, placed.damaged)
            if self.is_dry_run:
                results.moved(source, ListedRows.of(placed.live))
            elif placed.copies:
                self.settling.add(UnsettledBatch(move, placed.copies, task.attempt))
                self._take_settled(permit)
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
        if self.is_dry_run:
            return move.dry_run(batch, frozen), [rest]
        try:
            with self._throttle.batch_size.timing(size):
                return move.put(batch), [rest]
        except RowLocked:
            if len({row.origin_id for row in batch}) == 1:
                return PutResult(locked=batch), [rest]
        except DuplicateKey:
            if size == 1:
                return PutResult(conflicts=batch), [rest]
        return PutResult(), [batch[: size // 2], batch[size // 2 :], rest]

    def _batch_size(self, rows: list[ArchivedRow]) -> int:
        size = self._throttle.batch_size
        return size.next(np.array([row.sent_bytes for row in rows[: size.rows]]))

    def _take_settled(self, permit: Permit) -> None:
        """Adds the batches whose wait is over, if any, to `_settled`."""
        if not self.settling.revisions_waiting or self._session.retry(self.settling.reason_to_wait):
            return
        for plain, group in groupby(self.settling.settled(), lambda each: each.plain):
            arrivals = list(group)
            if plain:
                origin_ids = IdSet(*(each.copies.rows.records["origin_id"] for each in arrivals)).ids
                homes = [permit.run(partial(plain.at_home, origin_ids))] * len(arrivals)
            else:
                homes = [permit.run(partial(self._at_home, each.move, each.copies.rows)) for each in arrivals]
            self._settled += (
                (each, Settled(each.copies, home)) for each, home in zip(arrivals, homes, strict=True)
            )

    def _finish_settled(self, permit: Permit) -> None:
        while self._settled:
            arrival, settled = self._settled[0]
            finish = partial(arrival.move.finish, settled)
            self._count_finished(permit, permit.run(finish, writes_to=[arrival.move.source.database]))

    def _count_finished(self, permit: Permit, finished: FinishResult) -> None:
        """Counts the first of `_settled`, and takes it out."""
        arrival, _ = self._settled.popleft()
        source = arrival.move.source
        self._results.moved(source, finished.moved)
        self.settling.revisions -= len(arrival.copies.rows)
        if len(finished.in_doubt):
            rows = permit.run(partial(self._rows_with, source, finished.in_doubt))
            # A restart says nothing about these rows, so it does not use up one of their attempts.
            self._retry_later(
                _Task(source, rows, arrival.attempt - finished.server_restarted), rows, _Setback.MOVING
            )

    def _at_home(self, move: MoveBack, rows: ListedRows) -> IdSet:
        """Returns those of the rows' origins that are on the move's shard, with no sign of a merge."""
        homes = self._find_origins(move.source, set(as_uuids(rows.records["origin_id"]))).settled
        return IdSet(as_ids(id for id, home in homes.items() if home.shard.number == move.shard.number))

    def _rows_with(self, source: ArchivePartition, rows: ListedRows) -> list[ArchivedRow]:
        return source.rows_with(self._session.store.catalog.columns(source.kind), keys_in(rows.records))
