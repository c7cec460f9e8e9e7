"""Groups the etalons that merges have made one, by what the store and the archive still show.

A merge moves all of the loser's origins to the survivor. So two etalons in which one origin was ever seen
have ended as one golden record, and we call them a family. Where every etalon of a family has lost a merge,
its survivor is unknown, and may be any wiped etalon.
"""

from collections import defaultdict
from collections.abc import Collection
from uuid import UUID

from archive_pipeline.archive.lineage import ArchivedOrigin
from archive_pipeline.kinds import Kind
from archive_pipeline.store.hold_rows import NewHold
from archive_pipeline.store.lookup import find_etalons, find_origins, merged_into
from archive_pipeline.store.store import Store


class Families:
    """The families of some archived origins and named etalons, as a union-find over their ids."""

    def __init__(
        self,
        store: Store,
        archived_origins: Collection[ArchivedOrigin],
        wiped_origins: set[UUID],
        named: Collection[UUID],
    ) -> None:
        self._parents: dict[UUID, UUID] = {}
        origins: dict[Kind, set[UUID]] = defaultdict(set)
        for each in archived_origins:
            self._join(each.origin_id, *each.etalon_ids)
            origins[each.kind].add(each.origin_id)
        survivors = set()
        for kind, ids in origins.items():
            for origin_id, locations in find_origins(store, kind, ids - wiped_origins).locations.items():
                self._join(origin_id, *(home.etalon_id for home in locations))
                survivors.add(locations[0].etalon_id)

        records = {each.record_id for each in archived_origins if each.record_id}
        etalon_ids = {*named, *records, *(each.etalon_id for each in archived_origins)}
        self.stored = find_etalons(store, etalon_ids)
        losers = {id for each in archived_origins for id in each.etalon_ids - {each.etalon_id}}
        losers |= {id for id, etalon in self.stored.items() if etalon.status == "MERGED"}
        # A loser with no archived origin shows its survivor only in the live origins that it once had.
        linked = {self.of(each.origin_id) for each in archived_origins}
        for kind in Kind:
            ids = {
                id
                for id in losers.intersection(named, self.stored)
                if self.stored[id].shard.kind is kind and self.of(id) not in linked
            }
            for loser, survivor in merged_into(store, kind, ids):
                self._join(survivor, loser)
                survivors.add(survivor)
        self.live = {self.of(id) for id in survivors | (self.stored.keys() - losers)}
        self._survivor_known = self.live | {self.of(id) for id in etalon_ids - losers}
        # The last etalon of each family that we know of. Each set here overrides those before it.
        self._last = {
            self.of(id): id
            for ids in (etalon_ids, etalon_ids - losers, self.stored.keys() - losers, survivors)
            for id in sorted(ids)
        }
        self._records: dict[UUID, set[UUID]] = defaultdict(set)
        for each in archived_origins:
            if each.record_id:
                self._records[self.of(each.origin_id)].add(self.of(each.record_id))

    def of(self, id: UUID) -> UUID:
        """Returns the id that stands for the family of an etalon or an origin."""
        while (parent := self._parents.get(id, id)) != id:
            self._parents[id] = self._parents.get(parent, parent)
            id = parent
        return id

    def survivor(self, family: UUID) -> UUID:
        """Returns the etalon that the family has ended as, or one of the losers if that is unknown."""
        return self._last[family]

    def survivor_unknown(self, family: UUID) -> bool:
        return family not in self._survivor_known

    def hold_lacks_survivor(self, hold: NewHold) -> bool:
        """Returns whether every etalon of the hold lost a merge to an unknown one. All must be `named`."""
        return all(self.survivor_unknown(self.of(id)) for id in (hold.etalon_id, *hold.merged_ids))

    def records_of(self, family: UUID) -> set[UUID]:
        """Returns the families of the records that own a family of relations or classifications, if known."""
        return self._records.get(family, set())

    def _join(self, first: UUID, *others: UUID) -> None:
        for other in others:
            self._parents[self.of(other)] = self.of(first)
