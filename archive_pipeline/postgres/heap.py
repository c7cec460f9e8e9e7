"""Measures a table's heap, to choose between scanning it and reading it by an index."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from psycopg import sql

from archive_pipeline.postgres.arrays import page_range, tid_array
from archive_pipeline.postgres.catalog import Table
from archive_pipeline.postgres.transaction import Transaction

_MEASURE = sql.SQL(
    "SELECT pg_relation_size(oid) / current_setting('block_size')::int, "
    "greatest(0, relallvisible - pg_stat_get_dead_tuples(oid)), "
    "pg_size_bytes(current_setting('shared_buffers')) / current_setting('block_size')::int "
    "FROM pg_class WHERE oid = $1::text::regclass"
)


@dataclass(frozen=True)
class Heap:
    pages: int
    # An estimate of the pages that an index-only scan need not visit.
    visible_pages: int
    # The server's `shared_buffers`.
    cache_pages: int

    @classmethod
    def of(cls, transaction: Transaction, table: Table) -> "Heap":
        [(pages, visible, cache)] = transaction.rows(_MEASURE, table.regclass)
        return cls(pages, min(pages, visible), cache)

    def is_worth_scanning(self, visits: float) -> bool:
        """Returns whether reading the whole heap in order is cheaper than `visits` reads of random pages."""
        return self.cache_pages < self.pages < visits


def on_pages(pages: range) -> sql.Composed:
    """Returns the SQL condition that the row `v` is on one of the pages."""
    return sql.SQL("v.ctid >= {}::tid AND v.ctid < {}::tid").format(*page_range(pages))


def at_places(places: NDArray[np.int64]) -> sql.Composed:
    """Returns SQL for a tid[], to compare `ctid` with."""
    # The subquery spares the planner an estimate for each ctid.
    return sql.SQL("(SELECT {}::tid[])::tid[]").format(tid_array(places))
