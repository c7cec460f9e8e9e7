"""Which orphaned origins a purge was asked for."""

from collections.abc import Sequence
from uuid import UUID

from archive_pipeline.archive.lineage import lineage, of_origins
from archive_pipeline.errors import refuse_any
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.planning.etalon_ids import unknown_etalons
from archive_pipeline.operations.planning.inventory import Inventory
from archive_pipeline.operations.site import Site
from archive_pipeline.store.whereabouts import find_etalons, find_origins


class Named:
    """Wiped etalons that were named, with those that had been merged into them. Naming none means all."""

    def __init__(self, site: Site, inventory: Inventory, etalon_ids: Sequence[UUID]) -> None:
        self._site, self._inventory, self._etalon_ids = site, inventory, etalon_ids
        self._sightings = lineage(inventory.partitions, etalon_ids)
        self._origin_ids = {sighting.origin_id for sighting in self._sightings}
        self._live = find_etalons(site.store, etalon_ids)
        self._wiped = [
            s for s in self._sightings if s.etalon_id in etalon_ids and s.etalon_id not in self._live
        ]
        # Merged etalons that were taken though nothing shows which wiped etalon they went into.
        self.presumed: set[UUID] = set()
        refuse_any(problem for id in etalon_ids for problem in self._problems(id))

    def among(self, kind: Kind, orphaned: set[UUID], protected: set[UUID]) -> set[UUID]:
        if not self._etalon_ids:
            return orphaned
        chosen = orphaned & self._origin_ids
        if any(each.kind is kind and each.origin_id not in protected for each in self._wiped):
            chosen |= self._merged_away(kind, orphaned - chosen)
        return chosen

    def _merged_away(self, kind: Kind, orphaned: set[UUID]) -> set[UUID]:
        """A merge leaves no trace of its survivor. So an origin that was archived only under merged
        etalons, and is wiped now, may be a named one's: it goes, since an erasure must be complete.
        """
        sightings = of_origins(self._inventory.of(kind), orphaned)
        live = find_etalons(self._site.store, {sighting.etalon_id for sighting in sightings}, [kind])
        merged = {id for id, etalon in live.items() if etalon.status == "MERGED"}
        of_others = {sighting.origin_id for sighting in sightings if sighting.etalon_id not in merged}
        merged -= {sighting.etalon_id for sighting in sightings if sighting.origin_id in of_others}
        self.presumed |= merged
        return {sighting.origin_id for sighting in sightings if sighting.etalon_id in merged}

    def _problems(self, id: UUID) -> list[str]:
        own = [sighting for sighting in self._sightings if sighting.etalon_id == id]
        if not own and id not in self._live:
            return [
                *unknown_etalons([id]),
                "If only etalons that were merged into it had revisions archived, name those. "
                "`archive-pipeline purge` lists them.",
            ]
        origin_ids = {sighting.origin_id for sighting in own}
        if own and origin_ids - find_origins(self._site.store, own[0].kind, origin_ids).homes.keys():
            return []
        return [f"The etalon {id} is live, or merged into a live one. Only a wiped one can be purged."]
