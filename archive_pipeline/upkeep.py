"""The jobs other than archiving, behind one interface, for Dagster and for `run --operation`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from archive_pipeline.errors import Refusal
from archive_pipeline.execution.unbegun import journal_unbegun
from archive_pipeline.journal.executions import REFUSED, Launch, Mode, Status
from archive_pipeline.operations.compact import compact
from archive_pipeline.operations.compact.report import Compaction
from archive_pipeline.operations.expire import expire
from archive_pipeline.operations.expire.receipt import Receipt
from archive_pipeline.operations.freeze import freeze
from archive_pipeline.operations.verify import verify
from archive_pipeline.postgres.stop import Stopped
from archive_pipeline.reports.report import Gist, TextTable
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session
from archive_pipeline.settings.jobs import Job
from archive_pipeline.settings.operations_file import find_operation
from archive_pipeline.settings.options import parameters_among

Values = Mapping[str, Any]


@dataclass(frozen=True)
class Outcome:
    gist: Gist
    headline: str
    tables: Sequence[TextTable]
    notes: Sequence[str]
    # What the job's own command prints with --json.
    document: dict[str, Any]

    @property
    def status(self) -> Status:
        return self.gist.status


def perform(session: Session, job: Job, values: Values, launch: Launch, observer: Observer) -> Outcome:
    """A refusal is raised. `Job.EXPIRE` erases, so the caller must have a confirmation."""
    return _PERFORMERS[job](session, values, launch, observer)


def perform_named(
    session: Session, job: Job, name: str, overrides: Values, launch: Launch, observer: Observer
) -> Outcome:
    """As operations.yaml has it now. Whatever becomes of it is journalled, for `status --operation`."""
    launch, values = replace(launch, operation=name), overrides
    try:
        operation = find_operation(session.settings.path, name, job)
        values = {**operation.options, **overrides}
        values = operation.overridden_by(overrides)
        outcome = perform(session, job, values, launch, observer)
    except Refusal as refusal:
        journal_unbegun(session, job, launch, values, REFUSED, str(refusal))
        raise
    # Verify opens an execution wherever it may. A compaction opens none if it finds nothing to do.
    if job is not Job.VERIFY and outcome.document.get("operation_id") is None:
        journal_unbegun(session, job, launch, values, outcome.status, outcome.headline)
    return outcome


def _verify(session: Session, values: Values, launch: Launch, observer: Observer) -> Outcome:
    report = verify(session, parameters_among(values), observer, launch=launch)
    return Outcome(report.gist, report.headline, [report.table()], report.notes, report.as_json())


def _freeze(session: Session, values: Values, launch: Launch, observer: Observer) -> Outcome:
    report = freeze(session, values, launch, observer)
    gist = Gist(Job.FREEZE, report.status, report.totals.revisions, "frozen")
    return Outcome(gist, report.headline, [report.table()], report.notes, report.as_json())


def _expire(session: Session, values: Values, launch: Launch, observer: Observer) -> Outcome:
    return outcome_of_expiry(expire(session, values, launch, observer, erase=not values.get("dry_run")))


def outcome_of_expiry(receipt: Receipt) -> Outcome:
    gist = Gist.of_erasure(Job.EXPIRE, receipt.status, receipt.revisions, erased=bool(receipt.operation_id))
    return Outcome(gist, receipt.headline, receipt.tables(), receipt.notes, receipt.as_json())


def _compact(session: Session, values: Values, launch: Launch, observer: Observer) -> Outcome:
    parameters, allowed = parameters_among(values), compact.allowed_by(values)
    try:
        report = Compaction(compact.plan(session, parameters, observer, **allowed))
    except Stopped as stop:
        report = Compaction([], status=Status.STOPPED, message=str(stop))
    planned = report.plan_table()._replace(title="Plan")
    if report.candidates and not parameters.dry_run:
        report = compact.rewrite(session, report.candidates, parameters, launch, observer, **allowed)
    tables = [planned, report.measured_table()]
    gist = Gist(Job.COMPACT, report.status, report.returned, "returned", in_bytes=True)
    if parameters.dry_run:
        gist = Gist(Mode.DRY_RUN, report.status, report.returnable, "would return", in_bytes=True)
    return Outcome(gist, report.headline, tables, report.all_notes, report.as_json())


_PERFORMERS = {Job.VERIFY: _verify, Job.FREEZE: _freeze, Job.EXPIRE: _expire, Job.COMPACT: _compact}
