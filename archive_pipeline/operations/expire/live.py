"""Reading the live side of archived revisions: their etalons as the store has them now, and the holds.

The survey judges archived revisions with it. The eraser reads it again, to see whether a verdict still holds.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.expire.records import Hashes, as_timeline, hashes, where
from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.postgres.ids import IdIndex, Ids, IdSet
from archive_pipeline.selection.unknown_survivors import DanglingDependents
from archive_pipeline.spill import Records
from archive_pipeline.store.held import has_holds, held, refresh_holds
from archive_pipeline.store.pieces import ShardPieces
from archive_pipeline.store.store import LiveShard
from archive_pipeline.store.whole import WholeEtalons, whole_etalons
from archive_pipeline.timeline import Revisions, State, Verdict
from archive_pipeline.timeline.arrays import Integers, Mask, sort_order
from archive_pipeline.vistory import as_revisions

# One load reads at most this many live revisions. An etalon with more is not judged.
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
    # For each origin in `live`: `HELD`, `PERHAPS_HELD`, or `LEAVES` if no hold can cover it.
    holds: NDArray[np.uint8]

    @property
    def hold_verdicts(self) -> NDArray[np.uint8]:
        """Returns the entry of `holds` for each record."""
        return self.holds[IdIndex(self.live.origin_ids).find(self.records["origin_id"])]

    @property
    def _enrichments(self) -> Ids:
        return self.live.origin_ids[self.live.is_enrichment]

    def joined(self) -> tuple[Revisions, Mask]:
        """Returns the records followed by the live revisions, and a mask of the records."""
        rows = np.concatenate([as_timeline(self.records), self.live.revisions])
        revisions = replace(as_revisions(rows, self._enrichments), etalon=self._etalon_numbers(rows))
        return revisions, np.arange(len(rows)) < len(self.records)

    def digests(self, cutoff: int) -> Hashes:
        """Returns, for each record, a digest of the live revisions that its verdict rests on.

        It covers the etalon's revisions from before the cutoff. Unless the verdict is unconditional, it also
        covers every live period, since a new one could tangle the etalon, and whether the record's origin
        is an enrichment. An ordinary edit changes no digest.
        """
        rows, period = self.live.revisions, ("origin_id", "valid_from", "valid_to")
        old = where(rows, rows["create_date"] < cutoff)
        counted = where(rows, rows["state"] != State.DECLINED)
        periods, firsts = np.unique(hashes(counted, *period), return_index=True)
        of_old, of_periods = np.zeros((2, len(self.live.origin_ids)), np.uint64)
        np.add.at(of_old, self._etalon_numbers(old), hashes(old, *period, "revision", "create_date", "state"))
        np.add.at(of_periods, self._etalon_numbers(counted[firsts]), periods)
        etalon = self._etalon_numbers(self.records)
        is_enrichment = IdSet(self._enrichments).has(self.records["origin_id"])
        digests: Hashes = (
            of_old[etalon] + (of_periods[etalon] + is_enrichment) * ~self.records["unconditional"]
        )
        return digests

    def _etalon_numbers(self, rows: Records) -> Integers:
        etalon = IdSet(self.live.etalon_ids).positions(self.live.etalon_ids).astype(np.int64)
        return etalon[IdIndex(self.live.origin_ids).find(rows["origin_id"])]


class LiveReader:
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
        self._dangling = DanglingDependents(throttle.session)

    def sides(self, records: Records, *, gated: bool) -> Iterator[LiveSide | tuple[Records, Verdict]]:
        """Yields each record once: with its live side, or else with the reason why it has none.

        Without `gated` it does not pass the gate, for a caller that already has a slot.
        """
        for number in np.unique(records["shard"]).tolist():
            on_shard = where(records, records["shard"] == number)
            etalons = IdSet(on_shard["etalon_id"])
            etalon = etalons.positions(on_shard["etalon_id"]).astype(np.int64)
            order = sort_order(etalon)
            on_shard, etalon, first = arrays.take(on_shard, order), etalon[order], 0
            while first < len(etalons):
                ids = etalons.ids[first : first + self._etalons_at_once]
                load = partial(self._load, self.shards[number], ids)
                loaded = self._throttle.run(load) if gated else load()
                if loaded is None and len(ids) > 1:
                    self._etalons_at_once = max(1, len(ids) // _OVERSHOOT)
                    continue
                part = on_shard[slice(*np.searchsorted(etalon, [first, first + len(ids)]))]
                first += len(ids)
                if loaded is None:
                    yield part, Verdict.TOO_LARGE
                    continue
                at_home = _at_home(part, loaded[0])
                yield where(part, ~at_home), Verdict.CHANGED
                if at_home.any():
                    yield LiveSide(where(part, at_home), *loaded)

    def _load(self, shard: LiveShard, etalon_ids: Ids) -> tuple[WholeEtalons, NDArray[np.uint8]] | None:
        """Returns the etalons and `LiveSide.holds`, or None if they have too many revisions."""
        store, database, step = self._store, self._store.database(shard), self._throttle.step(_LOAD_ROWS)
        most = MOST_LIVE_REVISIONS if len(etalon_ids) == 1 else min(MOST_LIVE_REVISIONS, step * _OVERSHOOT)
        refresh_holds(store, shard)
        record_is_unknown = shard.kind in store.catalog.kinds_without_record_column
        perhaps_held = record_is_unknown and has_holds(store, Kind.RECORD)
        with database.reading(BY_INDEX) as live:
            if (found := whole_etalons(live, shard, etalon_ids, self._horizons[database], most)) is None:
                return None
            is_held = held(store, live, shard, found.origin_ids, found.etalon_ids)
        fitting = len(etalon_ids) * step // max(len(etalon_ids), len(found.revisions))
        self._etalons_at_once = max(1, min(fitting, self._etalons_at_once * _OVERSHOOT))
        in_doubt = self._dangling.perhaps_held(shard, found.etalon_ids) | perhaps_held
        otherwise = np.where(in_doubt, np.uint8(Verdict.PERHAPS_HELD), np.uint8(Verdict.LEAVES))
        return found, np.where(is_held, np.uint8(Verdict.HELD), otherwise)


def _at_home(records: Records, live: WholeEtalons) -> Mask:
    """Marks the records whose origin is still in the etalon where we found it: neither wiped nor merged."""
    place = IdIndex(live.origin_ids).find(records["origin_id"])
    at_home = place >= 0
    at_home[at_home] = live.etalon_ids[place[at_home]] == records["etalon_id"][at_home]
    return at_home
