"""Cuts a shard into blocks of etalons, counts their revisions, and loads them, all by index.

An etalon must be judged whole, from one snapshot. So one statement loads its origins and its revisions.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from uuid import UUID

import numpy as np

from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.database import BY_INDEX, Database
from archive_pipeline.postgres.server import server_epoch
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import ServerSettings, Transaction
from archive_pipeline.store.layout import confirm_columns
from archive_pipeline.store.parts import Etalons, Origins, Part, narrow_columns, narrow_rows, part_of
from archive_pipeline.store.store import LiveShard

# An etalon with more revisions is skipped, because it must fit in memory to be judged.
LARGEST_ETALON = 1_000_000
# About how many revisions are loaded and judged at one time.
REVISIONS_PER_LOAD = 50_000
_SQL = statements_beside(__file__)
_ORIGIN = np.dtype([("id", arrays.UUID), ("etalon", ">i4"), ("ctid", arrays.TID), ("enrichment", "?")])

# A bitmap scan visits each page once, and in order. With less work_mem its bitmap would become lossy.
_IN_HEAP_ORDER: ServerSettings = {"enable_bitmapscan": "on", "enable_indexscan": "off", "work_mem": "32MB"}


@dataclass(frozen=True)
class Block:
    """A range of a shard's etalons: those with `after` < lsn <= `last`."""

    after: int
    last: int
    # If given, the block has only the etalons with these lsns, which are sorted.
    only: tuple[int, ...] | None = None

    @property
    def is_empty(self) -> bool:
        return self.after >= self.last or self.only == ()

    def up_to(self, lsn: int) -> "Block":
        return Block(self.after, lsn, self.only and self.only[: bisect_right(self.only, lsn)])

    def beyond(self, lsn: int) -> "Block":
        return Block(lsn, self.last, self.only and self.only[bisect_right(self.only, lsn) :])


@dataclass(frozen=True)
class RevisionCounts:
    # For each name, the number of etalons and of revisions in the whole block.
    counts: dict[str, tuple[int, int]]
    # The etalons that have more revisions than the rule always keeps, and so must be judged.
    candidates: Etalons

    @property
    def oversized(self) -> list[tuple[UUID, int]]:
        etalons = self.candidates.where(self.candidates.revisions > LARGEST_ETALON)
        return [(UUID(bytes=bytes(id)), int(n)) for id, n in zip(etalons.id, etalons.revisions, strict=True)]

    def loads(self, revisions: int = REVISIONS_PER_LOAD) -> Iterator[Etalons]:
        """Yields the candidates, except oversized ones, in groups that bound the memory of a load."""
        etalons = self.candidates.where(self.candidates.revisions <= LARGEST_ETALON)
        group = (np.cumsum(etalons.revisions) - etalons.revisions) // revisions
        for number in np.unique(group):
            yield etalons.where(group == number)


def whole_block_and_size(transaction: Transaction, shard: LiveShard) -> tuple[Block, int] | None:
    """Returns one block of all the shard's etalons, and their table's bytes. None if it has no etalon."""
    [(first, last, size)] = transaction.rows(shard.compose(_SQL["extent"]), shard.etalons.regclass)
    return None if first is None else (Block(first - 1, last), size)


def cut_first_block(database: Database, shard: LiveShard, within: Block, etalons: int) -> Block:
    """Does as `first_block`, but asks the database only if the range of lsns could hold too many etalons."""
    if within.only is not None:
        return _first_of(within, within.only, etalons)
    if within.last - within.after <= etalons:
        return within
    with database.reading(BY_INDEX) as live:
        return first_block(live, shard, within, etalons)


def _first_of(within: Block, lsns: tuple[int, ...], etalons: int) -> Block:
    taken = lsns[:etalons]
    return Block(within.after, within.last if taken == lsns else taken[-1], taken)


def first_block(transaction: Transaction, shard: LiveShard, within: Block, etalons: int) -> Block:
    """Returns the block of the first `etalons` etalons of `within`."""
    if within.only is not None:
        return _first_of(within, within.only, etalons)
    last = transaction.value(shard.compose(_SQL["span_end"]), within.after, within.last, etalons)
    return Block(within.after, within.last if last is None else last)


def count_revisions(
    transaction: Transaction, shard: LiveShard, block: Block, names: Sequence[str] | None, more_than: int
) -> RevisionCounts:
    """Counts the block's etalons of those names (None for all), from the indexes alone."""
    rows = transaction.rows(
        shard.compose(_SQL["count_revisions"]),
        block.after,
        block.last,
        names and list(names),
        more_than,
        None if block.only is None else arrays.number_array(block.only),
        binary=True,
    )
    ids = [arrays.unpack(row[3], arrays.UUID) for row in rows]
    revisions = [arrays.unpack(row[4], ">i8") for row in rows]
    candidates = Etalons(
        id=np.concatenate([np.empty(0, arrays.UUID), *ids]),
        name=np.repeat(np.arange(len(rows)), [len(of_name) for of_name in ids]),
        revisions=np.concatenate([np.empty(0, np.int64), *revisions]),
        names=tuple(row[0] for row in rows),
    )
    return RevisionCounts({name: (etalons, total) for name, etalons, total, _, _ in rows}, candidates)


def load(transaction: Transaction, shard: LiveShard, etalons: Etalons) -> Part:
    """Reads the etalons' origins, and the narrow columns of all their revisions."""
    confirm_columns(transaction, shard)
    epoch = server_epoch(transaction)
    transaction.set(_IN_HEAP_ORDER)
    query = shard.compose(_SQL["load"], narrow=narrow_columns(shard))
    [(sent_origins, sent, xid_bytes)] = transaction.rows(query, arrays.uuid_array(etalons.id), binary=True)
    transaction.set(BY_INDEX)
    found = np.frombuffer(sent_origins or b"", _ORIGIN)
    etalon, place = found["etalon"].astype(np.int32), arrays.places(found["ctid"])
    origins = Origins(found["id"].copy(), etalon, place, found["enrichment"].copy())
    return part_of(etalons, origins, narrow_rows(sent, xid_bytes, origins), epoch)
