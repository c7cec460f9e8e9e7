"""Finds the revisions that an execution moved, but was killed before it could count in the journal.

The journal is written up to a second after a batch, but the archive's counts commit with the batch. So what
the archive holds, less what the journal accounts for, is the work of the executions that were cut short.
"""

from collections import Counter

from archive_pipeline.archive.archive import Archive
from archive_pipeline.archive.holdings import held_by_operation
from archive_pipeline.journal.executions import Mode, Status
from archive_pipeline.journal.summaries import ExecutionCounts, read_execution_counts
from archive_pipeline.operations.report.figures import MODES

# How each mode changes the number of archived revisions.
_SIGNS = {Mode.ARCHIVE.value: 1, "restore": -1, "purge": -1, "expire": -1}


def uncounted(archive: Archive, journalled: list[ExecutionCounts], *, is_whole: bool) -> Counter[int]:
    """Returns the uncounted revisions by execution id. `is_whole` says that the journal was not trimmed."""
    found: Counter[int] = Counter()
    moving = [each for each in journalled if each.mode in _SIGNS]
    # The likeliest to have lost a count come last. A stopped execution has nearly always counted everything.
    cut_short = sorted(
        (each for each in moving if each.status is not Status.COMPLETED),
        key=lambda each: each.status is not Status.STOPPED,
    )
    if not cut_short:
        return found
    adding = [each for each in cut_short if _SIGNS[each.mode] > 0]
    removing = [each for each in cut_short if _SIGNS[each.mode] < 0]
    in_archive = held_by_operation(archive)
    surplus = in_archive.total() - sum(_SIGNS[each.mode] * each.moved for each in moving)

    for each in moving:
        in_archive[each.operation_id] -= each.moved if _SIGNS[each.mode] > 0 else 0
    for each in reversed(adding):
        # Archived rows carry their operation's id. But a batch that was killed between its two commits is
        # counted by the operation that finishes it, and then leaves no surplus.
        unaccounted = in_archive.pop(each.operation_id, 0)
        may_be_offset = any(other.status is not Status.STOPPED for other in removing)
        found[each.execution_id] = max(0, unaccounted if may_be_offset else min(unaccounted, surplus))
        surplus -= found[each.execution_id]

    # The rest goes to the likeliest execution, unless the journal has changed since we read it. Work that is
    # going on would explain the difference.
    if surplus and is_whole and read_execution_counts(archive.journal, MODES) == journalled:
        for each in (adding if surplus > 0 else removing)[-1:]:
            found[each.execution_id] += abs(surplus)
    return found
