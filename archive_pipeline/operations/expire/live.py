"""Reading the live side of archived revisions: their etalons as the store has them now, and the holds.

The survey judges archived revisions with it. The eraser reads it again, to see whether a verdict still holds.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.expire.records import Hashes, hashes
from archive_pipeline.postgres.arrays import where
from archive_pipeline.selection.live_etalons import LiveEtalons, LiveSide
from archive_pipeline.selection.unknown_survivors import DanglingDependents
from archive_pipeline.spill import Records
from archive_pipeline.store.changes import TABLES, baseline_of
from archive_pipeline.store.held import has_holds, version_of_holds
from archive_pipeline.store.store import LiveShard
from archive_pipeline.timeline import State, Verdict
from archive_pipeline.timeline.arrays import Mask


@dataclass(frozen=True)
class SideWithHolds:
    """A live side, and for each record `HELD`, `PERHAPS_HELD`, or `LEAVES` if no hold can cover it."""

    side: LiveSide
    hold_verdicts: NDArray[np.uint8]


def digests(side: LiveSide, cutoff: int) -> Hashes:
    """Returns, for each record, a digest of the live revisions that its verdict rests on.

    It covers the etalon's revisions from before the cutoff. Unless the verdict is unconditional, it also
    covers every live period, since a new one could tangle the etalon, and whether the record's origin
    is an enrichment. An ordinary edit changes no digest.
    """
    rows, period = side.live.revisions, ("origin_id", "valid_from", "valid_to")
    old = where(rows, rows["create_date"] < cutoff)
    counted = where(rows, rows["state"] != State.DECLINED)
    periods, firsts = np.unique(hashes(counted, *period), return_index=True)
    of_old, of_periods = np.zeros((2, len(side.live.origin_ids)), np.uint64)
    np.add.at(of_old, side.etalon_numbers(old), hashes(old, *period, "revision", "create_date", "state"))
    np.add.at(of_periods, side.etalon_numbers(counted[firsts]), periods)
    etalon, is_enrichment = side.etalon_numbers(side.records), side.live.is_enrichment[side.origin]
    found: Hashes = of_old[etalon] + (of_periods[etalon] + is_enrichment) * ~side.records["unconditional"]
    return found


class LiveReader:
    """Loads the live etalons of one kind, with what the holds say of them. Create it before any lookup."""

    def __init__(self, throttle: Throttle, kind: Kind) -> None:
        self._throttle, self._store, self._kind = throttle, throttle.session.store, kind
        self._etalons, self._dangling = LiveEtalons(throttle, kind), DanglingDependents(throttle.session)
        self.shards = self._etalons.shards
        self._holds_before = throttle.run(partial(version_of_holds, self._store))
        self._baselines = throttle.run(lambda: [baseline_of(self._store, each) for each in self.shards])

    def sides(self, records: Records, *, gated: bool) -> Iterator[SideWithHolds | tuple[Records, Verdict]]:
        """Does `LiveEtalons.sides` for the records of any shards."""
        for number in np.unique(records["shard"]).tolist():
            shard = self.shards[number]
            for side in self._etalons.sides(shard, where(records, records["shard"] == number), gated=gated):
                if isinstance(side, LiveSide):
                    ask = partial(self._hold_verdicts, shard, side)
                    yield SideWithHolds(side, self._throttle.run(ask) if gated else ask())
                else:
                    yield side

    def is_unchanged(self, records: Records) -> Mask:
        """Marks the records for which a load would surely find what any earlier one has found."""
        unchanged = np.zeros(len(records), np.bool_)
        # A hold on a record reaches its relations and classifications through tables of any shard.
        depends_on_records = self._kind is not Kind.RECORD and has_holds(self._store, Kind.RECORD)
        if not depends_on_records and version_of_holds(self._store) == self._holds_before:
            for number in np.unique(records["shard"]).tolist():
                if baseline_of(self._store, self.shards[number]).has_same_rows(
                    self._baselines[number], *TABLES
                ):
                    unchanged |= records["shard"] == number
        return unchanged

    def _hold_verdicts(self, shard: LiveShard, side: LiveSide) -> NDArray[np.uint8]:
        store = self._store
        record_is_unknown = shard.kind in store.catalog.kinds_without_record_column
        in_doubt = self._dangling.perhaps_held(shard, side.live.etalon_ids)
        in_doubt = in_doubt | (record_is_unknown and has_holds(store, Kind.RECORD))
        otherwise = np.where(in_doubt, np.uint8(Verdict.PERHAPS_HELD), np.uint8(Verdict.LEAVES))
        return np.where(side.is_held, np.uint8(Verdict.HELD), otherwise)[side.origin]
