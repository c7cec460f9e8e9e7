"""What the journal says: the latest executions, and the shards that are overdue."""

from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from archive_pipeline.archive.execution import Execution, Status
from archive_pipeline.archive.journal import ABANDONED_AFTER_SECONDS
from archive_pipeline.archive.progress import last_passes
from archive_pipeline.errors import refuse_any
from archive_pipeline.operations.site import Site
from archive_pipeline.postgres.errors import DatabaseFailure, before_any_write


@dataclass(frozen=True)
class JournalStatus:
    executions: list[Execution]
    # For each shard, when a pass over it last reached its end; None if none has.
    last_passes: dict[int, datetime | None]

    def overdue(self, max_age_hours: float) -> list[int]:
        now = datetime.now(UTC)
        return [
            shard
            for shard, ended in self.last_passes.items()
            if ended is None or (now - ended) / timedelta(hours=1) > max_age_hours
        ]


def read_status(site: Site, limit: int) -> JournalStatus:
    ended: dict[int, datetime | None] = dict.fromkeys(range(site.settings.shards))
    with before_any_write():
        refuse_any(site.archive.data.ownership_problems())
        journal = site.archive.journal
        if not journal.exists():
            return JournalStatus([], ended)
        # A monitoring user may only read. It still sees the dead ones as FAILED, below.
        with suppress(DatabaseFailure):
            journal.fail_abandoned()
        for (_, shard), last in last_passes(journal).items():
            ended[shard] = max(last.end_time, ended[shard] or last.end_time)
        return JournalStatus([_failed_if_silent(execution) for execution in journal.executions(limit)], ended)


def _failed_if_silent(execution: Execution) -> Execution:
    silence = (datetime.now(UTC) - execution.last_updated).total_seconds()
    dead = execution.status == Status.STARTED and silence > ABANDONED_AFTER_SECONDS
    return replace(execution, status=Status.FAILED) if dead else execution
