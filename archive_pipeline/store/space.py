"""The disk space of a live partition: its growth, its vacuum, and what a rewrite would return."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

from psycopg import sql

from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.libpq import THROTTLED, maintain
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.store.store import LiveShard

# Giving empty pages back at the table's end would take an exclusive lock.
_VACUUM = sql.SQL("VACUUM (ANALYZE, SKIP_LOCKED, TRUNCATE false, PARALLEL 0) {vistory}")
_SQL = statements_beside(__file__)
_PAGE_BYTES = 8192
# A larger heap is sampled, by whole pages.
_MOST_BYTES_READ = 128 * 2**20
# The header with a null bitmap, and the usual padding between columns.
_ROW_OVERHEAD_BYTES = 36
_BTREE_BYTES_PER_PAGE = 7300
_TOAST_KEY_BYTES = 8


def inserted_revisions(transaction: Transaction, shards: Sequence[LiveShard]) -> list[int]:
    """One counter for each shard of the transaction's node. A crash or a failover resets them."""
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
        f"{database.node} may not vacuum the vistory tables: that takes their owner, or MAINTAIN from "
        "PostgreSQL 17 on. The freed space becomes reusable when autovacuum comes by."
    )


def vacuum(database: Database, shard: LiveShard) -> str | None:
    """Returns a note for the report when the partition was not vacuumed."""
    if note := vacuum_privilege_note(database, shard):
        return note
    warnings = maintain(database, shard.compose(_VACUUM), THROTTLED)
    return f"Vacuum of {shard.vistory.name}: {warnings[0]}." if warnings else None


@dataclass(frozen=True)
class SpaceEstimate:
    now: int
    # What a rewrite would give back, of each part.
    heap: int
    toast: int
    indexes: int
    revisions: int

    @property
    def gives_back(self) -> int:
        return self.heap + self.toast + self.indexes

    @property
    def rewritten(self) -> int:
        return self.now - self.gives_back

    @property
    def worth_rewriting(self) -> bool:
        return self.gives_back * 5 >= self.now > 0


class Files(NamedTuple):
    size: int
    # A rewrite changes it, which is the one sure sign that it took place.
    filenode: int


def files_of(database: Database, shard: LiveShard) -> Files:
    with database.reading(stoppable=False) as live:
        return Files(*live.rows(_SQL["total"], shard.vistory.regclass)[0])


def filenode_of(database: Database, shard: LiveShard) -> int:
    """Takes no lock on the partition."""
    with database.reading(stoppable=False) as live:
        return int(live.value("SELECT pg_relation_filenode($1::text::regclass)", shard.vistory.regclass))


def estimate_space(database: Database, shard: LiveShard) -> SpaceEstimate:
    """It is worked out from the rows themselves, so it needs no extension and no statistics."""
    with database.reading() as live:
        [(total, heap, toast, toast_index, fill)] = live.rows(_SQL["files"], shard.vistory.regclass)
        btrees = live.rows(_SQL["btrees"], shard.vistory.regclass)
        share = min(1, _MOST_BYTES_READ / max(1, heap))
        [sampled] = live.rows(_live_rows(shard), share * 100, fill)
    rows, heap_pages, toast_pages, chunks = (count / share for count in sampled)
    return SpaceEstimate(
        now=total,
        revisions=round(rows),
        heap=_spare(heap, heap_pages),
        toast=_spare(toast, toast_pages) + _spare(toast_index, _btree_pages(chunks, _TOAST_KEY_BYTES)),
        indexes=sum(_spare(size, _btree_pages(rows, key)) for size, key in btrees),
    )


def _live_rows(shard: LiveShard) -> sql.Composed:
    size = sql.SQL("coalesce(pg_column_size({}), 0)")
    sizes = [size.format(column.identifier) for column in shard.columns]
    return shard.compose(
        _SQL["live_rows"],
        width=sql.SQL(" + ").join([sql.Literal(_ROW_OVERHEAD_BYTES), *sizes]),
        widest=sql.SQL("greatest({})").format(sql.SQL(", ").join(sizes)),
    )


def _btree_pages(entries: float, key_bytes: int) -> float:
    """The leaves, a root above them, and the metapage."""
    return entries * (ceil(key_bytes / 8) * 8 + 12) / _BTREE_BYTES_PER_PAGE + 2


def _spare(size: int, pages_needed: float) -> int:
    return max(0, size - ceil(pages_needed) * _PAGE_BYTES)


def imaged_bytes(database: Database, shards: Sequence[LiveShard]) -> tuple[int, int]:
    """Of their tables and their indexes: the pages that go into the WAL whole when they first change."""
    with database.reading() as live:
        [(tables, indexes)] = live.rows(_SQL["imaged_bytes"], [shard.vistory.regclass for shard in shards])
    return tables or 0, indexes or 0
