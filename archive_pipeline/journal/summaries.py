"""Reads many executions at once, for the report and the metrics, from a journal of any format version."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from archive_pipeline.journal.executions import ABANDONED_AFTER_SECONDS, Journal, ScopeCount, Status
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.statements import statements_beside

_SQL = statements_beside(__file__)
# A wait is shown this long after its last beat, since another host that does not wait may beat later.
_WAIT_SHOWN_FOR_SECONDS = 3


@dataclass(frozen=True)
class ExecutionCounts:
    execution_id: int
    operation_id: str
    mode: str
    status: Status
    start_time: datetime
    moved: int
    bytes: int
    # Empty if it was written in format version 1.
    scopes: tuple[ScopeCount, ...]


class RunningExecution(NamedTuple):
    """An execution whose heartbeat goes on, and what it is waiting for."""

    execution_id: int
    mode: str
    operation_name: str | None
    # Values of `Wait`.
    waits: list[str]


class OperationResults(NamedTuple):
    """How a named operation's finished executions went."""

    last_success: datetime | None = None
    # Whether the latest one failed, was refused, or died.
    last_failed: bool = False


def read_execution_counts(journal: Journal, modes: Collection[str]) -> list[ExecutionCounts]:
    """Returns the counts of every execution of these modes that was not refused, the oldest first."""
    rows = journal.read(_SQL["work"], list(map(str, modes)))
    return [
        ExecutionCounts(id, operation_id, mode, Status(status), start_time, moved, size, _as_scopes(scopes))
        for id, operation_id, mode, status, start_time, moved, size, scopes in rows
    ]


def _as_scopes(stored: list[tuple[str, str, int, int]] | None) -> tuple[ScopeCount, ...]:
    return tuple(ScopeCount(Kind(kind), scope, moved, size) for kind, scope, moved, size in stored or ())


def trimmed_until(journal: Journal) -> datetime | None:
    """Returns when the oldest execution began, if someone has deleted those before it."""
    return next((began for id, began in journal.read(_SQL["first_execution"]) if id > 1), None)


def known_relation_scopes(journal: Journal) -> dict[str, str]:
    """Returns, for each relation type, the registry that it left when an operation last found one."""
    return dict(journal.read(_SQL["relation_scopes"]))


def read_running(journal: Journal) -> list[RunningExecution]:
    rows = journal.read(_SQL["running"], ABANDONED_AFTER_SECONDS, _WAIT_SHOWN_FOR_SECONDS)
    return [RunningExecution(*row) for row in rows]


def read_operation_results(journal: Journal) -> dict[tuple[str, str], OperationResults]:
    """Returns the outcomes by operation name and job, since a name may have been given to another job."""
    rows = journal.read(_SQL["outcomes"], ABANDONED_AFTER_SECONDS)
    return {(name, job): OperationResults(*rest) for name, job, *rest in rows}
