"""Which orphaned origins a hold protects from a purge."""

from uuid import UUID

from archive_pipeline.archive.lineage import lineage
from archive_pipeline.operations.planning.inventory import Inventory
from archive_pipeline.operations.site import Site
from archive_pipeline.store.holds import Holds, read_holds


class Protection:
    """The origins that the holds recorded, and those that were archived under a held etalon."""

    def __init__(self, site: Site, inventory: Inventory) -> None:
        self._site, self._inventory = site, inventory
        self._holds = Holds([], [])
        self.origin_ids: set[UUID] = set()

    def is_current(self) -> bool:
        return self._read() == self._holds

    def refresh(self) -> None:
        if (holds := self._read()) != self._holds:
            archived = lineage(self._inventory.partitions, holds.etalon_ids)
            self.origin_ids = {*holds.origin_ids, *(sighting.origin_id for sighting in archived)}
            self._holds = holds

    def _read(self) -> Holds:
        with self._site.store.home.reading() as home:
            holds = read_holds(home)
        return Holds(sorted(holds.etalon_ids), sorted(holds.origin_ids))
