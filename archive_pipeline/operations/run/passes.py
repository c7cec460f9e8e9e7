"""One pass: count, load, judge and move, block by block."""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import Generic, TypeVar

import numpy as np

from archive_pipeline.engine.backfill import backfill
from archive_pipeline.engine.observer import Observer
from archive_pipeline.engine.report import (
    MOST_NAMED,
    Partition,
    PassReport,
    Report,
    Tally,
    conflict_message,
    total,
)
from archive_pipeline.engine.selection import scope_of
from archive_pipeline.engine.session import Session, end_execution, ending_on_error, outcome_of
from archive_pipeline.engine.throttle import Permit, Throttle
from archive_pipeline.engine.waits import wait_while
from archive_pipeline.errors import ArchivePipelineError, Failure
from archive_pipeline.journal.executions import Mode, Status
from archive_pipeline.journal.progress import BEFORE_ANY_LSN, PassProgress, forget_progress, record_progress
from archive_pipeline.operations.run.move import Move, StandbyLate
from archive_pipeline.operations.run.plan import ArchivePlan, Operation, Pass, addresses_of
from archive_pipeline.postgres.database import BY_INDEX, Database
from archive_pipeline.postgres.errors import DatabaseFailure
from archive_pipeline.postgres.stop import Stopped
from archive_pipeline.settings.system import MAX_THREADS, Key
from archive_pipeline.store.blocks import (
    LARGEST_ETALON,
    Block,
    Etalons,
    Part,
    RevisionCounts,
    Rows,
    count_revisions,
    first_block,
    load,
)
from archive_pipeline.store.holds import held, refresh_held_records
from archive_pipeline.store.space import vacuum
from archive_pipeline.timeline import Verdict, analyse
from archive_pipeline.vistory import RevisionKey

_LOOK_UP_EVERY_SECONDS = 0.25
_JOURNAL_EVERY_SECONDS = 0.25

_FIRST_ETALONS = 1000
_REVISIONS_WANTED = 20_000
_MOST_GROWTH = 4

Item = TypeVar("Item")


