"""Estimates the disk and the WAL that archiving some revisions costs, and the disk that they take frozen."""

from collections.abc import Collection
from dataclasses import dataclass
from math import ceil, expm1
from operator import add

from archive_pipeline.selection import sweeps
from archive_pipeline.session.session import Session
from archive_pipeline.store.space import PAGE_BYTES, checkpoint_bytes, imaged_bytes
from archive_pipeline.store.store import LiveShard

_TOAST_CHUNK_BYTES = 1996
_INDEX_ENTRIES_PER_PAGE = 150
# The next constants are fitted to real runs, which the benchmarks `forecast` and `later` repeat.
# An archived row has five more columns, enums as text, and an index entry.
_DISK_PER_REVISION, _DISK_PER_BYTE = 150, 1.04
# The wider a row, the more of its page stays empty, up to about half a TOAST chunk.
_SLACK_PER_BYTE_SQUARED, _MOST_SLACK = 1e-4, 1000
_ARCHIVE_WAL_PER_REVISION, _ARCHIVE_WAL_PER_BYTE = 200, 1.05
# A delete and its vacuum, for a row and for each chunk of a large payload.
_LIVE_WAL_PER_TUPLE = 70
# The archive's index is filled at random, so its pages are about 70% full, and so are their images.
_ARCHIVE_ENTRIES_PER_PAGE, _ARCHIVE_IMAGE_BYTES = 110, 5800
_STEPS_PER_CHECKPOINT = 20
# A frozen origin's rows in archived_origin and frozen_origin, with their index entries.
_BOOKKEEPING_PER_ORIGIN = 400


@dataclass(frozen=True)
class Cost:
    archive_bytes: int = 0
    archive_wal_bytes: int = 0
    live_wal_bytes: int = 0
    # The bytes after a freeze: of the files, and of what stays in the archive's database.
    cold_file_bytes: int = 0
    cold_bookkeeping_bytes: int = 0

    @property
    def frozen_bytes(self) -> int:
        return self.cold_file_bytes + self.cold_bookkeeping_bytes

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(*map(add, vars(self).values(), vars(other).values()))


@dataclass(frozen=True)
class Compression:
    """The bytes in a Parquet file for each byte of live rows. The defaults apply if we have no sample."""

    # An origin's first revision in a file is all new, and a later one mostly repeats the one before it.
    first: float = 1
    later: float = 1
    footer_bytes: int = 0

    def cost(self, size: int, size_of_firsts: int, origins: int, shards: int) -> Cost:
        """Returns the cost of freezing `size` live bytes. `size_of_firsts` is of one revision per origin."""
        rows = size_of_firsts * self.first + (size - size_of_firsts) * self.later
        return Cost(
            cold_file_bytes=round(rows) + min(shards, origins) * self.footer_bytes,
            cold_bookkeeping_bytes=origins * _BOOKKEEPING_PER_ORIGIN,
        )


@dataclass(frozen=True)
class CostModel:
    """The size of one kind's live tables, and the settings that decide how much WAL deleting rows writes.

    Each page is written to the WAL whole when it first changes after a checkpoint.
    """

    shards: int
    # Sizes in bytes. Both are 0 without full_page_writes.
    tables: int
    indexes: int
    # The WAL between two checkpoints. We take the archive's server to have the same.
    checkpoint_bytes: float
    shares_a_server: bool

    def cost(self, revisions: int, size: int, etalons: int) -> Cost:
        """Estimates the disk and the WAL for archiving so many revisions, of `size` bytes in all."""
        if not revisions:
            return Cost()
        tuples = revisions + (size / _TOAST_CHUNK_BYTES if size > revisions * _TOAST_CHUNK_BYTES else 0)
        # The rows that leave lie scattered, so a small share of them already touches most pages.
        sweep_count = max(1, ceil(etalons / self.shards / sweeps.MOST_ETALONS))
        share, rows_per_page = min(1, size / max(1, self.tables)), max(1, PAGE_BYTES * revisions / size)
        touched_per_sweep = 1 - (1 - share / sweep_count) ** rows_per_page
        live = tuples * _LIVE_WAL_PER_TUPLE + sweep_count * self.tables * touched_per_sweep
        archive = revisions * _ARCHIVE_WAL_PER_REVISION + size * _ARCHIVE_WAL_PER_BYTE
        if self.tables:
            wal_per_row = (archive + live * self.shares_a_server) / revisions
            archive += self.shards * self._archive_images(revisions / self.shards, wal_per_row)
        if live / self.shards > self.checkpoint_bytes:
            # The vacuum comes after a checkpoint, and so logs what is left of each page again.
            live += max(0, self.tables - size) * (1 - (1 - share) ** rows_per_page)
        live += self.indexes * (1 - (1 - share) ** _INDEX_ENTRIES_PER_PAGE)
        slack = min(_MOST_SLACK, (size / revisions) ** 2 * _SLACK_PER_BYTE_SQUARED)
        return Cost(
            archive_bytes=round(revisions * (_DISK_PER_REVISION + slack) + size * _DISK_PER_BYTE),
            archive_wal_bytes=round(archive),
            live_wal_bytes=round(live),
        )

    def _archive_images(self, revisions: float, wal_per_row: float) -> float:
        """Estimates the WAL bytes of full-page images of one archive partition's index.

        Rows come in no order, and the images bring the next checkpoint closer, so we simulate the run.
        """
        done = images = 0.0
        while done < revisions:
            pages, rows, of_interval = done / _ARCHIVE_ENTRIES_PER_PAGE, 0.0, 0.0
            step = self.checkpoint_bytes / (wal_per_row + _ARCHIVE_IMAGE_BYTES) / _STEPS_PER_CHECKPOINT
            while rows * wal_per_row + of_interval < self.checkpoint_bytes and done + rows < revisions:
                rows += step
                of_interval = pages and -expm1(-rows / pages) * pages * _ARCHIVE_IMAGE_BYTES
            done, images = done + rows, images + of_interval
        return images


def cost_model_of(session: Session, shards: Collection[LiveShard]) -> CostModel:
    tables = indexes = 0
    for database, group in session.store.by_node(shards):
        of_tables, of_indexes = imaged_bytes(database, group)
        tables, indexes = tables + of_tables, indexes + of_indexes
    live, archive = (
        {(node.host, node.port) for node in nodes}
        for nodes in (session.settings.live_nodes, session.settings.archive_nodes)
    )
    return CostModel(
        max(1, len(shards)), tables, indexes, checkpoint_bytes(session.store.home), bool(live & archive)
    )
