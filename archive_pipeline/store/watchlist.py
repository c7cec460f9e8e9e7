"""Which of a batch's etalons have one of some origins, or belong to one of some records, at this moment.

A merge can change that between any two batches, so each one asks the store. A small batch probes an index.
For a large one it is cheaper to scan the table for the rows that were written since the last such look.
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
# The first look reads two ids of every row, within the caller's transaction.
_MOST_SCANNED_PAGES = 10_000
_PAGES_FETCHED_AT_ONCE = 1000


class _Source(NamedTuple):
    """A table, with the columns that have a key and the etalon of that key."""

    table: Table
    key: str
    etalon: str


class _Look(NamedTuple):
    # After a crash or a failover, a transaction id before the mark may be given out again.
    server_epoch: str
    mark: str
    etalons: IdSet


class _Watchlist(ABC):
    """Threads may share it: each look is complete in itself, whichever is kept."""

    def __init__(self, keys: IdSet) -> None:
        self.keys = keys
        self._looks: dict[Table, _Look] = {}

    def found_in(self, live: Transaction, shard: LiveShard, etalon_ids: Ids) -> NDArray[np.bool_]:
        if not (len(self.keys) and len(etalon_ids)):
            return np.zeros(len(etalon_ids), np.bool_)
        etalons, source = IdSet(etalon_ids), self._source(shard)
        # Scanning a page for new rows takes about as long as one probe.
        probes = self._probes(etalons)
        if probes > FEW_PROBES and pages_of(live, [source.table]) < min(probes, _MOST_SCANNED_PAGES):
            return self._scan(live, source).has(etalon_ids)
        return IdSet(self._probe(live, shard, etalons)).has(etalon_ids)

    def _scan(self, live: Transaction, source: _Source) -> IdSet:
        epoch, last = server_epoch(live), self._looks.get(source.table)
        if last is None or last.server_epoch != epoch:
            last = self._first_look(live, source, epoch)
        mark, new = self._fetch(live, source, is_written_since(sql.SQL("$1::text")), last.mark)
        # None is ever dropped: a key leaves an etalon only in a merge, and then the hold covers both.
        etalons = IdSet(last.etalons.ids, new) if len(new) else last.etalons
        self._looks[source.table] = _Look(epoch, mark, etalons)
        return etalons

    def _first_look(self, live: Transaction, source: _Source, epoch: str) -> _Look:
        """It can miss a row that moves meanwhile, but that row is written after its mark."""
        mark = live.value(sql.SQL("SELECT {}").format(_SQL["watch_mark"]))
        step = _PAGES_FETCHED_AT_ONCE
        found = [
            self._fetch(live, source, _SQL["watched_pages"], *arrays.page_range(range(page, page + step)))[1]
            for page in range(0, pages_of(live, [source.table]), step)
        ]
        return _Look(epoch, mark, IdSet(*found))

    def _fetch(
        self, live: Transaction, source: _Source, condition: sql.Composable, *parameters: str
    ) -> tuple[str, Ids]:
        """The next mark, and the etalons of the chosen rows that have one of the keys."""
        query = _SQL["watched_rows"].format(
            mark=_SQL["watch_mark"],
            table=source.table.identifier,
            key=sql.Identifier(source.key),
            etalon=sql.Identifier(source.etalon),
            condition=condition,
        )
        [(mark, *sent)] = live.rows(query, *parameters, binary=True)
        keys, etalon_ids = (arrays.unpack(each, arrays.UUID) for each in sent)
        return mark, etalon_ids[self.keys.has(keys)]

    @abstractmethod
    def _source(self, shard: LiveShard) -> _Source: ...

    @abstractmethod
    def _probes(self, etalons: IdSet) -> int: ...

    @abstractmethod
    def _probe(self, live: Transaction, shard: LiveShard, etalons: IdSet) -> Ids:
        """Etalons that have one of the keys, with all such among these."""


class WatchedOrigins(_Watchlist):
    def _source(self, shard: LiveShard) -> _Source:
        return _Source(shard.origins, "id", "etalon_id")

    def _probes(self, etalons: IdSet) -> int:
        return min(len(self.keys), len(etalons))

    def _probe(self, live: Transaction, shard: LiveShard, etalons: IdSet) -> Ids:
        if len(self.keys) < len(etalons):
            return origins_with(live, shard, "id", self.keys.ids).etalon_id
        found = origins_with(live, shard, "etalon_id", etalons.ids)
        return found.etalon_id[self.keys.has(found.id)]


class WatchedRecords(_Watchlist):
    """For shards of relations and classifications. We can't count on an index on the owning record."""

    def _source(self, shard: LiveShard) -> _Source:
        assert shard.record_column
        return _Source(shard.etalons, shard.record_column, "id")

    def _probes(self, etalons: IdSet) -> int:
        return len(etalons)

    def _probe(self, live: Transaction, shard: LiveShard, etalons: IdSet) -> Ids:
        etalon_ids, record_ids = owning_records(live, shard, etalons.ids)
        return etalon_ids[self.keys.has(record_ids)]
