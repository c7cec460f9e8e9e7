"""Reads many etalons of a shard at once, by scanning its three tables in heap order, in one snapshot."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from psycopg import sql

from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.ids import IdIndex
from archive_pipeline.postgres.server import server_epoch
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Row, Transaction
from archive_pipeline.spill import Spill
from archive_pipeline.store import blocks
from archive_pipeline.store.blocks import Block, RevisionCounts
from archive_pipeline.store.changes import ChangeBaseline, read_baseline
from archive_pipeline.store.layout import confirm_columns
from archive_pipeline.store.parts import Etalons, Origins, Part, narrow_columns, narrow_rows, part_of
from archive_pipeline.store.store import LiveShard
from archive_pipeline.store.writes import by_ctid
from archive_pipeline.timeline.arrays import sort_order

# The limits of one scan. Its origins are in memory, and its revisions on the temporary disk.
MOST_ORIGINS = 1_400_000
MOST_REVISIONS = 100_000_000

_SQL = statements_beside(__file__)
_ORIGIN = np.dtype(
    [("id", arrays.UUID), ("etalon_id", arrays.UUID), ("ctid", arrays.TID), ("enrichment", "?")]
)


class ScanTooLarge(Exception):
    """The etalons have more origins or revisions than one scan takes."""


class ScanStep(NamedTuple):
    """How a scan reads its next range of heap pages."""

    pages: int
    # Whether we may decode one range's rows while the server reads the next range.
    overlaps: bool


@dataclass(frozen=True)
class Scan:
    """Whole etalons as one snapshot shows them. The revisions may be on disk."""

    etalons: Etalons
    etalon_index: IdIndex
    # The origins are in the order of their etalons.
    origins: Origins
    # The revisions as `NARROW` records, sorted by origin.
    spill: Spill
    baseline: ChangeBaseline
    server_epoch: str

    def counted(self, more_than: int) -> RevisionCounts:
        etalons, names = self.etalons, self.etalons.names
        sums = (np.bincount(etalons.name, each, len(names)).astype(int) for each in (None, etalons.revisions))
        counts = {name: (int(n), int(revisions)) for name, n, revisions in zip(names, *sums, strict=True)}
        return RevisionCounts(counts, etalons.where(etalons.revisions > more_than))

    def groups(self, most_etalons: int) -> list[range]:
        """Divides the etalons into ranges that `part` can hold in memory. An oversized etalon is in none."""
        revisions = self.etalons.revisions
        oversized = revisions > blocks.LARGEST_ETALON
        load = (np.cumsum(revisions) - revisions) // blocks.REVISIONS_PER_LOAD
        starts = np.flatnonzero((np.diff(load, prepend=-1) > 0) | oversized | np.roll(oversized, 1)).tolist()
        return [
            range(first, min(first + most_etalons, stop))
            for start, stop in pairwise([*starts, len(revisions)])
            if not oversized[start]
            for first in range(start, stop, most_etalons)
        ]

    def part(self, group: range, more_than: int) -> Part:
        """Returns a group of etalons, without the revisions of those that have `more_than` or fewer."""
        bounds = np.array([group.start, group.stop], np.int32)
        first, stop = np.searchsorted(self.origins.etalon, bounds).tolist()
        etalons = self.etalons.where(slice(group.start, group.stop))
        origins = self.origins.where(slice(first, stop))
        origins = replace(origins, etalon=origins.etalon - group.start)
        narrow = self.spill.between(first, stop)
        narrow["origin"] -= first
        if not (wanted := (etalons.revisions > more_than)[origins.etalon][narrow["origin"]]).all():
            narrow = arrays.take(narrow, np.flatnonzero(wanted))
        return part_of(etalons, origins, narrow, self.server_epoch)


def scan(
    live: Transaction,
    shard: LiveShard,
    block: Block,
    names: Sequence[str] | None,
    spill: Spill,
    next_step: Callable[[float], ScanStep],
) -> Scan:
    """Reads the block's etalons of those names (None for all). `live` must keep one snapshot.

    `next_step` gets the share of pages that are read. It may raise, but must not wait: the snapshot is open.
    """
    confirm_columns(live, shard)
    baseline, epoch = read_baseline(live, shard), server_epoch(live)
    by_ctid(live)
    pages_read = 0

    def read(table: str, query: sql.Composed, *more: object, take: Callable[[list[Row]], None]) -> None:
        """Runs `query` on each range of the table's pages. A second thread passes its rows to `take`."""
        nonlocal pages_read
        page, taking = 0, list[Future[None]]()
        with ThreadPoolExecutor(1, "scan") as helper:
            while page < baseline.pages[table]:
                step = next_step((pages_read + page) / sum(baseline.pages.values()))
                ctids = arrays.page_range(range(page, page + step.pages))
                rows = live.rows(query, *ctids, *more, binary=True)
                page += step.pages
                taking.append(helper.submit(take, rows))
                while len(taking) > step.overlaps:
                    taking.pop(0).result()
        for each in taking:
            each.result()
        pages_read += baseline.pages[table]

    by_name: dict[str, bytearray] = {}

    def take_etalons(rows: list[Row]) -> None:
        for name, ids in rows:
            by_name.setdefault(name, bytearray()).extend(ids)

    chosen = block.after, block.last, names and list(names)
    read("etalons", shard.compose(_SQL["scan_etalons"]), *chosen, take=take_etalons)
    etalon_ids = np.frombuffer(b"".join(by_name.values()), arrays.UUID)
    sizes = [len(ids) // arrays.UUID.itemsize for ids in by_name.values()]
    found_names = tuple(by_name)
    by_name.clear()

    index = IdIndex(etalon_ids)
    collected = _OriginCollector(index)
    read("origins", shard.compose(_SQL["scan_origins"]), take=collected.take)
    origins = collected.by_etalon()
    del collected
    revisions = np.zeros(len(etalon_ids), np.int64)

    def take_revisions(rows: list[Row]) -> None:
        [(sent, xid_bytes)] = rows
        narrow = narrow_rows(sent, xid_bytes, origins)
        np.add.at(revisions, origins.etalon[narrow["origin"]], 1)
        spill.add(narrow)
        if len(spill) > MOST_REVISIONS:
            raise ScanTooLarge

    read("vistory", shard.compose(_SQL["scan_vistory"], narrow=narrow_columns(shard)), take=take_revisions)
    etalons = Etalons(etalon_ids, np.repeat(np.arange(len(sizes)), sizes), revisions, found_names)
    return Scan(etalons, index, origins, spill, baseline, epoch)


class _OriginCollector:
    """Keeps the origins of some etalons. Its arrays take memory only as far as they are filled."""

    def __init__(self, etalons: IdIndex) -> None:
        self._etalons = etalons
        types = arrays.UUID, np.int32, np.int64, np.bool_
        self._room = Origins(*(np.empty(MOST_ORIGINS, each) for each in types))
        self._count = 0

    def take(self, rows: list[Row]) -> None:
        found = np.frombuffer(rows[0][0] or b"", _ORIGIN)
        etalon = self._etalons.find(found["etalon_id"])
        found, etalon = found[etalon >= 0], etalon[etalon >= 0]
        room = self._room.where(slice(self._count, self._count + len(found)))
        self._count += len(found)
        if self._count > MOST_ORIGINS:
            raise ScanTooLarge
        room.id[:], room.etalon[:], room.place[:] = found["id"], etalon, arrays.places(found["ctid"])
        room.enrichment[:] = found["enrichment"]

    def by_etalon(self) -> Origins:
        return self._room.where(sort_order(self._room.etalon[: self._count].astype(np.int64)))