class Crew:
    """Runs those passes of one operation that fall to this process: all, or on a worker host just one."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._throttle: Throttle | None = None
        self._part_size = PartSize()

    def run(self, work: Pass, observer: Observer) -> PassReport:
        """A stop or a failure is reported, not raised, and ends the operation's other passes too.

        An interrupt or a bug is journalled and raised.
        """
        session, ledger = self._session, Ledger(work)
        if session.stop.reason is not None:
            return ledger.report(Status.STOPPED, session.stop.reason)
        execution_id = work.operation.execution_id
        try:
            # First, as under other addresses the journal may be another one too.
            self._confirm_addresses(work.operation)
            with ending_on_error(session, execution_id):
                self._throttle = self._throttle or self._join(work.operation, observer)
                _Walk(BlockWorker(session, work, self._throttle, ledger, observer, self._part_size)).run()
        except ArchivePipelineError as error:
            status, message = outcome_of(error)
            session.stop.request(message)
            return ledger.report(status, message)
        return ledger.report(Status.COMPLETED)

    def _confirm_addresses(self, operation: Operation) -> None:
        settings = self._session.settings
        if addresses_of(settings) != operation.addresses:
            raise Failure(
                f"{settings.path} names other nodes or schemas than when the operation began. "
                "Give every host the same file, and run again."
            )

    def _join(self, operation: Operation, observer: Observer) -> Throttle:
        session = self._session
        if operation.deadline:
            session.stop.request_at(operation.deadline.at, operation.deadline.reason)
        throttle = Throttle(session, operation.parameters, operation.execution_id)
        if operation.execution_id is not None:
            session.heartbeat.start(operation.execution_id)
            backfill(session, throttle, observer)
        return throttle


class Ledger:
    def __init__(self, work: Pass) -> None:
        self.notes: list[str] = []
        self._work = work
        self._tallies: dict[str, Tally] = defaultdict(Tally)
        self._conflicts: list[str] = []
        self._lock = threading.Lock()

    @property
    def totals(self) -> Tally:
        with self._lock:
            return total(self._tallies.values())

    def examined(self, counted: RevisionCounts) -> None:
        for name, (etalons, revisions) in counted.counts.items():
            self._add(name, Tally(etalons=etalons, revisions=revisions))
        self.notes += [
            f"The {self._work.shard.kind} {etalon_id} was skipped: it has {revisions:,} revisions, "
            f"and we take at most {LARGEST_ETALON:,}."
            for etalon_id, revisions in counted.oversized
        ]

    def moved(self, part: Part, rows: Rows) -> None:
        names = part.name_of(rows)
        counts, sizes = np.bincount(names), np.bincount(names, part.stored_bytes[rows])
        for name in np.flatnonzero(counts):
            self._add(part.etalons.names[name], Tally(moved=int(counts[name]), bytes=int(sizes[name])))

    def stayed(self, part: Part, rows: Rows, reason: str) -> None:
        """`reason` is a field of `Tally`."""
        counts = np.bincount(part.name_of(rows))
        for name in np.flatnonzero(counts):
            self._add(part.etalons.names[name], Tally(**{reason: int(counts[name])}))

    def in_conflict(self, part: Part, rows: Mapping[RevisionKey, int]) -> None:
        self.stayed(part, np.fromiter(rows.values(), np.intp), "conflicts")
        with self._lock:
            self._conflicts += [f"{self._work.shard}: {key}" for key in rows]
            del self._conflicts[MOST_NAMED:]

    def report(self, status: Status, message: str = "") -> PassReport:
        shard = self._work.shard
        with self._lock:
            tallies = dict(sorted(self._tallies.items()))
        return PassReport(
            shard.kind, shard.number, status, message, tallies, tuple(self.notes), tuple(self._conflicts)
        )

    def _add(self, name: str, tally: Tally) -> None:
        scope = scope_of(self._work.shard.kind, name, self._work.operation.relation_scopes)
        with self._lock:
            self._tallies[scope] += tally


class PartSize:
    """The etalons that it takes to fill about one batch: few on a first night, and many on a quiet one."""

    def __init__(self) -> None:
        self.etalons = _FIRST_ETALONS

    def found(self, revisions: int, among_etalons: int, *, cut_short: bool) -> None:
        growth = min(_REVISIONS_WANTED / max(revisions, 1), 1 if cut_short else _MOST_GROWTH)
        self.etalons = max(1, int(among_etalons * growth))


class Parts:
    def __init__(self, live: Database, work: Pass, block: Block, size: PartSize, ledger: Ledger) -> None:
        self._live, self._work, self._size, self._ledger = live, work, size, ledger
        self._rest = block
        self._counted: deque[Etalons] = deque()

    def next(self) -> Part | None:
        """None after the last. After an error it may be called again."""
        while not self._counted and self._rest.after < self._rest.last:
            self._count_more()
        if not self._counted:
            return None
        with self._live.reading(BY_INDEX) as live:
            part = load(live, self._work.shard, self._counted[0])
        self._counted.popleft()
        return part

    def _count_more(self) -> None:
        work, etalons = self._work, self._size.etalons
        with self._live.reading(BY_INDEX) as live:
            block = first_block(live, work.shard, self._rest, etalons)
            counted = count_revisions(live, work.shard, block, work.names, work.operation.rule.always_kept)
        self._ledger.examined(counted)
        self._counted.extend(counted.loads())
        self._rest = Block(block.last, self._rest.last)
        revisions = int(counted.candidates.revisions.sum())
        self._size.found(revisions, etalons, cut_short=self._rest.after == self._rest.last)


@dataclass(frozen=True)
class BlockWorker:
    session: Session
    work: Pass
    throttle: Throttle
    ledger: Ledger
    observer: Observer
    part_size: PartSize

    def archive(self, block: Block) -> None:
        parts = Parts(self._live, self.work, block, self.part_size, self.ledger)
        with self.throttle.slot(self.observer) as permit:
            self._confirm_mode()
            ahead = ReadAhead(self.session, permit, partial(self._judge_next, parts))
            for part, rows in ahead:
                if self.work.operation.mode is Mode.DRY_RUN:
                    self.session.retry(partial(self._pretend, part, rows))
                else:
                    self._move(permit, part, rows, on_idle=ahead.begin)

    def _judge_next(self, parts: Parts) -> tuple[Part, Rows] | None:
        """The next part, and the rows of it that leave."""
        if (part := parts.next()) is None:
            return None
        rule = self.work.operation.rule
        verdicts = analyse(part.revisions, rule.recent_since).verdicts(rule.policy)
        return part, part.in_heap_order(np.flatnonzero(verdicts == Verdict.LEAVES))

    @property
    def _live(self) -> Database:
        return self.session.store.database(self.work.shard)

    def _confirm_mode(self) -> None:
        """Deleting for good goes on only while the file still asks for it."""
        if self.work.operation.mode is Mode.TRUNCATE:
            settings = self.session.reread_settings()
            if settings is None or not settings.truncate:
                self.session.stop.request(f"{Key.TRUNCATE} is no longer true, so the deleting has stopped.")
        self.session.stop.check()

    def _pretend(self, part: Part, rows: Rows) -> None:
        refresh_held_records(self.session.store, self.work.shard)
        with self._live.reading(BY_INDEX) as live:
            is_held = held(self.session.store, live, self.work.shard, part, rows)
        self.ledger.moved(part, rows[~is_held])
        self.ledger.stayed(part, rows[is_held], "held")

    def _move(self, permit: Permit, part: Part, rows: Rows, on_idle: Callable[[], None]) -> None:
        shard, operation = self.work.shard, self.work.operation
        archive = None
        if operation.mode is Mode.ARCHIVE:
            archive = self.session.retry(partial(self.session.archive.shard, shard.kind, shard.number))
        move = Move(self.session, shard, archive, operation.operation_id, part, self.observer, on_idle)
        writes_to = [self._live, *([archive.database] if archive else [])]
        sizes = part.sent_bytes[rows]
        while len(rows):
            paid_for = self.throttle.batch_size.next(sizes)
            permit.wait_for_batch(paid_for, writes_to)
            taken = self._batch_on_standbys(permit, move, part, rows[:paid_for])
            rows, sizes = rows[taken:], sizes[taken:]

    def _batch_on_standbys(self, permit: Permit, move: Move, part: Part, rows: Rows) -> int:
        while True:
            try:
                return self.session.retry(partial(self._batch, permit, move, part, rows))
            except StandbyLate as late:
                permit.release_slot()
                reason = partial(self.session.retry, partial(move.reason_to_wait, late))
                wait_while(reason, self.session.stop, self.observer)

    def _batch(self, permit: Permit, move: Move, part: Part, rows: Rows) -> int:
        """Sizes the batch anew on each attempt, so that one that timed out is tried again smaller."""
        permit.hold_slot()
        self._confirm_mode()
        size = self.throttle.batch_size
        batch = rows[: size.next(part.sent_bytes[rows])]
        began = time.monotonic()
        try:
            outcome = move.take(batch)
        finally:
            size.took(len(batch), time.monotonic() - began - move.standby_seconds)
        self.ledger.moved(part, outcome.moved)
        self.ledger.stayed(part, outcome.held, "held")
        self.ledger.stayed(part, outcome.locked, "locked")
        self.ledger.stayed(part, outcome.changed, "changed")
        self.ledger.in_conflict(part, outcome.conflicts)
        return len(batch)


class _Walk:
    def __init__(self, worker: BlockWorker) -> None:
        self._worker = worker
        self._session, self._work, self._throttle = worker.session, worker.work, worker.throttle
        self._ledger, self._observer = worker.ledger, worker.observer
        self._live = worker.session.store.database(worker.work.shard)
        self._in_flight: deque[tuple[Block, Future[None]]] = deque()
        # Blocks end in any order. Every etalon up to here is done.
        self._done_lsn = worker.work.block.after
        self._journalled_at = time.monotonic()

    def run(self) -> None:
        with ThreadPoolExecutor(MAX_THREADS, "block") as threads:
            try:
                self._walk(threads)
            except BaseException as error:
                self._session.stop.request(outcome_of(error)[1])
                wait([future for _, future in self._in_flight])
                self._advance()
                with suppress(DatabaseFailure):
                    self._session.retry_after_stop(partial(self._journal, finished=False))
                raise
        self._session.retry_after_stop(partial(self._journal, finished=True))
        self._vacuum()

    def _walk(self, threads: ThreadPoolExecutor) -> None:
        rest = self._work.block
        while rest.after < rest.last or self._in_flight:
            self._throttle.slots.reread_limits()
            running = [future for _, future in self._in_flight if not future.done()]
            for _, future in self._in_flight:
                if future not in running:
                    future.result()
            while rest.after < rest.last and len(running) < self._throttle.slots.limit:
                block = self._session.retry(partial(self._first_block, rest))
                running.append(threads.submit(self._worker.archive, block))
                self._in_flight.append((block, running[-1]))
                rest = Block(block.last, rest.last)
            self._advance()
            self._report_progress()
            wait(running, _LOOK_UP_EVERY_SECONDS, FIRST_COMPLETED)

    def _first_block(self, rest: Block) -> Block:
        # A shard of less than a block for each thread is still shared between them.
        share = ceil((self._work.block.last - self._work.block.after) / self._throttle.slots.limit)
        rest = Block(rest.after, min(rest.last, rest.after + share))
        with self._live.reading(BY_INDEX) as live:
            return first_block(
                live, self._work.shard, rest, self._work.operation.parameters.etalon_block_size
            )

    def _advance(self) -> None:
        while self._in_flight and self._in_flight[0][1].done() and not self._in_flight[0][1].exception():
            self._done_lsn = self._in_flight.popleft()[0].last

    def _report_progress(self) -> None:
        block, (first, last) = self._work.block, self._work.share
        part = (self._done_lsn - block.after) / max(1, block.last - block.after)
        self._observer.progress(first + part * (last - first), str(self._work.shard))
        if self._in_flight and time.monotonic() > self._journalled_at + _JOURNAL_EVERY_SECONDS:
            # If this is lost, a later operation only goes on from a little further back.
            with suppress(DatabaseFailure):
                self._journal(finished=False)

    def _journal(self, *, finished: bool) -> None:
        work, totals = self._work, self._ledger.totals
        self._journalled_at = time.monotonic()
        if work.operation.execution_id is not None:
            progress = PassProgress(
                kind=work.shard.kind,
                shard=work.shard.number,
                done_lsn=self._done_lsn,
                finished=finished,
                inserted_revisions=work.inserted_revisions,
                after_lsn=work.block.after if work.resumed else BEFORE_ANY_LSN,
                skipped_scopes=work.skipped_scopes,
                etalons=totals.etalons,
                revisions=totals.revisions,
                moved=totals.moved,
                bytes=totals.bytes,
                locked=totals.locked,
                conflicts=totals.conflicts,
            )
            record_progress(self._session.archive.journal, work.operation.execution_id, [progress])

    def _vacuum(self) -> None:
        work = self._work
        lost_rows = work.lost_rows or self._ledger.totals.moved
        if not (lost_rows and work.operation.parameters.vacuum and work.operation.mode is not Mode.DRY_RUN):
            return
        self._observer.progress(work.share[1], f"vacuum of {work.shard}")
        try:
            with self._throttle.slot(self._observer) as permit:
                permit.wait_for_replicas([self._live])
                permit.hold_slot()
                note = self._session.retry(partial(vacuum, self._live, work.shard))
        except Stopped:
            self._ledger.notes.append(f"The vacuum of {work.shard} was cut short, and is left to autovacuum.")
            raise
        if note:
            self._ledger.notes.append(note)


def finish_operation(session: Session, plan: ArchivePlan, passes: Sequence[PassReport]) -> Report:
    operation = plan.operation
    partitions = {
        Partition(done.kind, scope, done.shard): tally
        for done in passes
        for scope, tally in done.tallies.items()
    }
    totals = total(partitions.values())
    status, message = _status(plan, passes)
    if status is Status.STOPPED and operation.execution_id is not None:
        status = session.heartbeat.ended_as or status
    if operation.execution_id is not None and status is Status.COMPLETED:
        session.retry_after_stop(lambda: forget_progress(session.archive.journal, operation.resume_key))
    if totals.conflicts:
        finding = f"The archive holds the keys of {totals.conflicts:,} revisions with other content."
        keys = [key for done in passes for key in done.conflicts]
        status, message = Status.FAILED, conflict_message(finding, keys, message)
    if operation.execution_id is not None:
        end_execution(session, operation.execution_id, status, message)
    notes = [*plan.notes, *(note for done in passes for note in done.notes), *_notes(totals, operation.mode)]
    return Report(
        operation.operation_id, operation.mode, status, message, partitions, tuple(dict.fromkeys(notes))
    )


def _status(plan: ArchivePlan, passes: Sequence[PassReport]) -> tuple[Status, str]:
    for status in (Status.FAILED, Status.STOPPED):
        for done in passes:
            if done.status is status:
                return status, done.message
    return (Status.STOPPED, plan.stopped) if plan.stopped else (Status.COMPLETED, "")


def _notes(totals: Tally, mode: Mode) -> list[str]:
    notes = {
        f"{totals.locked:,} revisions were locked and skipped. The next operation takes them.": totals.locked,
        f"{totals.changed:,} revisions had moved or gone since we read them, and were left.": totals.changed,
        f"{totals.held:,} revisions stay because their etalons are on hold.": totals.held,
        "The freed space is reusable inside the tables after a vacuum. "
        "Only `archive-pipeline compact` returns it to the disk.": totals.moved and mode is not Mode.DRY_RUN,
    }
    return [note for note, applies in notes.items() if applies]


class ReadAhead(Generic[Item]):
    """Yields what `read` returns, until that is None. A transient error has it called again."""

    def __init__(self, session: Session, permit: Permit, read: Callable[[], Item | None]) -> None:
        self._session, self._permit, self._read = session, permit, read
        self._reading: Future[Item | None] | None = None

    def begin(self) -> None:
        """Starts on the next item, if that has not begun. The caller holds the turn's slot."""
        self._reading = self._reading or self._permit.in_background(self._read)

    def __iter__(self) -> Iterator[Item]:
        while (item := self._session.retry(self._next)) is not None:
            yield item

    def _next(self) -> Item | None:
        reading, self._reading = self._reading, None
        if reading:
            return reading.result()
        self._permit.hold_slot()
        return self._read()
