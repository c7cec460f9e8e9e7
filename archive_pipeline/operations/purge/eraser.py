"""Gives the eraser the wiped origins in a safe order, and confirms that they are still wiped and unheld.

The survey may be hours old. Since then an origin may have got a hold, or may be in the store again, as after
a shard was reloaded. So each batch and each file asks `PurgeLedger.erasable` under the shard's lock.
"""

from collections import Counter, defaultdict
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from itertools import compress
from typing import TYPE_CHECKING
from uuid import UUID

import numpy as np

from archive_pipeline.archive.frozen import ColdFile
from archive_pipeline.archive.lineage import ArchivedOrigin
from archive_pipeline.archive.listed import ListedRows
from archive_pipeline.archive.partition import ArchivedRow, ArchivePartition, OpenPartition, RowFilter
from archive_pipeline.cold.errors import BadFile
from archive_pipeline.errors import Failure
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.journal.wiped_records import WipedState
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.purge.orphans import PAGE_ORIGINS, Orphan, Orphans, rows_to_erase
from archive_pipeline.operations.purge.ownership import Fate, Ownership
from archive_pipeline.reports.listing import Listing
from archive_pipeline.store.held import HoldsVersion
from archive_pipeline.store.lookup import find_origins
from archive_pipeline.store.store import LiveShard
from archive_pipeline.tiers.eraser import ChosenInFile, ChosenInTable, Erasable, ErasureTarget
from archive_pipeline.tiers.reader import PartitionReader
from archive_pipeline.timeline.arrays import Mask

if TYPE_CHECKING:
    import pyarrow as pa

    from archive_pipeline.tiers.cold_files import ColdFiles, Replacement

# So many rounds in a row may erase nothing before a purge gives up, as when a key has since got a null.
MOST_FRUITLESS_ROUNDS = 5


class PurgeLedger:
    """Knows which of the survey's orphans are erased, which are still due, and which must stay."""

    def __init__(self, throttle: Throttle, ownership: Ownership, orphans: Orphans) -> None:
        self._throttle, self._store = throttle, throttle.session.store
        self.ownership, self._orphans = ownership, orphans.found
        # A row with a null in its key can't be erased, and the purge reports those origins at its end.
        self._keyless = {row.origin_id for _, row in orphans.keyless}
        self.erased = Listing()
        # The erased revisions by partition, origin and etalon. Unlike the listing, it has every etalon.
        self._erased_of: Counter[tuple[ArchivePartition, UUID, UUID]] = Counter()
        # The origins that turned up in the store during the erasure.
        self.returned: set[UUID] = set()
        # The origins of which a batch or a file has kept revisions, because of a hold that came meanwhile.
        self.held_meanwhile: set[UUID] = set()

    def remaining(self, fate: Fate) -> list[Orphan]:
        """Returns the orphans that have this fate now, each with the revisions that we have not erased."""
        return [
            Orphan(source, origin, left)
            for source, origin, revisions in self._orphans
            if self.ownership.fate(origin.kind, origin.origin_id) is fate
            and (left := revisions - self._erased_of[source, origin.origin_id, origin.etalon_id]) > 0
        ]

    def wiped_etalons(self, *, is_complete: bool) -> Counter[tuple[Kind, WipedState]]:
        """Counts the wiped etalons by what has become of them, whichever ones this purge names.

        None counts as erased until the purge `is_complete`: an old file or a standby may still have it.
        """
        states: dict[tuple[Kind, UUID], WipedState] = {}
        for source, origin, revisions in self._orphans:
            fate = self.ownership.fate_if_none_is_named(origin.kind, origin.origin_id)
            if fate is Fate.LIVE or origin.origin_id in self.returned:
                continue
            etalon = origin.kind, self.ownership.family_of(origin.origin_id)
            if not is_complete or revisions > self._erased_of[source, origin.origin_id, origin.etalon_id]:
                states[etalon] = WipedState.ERASABLE if fate is Fate.ERASED else WipedState.HELD
            else:
                states.setdefault(etalon, WipedState.ERASED)
        return Counter((kind, state) for (kind, _), state in states.items())

    def etalons_erased_in_part(self) -> set[UUID]:
        begun = {etalon_id for _, _, etalon_id in self._erased_of}
        return begun & {each.origin.etalon_id for each in self.remaining(Fate.ERASED)}

    def spare_returned(self, orphans: list[Orphan]) -> None:
        """Spares the origins that are live again, even if wiped anew later: a standby may lack that wipe."""
        by_kind: dict[Kind, list[UUID]] = defaultdict(list)
        for orphan in orphans:
            by_kind[orphan.origin.kind].append(orphan.origin.origin_id)
        for kind, ids in by_kind.items():
            for start in range(0, len(ids), PAGE_ORIGINS):
                look = partial(find_origins, self._store, kind, ids[start : start + PAGE_ORIGINS])
                self.returned.update(self._throttle.run(look).locations)

    def targets(self, due: list[Orphan]) -> Iterator[ErasureTarget]:
        """Yields the orphans as targets, in an order that lets the next purge finish an interrupted one.

        Records come after what they own, and an origin that proves a merge comes after the others of its
        kind. So the archive always shows whose the remaining revisions are.
        """
        links = self.ownership.origins_proving_merges()
        fruitless_rounds = 0
        while due:
            erased_before = self.erased.revisions
            groups: dict[tuple[int, bool, ArchivePartition], Counter[UUID]] = defaultdict(Counter)
            for source, origin, revisions in due:
                key = -list(Kind).index(origin.kind), origin.origin_id in links, source
                groups[key][origin.origin_id] += revisions
            for key in sorted(groups, key=lambda key: key[:2]):
                yield _WipedOrigins(self._throttle, self, key[2], groups[key])
            # A hold that came and went keeps revisions from a round, and so does a freeze followed by a thaw.
            due = self._still_archived()
            self.held_meanwhile -= {each.origin.origin_id for each in due}
            fruitless_rounds = fruitless_rounds + 1 if self.erased.revisions == erased_before else 0
            if due and fruitless_rounds == MOST_FRUITLESS_ROUNDS:
                raise Failure(
                    f"{due[0].source} still has revisions of wiped etalons that we could not erase."
                )

    def _still_archived(self) -> list[Orphan]:
        """Returns the orphans that must go, and that one snapshot of both tiers still shows."""
        by_source: dict[ArchivePartition, list[Orphan]] = defaultdict(list)
        for orphan in self.remaining(Fate.ERASED):
            id = orphan.origin.origin_id
            if id not in self.returned and (id not in self._keyless or id in self.held_meanwhile):
                by_source[orphan.source].append(orphan)
        left = []
        for source, orphans in by_source.items():
            reader = PartitionReader(self._throttle.session, source)
            for start in range(0, len(orphans), PAGE_ORIGINS):
                page = orphans[start : start + PAGE_ORIGINS]
                ids = [each.origin.origin_id for each in page]
                present = self._throttle.run(partial(reader.origins_among, ids))
                left += [each for each in page if each.origin.origin_id in present]
        return left

    def erasable(self, kind: Kind, origin_ids: set[UUID]) -> tuple[set[UUID], dict[LiveShard, set[UUID]]]:
        """Returns the origins that are still wiped and unheld, and where any have left live revisions."""
        unheld = {id for id in origin_ids if self.ownership.fate(kind, id) is Fate.ERASED}
        self.held_meanwhile |= origin_ids - unheld
        found = find_origins(self._store, kind, unheld)
        self.returned.update(found.locations)
        return unheld - self.returned, found.strays

    def count(self, source: ArchivePartition, revisions: Counter[ArchivedOrigin], size: int) -> Counter[str]:
        """Records erased revisions, and returns their number by etalon name."""
        by_name: Counter[str] = Counter()
        self.erased.bytes += size
        for origin, count in revisions.items():
            self.erased.add((origin.kind, origin.name, origin.etalon_id), count)
            self._erased_of[source, origin.origin_id, origin.etalon_id] += count
            by_name[origin.name] += count
        return by_name


