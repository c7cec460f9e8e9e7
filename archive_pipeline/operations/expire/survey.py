"""Judging every archived revision of one kind. It writes nothing.

An etalon's revisions can lie in any partition, so all are read. They are sorted on disk three times: by
origin, to find their present etalons; by etalon, to be judged with the live ones; and the expired ones by
partition and origin, for the erasing.

Unless we are sure that we saw all of an etalon, only its unconditional verdicts hold: a revision then expires
only if it is declined, or was replaced by one with the same period.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from functools import partial

import numpy as np

from archive_pipeline.archive.partition import ArchivePartition
from archive_pipeline.archive.version import ShardVersion
from archive_pipeline.fault_points import FaultPoint
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.expire.live import LiveReader, SideWithHolds, digests
from archive_pipeline.operations.expire.receipt import VerdictCounts
from archive_pipeline.operations.expire.records import as_records, hashes, spill_by
from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.arrays import where
from archive_pipeline.postgres.catalog import Columns, has_column
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.postgres.ids import IdIndex, Ids, IdSet, as_ids
from archive_pipeline.spill import Records, SpillById
from archive_pipeline.store.store import LiveShard
from archive_pipeline.store.whole import etalons_of_origins
from archive_pipeline.tiers.partition_scan import PartitionScan
from archive_pipeline.tiers.reader import PartitionReader
from archive_pipeline.timeline import State, Verdict
from archive_pipeline.timeline.arrays import in_groups_of, ranks, same_as_next, sort_order
from archive_pipeline.timeline.expiry import expiry
from archive_pipeline.vistory import id_ranks

# For the progress bar: each revision is read, traced to its present etalon, and judged.
STAGES = 3

_ORIGINS_AT_ONCE = 10_000
_STEP_ROWS = 50_000


class Survey:
    def __init__(
        self,
        throttle: Throttle,
        cleanup: ExitStack,
        kind: Kind,
        cutoff: int,
        tally: VerdictCounts,
        advance: Callable[[int, str], None],
    ) -> None:
        """`advance` is told how many more revisions have passed a stage, and where."""
        self._throttle, self._tally, self._advance = throttle, tally, advance
        self.kind, self.cutoff = kind, cutoff
        self.live = LiveReader(throttle, kind)
        # Why we may have missed revisions. If it is set, only unconditional verdicts hold.
        self.doubt: str | None = None
        # A hash of the expired revisions' keys. It does not depend on their order, nor on their tier.
        self.digest = 0
        self._expired = spill_by(cleanup, "source", "origin_id")
        # By the number of the archive's partition, how many expired revisions are not frozen.
        self.expired_in_table: Counter[int] = Counter()
        # By the same number, the partition's version before we read it.
        self.versions: dict[int, ShardVersion] = {}
        self._selected: list[int] = []

    def run(
        self, partitions: Sequence[ArchivePartition], selected: Collection[int], names: Collection[str] | None
    ) -> None:
        """Judges the revisions in the `selected` shards, of the etalons with these `names` or else of all.

        `partitions` must be all those of the kind.
        """
        throttle, self._selected = self._throttle, list(selected)
        self.versions = {each.number: throttle.run(each.version) for each in partitions}
        with ExitStack() as cleanup:
            by_etalon = spill_by(cleanup, "shard", "etalon_id")
            for partition in partitions:
                self._gather(partition, names, by_etalon)
            FaultPoint.BEFORE_JUDGING.reach()
            for shard in sorted(by_etalon.shards):
                for records, is_whole in by_etalon.groups(shard):
                    self._judge_group(records, is_whole=is_whole)
                    self._advance(len(records), f"analyzing {self.kind} shard {shard}")
        # A revision that was archived after we read its partition, and before we read its etalon, is unseen.
        if self.versions != {each.number: throttle.run(each.version) for each in partitions}:
            self.doubt = self.doubt or "Another command changed the archive while we read it"
        for source in sorted(self._expired.shards):
            for records, _ in self._expired.groups(source):
                throttle.session.stop.check()
                expired = self._beyond_doubt(records)
                self._tally.add(self.kind, expired, Verdict.LEAVES)
                self.expired_in_table[source] += int(np.count_nonzero(~expired["frozen"]))
                if self.doubt:
                    self._count_as_staying(where(records, ~records["unconditional"]), Verdict.PARTLY_SEEN)
                self.digest += int(hashes(expired, "source", "origin_id", "revision", "id").sum())
        self.digest %= 2**64

    def expired(self, source: ArchivePartition, near: Records | None = None) -> Iterator[Records]:
        """Yields the expired revisions by origin. With `near`, only the origins of those rows must come."""
        return (self._beyond_doubt(records) for records, _ in self._expired.groups(source.number, near))

    def has_expired(self, source: ArchivePartition) -> bool:
        return source.number in self._expired.shards

    def _beyond_doubt(self, records: Records) -> Records:
        return where(records, records["unconditional"]) if self.doubt else records

    def _gather(
        self, partition: ArchivePartition, names: Collection[str] | None, by_etalon: SpillById
    ) -> None:
        """Reads a partition, finds its revisions' present etalons, and adds the named ones to `by_etalon`.

        The other etalons get no further, so nothing can erase them.
        """
        session = self._throttle.session
        live = session.store.catalog.columns(partition.kind)

        def sort_by_origin(scan: PartitionScan) -> SpillById:
            cleanup.close()
            by_origin = spill_by(cleanup, "source", "origin_id")
            for records in _records_of(scan, live):
                by_origin.add(records)
                self._advance(len(records), f"reading {partition}")
            if scan.census.has_gaps:
                self.doubt = (
                    f"The revisions of {partition} are not those that were counted in (verify the archive)"
                )
            return by_origin

        with ExitStack() as cleanup:
            by_origin = PartitionReader(session, partition).scan(self._throttle, sort_by_origin, live)
            for records, _ in by_origin.groups(partition.number):
                placed = self._locate_origins(_without_duplicates(records), partition.number)
                to_judge = where(placed, placed["shard"] >= 0)
                if names is not None:
                    to_judge = where(
                        to_judge, np.isin(to_judge["name"], [*map(self._tally.number_of, names)])
                    )
                by_etalon.add(to_judge)
                self._count_as_staying(where(placed, placed["shard"] < 0), Verdict.WIPED)
                self._advance(2 * len(records) - len(to_judge), f"finding the etalons of {partition}")

    def _locate_origins(self, records: Records, likely_shard: int) -> Records:
        """Fills in where each record's origin is now. A wiped origin gets the shard -1."""
        throttle, origins = self._throttle, IdSet(records["origin_id"])
        homes = np.zeros(len(origins), records.dtype)
        homes["shard"] = -1
        for shard in sorted(self.live.shards, key=lambda shard: shard.number != likely_shard):
            sought = np.sort(origins.ids[homes["shard"] < 0])
            while len(sought):
                step, sought = np.split(sought, [throttle.step(_ORIGINS_AT_ONCE)])
                for name, origin_ids, etalon_ids in throttle.run(partial(self._find_etalons, shard, step)):
                    found = origins.positions(origin_ids)
                    homes["shard"][found], homes["etalon_id"][found] = shard.number, etalon_ids
                    homes["name"][found] = self._tally.number_of(name)
        place = origins.positions(records["origin_id"])
        for name in ("shard", "etalon_id", "name"):
            records[name] = homes[name][place]
        return records

    def _find_etalons(self, shard: LiveShard, origin_ids: Ids) -> list[tuple[str, Ids, Ids]]:
        with self._throttle.session.store.database(shard).reading(BY_INDEX) as live:
            return etalons_of_origins(live, shard, origin_ids)

    def _judge_group(self, records: Records, *, is_whole: bool) -> None:
        wanted = IdSet(records["etalon_id"][np.isin(records["source"], self._selected)])
        for side in self.live.sides(where(records, wanted.has(records["etalon_id"])), gated=True):
            if isinstance(side, SideWithHolds):
                self._judge(side, is_whole=is_whole)
            else:
                self._count_as_staying(*side)

    def _judge(self, loaded: SideWithHolds, *, is_whole: bool) -> None:
        side = loaded.side
        records, live, (revisions, archived) = side.records, side.live, side.joined()
        damaged = np.zeros_like(archived)
        damaged[archived] = records["damaged"]
        judged = expiry(revisions, archived, damaged, self.cutoff)
        records["unconditional"] = judged.unconditional[archived]
        in_backdated_origin = in_groups_of(revisions.origin, np.flatnonzero(judged.backdated))
        records["in_backdated_origin"] = in_backdated_origin[archived]
        records["live_digest"] = digests(side, self.cutoff)

        # A damaged revision's true period is unknown. An origin that a merge has just brought has its
        # archived revisions sorted under its former etalon.
        unclear = IdSet(records["etalon_id"][records["damaged"]], live.etalon_ids[live.is_new])
        partly_seen = ~records["unconditional"] & (unclear.has(records["etalon_id"]) | (not is_whole))
        verdicts = judged.verdicts[archived]
        for further in (loaded.hold_verdicts, partly_seen * np.uint8(Verdict.PARTLY_SEEN)):
            verdicts = np.where(verdicts == np.uint8(Verdict.LEAVES), further, verdicts)

        for verdict in map(Verdict, np.unique(verdicts).tolist()):
            if verdict is Verdict.LEAVES:
                self._expired.add(self._in_selected(where(records, verdicts == verdict)))
            else:
                self._count_as_staying(where(records, verdicts == verdict), verdict)

        # A live revision is listed under any archived one of its etalon.
        of_etalon = np.full(revisions.etalon.max() + 1, -1)
        of_etalon[revisions.etalon[archived]] = np.arange(len(records))
        backdated = of_etalon[revisions.etalon[judged.backdated & (archived | is_whole)]]
        self._tally.backdated.add_records(self.kind, self._tally.names, records[backdated[backdated >= 0]])

    def _count_as_staying(self, records: Records, verdict: Verdict) -> None:
        self._tally.add(self.kind, self._in_selected(records), verdict)

    def _in_selected(self, records: Records) -> Records:
        return where(records, np.isin(records["source"], self._selected))


