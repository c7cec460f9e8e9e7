"""Erases revisions from both tiers of a partition. An operation says which with an `ErasureTarget`.

1. Replace each file that has such revisions by one without them, and delete the old file. The erased
   revisions do not pass through PostgreSQL, whose WAL would keep them. A crash leaves either file listed,
   and the other recorded for deletion (see `cold_files.py`).
2. Delete the table's rows in batches. A crash leaves a batch whole, or erased with its counts.
3. Begin again if the list of files has changed since step 1, because a revision may have changed tiers.

Hours may have passed since the operation chose the revisions. So each file and each batch is confirmed in the
transaction that erases it, under the shard's lock: the holds must be those that the target has read, and the
target looks at the live store again. `hold add` waits for that lock, so nothing is erased against a hold
once that command has returned.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING
from uuid import UUID

import numpy as np

from archive_pipeline.archive import listed
from archive_pipeline.archive.frozen import ColdFile
from archive_pipeline.archive.partition import ArchivePartition, OpenPartition
from archive_pipeline.fault_points import FaultPoint
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.errors import DatabaseFailure
from archive_pipeline.reports.report import scope_counts
from archive_pipeline.session.execution import Execution
from archive_pipeline.spill import Records
from archive_pipeline.store.held import HoldsVersion, version_of_holds
from archive_pipeline.store.store import LiveShard
from archive_pipeline.tiers.cold_access import cold_files
from archive_pipeline.tiers.erasure_guard import ErasureGuard
from archive_pipeline.tiers.strays import delete_strays
from archive_pipeline.timeline.arrays import Mask

if TYPE_CHECKING:
    import pyarrow as pa

    from archive_pipeline.tiers.cold_files import ColdFiles, Replacement


@dataclass(frozen=True)
class Erasable:
    """The rows of a batch that may still be erased."""

    rows: Mask
    # By live shard, the origins that have left revisions there. Their copies of these rows are deleted too.
    strays: Mapping[LiveShard, set[UUID]] = field(default_factory=dict)


@dataclass(frozen=True)
class ChosenInTable:
    """One batch of a table's rows."""

    # The partition to delete through. A `HeapOrderQueue` needs the one that has its watch.
    partition: ArchivePartition
    # The records have a key, a `place` and `stored_bytes`, as in `archive/listed.py`.
    rows: Records
    # Judges the rows again, under the shard's lock.
    confirm: Callable[[], Erasable]
    # Puts the marked rows on the receipt as erased, and returns their number by etalon name.
    count: Callable[[Mask], Counter[str]]


@dataclass(frozen=True)
class ChosenInFile:
    """The revisions to erase from one file."""

    file: ColdFile
    # Marks the chosen ones in a piece of the file.
    mark: Callable[["pa.Table"], Mask]
    # Returns whether all of them may still be erased, under the shard's lock.
    confirm: Callable[[OpenPartition], bool]
    # Puts them on the receipt once they are erased, and returns their number by etalon name.
    count: Callable[["Replacement"], Counter[str]]


class ErasureTarget(ABC):
    """The revisions that an operation wants to erase from one partition."""

    partition: ArchivePartition

    @abstractmethod
    def read_holds(self) -> HoldsVersion | None:
        """Returns the version of the holds by which the next `confirm` will judge. No lock is held.

        None means that `confirm` reads the holds itself.
        """

    @abstractmethod
    def has_files_left(self) -> bool:
        """Returns whether a listed file may still have revisions to erase."""

    @abstractmethod
    def in_files(self, files: "ColdFiles") -> Iterator[ChosenInFile]:
        """Yields what to erase from each file. If a choice is outdated, the eraser calls this again."""

    @abstractmethod
    def in_table(self) -> Generator[ChosenInTable]:
        """Yields the table's rows in batches. Each batch is erased before the next is asked for."""


