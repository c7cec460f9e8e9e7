"""Finds the holds on etalons that were merged into an unknown survivor, which was then wiped.

Such a hold covers its survivor, which may be any wiped etalon of its kind, and what that survivor owned.
"""

from collections.abc import Sequence
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from archive_pipeline.archive.lineage import lineage
from archive_pipeline.checks.preflight import expected_partitions
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.postgres.ids import Ids, IdSet, as_uuids
from archive_pipeline.selection.families import Families
from archive_pipeline.session.session import Session
from archive_pipeline.store.held import HoldsVersion, ids_of_holds, version_of_holds
from archive_pipeline.store.hold_rows import NewHold
from archive_pipeline.store.holds import in_pieces, widened_to_store
from archive_pipeline.store.lookup import find_etalons, owning_records
from archive_pipeline.store.store import LiveShard


def with_unknown_survivor(session: Session, holds: Sequence[NewHold]) -> list[UUID]:
    live = widened_to_store(session.store, holds)[1]
    if not (wiped := [hold for hold in holds if hold.etalon_id not in live]):
        return []
    ids = {id for hold in wiped for id in (hold.etalon_id, *hold.merged_ids)}
    families = Families(session.store, lineage(expected_partitions(session), ids), set(), ids)
    return sorted(hold.etalon_id for hold in wiped if families.hold_lacks_survivor(hold))


class DanglingDependents:
    """Finds the live relations and classifications that a held record's unknown survivor may have left."""

    def __init__(self, session: Session) -> None:
        self._session, self._store = session, session.store
        # The version of the holds that we last judged, and whether a record's survivor was then unknown.
        self._version: HoldsVersion | None = None
        self._is_any_unknown = False

    def perhaps_held(self, shard: LiveShard, etalon_ids: Ids) -> NDArray[np.bool_]:
        """Marks the etalons whose record is gone, if the survivor of any held record is unknown."""
        if not (shard.record_column and self._is_a_survivor_unknown()):
            return np.zeros(len(etalon_ids), np.bool_)
        with self._store.database(shard).reading(BY_INDEX) as live:
            dependents, records = owning_records(live, shard, IdSet(etalon_ids).ids)
        record_ids = as_uuids(records)
        stored = find_etalons(self._store, set(record_ids), [Kind.RECORD])
        is_gone = np.array([id not in stored or not stored[id].origin_ids for id in record_ids], np.bool_)
        return IdSet(dependents[is_gone]).has(etalon_ids)

    def _is_a_survivor_unknown(self) -> bool:
        if (version := version_of_holds(self._store)) != self._version:
            self._is_any_unknown = any(
                with_unknown_survivor(self._session, [hold for hold in holds if hold.kind is Kind.RECORD])
                for holds in in_pieces(self._store, ids_of_holds(self._store))
            )
            self._version = version
        return self._is_any_unknown
