"""Erasing a partition's expired revisions: from PostgreSQL in batches, and then from its files.

Any subset of them may leave, in any order. But hours may have passed since the survey, so each batch and each
file looks at the live store and the holds again, under the shard's lock.
"""

import time
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from archive_pipeline.archive.frozen import ColdFile
from archive_pipeline.archive.partition import ArchivePartition, OpenPartition
from archive_pipeline.cold.errors import BadFile
from archive_pipeline.errors import Failure
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.operations.expire.live import LiveSide
from archive_pipeline.operations.expire.records import RECORD, where
from archive_pipeline.operations.expire.survey import Survey
from archive_pipeline.postgres import arrays
from archive_pipeline.spill import Records
from archive_pipeline.tiers import cold_access as tiers
from archive_pipeline.tiers.erasure import Erasure
from archive_pipeline.timeline import Verdict, needed
from archive_pipeline.timeline.arrays import Mask
from archive_pipeline.timeline.expiry import also_live
from archive_pipeline.vistory import RevisionKey, key_of

if TYPE_CHECKING:
    import pyarrow as pa

    from archive_pipeline.tiers.cold_files import ColdFiles

_KEY = np.dtype([("origin_id", arrays.UUID), ("revision", ">i4"), ("id", arrays.UUID)])


class Eraser:
    def __init__(
        self,
        throttle: Throttle,
        erasure: Erasure,
        survey: Survey,
        source: ArchivePartition,
        execution_id: int | None,
    ) -> None:
        self._throttle, self._survey, self.source = throttle, survey, source
        self._erasure, self._execution_id = erasure, execution_id
        self.has_erased = False
        self.rewritten_files = 0

    def run(self) -> Iterator[tuple[list[Records], int]]:
        """Yields what was erased, with its size. Files come last: a freeze may move rows into them."""
        yield from self._erase_in_postgresql()
        if files := self._throttle.run(self.source.frozen_files):
            yield from self._erase_frozen(files)

    def _still_expired(self, records: Records, *, gated: bool) -> Records:
        """Those whose verdicts still hold. It is final under the lock, for which `hold add` waits."""
        survey, confirmed = self._survey, [records[:0]]
        for side in survey.live.sides(records, gated=gated):
            if isinstance(side, LiveSide):
                revisions, archived = side.joined()
                stays = (needed(revisions, archived) | also_live(revisions, archived))[archived]
                stays |= side.hold_verdicts != np.uint8(Verdict.LEAVES)
                stays |= side.digests(survey.cutoff) != side.records["live_digest"]
                confirmed.append(where(side.records, ~stays))
        return np.concatenate(confirmed, dtype=records.dtype)

    def _confirm_the_archive(self) -> None:
        """An older copy of it may lack the revisions that hide ours."""
        for problem in self._throttle.session.identity.problems():
            raise Failure(problem)

    def _erase_in_postgresql(self) -> Iterator[tuple[list[Records], int]]:
        throttle, source, batch_size = self._throttle, self.source, self._throttle.batch_size
        live = throttle.session.store.catalog.columns(source.kind)
        for group in self._survey.expired(source):
            waiting = where(group, ~group["frozen"])
            while len(waiting):
                ahead = waiting[: batch_size.next(np.zeros(len(waiting), np.int64))]
                keys = list(map(key_of, ahead))
                found = throttle.run(partial(source.rows_with, live, keys))
                size_of = {row.key: row.stored_bytes for row in found}
                sizes = np.array([size_of.get(key, 0) for key in keys], np.int64)
                batch, waiting = np.split(waiting, [batch_size.next(sizes)])
                attempt = partial(self._erase_batch, batch, keys[: len(batch)], set())
                gone = throttle.run(attempt, revisions=len(batch), writes_to=[source.database])
                yield [where(batch, gone)], int(sizes[: len(batch)][gone].sum())

    def _erase_batch(self, batch: Records, keys: list[RevisionKey], committed: set[RevisionKey]) -> Mask:
        """Returns which were erased. `committed` keeps their keys in case a COMMIT's answer is lost."""
        source, began = self.source, time.monotonic()
        # A receipt must hold on the synchronous standbys too.
        with source.writing_alone(on_standbys=True) as archived:
            self._confirm_the_archive()
            present = archived.present(keys)
            committed.difference_update(present)
            expired = _Keys(self._still_expired(batch, gated=False)).has(batch)
            if leaving := [key for key, goes in zip(keys, expired, strict=True) if goes and key in present]:
                archived.delete(leaving)
                self.has_erased = True
                committed.update(leaving)
                self._erasure.commit(archived)
        self._throttle.batch_size.took(len(batch), time.monotonic() - began)
        return np.array([key in committed for key in keys], np.bool_)

    def _erase_frozen(self, waiting: list[ColdFile]) -> Iterator[tuple[list[Records], int]]:
        throttle, done = self._throttle, set[UUID]()
        files = tiers.cold_files(throttle, self.source, self._execution_id)
        while waiting:
            file = waiting.pop(0)
            try:
                erased, size = self._erase_from(files, file)
            except tiers.Outdated:
                listed = throttle.run(self.source.frozen_files)
                # If the file was merged into another, any that we have not seen may have its revisions.
                again = [each for each in listed if each.id == file.id]
                waiting = again + waiting if again else [each for each in listed if each.id not in done]
            else:
                done.add(file.id)
                if erased:
                    self.has_erased = True
                    self.rewritten_files += 1
                    yield erased, size
                    # The next file needs the memory.
                    erased.clear()
            files.tidy()

    def _erase_from(self, files: "ColdFiles", file: ColdFile) -> tuple[list[Records], int]:
        """It leaves a file alone that loses nothing. Its records stay in parts, to bound the memory."""
        try:
            parts = self._throttle.session.retry(partial(self._expired_in, files, file))
        except BadFile:
            if self._throttle.run(partial(files.rows.is_listed, file)):
                raise
            raise tiers.Outdated from None
        for number, part in enumerate(parts):
            parts[number] = self._still_expired(part, gated=True)
        if not any(map(len, parts)):
            return [], 0

        def confirm(archived: OpenPartition) -> None:
            self._confirm_the_archive()
            for part in parts:
                if len(self._still_expired(part, gated=False)) < len(part):
                    raise tiers.Outdated
                archived.keep_alive()

        keys = _Keys(*parts)
        return parts, files.remove(file, lambda rows: keys.has(_keys_in(rows)), confirm)

    def _expired_in(self, files: "ColdFiles", file: ColdFile) -> list[Records]:
        parts = []
        for rows in files.rows.parts(file, _KEY.names):
            self._throttle.session.stop.check()
            keys = _Keys(near := _keys_in(rows))
            found = [where(each, keys.has(each)) for each in self._survey.expired(self.source, near)]
            parts.append(np.concatenate([np.empty(0, RECORD), *found], dtype=RECORD))
        return parts


class _Keys:
    """A set of revisions' keys."""

    def __init__(self, *parts: Records) -> None:
        self._sorted = np.concatenate(list(map(self._as_bytes, parts)))
        self._sorted.sort()

    def has(self, rows: Records) -> Mask:
        wanted = self._as_bytes(rows)
        return np.searchsorted(self._sorted, wanted) < np.searchsorted(self._sorted, wanted, side="right")

    @staticmethod
    def _as_bytes(rows: Records) -> NDArray[np.bytes_]:
        return rows[list(_KEY.names or ())].astype(_KEY).view(f"S{_KEY.itemsize}")


def _keys_in(rows: "pa.Table") -> Records:
    from archive_pipeline.cold.values import uuids_of

    keys = np.empty(len(rows), _KEY)
    keys["revision"] = rows["revision"].to_numpy()
    for name in ("origin_id", "id"):
        keys[name] = uuids_of(rows[name])
    return keys
