"""Performs an operation of operations.yaml whose job is not `archive`."""

from collections.abc import Mapping
from dataclasses import replace

from archive_pipeline.errors import Refusal
from archive_pipeline.execution.driver import perform
from archive_pipeline.execution.operations_file import find_operation
from archive_pipeline.execution.registry import operations
from archive_pipeline.execution.unbegun import journal_unbegun
from archive_pipeline.journal.executions import REFUSED, Launch
from archive_pipeline.reports.outcome import Outcome
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session


def perform_named(
    session: Session, job: str, name: str, overrides: Mapping[str, object], launch: Launch, observer: Observer
) -> Outcome:
    """Runs the operation as the file has it now. An erasure needs no confirmation besides the file's.

    Every ending is journalled, a refusal too, so that `status --operation` can show it.
    """
    launch, values = replace(launch, operation=name), overrides
    try:
        named = find_operation(session.settings.path, name, job)
        values = {**named.values, **overrides}
        named.check_overrides(overrides)
        outcome: Outcome = perform(operations()[job], session, values, launch, observer, confirmed=True)
    except Refusal as refusal:
        journal_unbegun(session, job, launch, values, REFUSED, str(refusal))
        raise
    if outcome.writes and not outcome.executed and outcome.operation_id is None:
        recorded = operations()[job].options_model.parse(values).recorded()
        journal_unbegun(session, job, launch, recorded, outcome.status, outcome.headline)
    return outcome
