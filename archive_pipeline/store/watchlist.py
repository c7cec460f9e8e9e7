"""Finds which etalons of a batch now have one of the held origins, or belong to one of the held records.

A merge can change that between any two batches, so each batch asks the store. A small batch probes an index.
For a large one it is cheaper to scan the table for the rows that were written since the last scan.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from psycopg import sql

from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.catalog import Table
from archive_pipeline.postgres.ids import Ids, IdSet
from archive_pipeline.postgres.server import server_epoch
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.store.changes import is_written_since
from archive_pipeline.store.lookup import FEW_PROBES, origins_with, owning_records, pages_of
from archive_pipeline.store.store import LiveShard

_SQL = statements_beside(__file__)
# We scan no larger table, since the first scan reads two ids of every row in the caller's transaction.
_MOST_SCANNED_PAGES = 10_000
PAGES_FETCHED_AT_ONCE = 1000


class _WatchedColumns(NamedTuple):
    """The table to scan, with its column of watched keys and its column of their etalons."""

    table: Table
    key: str
    etalon: str


class _Scanned(NamedTuple):
    """The etalons that scans of one table have found so far, and the transaction id to go on from."""

    # `mark` is valid only in this epoch: after a crash or a failover, earlier ids may be given out again.
    server_epoch: str
    mark: str
    etalons: IdSet


class _Watchlist(ABC):
    """A set of watched keys. Threads may share it: each scan's result is complete, whichever one is kept."""

    def __init__(self, keys: IdSet) -> None:
        self.keys = keys
        self._scanned: dict[Table, _Scanned] = {}

    def found_in(self, live: Transaction, shard: LiveShard, etalon_ids: Ids) -> NDArray[np.bool_]:
        """Marks the etalons that have one of the keys now."""
        if not (len(self.keys) and len(etalon_ids)):
            return np.zeros(len(etalon_ids), np.bool_)
        etalons, columns = IdSet(etalon_ids), self._columns(shard)
        # Scanning a page for new rows takes about as long as one probe.
        probes = self._probes_needed(etalons)
        if probes > FEW_PROBES and pages_of(live, [columns.table]) < min(probes, _MOST_SCANNED_PAGES):
            return self._scan(live, columns).has(etalon_ids)
        return IdSet(self._probe(live, shard, etalons)).has(etalon_ids)

    def _scan(self, live: Transaction, columns: _WatchedColumns) -> IdSet:
        """Returns every etalon of the table that has had one of the keys since our first scan."""
        epoch, last = server_epoch(live), self._scanned.get(columns.table)
        if last is None or last.server_epoch != epoch:
            last = self._first_scan(live, columns, epoch)
        mark, new = self._fetch(live, columns, is_written_since(sql.SQL("$1::text")), last.mark)
        # No etalon is ever dropped: a key leaves one only in a merge, and then the hold covers both.
        etalons = IdSet(last.etalons.ids, new) if len(new) else last.etalons
        self._scanned[columns.table] = _Scanned(epoch, mark, etalons)
        return etalons

    def _first_scan(self, live: Transaction, columns: _WatchedColumns, epoch: str) -> _Scanned:
        """Scans the whole table. It can miss a row that moves meanwhile, but the next scan finds that one."""
        mark = live.value(sql.SQL("SELECT {}").format(_SQL["watch_mark"]))
        step = PAGES_FETCHED_AT_ONCE
        found = [
            self._fetch(live, columns, _SQL["watched_pages"], *arrays.page_range(range(page, page + step)))[1]
            for page in range(0, pages_of(live, [columns.table]), step)
        ]
        return _Scanned(epoch, mark, IdSet(*found))

    def _fetch(
        self, live: Transaction, columns: _WatchedColumns, condition: sql.Composable, *parameters: str
    ) -> tuple[str, Ids]:
        """Returns the next mark, and the etalons of the selected rows that have a watched key."""
        query = _SQL["watched_rows"].format(
            mark=_SQL["watch_mark"],
            table=columns.table.identifier,
            key=sql.Identifier(columns.key),
            etalon=sql.Identifier(columns.etalon),
            condition=condition,
        )
        [(mark, *sent)] = live.rows(query, *parameters, binary=True)
        keys, etalon_ids = (arrays.unpack(each, arrays.UUID) for each in sent)
        return mark, etalon_ids[self.keys.has(keys)]

    @abstractmethod
    def _columns(self, shard: LiveShard) -> _WatchedColumns: ...

    @abstractmethod
    def _probes_needed(self, etalons: IdSet) -> int: ...

    @abstractmethod
    def _probe(self, live: Transaction, shard: LiveShard, etalons: IdSet) -> Ids:
        """Returns, by index, each of `etalons` that has one of the keys. It may return others that do."""


class WatchedOrigins(_Watchlist):
    """Finds the etalons that have one of some origins."""

    def _columns(self, shard: LiveShard) -> _WatchedColumns:
        return _WatchedColumns(shard.origins, "id", "etalon_id")

    def _probes_needed(self, etalons: IdSet) -> int:
        return min(len(self.keys), len(etalons))

    def _probe(self, live: Transaction, shard: LiveShard, etalons: IdSet) -> Ids:
        if len(self.keys) < len(etalons):
            return origins_with(live, shard, "id", self.keys.ids).etalon_id
        found = origins_with(live, shard, "etalon_id", etalons.ids)
        return found.etalon_id[self.keys.has(found.id)]


class WatchedRecords(_Watchlist):
    """Finds the relations or classifications of some records. The owning record may have no index."""

    def _columns(self, shard: LiveShard) -> _WatchedColumns:
        assert shard.record_column
        return _WatchedColumns(shard.etalons, shard.record_column, "id")

    def _probes_needed(self, etalons: IdSet) -> int:
        return len(etalons)

    def _probe(self, live: Transaction, shard: LiveShard, etalons: IdSet) -> Ids:
        etalon_ids, record_ids = owning_records(live, shard, etalons.ids)
        return etalon_ids[self.keys.has(record_ids)]
