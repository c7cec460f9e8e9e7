"""Which etalons have become one through merges, as far as the archive and the store can prove it.

A merge moves all of the loser's origins to the survivor. So two etalons in which one origin was ever seen
have ended as one golden record, and we call them a family. Where every etalon of a family has lost a merge,
its survivor is unknown, and may be any wiped etalon.
"""

from collections import defaultdict
from collections.abc import Collection
from uuid import UUID

from archive_pipeline.archive.lineage import Sighting
from archive_pipeline.kinds import Kind
from archive_pipeline.store.store import Store
from archive_pipeline.store.whereabouts import find_etalons, find_origins, merged_into


class Families:
    """A family is known by one of its ids, which `of` gives for any of its etalons and origins."""

    def __init__(
        self,
        store: Store,
        sightings: Collection[Sighting],
        wiped_origins: set[UUID],
        named: Collection[UUID],
    ) -> None:
        self._parents: dict[UUID, UUID] = {}
        origins: dict[Kind, set[UUID]] = defaultdict(set)
        for each in sightings:
            self._join(each.origin_id, *each.etalon_ids)
            origins[each.kind].add(each.origin_id)
        survivors = set()
        for kind, ids in origins.items():
            for origin_id, homes in find_origins(store, kind, ids - wiped_origins).homes.items():
                self._join(origin_id, *(home.etalon_id for home in homes))
                survivors.add(homes[0].etalon_id)

        records = {each.record_id for each in sightings if each.record_id}
        etalon_ids = {*named, *records, *(each.etalon_id for each in sightings)}
        self.stored = find_etalons(store, etalon_ids)
        losers = {id for each in sightings for id in each.etalon_ids - {each.etalon_id}}
        losers |= {id for id, etalon in self.stored.items() if etalon.status == "MERGED"}
        # A loser with no archived origin shows its survivor only in the live origins that it once had.
        linked = {self.of(each.origin_id) for each in sightings}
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
        self._records: dict[UUID, set[UUID]] = defaultdict(set)
        for each in sightings:
            if each.record_id:
                self._records[self.of(each.origin_id)].add(self.of(each.record_id))

    def of(self, id: UUID) -> UUID:
        while (parent := self._parents.get(id, id)) != id:
            self._parents[id] = self._parents.get(parent, parent)
            id = parent
        return id

    def survivor_unknown(self, family: UUID) -> bool:
        return family not in self._survivor_known

    def records_of(self, family: UUID) -> set[UUID]:
        """For a family of relations or classifications, the families of its records. Empty if unknown."""
        return self._records.get(family, set())

    def _join(self, first: UUID, *others: UUID) -> None:
        for other in others:
            self._parents[self.of(other)] = self.of(first)
