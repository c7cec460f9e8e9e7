"""Reads a live shard in heap order, a range of pages at a time.

Each piece has its own snapshot, so a row that moves to another page meanwhile may be missed.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple
from uuid import UUID

import numpy as np
from numpy.typing import NDArray
from psycopg import sql

from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.database import BY_INDEX, Database
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Row
from archive_pipeline.store.changes import is_written_since
from archive_pipeline.store.lookup import timelines
from archive_pipeline.store.store import LiveShard
from archive_pipeline.timeline.arrays import same_as_next, sort_order
from archive_pipeline.vistory import TimelineRows, id_ranks, packed, unpacked

ORIGIN_ROW = np.dtype([("origin_id", arrays.UUID), ("enrichment", "?")])

_SQL = statements_beside(__file__)


class ShardState(NamedTuple):
    """A shard's size in pages, and the state of its server's transactions, at one moment."""

    vistory_pages: int
    origin_pages: int
    # Whatever is written from now on has this `xmin`, or a later one.
    horizon: str
    # The server's snapshot, if no transaction is writing. A standby's snapshot does not list the writers, so
    # only idle snapshots can be compared.
    idle_snapshot: str | None

    def nothing_written_until(self, later: "ShardState") -> bool:
        """Returns True only if the server surely committed no write between the two moments."""
        return self.idle_snapshot is not None and self.idle_snapshot == later.idle_snapshot


@dataclass(frozen=True)
class ShardPieces:
    """Reads pieces of one shard. Each method is one short transaction."""

    database: Database
    shard: LiveShard

    def extent(self) -> ShardState:
        return ShardState(*self._row(_SQL["piece_extent"], *self._tables))

    def pages_visited_by_index(self, origin_ids: Collection[UUID]) -> int:
        """Measures how many heap pages it takes to read the origins' timelines by index.

        That is 0 if the indexes alone can answer. If the server keeps no counts, each row counts as a page.
        """
        with self.database.reading(BY_INDEX) as live:
            before = live.value(_SQL["pages_visited"], *self._tables)
            origins, revisions = timelines(live, self.shard, origin_ids)
            if before is None:
                return len(origins) + len(revisions)
            return int(live.value(_SQL["pages_visited"], *self._tables) - before)

    def revisions(self, pages: range) -> TimelineRows:
        query = self.shard.compose(_SQL["piece_of_revisions"], packed=packed(self.shard.columns))
        return unpacked(self._row(query, *arrays.page_range(pages)))

    def origins_unchanged_since(self, start: ShardState, pages: range) -> NDArray[np.void]:
        """Reads the origins on those pages whose rows are older than `start`, as `ORIGIN_ROW` records."""
        query = self.shard.compose(_SQL["piece_of_origins"], is_new=is_written_since(sql.SQL("$3::text")))
        ids, flags = self._row(query, *arrays.page_range(pages), start.horizon)
        origin_ids = arrays.unpack(ids, arrays.UUID)
        origins = np.empty(len(origin_ids), ORIGIN_ROW)
        origins["origin_id"], origins["enrichment"] = origin_ids, arrays.unpack(flags, np.bool_)
        return origins

    def origins_using_numbers_of(self, rows: TimelineRows) -> NDArray[np.void]:
        """Returns the origins that have a live revision with the same number as one of their `rows`.

        One probe serves each run of consecutive numbers, and reads no heap page if it finds none.
        """
        origin, revision = id_ranks(rows["origin_id"]), rows["revision"].astype(np.int64)
        order = sort_order(origin, revision)
        is_last = ~same_as_next(origin[order], revision[order] - np.arange(len(rows)))
        lasts, firsts = order[is_last], order[np.roll(is_last, 1)]
        [sent] = self._row(
            self.shard.compose(_SQL["with_numbers_in_use"]),
            arrays.uuid_array(rows["origin_id"][firsts]),
            *(arrays.number_array(revision[ends].tolist()) for ends in (firsts, lasts)),
        )
        return arrays.unpack(sent, arrays.UUID)

    @property
    def _tables(self) -> tuple[str, str]:
        return self.shard.vistory.regclass, self.shard.origins.regclass

    def _row(self, query: sql.SQL | sql.Composed, *parameters: object) -> Row:
        with self.database.reading(BY_INDEX) as live:
            return live.rows(query, *parameters, binary=True)[0]
