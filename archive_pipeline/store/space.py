"""Measures a live vistory partition's disk space, and estimates what a rewrite would free."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

from psycopg import sql

from archive_pipeline.postgres.catalog import Column
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.store.store import LiveShard

_SQL = statements_beside(__file__)
PAGE_BYTES = 8192
# The most of a heap that an estimate reads. A larger heap is sampled, by whole pages.
MOST_BYTES_READ = 128 * 2**20
# The header with a null bitmap, and the usual padding between columns.
_ROW_OVERHEAD_BYTES = 36
_BTREE_BYTES_PER_PAGE = 7300
_TOAST_KEY_BYTES = 8


def inserted_revisions(transaction: Transaction, shards: Sequence[LiveShard]) -> list[int]:
    """Returns the server's count of inserted rows for each shard. A crash or a failover resets them."""
    rows = transaction.rows(
        "SELECT pg_stat_get_tuples_inserted(unnest($1::text[]::regclass[]))",
        [shard.vistory.regclass for shard in shards],
    )
    return [count for (count,) in rows]


def may_vacuum(database: Database, shard: LiveShard) -> bool:
    with database.reading() as transaction:
        return bool(transaction.value(_SQL["may_vacuum"], shard.vistory.regclass))


def vacuum_privilege_note(database: Database, shard: LiveShard) -> str | None:
    if may_vacuum(database, shard):
        return None
    return (
        f"{database.node} may not vacuum the vistory tables: that requires their owner, or MAINTAIN from "
        "PostgreSQL 17 on. The freed space becomes reusable when autovacuum runs."
    )


@dataclass(frozen=True)
class SpaceEstimate:
    """A partition's size in bytes, and how much of it a rewrite would give back."""

    now: int
    # What a rewrite would give back of the heap, of TOAST and of the indexes.
    heap: int
    toast: int
    indexes: int
    revisions: int
    # The share of `toast` that is in TOAST's index.
    toast_index: int
    # The bytes that the live rows would fill, without indexes.
    heap_needed: int
    toast_needed: int
    # The bytes that each valid btree would need, by its name.
    btrees_needed: dict[str, int]

    @property
    def gives_back(self) -> int:
        return self.heap + self.toast + self.indexes

    @property
    def rewritten(self) -> int:
        return self.now - self.gives_back

    @property
    def worth_rewriting(self) -> bool:
        """Whether the partition takes at least 1.2 times the space that it would after a rewrite."""
        return self.gives_back * 6 >= self.now > 0


class PartitionFiles(NamedTuple):
    """The sizes of a partition's files, in bytes."""

    total: int
    heap: int
    toast: int
    toast_index: int
    # A rewrite changes the filenode, which is the only sure sign that it took place.
    filenode: int


def files_of(transaction: Transaction, shard: LiveShard) -> PartitionFiles:
    return PartitionFiles(*transaction.rows(_SQL["files"], shard.vistory.regclass)[0])


def estimate_space(database: Database, shard: LiveShard) -> SpaceEstimate:
    """Estimates the space from a sample of the rows themselves. It needs no extension and no statistics."""
    varying = [*_column_sizes(column for column in shard.columns if column.width < 0), sql.Literal(0)]
    sample = shard.compose(_SQL["live_rows"], width=row_width(shard), varying=sql.SQL(", ").join(varying))
    with database.reading() as live:
        files = files_of(live, shard)
        btrees = live.rows(_SQL["btrees"], shard.vistory.regclass)
        fill = live.value(_SQL["fill"], shard.vistory.regclass)
        share = min(1, MOST_BYTES_READ / max(1, files.heap))
        [sampled] = live.rows(sample, share * 100, fill)
    rows, heap_pages, toast_pages, chunks = (count / share for count in sampled)
    heap_needed, toast_needed = ceil(heap_pages) * PAGE_BYTES, ceil(toast_pages) * PAGE_BYTES
    btrees_needed = {name: _btree_bytes(rows, key) for name, _, key in btrees}
    toast_index = max(0, files.toast_index - _btree_bytes(chunks, _TOAST_KEY_BYTES))
    return SpaceEstimate(
        now=files.total,
        heap=max(0, files.heap - heap_needed),
        toast=max(0, files.toast - toast_needed) + toast_index,
        indexes=sum(max(0, size - btrees_needed[name]) for name, size, _ in btrees),
        revisions=round(rows),
        toast_index=toast_index,
        heap_needed=heap_needed,
        toast_needed=toast_needed,
        btrees_needed=btrees_needed,
    )


def row_width(shard: LiveShard) -> sql.Composed:
    """Returns SQL for the stored bytes of a row, with its TOASTed values. It fetches no payload."""
    return sql.SQL(" + ").join([sql.Literal(_ROW_OVERHEAD_BYTES), *_column_sizes(shard.columns)])


def _column_sizes(columns: Iterable[Column]) -> list[sql.Composed]:
    return [sql.SQL("coalesce(pg_column_size({}), 0)").format(column.identifier) for column in columns]


def _btree_bytes(entries: float, key_bytes: int) -> int:
    """Estimates the size of a new btree: its leaves, a root above them, and the metapage."""
    return ceil(entries * (ceil(key_bytes / 8) * 8 + 12) / _BTREE_BYTES_PER_PAGE + 2) * PAGE_BYTES


def imaged_bytes(database: Database, shards: Sequence[LiveShard]) -> tuple[int, int]:
    """Returns the sizes of the shards' vistory tables and of their indexes, to estimate full-page images.

    A page is logged whole when it first changes after a checkpoint. Both are 0 without `full_page_writes`.
    """
    with database.reading() as live:
        [(tables, indexes)] = live.rows(_SQL["imaged_bytes"], [shard.vistory.regclass for shard in shards])
    return tables or 0, indexes or 0


def checkpoint_bytes(database: Database) -> float:
    """Returns the amount of WAL after which the server begins its next checkpoint."""
    with database.reading() as live:
        return float(live.value(_SQL["checkpoint_bytes"]))
