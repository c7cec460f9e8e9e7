"""The archive disk and the WAL that moving some revisions takes.

The constants are fitted to real runs: benchmarks/forecast_accuracy.py repeats the comparison.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from operator import add

from archive_pipeline.operations.site import Site
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.store.shard import LiveShard

_PAGE_BYTES = 8192
_TOAST_CHUNK_BYTES = 1996
_INDEX_ENTRIES_PER_PAGE = 150
# An archived row has four more columns, enums as text, and an index entry.
_DISK_PER_REVISION, _DISK_PER_BYTE = 150, 1.04
# The wider a row, the more of its page stays empty, up to about half a TOAST chunk.
_SLACK_PER_BYTE_SQUARED, _MOST_SLACK = 1e-4, 1000
_ARCHIVE_WAL_PER_REVISION, _ARCHIVE_WAL_PER_BYTE = 200, 1.05
# A delete and its vacuum, for a row and for each chunk of a large payload.
_LIVE_WAL_PER_TUPLE = 70
_SQL = statements_beside(__file__)


@dataclass(frozen=True)
class Cost:
    archive_bytes: int = 0
    archive_wal_bytes: int = 0
    live_wal_bytes: int = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(*map(add, vars(self).values(), vars(other).values()))


@dataclass(frozen=True)
class Pages:
    """The bytes of one kind's live pages that are written to the WAL whole when they first change."""

    tables: int
    indexes: int

    def cost(self, revisions: int, size: int) -> Cost:
        if not revisions:
            return Cost()
        tuples = revisions + (size / _TOAST_CHUNK_BYTES if size > revisions * _TOAST_CHUNK_BYTES else 0)
        # The rows that leave lie scattered, so a small share of them already touches most pages.
        stays = 1 - min(1, size / max(1, self.tables))
        images = self.tables * (1 - stays ** max(1, _PAGE_BYTES * revisions / size))
        images += self.indexes * (1 - stays**_INDEX_ENTRIES_PER_PAGE)
        slack = min(_MOST_SLACK, (size / revisions) ** 2 * _SLACK_PER_BYTE_SQUARED)
        return Cost(
            archive_bytes=round(revisions * (_DISK_PER_REVISION + slack) + size * _DISK_PER_BYTE),
            archive_wal_bytes=round(revisions * _ARCHIVE_WAL_PER_REVISION + size * _ARCHIVE_WAL_PER_BYTE),
            live_wal_bytes=round(tuples * _LIVE_WAL_PER_TUPLE + images),
        )


def pages_of(site: Site, shards: Iterable[LiveShard]) -> Pages:
    tables = indexes = 0
    for database, group in site.store.by_node(shards):
        with database.reading() as live:
            [(of_tables, of_indexes)] = live.rows(
                _SQL["imaged_bytes"], [shard.vistory.regclass for shard in group]
            )
        tables, indexes = tables + (of_tables or 0), indexes + (of_indexes or 0)
    return Pages(tables, indexes)
