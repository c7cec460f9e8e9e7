"""The size and speed of a generated store, as PostgreSQL and a stopwatch tell them."""

import timeit
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from statistics import median

from psycopg import sql

from archive_pipeline.demo.database import Connection
from archive_pipeline.demo.installation import Installation
from archive_pipeline.demo.platform_store import PlatformStore
from archive_pipeline.demo.reads import ShardReader
from archive_pipeline.kinds import Kind

_TIMED_ETALONS_A_SHARD = 25
_ROUNDS = 3
_SAMPLE = sql.SQL("SELECT id FROM {etalons} ORDER BY lsn LIMIT %s")
_COUNT = sql.SQL("SELECT count(*) FROM {}")
_VISTORY_TABLES = """
    SELECT nspname, relname, pg_total_relation_size(pg_class.oid)
    FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE relkind = 'r' AND relname ~ '_vistory_p[0-9]+$'
"""


@dataclass(frozen=True)
class Measurement:
    live_revisions: int
    archived_revisions: int
    # Of the vistory tables, with their indexes.
    live_bytes: int
    archive_bytes: int
    # Of one record: the median, always over the same records.
    as_of_read_ms: float
    timeline_read_ms: float


def measure(installation: Installation) -> Measurement:
    (node,) = installation.store.nodes
    with node.connect() as live, installation.archive.connect() as archive:
        live_revisions, live_bytes = _volume(live)
        archived_revisions, archive_bytes = _volume(archive)
        as_of, timeline = zip(*_read_times(live, installation.store), strict=True)
    return Measurement(
        live_revisions, archived_revisions, live_bytes, archive_bytes, median(as_of), median(timeline)
    )


def _volume(connection: Connection) -> tuple[int, int]:
    revisions = total_bytes = 0
    for schema, table, table_bytes in connection.execute(_VISTORY_TABLES).fetchall():
        ((count,),) = connection.execute(_COUNT.format(sql.Identifier(schema, table)))
        revisions += count
        total_bytes += table_bytes
    return revisions, total_bytes


def _read_times(connection: Connection, store: PlatformStore) -> Iterator[tuple[float, float]]:
    today = datetime.now(UTC).replace(microsecond=0)
    for shard in range(store.shards):
        reader = ShardReader(connection, store, Kind.RECORD, shard)
        sample = _SAMPLE.format(**store.tables(Kind.RECORD, shard))
        for (etalon_id,) in connection.execute(sample, [_TIMED_ETALONS_A_SHARD]).fetchall():
            yield (
                _best_ms(partial(reader.as_of, etalon_id, today)),
                _best_ms(partial(reader.timeline, etalon_id)),
            )


def _best_ms(read: Callable[[], object]) -> float:
    """The best round has warm caches and the least of the machine's other work in it."""
    return min(timeit.repeat(read, repeat=_ROUNDS, number=1)) * 1000
