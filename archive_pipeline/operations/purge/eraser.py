"""Erasing wiped origins from both tiers. Each batch and each file looks at the store and the holds again."""

from collections import Counter
from collections.abc import Generator, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING
from uuid import UUID

from archive_pipeline.archive.frozen import ColdFile
from archive_pipeline.archive.lineage import ArchivedOrigin
from archive_pipeline.archive.partition import ArchivedRow, ArchivePartition, OpenPartition, RowFilter
from archive_pipeline.cold.errors import BadFile
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.purge.orphans import PAGE_ORIGINS, Orphan, rows_of
from archive_pipeline.operations.purge.ownership import Fate, Ownership
from archive_pipeline.postgres.errors import Transient
from archive_pipeline.store.lookup import OriginLocations, find_origins
from archive_pipeline.tiers import cold_access as tiers
from archive_pipeline.tiers.erasure import Erasure
from archive_pipeline.tiers.strays import sweep
from archive_pipeline.vistory import RevisionKey

if TYPE_CHECKING:
    import pyarrow as pa

    from archive_pipeline.archive.frozen_rows import Mask
    from archive_pipeline.tiers.cold_files import ColdFiles


@dataclass
class Erased:
    """By one batch, or from one file."""

    revisions: Counter[ArchivedOrigin] = field(default_factory=Counter)
    bytes: int = 0


class Eraser:
    def __init__(
        self, throttle: Throttle, erasure: Erasure, ownership: Ownership, execution_id: int | None
    ) -> None:
        self._throttle, self._store = throttle, throttle.session.store
        self._erasure, self._ownership, self._execution_id = erasure, ownership, execution_id
        self.erased_from: dict[ArchivePartition, None] = {}
        self.rewritten_files = 0
        # The origins that turned up in the store during the erasing.
        self.returned: set[UUID] = set()
        # The origins of which a batch has left revisions, because of a hold that came meanwhile.
        self.passed_over: set[UUID] = set()

    def spare_returned(self, orphans: Iterable[Orphan]) -> None:
        """Keeps the origins that are in the store again. The standbys may lack a second wipe of one."""
        by_kind: dict[Kind, list[UUID]] = {}
        for orphan in orphans:
            by_kind.setdefault(orphan.origin.kind, []).append(orphan.origin.origin_id)
        for kind, ids in by_kind.items():
            for start in range(0, len(ids), PAGE_ORIGINS):
                look = partial(find_origins, self._store, kind, ids[start : start + PAGE_ORIGINS])
                self.returned.update(self._throttle.run(look).locations)

    def erase(self, source: ArchivePartition, revisions: Counter[UUID]) -> Generator[Erased]:
        """`revisions` are by origin. One that changes tiers changes the list of files, and we look again."""
        throttle, origin_ids = self._throttle, set(revisions)
        before, files = None, throttle.run(source.frozen_files)
        while files != before:
            if throttle.run(partial(source.frozen_files_with, origin_ids)):
                yield from self._erase_frozen(
                    tiers.cold_files(throttle, source, self._execution_id), origin_ids
                )
                files = throttle.run(source.frozen_files)
            with closing(rows_of(throttle, source, list(revisions), revisions.total())) as pages:
                for through, rows in pages:
                    batch = partial(self._erase_batch, through, rows, set())
                    yield throttle.run(batch, revisions=len(rows), writes_to=[source.database])
            # What is frozen now and may still go was frozen behind our back.
            is_left = throttle.run(
                partial(source.frozen_files_with, origin_ids - self.passed_over - self.returned)
            )
            before, files = None if is_left else files, throttle.run(source.frozen_files)

    def _erasable(self, source: ArchivePartition, origin_ids: set[UUID]) -> tuple[set[UUID], OriginLocations]:
        """Those that are still wiped and not held. It is final under the lock, for which `hold add` waits."""
        ownership = self._ownership
        if not ownership.is_current():
            raise Transient("The holds keep changing.")
        chosen = {id for id in origin_ids if ownership.fate(source.kind, id) is Fate.ERASED}
        self.passed_over |= origin_ids - chosen
        # We may have waited for hours since the survey, and a reloaded shard brings its origins back.
        found = find_origins(self._store, source.kind, chosen)
        self.returned.update(found.locations)
        return chosen - self.returned, found

    def _erase_batch(
        self, source: ArchivePartition, rows: list[ArchivedRow], committed: set[RevisionKey]
    ) -> Erased:
        """`committed` keeps the erased keys in case a COMMIT's answer is lost."""
        self._ownership.refresh()
        # A receipt must hold on the synchronous standbys too.
        with source.writing_alone(on_standbys=True) as archived:
            chosen, found = self._erasable(source, {row.origin_id for row in rows})
            present = archived.present([row.key for row in rows])
            keys = [key for key in present if key.origin_id in chosen]
            committed.difference_update(present)
            if keys:
                for database in set(map(self._store.database, found.strays)):
                    self._erasure.deleting_on(database)
                sweep(self._store, archived, keys, found.strays)
                archived.delete(keys)
                self.erased_from[source] = None
                committed.update(keys)
                self._erasure.commit(archived)
        gone = [row for row in rows if row.key in committed]
        owners = (ArchivedOrigin(source.kind, row.origin_id, row.etalon_id, row.etalon_name) for row in gone)
        return Erased(Counter(owners), sum(row.stored_bytes for row in gone))

    def _erase_frozen(self, files: "ColdFiles", origin_ids: set[UUID]) -> Generator[Erased]:
        """The erased revisions do not pass through PostgreSQL, whose WAL would keep them."""
        throttle, source = self._throttle, files.partition

        def judge() -> tuple[set[UUID], OriginLocations]:
            self._ownership.refresh()
            return self._erasable(source, origin_ids)

        while True:
            origin_ids, found = throttle.run(judge)
            if strays := {id for ids in found.strays.values() for id in ids} & origin_ids:
                # Only a row in PostgreSQL can be compared with the live copy that a wipe left behind.
                files.thaw(RowFilter(strays))
            chosen = RowFilter(origin_ids - strays)
            with suppress(tiers.Outdated):
                for file in throttle.run(partial(source.frozen_files, chosen)):
                    yield self._erase_from(files, file, chosen)
                    files.tidy()
                return

    def _erase_from(self, files: "ColdFiles", file: ColdFile, chosen: RowFilter) -> Erased:
        from archive_pipeline.archive.frozen_rows import counted_by_etalon, matching

        source, erased = files.partition, Erased()

        def choose(rows: "pa.Table") -> "Mask":
            mask = matching(chosen, rows)
            for origin_id, etalon_id, name, count in counted_by_etalon(rows.filter(mask)):
                erased.revisions[ArchivedOrigin(source.kind, origin_id, etalon_id, name)] += count
            return mask

        def confirm(_: OpenPartition) -> None:
            if not self._ownership.is_current():
                raise tiers.Outdated
            in_file = {each.origin_id for each in erased.revisions}
            erasable, found = self._erasable(source, in_file)
            if erasable != in_file or found.strays:
                raise tiers.Outdated

        erased.bytes = files.remove(file, choose, confirm)
        if not erased.revisions:
            raise BadFile(files.tier.url(file.name), "does not have revisions that frozen_origin names")
        self.erased_from[source] = None
        self.rewritten_files += 1
        return erased
