"""Says why a partition's count has changed: which restores, purges and expiries came before the new count.

The journal counts those by kind and scope, and not by shard. So the text names each possible cause.
"""

from functools import cached_property

import dagster as dg

from archive_pipeline.defs import internals
from archive_pipeline.journal.executions import Journal, Mode, Status
from archive_pipeline.journal.summaries import ExecutionCounts, read_execution_counts
from archive_pipeline.kinds import Kind
from archive_pipeline.store.scopes import UNRESOLVED

_REMOVALS: dict[str, str] = {Mode.RESTORE: "restore", Mode.PURGE: "purge", Mode.EXPIRE: "expiry"}
# The partitions' counts already show every execution up to the id that is stored under this key.
_COUNTED_UP_TO = "counted_up_to"
_MOST_NAMED = 3


class CountChanges:
    """Describes the changes since all partitions were last counted. It reads the journal only if one fell."""

    def __init__(self, instance: dg.DagsterInstance, journal: Journal) -> None:
        self._instance, self._journal = instance, journal

    def describe(self, kind: Kind, scope: str, before: int, now: int) -> str:
        figures = f"from {before:,} to {now:,} revisions"
        if now > before:
            return f"The count rose {figures}."
        causes = [
            f"the {_REMOVALS[each.mode]} {each.operation_id}"
            for each in self._removals
            if _may_have_taken(each, kind, scope)
        ]
        if not causes:
            return (
                f"The count fell {figures}. The journal shows no restore, purge or expiry that explains it."
            )
        if earlier := causes[:-_MOST_NAMED]:
            causes = [*causes[-_MOST_NAMED:], f"{len(earlier):,} earlier ones"]
        return f"The count fell {figures} after {' and '.join(causes)}."

    @cached_property
    def _removals(self) -> list[ExecutionCounts]:
        counted_up_to = internals.load(self._instance, _COUNTED_UP_TO, 0)
        removals = read_execution_counts(self._journal, _REMOVALS)
        return [each for each in removals if each.execution_id > counted_up_to]


def last_settled_execution(journal: Journal) -> int:
    """Returns the id up to which no execution is still taking revisions from the archive."""
    latest = journal.executions(100)
    running = [each for each in latest if each.status == Status.STARTED and each.mode in _REMOVALS]
    return min(
        (each.job_execution_id - 1 for each in running),
        default=max((each.job_execution_id for each in latest), default=0),
    )


def note_all_counted(instance: dg.DagsterInstance, execution_id: int) -> None:
    """Notes that every partition has been counted since the executions up to this one ended."""
    if internals.load(instance, _COUNTED_UP_TO, 0) != execution_id:
        internals.store(instance, _COUNTED_UP_TO, execution_id)


def _may_have_taken(execution: ExecutionCounts, kind: Kind, scope: str) -> bool:
    if not execution.scopes:
        # A process that was killed has not journalled its counts.
        return execution.status in (Status.STARTED, Status.FAILED)
    # An erasure journals the type of a relation, and not its registry.
    return any(
        each.kind is kind and (each.scope == scope or each.scope.startswith(UNRESOLVED))
        for each in execution.scopes
    )
