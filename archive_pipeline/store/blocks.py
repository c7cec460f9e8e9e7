"""Reading a shard in blocks of etalons: counting their revisions, and loading the narrow columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.postgres.server import server_epoch
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import ServerSettings, Transaction
from archive_pipeline.store.layout import confirm_columns
from archive_pipeline.store.store import LiveShard
from archive_pipeline.timeline import Revisions
from archive_pipeline.vistory import row_size, state_of

LARGEST_ETALON = 1_000_000
REVISIONS_PER_LOAD = 100_000
_SQL = statements_beside(__file__)

Rows = NDArray[np.intp]
# A bitmap scan visits each page once, and in order. The memory keeps its bitmap exact.
_IN_HEAP_ORDER: ServerSettings = {"enable_bitmapscan": "on", "enable_indexscan": "off", "work_mem": "32MB"}


@dataclass(frozen=True)
class Block:
    """A range of a shard's etalons: those with `after` < lsn <= `last`."""

    after: int
    last: int


@dataclass(frozen=True)
class Etalons:
    """Parallel arrays. `name` indexes `names`."""

    id: NDArray[np.void]
    name: NDArray[np.int64]
    revisions: NDArray[np.int64]
    names: tuple[str, ...]

    def where(self, chosen: NDArray[np.bool_] | NDArray[np.intp]) -> "Etalons":
        return Etalons(self.id[chosen], self.name[chosen], self.revisions[chosen], self.names)


@dataclass(frozen=True)
class RevisionCounts:
    # By name, the etalons and the revisions of the whole block.
    counts: dict[str, tuple[int, int]]
    # Only those with more revisions than are kept in any case.
    candidates: Etalons

    @property
    def oversized(self) -> list[tuple[UUID, int]]:
        etalons = self.candidates.where(self.candidates.revisions > LARGEST_ETALON)
        return [(UUID(bytes=bytes(id)), int(n)) for id, n in zip(etalons.id, etalons.revisions, strict=True)]

    def loads(self, revisions: int = REVISIONS_PER_LOAD) -> Iterator[Etalons]:
        """The candidates that we take, in groups that bound the memory of a load."""
        etalons = self.candidates.where(self.candidates.revisions <= LARGEST_ETALON)
        group = (np.cumsum(etalons.revisions) - etalons.revisions) // revisions
        for number in np.unique(group):
            yield etalons.where(group == number)


def extent(transaction: Transaction, shard: LiveShard) -> tuple[Block, int] | None:
    """One block of all the shard's etalons, and their table's size; None when it has none."""
    [(first, last, size)] = transaction.rows(shard.compose(_SQL["extent"]), shard.etalons.regclass)
    return None if first is None else (Block(first - 1, last), size)


def first_block(transaction: Transaction, shard: LiveShard, within: Block, etalons: int) -> Block:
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


@dataclass(frozen=True)
class Part:
    """`revisions.etalon` indexes `etalons`, and `revisions.origin` indexes `origin_ids`."""

    etalons: Etalons
    origin_ids: NDArray[np.void]
    revisions: Revisions
    ctid: NDArray[np.void]
    # Postgres Pro Enterprise has transaction ids of 64 bits.
    xmin: NDArray[np.int64]
    # A row's room on the disk, and its size once decompressed.
    stored_bytes: NDArray[np.int64]
    sent_bytes: NDArray[np.int64]
    # `server_epoch` at the time of the load.
    server_epoch: str

    def name_of(self, rows: Rows) -> NDArray[np.int64]:
        return self.etalons.name[self.revisions.etalon[rows]]

    def origin_id_of(self, rows: Rows) -> NDArray[np.void]:
        return self.origin_ids[self.revisions.origin[rows]]

    def owners_of(self, rows: Rows) -> tuple[NDArray[np.void], NDArray[np.void]]:
        return self.origin_id_of(rows), self.etalons.id[self.revisions.etalon[rows]]

    def in_heap_order(self, rows: Rows) -> Rows:
        ctid = self.ctid[rows]
        return rows[np.argsort(ctid["page"].astype(np.int64) << 16 | ctid["item"])]


def load(transaction: Transaction, shard: LiveShard, etalons: Etalons) -> Part:
    confirm_columns(transaction, shard)
    epoch = server_epoch(transaction)
    query = shard.compose(
        _SQL["load"],
        state=state_of(shard.columns),
        stored_bytes=row_size(shard.columns, stored=True),
        sent_bytes=row_size(shard.columns, stored=False),
    )
    transaction.set(_IN_HEAP_ORDER)
    [row] = transaction.rows(query, arrays.uuid_array(etalons.id), binary=True)
    transaction.set(BY_INDEX)
    origins, etalon_of_origin, origin_of_row, revision_and_state, start, end, created, ctid, xmin, sizes = row

    def numbers(sent: bytes | None, element: str = ">i8") -> NDArray[np.int64]:
        return arrays.unpack(sent, element).astype(np.int64)

    # Origins are numbered in the order of their ids, which breaks the ties of `keep`.
    origin_ids, first = np.unique(arrays.unpack(origins, "S16"), return_index=True)
    origin = np.searchsorted(origin_ids, arrays.unpack(origin_of_row, "S16"))
    packed, both_sizes = numbers(revision_and_state), numbers(sizes)
    return Part(
        etalons=etalons,
        origin_ids=origin_ids.view(arrays.UUID),
        revisions=Revisions(
            etalon=numbers(etalon_of_origin, ">i4")[first][origin],
            origin=origin,
            revision=packed >> 8,
            valid_from=numbers(start),
            valid_to=numbers(end),
            create_date=numbers(created),
            state=packed.astype(np.uint8),
        ),
        ctid=arrays.unpack(ctid, arrays.TID).copy(),
        xmin=numbers(xmin),
        stored_bytes=both_sizes >> 32,
        sent_bytes=both_sizes & 0xFFFF_FFFF,
        server_epoch=epoch,
    )
