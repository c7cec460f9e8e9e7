"""One pass: its blocks on as many threads as the limits allow, its progress, and its vacuum."""

import time
from collections import deque
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from math import ceil

from archive_pipeline.archive.execution import Status
from archive_pipeline.archive.progress import BEFORE_ANY_LSN, PassProgress, record_progress
from archive_pipeline.errors import ArchivePipelineError, Failure
from archive_pipeline.operations.archiving.blocks import BlockWorker
from archive_pipeline.operations.archiving.ledger import Ledger
from archive_pipeline.operations.archiving.parts import PartSize
from archive_pipeline.operations.archiving.plan import Mode, Operation, Pass
from archive_pipeline.operations.archiving.start import addresses_of
from archive_pipeline.operations.backfill import backfill
from archive_pipeline.operations.journalled import ending_on_error, outcome_of
from archive_pipeline.operations.pacing.pace import Pace
from archive_pipeline.operations.reporting.observer import Observer
from archive_pipeline.operations.reporting.report import PassReport
from archive_pipeline.operations.site import Site
from archive_pipeline.postgres.errors import DatabaseFailure
from archive_pipeline.postgres.stop import Stopped
from archive_pipeline.settings.system import MAX_THREADS
from archive_pipeline.store.shard import BY_INDEX
from archive_pipeline.store.vacuum import vacuum
from archive_pipeline.store.walk import Span, first_span

_LOOK_UP_EVERY_SECONDS = 0.25
_JOURNAL_EVERY_SECONDS = 0.25


class Crew:
    """Runs those passes of one operation that fall to this process: all, or on a worker host just one."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._pace: Pace | None = None
        self._part_size = PartSize()

    def run(self, work: Pass, observer: Observer) -> PassReport:
        """A stop or a failure is reported, not raised, and ends the operation's other passes too.

        An interrupt or a bug is journalled and raised.
        """
        site, ledger = self._site, Ledger(work)
        if site.stop.reason is not None:
            return ledger.report(Status.STOPPED, site.stop.reason)
        execution_id = work.operation.execution_id
        try:
            # First, as under other addresses the journal may be another one too.
            self._confirm_addresses(work.operation)
            with ending_on_error(site, execution_id):
                self._pace = self._pace or self._join(work.operation, observer)
                _Walk(BlockWorker(site, work, self._pace, ledger, observer, self._part_size)).run()
        except ArchivePipelineError as error:
            status, message = outcome_of(error)
            site.stop.request(message)
            return ledger.report(status, message)
        return ledger.report(Status.COMPLETED)

    def _confirm_addresses(self, operation: Operation) -> None:
        settings = self._site.settings
        if addresses_of(settings) != operation.addresses:
            raise Failure(
                f"{settings.path} names other nodes or schemas than when the operation began. "
                "Give every host the same file, and run again."
            )

    def _join(self, operation: Operation, observer: Observer) -> Pace:
        site = self._site
        if operation.deadline:
            site.stop.request_at(operation.deadline.at, operation.deadline.reason)
        pace = Pace(site, operation.parameters, operation.execution_id)
        if operation.execution_id is not None:
            site.heartbeat.start(operation.execution_id)
            backfill(site, pace, observer)
        return pace


class _Walk:
    def __init__(self, worker: BlockWorker) -> None:
        self._worker = worker
        self._site, self._work, self._pace = worker.site, worker.work, worker.pace
        self._ledger, self._observer = worker.ledger, worker.observer
        self._live = worker.site.store.database(worker.work.shard)
        self._in_flight: deque[tuple[Span, Future[None]]] = deque()
        # Blocks end in any order. Every etalon up to here is done.
        self._done_lsn = worker.work.span.after
        self._journalled_at = time.monotonic()

    def run(self) -> None:
        with ThreadPoolExecutor(MAX_THREADS, "block") as threads:
            try:
                self._walk(threads)
            except BaseException as error:
                self._site.stop.request(outcome_of(error)[1])
                wait([future for _, future in self._in_flight])
                self._advance()
                with suppress(DatabaseFailure):
                    self._site.insisting(partial(self._journal, finished=False))
                raise
        self._site.insisting(partial(self._journal, finished=True))
        self._vacuum()

    def _walk(self, threads: ThreadPoolExecutor) -> None:
        rest = self._work.span
        while rest.after < rest.last or self._in_flight:
            self._pace.slots.reread_limits()
            running = [future for _, future in self._in_flight if not future.done()]
            for _, future in self._in_flight:
                if future not in running:
                    future.result()
            while rest.after < rest.last and len(running) < self._pace.slots.limit:
                span = self._site.retrying(partial(self._first_span, rest))
                running.append(threads.submit(self._worker.archive, span))
                self._in_flight.append((span, running[-1]))
                rest = Span(span.last, rest.last)
            self._advance()
            self._report_progress()
            wait(running, _LOOK_UP_EVERY_SECONDS, FIRST_COMPLETED)

    def _first_span(self, rest: Span) -> Span:
        # A shard of less than a block for each thread is still shared between them.
        share = ceil((self._work.span.last - self._work.span.after) / self._pace.slots.limit)
        rest = Span(rest.after, min(rest.last, rest.after + share))
        with self._live.reading(BY_INDEX) as live:
            return first_span(live, self._work.shard, rest, self._work.operation.parameters.etalon_block_size)

    def _advance(self) -> None:
        while self._in_flight and self._in_flight[0][1].done() and not self._in_flight[0][1].exception():
            self._done_lsn = self._in_flight.popleft()[0].last

    def _report_progress(self) -> None:
        span, (first, last) = self._work.span, self._work.share
        part = (self._done_lsn - span.after) / max(1, span.last - span.after)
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
                after_lsn=work.span.after if work.resumed else BEFORE_ANY_LSN,
                skipped_scopes=work.skipped_scopes,
                etalons=totals.etalons,
                revisions=totals.revisions,
                moved=totals.moved,
                bytes=totals.bytes,
                locked=totals.locked,
                conflicts=totals.conflicts,
            )
            record_progress(self._site.archive.journal, work.operation.execution_id, [progress])

    def _vacuum(self) -> None:
        work = self._work
        lost_rows = work.lost_rows or self._ledger.totals.moved
        if not (lost_rows and work.operation.parameters.vacuum and work.operation.mode is not Mode.DRY_RUN):
            return
        self._observer.progress(work.share[1], f"vacuum of {work.shard}")
        try:
            with self._pace.slot(self._observer) as turn:
                turn.wait_for_replicas([self._live])
                turn.hold_slot()
                note = self._site.retrying(partial(vacuum, self._live, work.shard))
        except Stopped:
            self._ledger.notes.append(f"The vacuum of {work.shard} was cut short, and is left to autovacuum.")
            raise
        if note:
            self._ledger.notes.append(note)