def _records_of(scan: PartitionScan, live: Columns) -> Iterator[Records]:
    """Yields every revision, and marks those that do not match their checksums."""
    partition = scan.census.partition
    store_lost_approval = has_column(partition.columns, "approval") and not has_column(live, "approval")
    for piece in scan.pieces(_STEP_ROWS):
        records = as_records(piece.timeline)
        records["source"], records["frozen"] = partition.number, piece.frozen
        if piece.listed is not None:
            listed = arrays.take(
                piece.listed, IdIndex(piece.listed["id"]).find(records["id"]).astype(np.intp)
            )
            records["place"], records["stored_bytes"] = listed["place"], listed["stored_bytes"]
        records["damaged"] = IdSet(as_ids([key.id for key in piece.checked.damaged])).has(records["id"])
        if store_lost_approval:
            # No run archives a revision of an unknown state. So these have a null in the archive's column
            # because the store had dropped its own, and then every revision counts as approved.
            records["state"][records["state"] == State.UNKNOWN] = State.APPROVED
        yield records


def _without_duplicates(records: Records) -> Records:
    """Drops all but one of the equal copies of a revision. It keeps the copy in PostgreSQL, if any."""
    number = ranks(id_ranks(records["origin_id"]), records["revision"].astype(np.int64))
    if number.max() + 1 == len(records):
        return records
    others = (
        records[name].astype(np.int64)
        for name in ("valid_from", "valid_to", "create_date", "state", "damaged")
    )
    version = ranks(number, id_ranks(records["id"]), *others)
    order = sort_order(version, (~records["frozen"]).astype(np.int64))
    return records[order[~same_as_next(version[order])]]
