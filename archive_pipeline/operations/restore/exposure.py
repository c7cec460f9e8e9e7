"""Warns of the held etalons that a restore exposes to a wipe.

A wipe can't reach the archive, where a hold keeps the revisions. It deletes the live ones, held or not.
"""

from collections.abc import Mapping, Sequence
from itertools import compress
from uuid import UUID

from archive_pipeline.archive.partition import ArchivedRow
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.postgres.ids import Ids, IdSet, as_ids, as_uuids
from archive_pipeline.reports.report import MOST_NAMED
from archive_pipeline.store.held import held, refresh_holds
from archive_pipeline.store.lookup import OriginLocation
from archive_pipeline.store.store import LiveShard, Store
from archive_pipeline.timeline.arrays import Mask


class WipeExposure:
    """Finds which of the restored revisions are on hold, and warns of their etalons."""

    def __init__(self, store: Store, *, holds_all: bool) -> None:
        """`holds_all` says that the restore puts all its etalons on hold, or would in a real run."""
        self._store, self._holds_all = store, holds_all
        self.has_unheld = False
        # We keep a few more than we name, so that we can tell that there are others.
        self._etalons: set[UUID] = set()

    def on_hold(self, shard: LiveShard, homes: Mapping[UUID, OriginLocation]) -> dict[UUID, UUID]:
        """Maps each of the origins that a hold covers to its etalon. All must be on the shard."""
        etalon_of = {origin_id: home.etalon_id for origin_id, home in homes.items()}
        if self._holds_all:
            return etalon_of
        origin_ids, etalon_ids = as_ids(etalon_of), as_ids(etalon_of.values())
        refresh_holds(self._store, shard)
        with self._store.database(shard).reading(BY_INDEX) as live:
            is_held = held(self._store, live, shard, origin_ids, etalon_ids)
        return dict(compress(etalon_of.items(), is_held))

    def add(self, rows: Sequence[ArchivedRow], on_hold: Mapping[UUID, UUID]) -> None:
        """Notes rows that have become live, or would in a real run."""
        for row in rows:
            if row.origin_id not in on_hold:
                self.has_unheld = True
            elif len(self._etalons) <= MOST_NAMED:
                self._etalons.add(on_hold[row.origin_id])

    def add_etalons(self, etalon_ids: Ids, is_held: Mask) -> None:
        """Notes the etalon of each of some origins that are about to get revisions."""
        is_held = is_held | self._holds_all
        self.has_unheld |= not is_held.all()
        self._etalons.update(
            as_uuids(IdSet(etalon_ids[is_held]).ids[: MOST_NAMED + 1])
            if len(self._etalons) <= MOST_NAMED
            else ()
        )

    def notes(self) -> list[str]:
        if not self._etalons:
            return []
        named = [str(id) for id in sorted(self._etalons)[:MOST_NAMED]]
        others = ["and others"] if len(self._etalons) > MOST_NAMED else []
        warning = (
            "Restoring a held etalon exposes it to a wipe. A hold does not stop the platform from deleting "
            "live revisions, and the archive keeps no copy of restored ones. The history shows archived "
            "revisions too, with no restore. This concerns:"
        )
        return ["\n  ".join([warning, *named, *others])]
