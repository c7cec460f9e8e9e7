"""How long a record takes to read, in a store and in a copy of it."""

import timeit
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from statistics import median

from psycopg import sql

from archive_pipeline.demo.database import Connection, Database
from archive_pipeline.demo.platform_store import PlatformStore
from archive_pipeline.demo.reads import ShardReader
from archive_pipeline.kinds import Kind

_RECORDS_A_SHARD = 50
_ROUNDS = 3
_SAMPLE = sql.SQL("SELECT id FROM {etalons} ORDER BY lsn LIMIT %s")


@dataclass(frozen=True)
class ReadTimes:
    """Medians over the records."""

    as_of_read_ms: float
    timeline_read_ms: float


def compare_read_times(store: PlatformStore, copy: Database) -> tuple[ReadTimes, ReadTimes]:
    """The copy's and the store's. They take turns on each record, so the machine's load falls on both."""
    today = datetime.now(UTC).replace(microsecond=0)
    (node,) = store.nodes
    with copy.connect() as in_copy, node.connect() as in_store:
        as_of: dict[Connection, list[float]] = {in_copy: [], in_store: []}
        timeline: dict[Connection, list[float]] = {in_copy: [], in_store: []}
        for shard in range(store.shards):
            readers = {side: ShardReader(side, store, Kind.RECORD, shard) for side in as_of}
            sample = _SAMPLE.format(**store.tables(Kind.RECORD, shard))
            for (etalon_id,) in in_store.execute(sample, [_RECORDS_A_SHARD]).fetchall():
                for side, reader in readers.items():
                    as_of[side].append(_best_ms(partial(reader.as_of, etalon_id, today)))
                    timeline[side].append(_best_ms(partial(reader.timeline, etalon_id)))
    of_copy, of_store = (ReadTimes(median(as_of[side]), median(timeline[side])) for side in as_of)
    return of_copy, of_store


def _best_ms(read: Callable[[], object]) -> float:
    """The best round has warm caches and the least of the machine's other work in it."""
    return min(timeit.repeat(read, repeat=_ROUNDS, number=1)) * 1000