class Eraser:
    """Erases targets, and keeps the totals in the journal. Get one from `erasure.erasing`."""

    def __init__(self, throttle: Throttle, execution: Execution, guard: ErasureGuard) -> None:
        self._throttle, self._store = throttle, throttle.session.store
        self._execution, self._guard = execution, guard
        self._revisions: Counter[tuple[Kind, str]] = Counter()
        self._bytes = 0
        self._expected, self._progress_from = 0, 0.0
        self.erased_from: list[ArchivePartition] = []
        self.rewritten_files = 0

    def erase(
        self,
        targets: Iterable[ErasureTarget],
        expected: int,
        *,
        progress_from: float = 0,
        look_again: Callable[[], None] = lambda: None,
    ) -> None:
        """Waits for the live standbys, and erases the targets in their order.

        The progress goes from `progress_from` to 1 as `expected` revisions are erased. For `look_again`, see
        `ErasureGuard.wait_before_erasing`.
        """
        self._expected, self._progress_from = expected, progress_from
        self._guard.wait_before_erasing(look_again)
        for target in targets:
            self._erase_from_both_tiers(target)

    def record_totals(self) -> None:
        self._execution.record_moved(self._revisions.total(), self._bytes, scope_counts(self._revisions))

    def _erase_from_both_tiers(self, target: ErasureTarget) -> None:
        run, partition = self._throttle.run, target.partition
        while True:
            if run(target.has_files_left) and not self._erase_from_files(target):
                continue
            listed = run(partition.frozen_files)
            with closing(target.in_table()) as batches:
                for batch in batches:
                    self._erase_batch(target, batch)
            if not run(target.has_files_left) and run(partition.frozen_files) == listed:
                return

    def _erase_from_files(self, target: ErasureTarget) -> bool:
        """Rewrites the target's files in turn. Returns False as soon as a choice proves outdated."""
        files = cold_files(self._throttle, target.partition, self._execution.id)
        # Unlike a loop's variable, `map` frees one file's choice before the next is made.
        return all(map(partial(self._erase_from_file, target, files), target.in_files(files)))

    def _erase_from_file(self, target: ErasureTarget, files: "ColdFiles", chosen: ChosenInFile) -> bool:
        """Returns False if the file, the holds or a verdict has changed, so that nothing was erased."""
        FaultPoint.BEFORE_ERASING.reach(self._throttle.session, chosen)
        holds = self._throttle.run(target.read_holds)

        def confirm(archived: OpenPartition) -> bool:
            return self._are_current(holds) and chosen.confirm(archived)

        if replacement := files.remove(chosen.file, chosen.mark, confirm):
            by_name = chosen.count(replacement)
            self.rewritten_files += 1
            self._note_erasing_from(target.partition)
            self._report(target.partition, by_name, replacement.removed_bytes)
            if replacement.late_error:
                raise replacement.late_error
        files.delete_unlisted_files()
        return replacement is not None

    def _erase_batch(self, target: ErasureTarget, batch: ChosenInTable) -> None:
        FaultPoint.BEFORE_ERASING.reach(self._throttle.session, batch)
        partition, deleted = target.partition, np.zeros(len(batch.rows), np.bool_)
        attempt = partial(self._attempt_batch, target, batch, deleted)
        while not self._throttle.run(attempt, revisions=len(batch.rows), writes_to=[partition.database]):
            pass
        self._report(partition, batch.count(deleted), int(batch.rows["stored_bytes"][deleted].sum()))

    def _attempt_batch(self, target: ErasureTarget, batch: ChosenInTable, deleted: Mask) -> bool:
        """Deletes the batch's confirmed rows in one transaction. Returns False if the holds have changed.

        They are marked in `deleted` before the COMMIT, whose answer may be lost. The next attempt then
        unmarks those that the table still has.
        """
        holds, timing = target.read_holds(), self._throttle.batch_size.timing(len(batch.rows))
        # A receipt must hold on the synchronous standbys too.
        with batch.partition.writing_alone(on_standbys=True) as archived, timing:
            if not self._are_current(holds):
                return False
            erasable = batch.confirm()
            deleted[deleted] = ~listed.present(archived, arrays.where(batch.rows, deleted))
            rows = arrays.where(batch.rows, erasable.rows)
            if erasable.strays:
                for database in set(map(self._store.database, erasable.strays)):
                    self._guard.expect_deletions_on(database)
                delete_strays(self._store, archived, listed.keys_in(rows), erasable.strays)
            if (gone := listed.delete(archived, rows)).any():
                self._note_erasing_from(target.partition)
                deleted[erasable.rows] |= gone
            # Even if another command has taken the rows, we may have forgotten their origins.
            if len(rows):
                self._guard.commit(archived)
        return True

    def _are_current(self, holds: HoldsVersion | None) -> bool:
        return holds is None or version_of_holds(self._store) == holds

    def _note_erasing_from(self, partition: ArchivePartition) -> None:
        if partition not in self.erased_from:
            self.erased_from.append(partition)

    def _report(self, partition: ArchivePartition, by_name: Counter[str], size: int) -> None:
        """Adds the erased revisions to the totals, and tells the journal and the observer."""
        self._revisions.update({(partition.kind, name): count for name, count in by_name.items()})
        self._bytes += size
        # The totals are written again after the next batch, and at the end.
        with suppress(DatabaseFailure):
            self.record_totals()
        erased, start = self._revisions.total(), self._progress_from
        fraction = start + (1 - start) * min(1, erased / max(1, self._expected))
        self._throttle.observer.progress(fraction, f"erasing from {partition}, {erased:,} erased in all")
