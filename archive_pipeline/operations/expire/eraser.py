"""Gives the eraser a partition's expired revisions, and confirms that their verdicts still hold.

Any subset of them may leave, in any order. But hours may have passed since the survey, so each batch and each
file is compared with the live store and the holds again, under the shard's lock.

The rows of a large table go in heap order. A batch then has nearly as many etalons as rows, so we don't read
them again if it is certain that nothing has changed.
"""

from collections import Counter
from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from archive_pipeline.archive.frozen import ColdFile
from archive_pipeline.archive.partition import ArchivePartition, OpenPartition
from archive_pipeline.archive.version import WriteWatch
from archive_pipeline.cold.errors import BadFile
from archive_pipeline.errors import Failure
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.operations.expire.live import SideWithHolds, digests
from archive_pipeline.operations.expire.receipt import VerdictCounts
from archive_pipeline.operations.expire.records import RECORD
from archive_pipeline.operations.expire.survey import Survey
from archive_pipeline.postgres.arrays import where
from archive_pipeline.spill import Records
from archive_pipeline.tiers.eraser import ChosenInFile, ChosenInTable, Erasable, ErasureTarget
from archive_pipeline.tiers.heap_order import HeapOrderQueue
from archive_pipeline.timeline import Verdict, needed
from archive_pipeline.timeline.arrays import Mask
from archive_pipeline.timeline.expiry import also_live
from archive_pipeline.vistory import KEY

if TYPE_CHECKING:
    import pyarrow as pa

    from archive_pipeline.tiers.cold_files import ColdFiles, Replacement


