"""Running the passes of a plan, and closing the operation with its report.

Closing the execution ends its turns with the shards, and a compaction may then begin there. So a process
closes it only after all of its own passes have ended.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from archive_pipeline.advice import Advice
from archive_pipeline.errors import ArchivePipelineError, Failure, Refusal, cause_of
from archive_pipeline.execution.turns import take_turn
from archive_pipeline.fault_points import FaultPoint
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.journal.executions import Mode, Status
from archive_pipeline.journal.progress import forget_progress
from archive_pipeline.operations.run.archive import archive
from archive_pipeline.operations.run.blocks import PartSize
from archive_pipeline.operations.run.incremental import ONLY_CHANGES
from archive_pipeline.operations.run.keep_days import keep_days_notes
from archive_pipeline.operations.run.pass_queue import PassQueue
from archive_pipeline.operations.run.plan import ArchiveOperation, ArchivePlan, Pass, addresses_of
from archive_pipeline.operations.run.progress import initial_row
from archive_pipeline.reports.report import (
    Counts,
    Partition,
    PassReport,
    Report,
    Tally,
    conflict_message,
    total,
)
from archive_pipeline.session.execution import INTERRUPTED, Execution, ending_of
from archive_pipeline.session.observer import Observer, SummedProgress
from archive_pipeline.session.session import Session
from archive_pipeline.store.store import LiveShard
from archive_pipeline.tiers.backfill import backfill

_WORST_FIRST = (Status.FAILED, Status.STOPPED, Status.COMPLETED)


class PassRunner:
    """Runs those passes of one operation that fall to this process: all, or on a worker host just one."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._planned: Sequence[Pass] = ()
        self._queue: PassQueue | None = None
        self._node_throttles: dict[int, Throttle] = {}
        self._part_size = PartSize()
        # A pass may end before `run` asks for it, and its report or its error then waits here.
        self._reports: dict[LiveShard, PassReport] = {}
        self._errors: dict[LiveShard, BaseException] = {}
        self._asked_for: set[LiveShard] = set()
        self._closed = self._finished = False

    def take_all(self, plan: ArchivePlan) -> None:
        """Says that every pass falls to this process, so those on different live nodes may run at once.

        End with `finish` or `finish_if_cut_short`, since `run` may leave other passes at work.
        """
        self._planned = plan.passes

    def run(self, work: Pass, observer: Observer) -> PassReport:
        """Runs the pass, or waits for it if it has begun, and returns its report.

        A stop or a failure is reported, not raised, and ends the operation's other passes too. An interrupt
        or a bug is journalled and raised. The first pass's `observer` serves all of them.
        """
        session, shard = self._session, work.shard
        try:
            # We check the addresses before closing anything, since wrong ones may lead to another journal.
            if self._queue is None:
                session.stop.check()
                self._confirm_addresses(work.operation)
            with self._closing_on_error(work.operation):
                self._queue = self._queue or self._open_queue(work.operation, observer)
                self._queue.run_until_done(work)
                if shard in self._errors:
                    raise self._errors[shard]
        except BaseException as error:
            status, message = _ending_of(error)
            session.stop.request(message)
            so_far = self._reports.get(shard) or _report(work, Counts({}), status, message)
            self._reports[shard] = replace(so_far, status=status, message=message)
            if not isinstance(error, ArchivePipelineError):
                raise
        finally:
            self._asked_for.add(shard)
        return self._reports[shard]

    @property
    def never_asked_for(self) -> list[PassReport]:
        """The reports of the passes that ran ahead of `run`, in an operation that was cut short."""
        return [report for shard, report in self._reports.items() if shard not in self._asked_for]

    def finish(self, plan: ArchivePlan, passes: Sequence[PassReport]) -> Report:
        """Closes the execution. `passes` are the reports of all processes."""
        self._finished = True
        self._stop_passes(INTERRUPTED)
        session, operation = self._session, plan.operation
        execution = self._execution(operation)
        partitions = {
            Partition(done.kind, scope, done.shard): tally
            for done in passes
            for scope, tally in done.tallies.items()
        }
        totals = total(partitions.values())
        otherwise = (Status.STOPPED, plan.stopped) if plan.stopped else (Status.COMPLETED, "")
        status, message = self._first_cause([*((done.status, done.message) for done in passes), otherwise])
        incremental = any(ONLY_CHANGES in done.notes for done in passes)
        examined_all = status is Status.COMPLETED and not (plan.resumed or incremental)
        if status is Status.STOPPED:
            status = execution.ended_as or status
        if execution.id is not None and status is Status.COMPLETED:
            session.retry_after_stop(lambda: forget_progress(session.archive.journal, operation.resume_key))
        if totals.conflicts:
            finding = f"The archive contains the keys of {totals.conflicts:,} revisions with other content."
            keys = [key for done in passes for key in done.conflicts]
            status, message = Status.FAILED, conflict_message(finding, keys, message)
        execution.close(status, message)
        of_passes = [note for done in passes for note in done.notes]
        notes = [*plan.notes, *of_passes, *_notes(totals, operation.mode)]
        report = Report(
            operation_id=operation.operation_id,
            mode=operation.mode,
            status=status,
            message=message,
            partitions=partitions,
            notes=list(dict.fromkeys(notes)),
            would_delete=operation.mode is Mode.DRY_RUN and session.settings.truncate,
            keep_days=operation.parameters.keep_days,
            examined_all=examined_all,
        )
        return replace(report, notes=[*report.notes, *keep_days_notes(report)])

    def finish_if_cut_short(self, plan: ArchivePlan) -> Report | None:
        """Closes the execution if this process is ending before `finish`. Otherwise it returns None."""
        if self._finished:
            return None
        self._stop_passes(INTERRUPTED)
        reports = [self._reports[work.shard] for work in plan.passes if work.shard in self._reports]
        done = [each for each in reports if each.status is Status.COMPLETED]
        stopped = None if len(done) == len(plan.passes) else INTERRUPTED
        return self.finish(replace(plan, stopped=plan.stopped or stopped), reports)

    def _run_pass(self, throttle: Throttle, progress: SummedProgress | None, work: Pass) -> None:
        """Runs one pass on a thread of the queue, and keeps its report and any error for `run`."""
        assert self._queue
        counts, status, message = Counts(work.operation.relation_scopes), Status.COMPLETED, ""
        try:
            self._session.stop.check()
            observer = progress.part(work.share) if progress else throttle.observer
            if work.operation.execution_id is not None:
                # This waits until no compaction has the shard. A dry run changes nothing, and need not.
                take_turn(self._session, work.operation.execution_id, initial_row(work), observer)
            own = self._throttle_of_node(throttle, work, observer)
            threads = partial(self._queue.threads, work)
            FaultPoint.PASS_BEGINS.reach(work, threads)
            try:
                archive(work, own, counts, self._part_size, threads)
            finally:
                FaultPoint.PASS_ENDS.reach(work, self._session)
            observer.progress(work.share[1], f"{work.shard}, finished")
        except BaseException as error:
            status, message = _ending_of(error)
            self._session.stop.request(message)
            self._errors[work.shard] = error
        self._reports[work.shard] = _report(work, counts, status, message)

    def _throttle_of_node(self, throttle: Throttle, work: Pass, observer: Observer) -> Throttle:
        """Returns the live node's own throttle, so that the pass waits only for the servers that it uses."""
        session, shard = self._session, work.shard
        if shard.node not in self._node_throttles:
            self._node_throttles[shard.node] = throttle.sibling()
        databases = [session.store.database(shard)]
        if work.operation.mode is Mode.ARCHIVE:
            partition = session.retry(partial(session.archive.partition, shard.kind, shard.number))
            databases.append(partition.database)
        own = self._node_throttles[shard.node]
        own.pace_by(databases, observer)
        return own

    @contextmanager
    def _closing_on_error(self, operation: ArchiveOperation) -> Iterator[None]:
        """On any error, stops every pass, waits for them, and only then closes the execution."""
        execution = self._execution(operation)
        try:
            yield
        except BaseException as error:
            outcome = _ending_of(error)
            self._session.stop.request(outcome[1])
            self._stop_passes(outcome[1])
            if not self._closed:
                self._closed = True
                status, message = self._first_cause([outcome, *map(_ending_of, self._errors.values())])
                execution.close(execution.ended_as or status, message)
            raise

    def _stop_passes(self, reason: str) -> None:
        if self._queue and not self._queue.is_idle:
            self._session.stop.request(reason)
            self._queue.join()

    def _first_cause(self, outcomes: Sequence[tuple[Status, str]]) -> tuple[Status, str]:
        """Returns the worst outcome. Of several failures, that is the one that stopped the other passes."""
        reason = self._session.stop.reason
        return min(outcomes, key=lambda outcome: (_WORST_FIRST.index(outcome[0]), outcome[1] != reason))

    def _execution(self, operation: ArchiveOperation) -> Execution:
        return self._session.join_execution(operation.operation_id, operation.execution_id)

    def _confirm_addresses(self, operation: ArchiveOperation) -> None:
        settings = self._session.settings
        if addresses_of(settings) != operation.addresses:
            raise Failure(
                f"{settings.path} names other nodes or schemas than when the operation began. "
                "Give every host the same file, and run again."
            )

    def _open_queue(self, operation: ArchiveOperation, observer: Observer) -> PassQueue:
        """Does what this process must do once before its first pass, and returns the queue of passes."""
        throttle = Throttle(self._session, operation.parameters, observer, operation.execution_id)
        if operation.deadline:
            self._session.stop_at(operation.deadline)
        if operation.execution_id is not None:
            # A worker has not seen the standbys that the planning saw.
            self._session.retry(self._session.standbys.rosters.read)
            backfill(throttle)
        progress = SummedProgress(observer) if self._planned else None
        run = partial(self._run_pass, throttle, progress)
        return PassQueue(self._planned, lambda: throttle.slots.limit, run)


def _ending_of(error: BaseException) -> tuple[Status, str]:
    """Returns how the error ends a pass. A worker's checks may refuse after other passes have moved rows."""
    return (Status.FAILED, cause_of(error)) if isinstance(error, Refusal) else ending_of(error)


def _report(work: Pass, counts: Counts, status: Status, message: str) -> PassReport:
    tallies = {partition.scope: tally for partition, tally in sorted(counts.partitions.items())}
    notes, conflicts = tuple(counts.notes), tuple(counts.conflicts)
    return PassReport(work.shard.kind, work.shard.number, status, message, tallies, notes, conflicts)


def _notes(totals: Tally, mode: Mode) -> list[str]:
    has_freed_space = totals.moved and mode is not Mode.DRY_RUN
    notes = {
        f"{totals.locked:,} revisions were locked and skipped. A later run retries them.": totals.locked,
        f"{totals.changed:,} revisions were skipped: they moved or vanished after our read.": totals.changed,
        f"{totals.held:,} revisions stay because their etalons are on hold.": totals.held,
        "The freed space is reusable inside the tables after a vacuum. " + Advice.COMPACT: has_freed_space,
    }
    return [note for note, applies in notes.items() if applies]