class _WipedOrigins(ErasureTarget):
    """All revisions that one partition has of some wiped origins."""

    def __init__(
        self, throttle: Throttle, ledger: PurgeLedger, partition: ArchivePartition, by_origin: Counter[UUID]
    ) -> None:
        self._throttle, self._ledger, self.partition = throttle, ledger, partition
        self._kind, self._by_origin = partition.kind, by_origin

    def read_holds(self) -> HoldsVersion:
        return self._ledger.ownership.follow_holds()

    def has_files_left(self) -> bool:
        due = self._by_origin.keys() - self._ledger.held_meanwhile - self._ledger.returned
        return bool(self.partition.frozen_files_with(due))

    def in_files(self, files: "ColdFiles") -> Iterator[ChosenInFile]:
        run = self._throttle.run
        run(self.read_holds)
        erasable, strays = run(partial(self._ledger.erasable, self._kind, set(self._by_origin)))
        if with_strays := {id for ids in strays.values() for id in ids} & erasable:
            # Only a row in PostgreSQL can be compared with the live copy that a wipe left behind.
            files.thaw(RowFilter(with_strays))
        chosen = RowFilter(erasable - with_strays)
        for file in run(partial(self.partition.frozen_files, chosen)):
            yield self._in_file(files, file, chosen)

    def _in_file(self, files: "ColdFiles", file: ColdFile, chosen: RowFilter) -> ChosenInFile:
        from archive_pipeline.archive.frozen_rows import counted_by_etalon, matching

        marked: Counter[ArchivedOrigin] = Counter()

        def mark(rows: "pa.Table") -> Mask:
            mask = matching(chosen, rows)
            for origin_id, etalon_id, name, revisions in counted_by_etalon(rows.filter(mask)):
                marked[ArchivedOrigin(self._kind, origin_id, etalon_id, name)] += revisions
            return mask

        def confirm(_: OpenPartition) -> bool:
            origin_ids = {each.origin_id for each in marked}
            erasable, strays = self._ledger.erasable(self._kind, origin_ids)
            return erasable == origin_ids and not strays

        def count(replacement: "Replacement") -> Counter[str]:
            if not marked:
                raise BadFile(files.tier.url(file.name), "does not have revisions that frozen_origin names")
            return self._ledger.count(self.partition, marked, replacement.removed_bytes)

        return ChosenInFile(file, mark, confirm, count)

    def in_table(self) -> Generator[ChosenInTable]:
        pages = rows_to_erase(self._throttle, self.partition, list(self._by_origin), self._by_origin.total())
        with closing(pages):
            for partition, rows in pages:
                confirm, count = partial(self._confirm_rows, rows), partial(self._count_rows, rows)
                yield ChosenInTable(partition, ListedRows.of(rows).records, confirm, count)

    def _confirm_rows(self, rows: list[ArchivedRow]) -> Erasable:
        erasable, strays = self._ledger.erasable(self._kind, {row.origin_id for row in rows})
        return Erasable(np.array([row.origin_id in erasable for row in rows]), strays)

    def _count_rows(self, rows: list[ArchivedRow], erased: Mask) -> Counter[str]:
        rows = list(compress(rows, erased))
        origins = (ArchivedOrigin(self._kind, row.origin_id, row.etalon_id, row.etalon_name) for row in rows)
        return self._ledger.count(self.partition, Counter(origins), sum(row.stored_bytes for row in rows))
