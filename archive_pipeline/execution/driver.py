"""Runs a long command through the steps below. Only `run` does not, since it is made of Dagster's steps.

1. Parse the options.
2. Set the deadline. It counts from now, so it ends a wait too.
3. Wait for the end of any pause.
4. Plan. Every refusal comes from here or earlier, so nothing has been written.
5. Preview, and end there, unless the operation is to write. An erasure that is limited to a confirmed
   listing previews too, and is refused if the listing has changed.
6. Open the execution in the journal, and execute.
7. Record the totals, and close the execution, whatever has ended it.

A refusal is raised. A stop or a failure is returned in the outcome, with what was done until then.
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from archive_pipeline.errors import NOTHING_CHANGED, ArchivePipelineError, Refusal, refuse_any
from archive_pipeline.execution.operation import AnyOperation, Effect, Operation, OutcomeT
from archive_pipeline.execution.optional_journal import not_journalled, open_if_possible
from archive_pipeline.execution.unbegun import journal_unbegun
from archive_pipeline.gate.pause import wait_before_starting
from archive_pipeline.journal.executions import Launch, Status
from archive_pipeline.postgres.errors import DatabaseFailure
from archive_pipeline.postgres.stop import Stopped
from archive_pipeline.reports.outcome import Receipt
from archive_pipeline.session.deadline import GIVE_MORE_TIME, deadline_of
from archive_pipeline.session.execution import Execution, ending_of
from archive_pipeline.session.observer import Observer, OutageLog
from archive_pipeline.session.session import Session


def perform(
    declared: type[Operation[Any, Any, OutcomeT]],
    session: Session,
    values: Mapping[str, object],
    launch: Launch,
    observer: Observer,
    *,
    confirmed: bool = False,
    listing: str | None = None,
) -> OutcomeT:
    """Runs an operation with the options that a user gave.

    An operation that needs a confirmation only previews, unless it is `confirmed`. `listing` is the
    fingerprint of an earlier listing. The erasure is refused unless it would erase exactly that.
    """
    try:
        options = declared.options_model.parse(values)
    except Refusal as refusal:
        raise Refusal(f"{refusal}\n{NOTHING_CHANGED}") from None
    writes = will_write(declared, confirmed=confirmed, dry_run=getattr(options, "dry_run", False))
    session.on_transient = OutageLog(observer)
    started = session.retry_or_refuse(session.now)
    is_only_a_preview = not writes and declared.effect is not Effect.READS
    advice = GIVE_MORE_TIME if is_only_a_preview else declared.after_deadline
    deadline = deadline_of(options, started, started, advice)
    operation = declared(session, options, launch, observer, writes, started, deadline, listing)
    outcome = operation.outcome
    outcome.mode, outcome.writes = outcome.mode or declared.name, writes

    with operation.cleanup:
        try:
            _wait_to_begin(operation)
            plan = session.retry_or_refuse(operation.plan)
            if writes:
                _refuse_a_changed_listing(operation, plan)
        except Stopped as stop:
            _end_unbegun(operation, str(stop))
        else:
            if not writes:
                _preview(operation, plan)
            elif operation.has_work(plan):
                _execute(operation, plan)
    outcome.notes[:] = dict.fromkeys(outcome.notes)
    if isinstance(outcome, Receipt):
        outcome.time = session.now()
    return outcome


def needs_confirmation(declared: type[AnyOperation]) -> bool:
    return declared.effect in (Effect.WRITES_WITH_YES, Effect.ERASES)


def will_write(declared: type[AnyOperation], *, confirmed: bool, dry_run: bool) -> bool:
    """Returns whether the operation is to execute. Otherwise it only previews."""
    if dry_run or declared.effect is Effect.READS:
        return False
    return confirmed or not needs_confirmation(declared)


def _wait_to_begin(operation: AnyOperation) -> None:
    if operation.writes or not operation.has_short_preview:
        if operation.deadline:
            operation.session.stop_at(operation.deadline)
        wait_before_starting(operation.session, operation.observer)
        operation.session.stop.check()


def _refuse_a_changed_listing(operation: AnyOperation, plan: object) -> None:
    if operation.listing is not None:
        operation.preview(plan)
        if operation.outcome.fingerprint != operation.listing:
            refuse_any(
                [f"What this {operation.name} would erase has changed since it was listed. List it again."]
            )


def _end_unbegun(operation: AnyOperation, reason: str) -> None:
    """Reports a stop that came before the execution, and journals it, so that `status` shows it."""
    outcome = operation.outcome
    outcome.end(Status.STOPPED, reason)
    if operation.writes:
        outcome.operation_id = journal_unbegun(
            operation.session,
            operation.name,
            operation.launch,
            operation.options.recorded(),
            Status.STOPPED,
            reason,
        )


def _preview(operation: AnyOperation, plan: object) -> None:
    try:
        operation.preview(plan)
    except Refusal:
        raise
    except ArchivePipelineError as error:
        operation.outcome.end(*ending_of(error))
    else:
        operation.outcome.end(Status.COMPLETED)


def _execute(operation: AnyOperation, plan: object) -> None:
    session, outcome = operation.session, operation.outcome
    try:
        operation.prepare_journal(plan)
        execution = _open(operation, plan)
    except Stopped as stop:
        _end_unbegun(operation, str(stop))
        return
    outcome.executed = True
    outcome.operation_id = None if execution.id is None else execution.operation_id
    with execution.closing_on_error():
        try:
            operation.execute(plan, execution)
            session.retry_after_stop(partial(operation.record_totals, execution))
        except BaseException as error:
            outcome.end(*execution.stop_for(error))
            with suppress(ArchivePipelineError):
                operation.record_totals(execution)
            if not isinstance(error, ArchivePipelineError):
                raise
        else:
            outcome.end(Status.COMPLETED)
    _close(operation, execution)


def _open(operation: AnyOperation, plan: object) -> Execution:
    session, name, launch = operation.session, operation.name, operation.launch
    recorded, passes = operation.recorded(plan), operation.passes(plan)
    if operation.effect is Effect.INSPECTS:
        return open_if_possible(session, name, launch, recorded, passes, operation.outcome.notes)
    return session.open_execution(name, launch, recorded, passes=passes)


def _close(operation: AnyOperation, execution: Execution) -> None:
    outcome = operation.outcome
    try:
        execution.close(outcome.status, outcome.message)
    except ArchivePipelineError as error:
        if operation.effect is Effect.INSPECTS and isinstance(error, DatabaseFailure):
            outcome.notes.append(
                not_journalled(f"The end of this {operation.name} was not journalled", error)
            )
        elif outcome.status is Status.COMPLETED:
            # Work is not complete until the journal, and the archive's identity, say so.
            outcome.end(execution.status, execution.message)
