"""What the journal says about an execution."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any


class Status(StrEnum):
    STARTED = "STARTED"
    COMPLETED = "COMPLETED"
    STOPPED = "STOPPED"
    FAILED = "FAILED"


# The exit code of a FAILED execution that was turned down before it began.
REFUSED = "REFUSED"


@dataclass(frozen=True)
class Launch:
    """Who started an execution, and why."""

    launched_by: str
    dagster_run_id: str | None = None
    reason: str | None = None
    # Its name in operations.yaml, if it is a named operation.
    operation: str | None = None


@dataclass(frozen=True)
class Execution:
    """A row of batch_job_execution."""

    job_execution_id: int
    operation_id: str
    mode: str
    status: str
    start_time: datetime
    end_time: datetime | None
    last_updated: datetime
    exit_message: str
    dagster_run_id: str | None
    launched_by: str
    reason: str | None
    parameters: dict[str, Any]
    passes: int
    passes_done: int
    etalons: int
    revisions: int
    moved: int
    bytes: int
    locked: int
    conflicts: int
    exit_code: str
    operation_name: str | None
