"""Running the passes of a plan, and closing the operation with its report."""

from collections.abc import Sequence
from dataclasses import replace

from archive_pipeline.engine.backfill import backfill
from archive_pipeline.engine.observer import Observer
from archive_pipeline.engine.report import (
    Counts,
    Partition,
    PassReport,
    Report,
    Tally,
    conflict_message,
    total,
)
from archive_pipeline.engine.session import INTERRUPTED, Execution, Session, outcome_of
from archive_pipeline.engine.throttle import Throttle
from archive_pipeline.engine.turns import take_turn
from archive_pipeline.errors import ArchivePipelineError, Failure
from archive_pipeline.journal.executions import Mode, Status
from archive_pipeline.journal.progress import BEFORE_ANY_LSN, PassProgress, forget_progress
from archive_pipeline.operations.run.archive import archive
from archive_pipeline.operations.run.blocks import PartSize
from archive_pipeline.operations.run.plan import ArchivePlan, Operation, Pass, addresses_of


class PassRunner:
    """Runs those passes of one operation that fall to this process: all, or on a worker host just one."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._throttle: Throttle | None = None
        self._part_size = PartSize()
        self._reports: list[PassReport] = []
        self._finished = False

    def run(self, work: Pass, observer: Observer) -> PassReport:
        """A stop or a failure is reported, not raised, and ends the operation's other passes too.

        An interrupt or a bug is journalled and raised. The first pass's `observer` serves all of them.
        """
        session, counts = self._session, Counts(work.operation.relation_scopes)
        status, message = Status.COMPLETED, ""
        try:
            session.stop.check()
            # This comes first, as under other addresses the journal may be another one too.
            self._confirm_addresses(work.operation)
            with self._execution(work.operation).closing_on_error():
                self._throttle = self._throttle or self._join(work.operation, observer)
                self._take_turn(work, self._throttle.observer)
                slots = self._throttle.slots
                archive(work, self._throttle, counts, self._part_size, lambda: slots.limit)
        except BaseException as error:
            status, message = outcome_of(error)
            session.stop.request(message)
            if not isinstance(error, ArchivePipelineError):
                raise
        finally:
            tallies = {partition.scope: tally for partition, tally in sorted(counts.partitions.items())}
            told = tuple(counts.notes), tuple(counts.conflicts)
            self._reports.append(
                PassReport(work.shard.kind, work.shard.number, status, message, tallies, *told)
            )
        return self._reports[-1]

    def finish(self, plan: ArchivePlan, passes: Sequence[PassReport]) -> Report:
        """Closes the execution. `passes` are the reports of all processes."""
        self._finished = True
        session, operation = self._session, plan.operation
        execution = self._execution(operation)
        partitions = {
            Partition(done.kind, scope, done.shard): tally
            for done in passes
            for scope, tally in done.tallies.items()
        }
        totals = total(partitions.values())
        status, message = _status(plan, passes)
        if status is Status.STOPPED:
            status = execution.ended_as or status
        if execution.id is not None and status is Status.COMPLETED:
            session.retry_after_stop(lambda: forget_progress(session.archive.journal, operation.resume_key))
        if totals.conflicts:
            finding = f"The archive holds the keys of {totals.conflicts:,} revisions with other content."
            keys = [key for done in passes for key in done.conflicts]
            status, message = Status.FAILED, conflict_message(finding, keys, message)
        execution.close(status, message)
        notes = [
            *plan.notes,
            *(note for done in passes for note in done.notes),
            *_notes(totals, operation.mode),
        ]
        return Report(
            operation.operation_id,
            operation.mode,
            status,
            message,
            partitions,
            tuple(dict.fromkeys(notes)),
            would_delete=operation.mode is Mode.DRY_RUN and session.settings.truncate,
        )

    def finish_if_cut_short(self, plan: ArchivePlan) -> Report | None:
        """For a process that has run every pass so far, and is ending. None if `finish` was called."""
        if self._finished:
            return None
        done = [each for each in self._reports if each.status is Status.COMPLETED]
        stopped = None if len(done) == len(plan.passes) else INTERRUPTED
        return self.finish(replace(plan, stopped=plan.stopped or stopped), self._reports)

    def _execution(self, operation: Operation) -> Execution:
        return self._session.join_execution(operation.operation_id, operation.execution_id)

    def _take_turn(self, work: Pass, observer: Observer) -> None:
        """A dry run changes nothing, so it may run beside a compaction."""
        if work.operation.execution_id is not None:
            beginning = PassProgress(
                work.shard.kind,
                work.shard.number,
                done_lsn=work.to_do.after,
                finished=False,
                inserted_revisions=work.inserted_revisions,
                after_lsn=work.to_do.after if work.resumed else BEFORE_ANY_LSN,
                skipped_scopes=work.skipped_scopes,
            )
            take_turn(self._session, work.operation.execution_id, beginning, observer)

    def _confirm_addresses(self, operation: Operation) -> None:
        settings = self._session.settings
        if addresses_of(settings) != operation.addresses:
            raise Failure(
                f"{settings.path} names other nodes or schemas than when the operation began. "
                "Give every host the same file, and run again."
            )

    def _join(self, operation: Operation, observer: Observer) -> Throttle:
        throttle = Throttle(self._session, operation.parameters, observer, operation.execution_id)
        if operation.deadline:
            self._session.stop_at(operation.deadline)
        if operation.execution_id is not None:
            backfill(throttle)
        return throttle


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