class ExpiredInPartition(ErasureTarget):
    """The revisions of one partition that the survey found expired. The tally counts those that are erased.

    A revision that another command has thawed since the survey stays, and the receipt calls it changed.
    """

    def __init__(
        self, throttle: Throttle, survey: Survey, partition: ArchivePartition, tally: VerdictCounts
    ) -> None:
        self._throttle, self._session, self._survey = throttle, throttle.session, survey
        self.partition, self._tally = partition, tally
        # The files that have nothing left to erase.
        self._finished: set[UUID] = set()

    def read_holds(self) -> None:
        # `LiveReader` reads the holds themselves with each etalon.
        return None

    def has_files_left(self) -> bool:
        return bool(self._files_left())

    def _files_left(self) -> list[ColdFile]:
        return [file for file in self.partition.frozen_files() if file.id not in self._finished]

    def in_files(self, files: "ColdFiles") -> Iterator[ChosenInFile]:
        while left := self._throttle.run(self._files_left):
            yield from filter(None, map(partial(self._in_file, files), left))

    def _in_file(self, files: "ColdFiles", file: ColdFile) -> ChosenInFile | None:
        """Chooses the file's expired revisions. Returns None if it has none, or is no longer listed."""
        try:
            parts = self._session.retry(partial(self._expired_in, files, file))
        except BadFile:
            if self._throttle.run(partial(files.rows.is_listed, file)):
                raise
            return None
        for number, part in enumerate(parts):
            parts[number] = self._still_expired(part, gated=True)
        if not any(map(len, parts)):
            self._finished.add(file.id)
            return None

        def confirm(archived: OpenPartition) -> bool:
            self._fail_on_another_archive()
            for part in parts:
                if len(self._still_expired(part, gated=False)) < len(part):
                    return False
                archived.keep_alive()
            return True

        def count(replacement: "Replacement") -> Counter[str]:
            self._finished |= {file.id, replacement.file_id}
            return self._count(parts, replacement.removed_bytes)

        keys = _KeySet(*parts)
        return ChosenInFile(file, lambda rows: keys.has(_keys_in(rows)), confirm, count)

    def _expired_in(self, files: "ColdFiles", file: ColdFile) -> list[Records]:
        """Returns the survey's expired records that the file has, in parts, to bound the memory."""
        parts = []
        for rows in files.rows.row_groups(file, KEY.names):
            self._session.stop.check()
            keys = _KeySet(near := _keys_in(rows))
            found = [where(each, keys.has(each)) for each in self._survey.expired(self.partition, near)]
            parts.append(np.concatenate([np.empty(0, RECORD), *found], dtype=RECORD))
        return parts

    def in_table(self) -> Generator[ChosenInTable]:
        throttle, partition = self._throttle, self.partition
        groups = (where(group, ~group["frozen"]) for group in self._survey.expired(partition))
        if not throttle.run(partition.heap).is_worth_scanning(
            self._survey.expired_in_table[partition.number]
        ):
            for waiting in groups:
                yield from self._in_batches(partition, waiting)
            return
        # Our own rewriting of files changes the version, but takes no row from the table.
        now, surveyed = throttle.run(partition.version), self._survey.versions[partition.number]
        watched = replace(
            partition, watch=WriteWatch(now if now.revisions == surveyed.revisions else surveyed)
        )
        with HeapOrderQueue(throttle, watched, RECORD) as queue:
            for group in groups:
                queue.add(group)
            for waiting in queue.groups():
                yield from self._in_batches(watched, waiting, queue)

    def _in_batches(
        self, partition: ArchivePartition, waiting: Records, queue: HeapOrderQueue | None = None
    ) -> Iterator[ChosenInTable]:
        def confirm(batch: Records) -> Erasable:
            self._fail_on_another_archive()
            is_expired = (
                self._survey.live.is_unchanged(batch) if queue is not None else np.zeros(len(batch), np.bool_)
            )
            if len(in_doubt := where(batch, ~is_expired)):
                is_expired[~is_expired] = _KeySet(self._still_expired(in_doubt, gated=False)).has(in_doubt)
            return Erasable(is_expired)

        def count(batch: Records, erased: Mask) -> Counter[str]:
            return self._count([where(batch, erased)], int(batch["stored_bytes"][erased].sum()))

        while len(waiting):
            batch = waiting[: self._throttle.batch_size.next(waiting["stored_bytes"])]
            batch = batch if queue is None else queue.within_cache(batch)
            waiting = waiting[len(batch) :]
            yield ChosenInTable(partition, batch, partial(confirm, batch), partial(count, batch))

    def _still_expired(self, records: Records, *, gated: bool) -> Records:
        """Returns the records whose verdicts the live store and the holds still support."""
        survey, confirmed = self._survey, [records[:0]]
        for loaded in survey.live.sides(records, gated=gated):
            if isinstance(loaded, SideWithHolds):
                side = loaded.side
                revisions, archived = side.joined()
                stays = (needed(revisions, archived) | also_live(revisions, archived))[archived]
                stays |= loaded.hold_verdicts != np.uint8(Verdict.LEAVES)
                stays |= digests(side, survey.cutoff) != side.records["live_digest"]
                confirmed.append(where(side.records, ~stays))
        return np.concatenate(confirmed, dtype=records.dtype)

    def _fail_on_another_archive(self) -> None:
        """Fails if the archive is now an older copy, which may lack the revisions that hide ours."""
        for problem in self._session.identity.problems():
            raise Failure(problem)

    def _count(self, parts: list[Records], size: int) -> Counter[str]:
        """Adds erased records to the tally, and returns their number by etalon name."""
        self._tally.count_erased(self.partition.kind, parts, size)
        by_name: Counter[str] = Counter()
        for records in parts:
            for name, count in enumerate(np.bincount(records["name"]).tolist()):
                by_name[self._tally.names[name]] += count
        return +by_name


class _KeySet:
    """A set of revision keys, kept as one sorted array."""

    def __init__(self, *parts: Records) -> None:
        self._sorted = np.concatenate(list(map(self._as_bytes, parts)))
        self._sorted.sort()

    def has(self, rows: Records) -> Mask:
        wanted = self._as_bytes(rows)
        return np.searchsorted(self._sorted, wanted) < np.searchsorted(self._sorted, wanted, side="right")

    @staticmethod
    def _as_bytes(rows: Records) -> NDArray[np.bytes_]:
        return rows[list(KEY.names or ())].astype(KEY).view(f"S{KEY.itemsize}")


def _keys_in(rows: "pa.Table") -> Records:
    from archive_pipeline.cold.values import uuids_of

    keys = np.empty(len(rows), KEY)
    keys["revision"] = rows["revision"].to_numpy()
    for name in ("origin_id", "id"):
        keys[name] = uuids_of(rows[name])
    return keys
