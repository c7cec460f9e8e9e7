"""Reads the live etalons of archived revisions, whole and with their holds, in steps that the gate paces."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.postgres.ids import IdIndex, Ids, IdSet
from archive_pipeline.spill import Records
from archive_pipeline.store.held import held, refresh_holds
from archive_pipeline.store.pieces import ShardPieces
from archive_pipeline.store.store import LiveShard
from archive_pipeline.store.whole import WholeEtalons, whole_etalons
from archive_pipeline.timeline import Revisions, Verdict
from archive_pipeline.timeline.arrays import Integers, Mask, sort_order
from archive_pipeline.vistory import as_revisions, as_timeline

# One load reads at most this many live revisions. An etalon with more is not read.
MOST_LIVE_REVISIONS = 250_000

_LOAD_ROWS = 20_000
_FIRST_ETALONS = 64
# A load of several etalons is given up when it has so many times the revisions that we meant to read.
_OVERSHOOT = 4


@dataclass(frozen=True)
class LiveSide:
    """Archived revisions of some etalons, with all live revisions of those etalons."""

    records: Records
    live: WholeEtalons
    # For each origin in `live`, whether a hold covers it.
    is_held: Mask

    @cached_property
    def origin(self) -> NDArray[np.int32]:
        """The position of each record's origin in `live`."""
        return self._origins.find(self.records["origin_id"])

    def joined(self) -> tuple[Revisions, Mask]:
        """Returns the records followed by the live revisions, and a mask of the records."""
        rows = np.concatenate([as_timeline(self.records), self.live.revisions])
        enrichments = self.live.origin_ids[self.live.is_enrichment]
        revisions = replace(as_revisions(rows, enrichments), etalon=self.etalon_numbers(rows))
        return revisions, np.arange(len(rows)) < len(self.records)

    def etalon_numbers(self, rows: Records) -> Integers:
        """Numbers the etalons of some of the records or the live revisions."""
        etalon = IdSet(self.live.etalon_ids).positions(self.live.etalon_ids).astype(np.int64)
        return etalon[self._origins.find(rows["origin_id"])]

    @cached_property
    def _origins(self) -> IdIndex:
        return IdIndex(self.live.origin_ids)


class LiveEtalons:
    """Loads the live etalons of one kind.

    Create it before looking for any origin, so that it can tell which have changed etalons since.
    """

    def __init__(self, throttle: Throttle, kind: Kind) -> None:
        self._throttle, self._store = throttle, throttle.session.store
        self.shards = self._store.catalog.shards[kind]
        self._horizons = {
            database: throttle.run(ShardPieces(database, group[0]).extent).horizon
            for database, group in self._store.by_node(self.shards)
        }
        self._etalons_at_once = _FIRST_ETALONS

    def sides(
        self, shard: LiveShard, records: Records, *, gated: bool = True
    ) -> Iterator[LiveSide | tuple[Records, Verdict]]:
        """Yields each record once: with its live side, or else with the reason why it has none.

        A record names the etalon on the shard in which we expect its origin. The records of one etalon keep
        their order. Without `gated` it does not pass the gate, for a caller that already has a slot.
        """
        etalons = IdSet(records["etalon_id"])
        etalon = etalons.positions(records["etalon_id"]).astype(np.int64)
        order = sort_order(etalon)
        records, etalon, first = arrays.take(records, order), etalon[order], 0
        while first < len(etalons):
            ids = etalons.ids[first : first + self._etalons_at_once]
            load = partial(self._load, shard, ids)
            loaded = self._throttle.run(load) if gated else load()
            if loaded is None and len(ids) > 1:
                self._etalons_at_once = max(1, len(ids) // _OVERSHOOT)
                continue
            part = records[slice(*np.searchsorted(etalon, [first, first + len(ids)]))]
            first += len(ids)
            if loaded is None:
                yield part, Verdict.TOO_LARGE
                continue
            at_home = _at_home(part, loaded[0])
            yield arrays.where(part, ~at_home), Verdict.CHANGED
            if at_home.any():
                yield LiveSide(arrays.where(part, at_home), *loaded)

    def _load(self, shard: LiveShard, etalon_ids: Ids) -> tuple[WholeEtalons, Mask] | None:
        """Returns the etalons and `LiveSide.is_held`, or None if they have too many revisions."""
        store, database, step = self._store, self._store.database(shard), self._throttle.step(_LOAD_ROWS)
        most = MOST_LIVE_REVISIONS if len(etalon_ids) == 1 else min(MOST_LIVE_REVISIONS, step * _OVERSHOOT)
        refresh_holds(store, shard)
        with database.reading(BY_INDEX) as live:
            if (found := whole_etalons(live, shard, etalon_ids, self._horizons[database], most)) is None:
                return None
            is_held = held(store, live, shard, found.origin_ids, found.etalon_ids)
        fitting = len(etalon_ids) * step // max(len(etalon_ids), len(found.revisions))
        self._etalons_at_once = max(1, min(fitting, self._etalons_at_once * _OVERSHOOT))
        return found, is_held


def _at_home(records: Records, live: WholeEtalons) -> Mask:
    """Marks the records whose origin is still in the etalon where we found it: neither wiped nor merged."""
    place = IdIndex(live.origin_ids).find(records["origin_id"])
    at_home = place >= 0
    at_home[at_home] = live.etalon_ids[place[at_home]] == records["etalon_id"][at_home]
    return at_home
