"""Reads plain revisions for their batches, and confirms that they are still plain. See `order.py`.

In heap order a batch has nearly as many origins as rows. So it checks them again only if the shard may have
lost or changed a row since they were judged.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from psycopg import sql

from archive_pipeline.archive.content import ContentReader
from archive_pipeline.archive.frozen import FileColumn
from archive_pipeline.archive.frozen_rows import as_table
from archive_pipeline.archive.partition import ArchivePartition, OpenPartition
from archive_pipeline.memory import release_free_memory
from archive_pipeline.postgres.catalog import Columns
from archive_pipeline.postgres.ids import Ids, IdSet
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.spill import Records
from archive_pipeline.store.changes import baseline_of, read_baseline
from archive_pipeline.store.hidden import uncovered
from archive_pipeline.store.lookup import origins_among, origins_with, origins_with_a_trace
from archive_pipeline.store.store import LiveShard, Store
from archive_pipeline.vistory import as_timeline


class Values(NamedTuple):
    """The arguments of `insert`."""

    columns: Columns
    rows: sql.Composed
    parameters: Sequence[object]


class _ReadAhead(NamedTuple):
    rows: Records
    # The watch's count of changes at that moment.
    changes: int
    values: Values | None


class PlainRows:
    """Gives `MoveBack.put_plain` the values of plain rows, and tells it whether their verdicts still hold."""

    def __init__(self, store: Store, source: ArchivePartition, shard: LiveShard) -> None:
        """Create it before the rows are judged. `source` must have a watch."""
        assert source.watch
        self._store, self._source, self._watch = store, source, source.watch
        self._shard, self._reader = shard, ContentReader(source)
        self.other_shards = [each for each in store.catalog.shards[shard.kind] if each != shard]
        self._baselines = {each.number: baseline_of(store, each) for each in (shard, *self.other_shards)}
        # The caller sets this to the rows that the next batch is likely to have.
        self.upcoming: Records | None = None
        self._read_ahead: _ReadAhead | None = None
        # A thaw and the listing have come before.
        release_free_memory()

    @property
    def rows_read_ahead(self) -> int:
        return len(self._read_ahead.rows) if self._read_ahead else 0

    def drop_read_ahead(self) -> None:
        self._read_ahead = None

    def read_ahead(self, archive: OpenPartition) -> None:
        if (rows := self.upcoming) is not None:
            self._read_ahead = _ReadAhead(
                rows, archive.changes_by_others(self._watch), self.read(archive, rows)
            )

    def values_of(self, archive: OpenPartition, rows: Records) -> Values | None:
        """Does `read`, unless these rows were read ahead and no other command has changed the shard since."""
        ahead, self._read_ahead = self._read_ahead, None
        if (
            ahead
            and ahead.rows.tobytes() == rows.tobytes()
            and ahead.changes == archive.changes_by_others(self._watch)
        ):
            return ahead.values
        return self.read(archive, rows)

    def read(self, archive: OpenPartition, rows: Records) -> Values | None:
        """Returns None unless each row is at its place, is sound, and was archived with the live columns."""
        source, live_columns = self._source, self._shard.columns
        same_layout = archive.ids_of_layout(live_columns)
        content = self._reader.parse(self._reader.copy(archive, rows), rows)
        if np.count_nonzero(
            content.is_listed & content.matches & np.isin(content.layouts, same_layout)
        ) < len(rows):
            return None
        columns = tuple(column for column in live_columns if not column.generated)
        stored = [FileColumn(each.name, each.archive_type, each.name, (each.type,)) for each in columns]
        table = self._reader.table(content.copied, source.revision_columns)
        return Values(columns, *as_table(stored, table, columns))

    def are_still_hidden(self, live: Transaction, rows: Records) -> bool:
        """Returns whether the rows' origins are still on the shard, and their live revisions cover them."""
        if read_baseline(live, self._shard).has_same_rows(
            self._baselines[self._shard.number], "origins", "vistory", or_more=True
        ):
            return True
        origin_ids = np.sort(IdSet(rows["origin_id"]).ids)
        if len(origins_with(live, self._shard, "id", origin_ids).id) < len(origin_ids):
            return False
        return not uncovered(live, self._shard, as_timeline(rows))

    def seen_elsewhere(self, origin_ids: Ids) -> Ids:
        """Returns the origins that have a row on another shard, as during a merge or after one."""
        return origins_with_a_trace(self._store, self.other_shards, origin_ids)

    def at_home(self, origin_ids: Ids) -> IdSet:
        """Returns those of the plain origins that are still on our shard, with no trace on another."""
        store, shard = self._store, self._shard
        are_all_here = self._is_unchanged(shard, "origins", or_more=True)
        here = origin_ids if are_all_here else origins_among(store, [shard], "id", origin_ids).id
        changed = [each for each in self.other_shards if not self._is_unchanged(each, "origins", "vistory")]
        return IdSet(here[~IdSet(origins_with_a_trace(store, changed, here)).has(here)])

    def _is_unchanged(self, shard: LiveShard, *tables: str, or_more: bool = False) -> bool:
        return baseline_of(self._store, shard).has_same_rows(
            self._baselines[shard.number], *tables, or_more=or_more
        )
