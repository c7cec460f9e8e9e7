"""Rebuilds a partition's indexes one at a time, and drops the invalid copies of an interrupted build."""

from typing import NamedTuple

from psycopg import sql

from archive_pipeline.fault_points import FaultPoint
from archive_pipeline.operations.compact.obstacles import PATIENCE_SECONDS
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.libpq import run_maintenance
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import ServerSettings
from archive_pipeline.store.store import LiveShard

_SQL = statements_beside(__file__)
# These statements wait for open transactions, and no read or write queues behind that wait.
_CONCURRENTLY: ServerSettings = {
    "lock_timeout": f"{PATIENCE_SECONDS}s",
    "max_parallel_maintenance_workers": 0,
}


class Index(NamedTuple):
    schema: str
    name: str
    size: int
    of_toast: bool
    is_leftover: bool

    def compose(self, statement: str) -> sql.Composed:
        return sql.SQL(statement).format(sql.Identifier(self.schema, self.name))


def indexes_of(database: Database, shard: LiveShard, *, stoppable: bool = True) -> list[Index]:
    """Returns the partition's indexes that we can rebuild, and the leftovers that we can drop."""
    with database.reading(stoppable=stoppable) as live:
        return [Index(*row) for row in live.rows(_SQL["indexes"], shard.vistory.regclass)]


def leftovers_of(database: Database, shard: LiveShard, *, stoppable: bool = True) -> list[Index]:
    return [index for index in indexes_of(database, shard, stoppable=stoppable) if index.is_leftover]


def drop_leftovers(database: Database, shard: LiveShard) -> None:
    for index in leftovers_of(database, shard):
        # If a build is still at work, we wait for its lock, and then the name is gone.
        run_maintenance(database, index.compose("DROP INDEX CONCURRENTLY IF EXISTS {}"), _CONCURRENTLY)


def drop_leftovers_at_once(database: Database, shard: LiveShard) -> None:
    """Drops the leftovers after a stop, when we can't wait for anyone's transaction to end."""
    for index in leftovers_of(database, shard, stoppable=False):
        with database.writing({"lock_timeout": "100ms"}, stoppable=False) as live:
            live.execute(index.compose("DROP INDEX IF EXISTS {}"))
            live.commit()


def rebuild(database: Database, shard: LiveShard, index: Index) -> None:
    """Rebuilds the index without blocking reads or writes. It may be repeated after any interruption."""
    FaultPoint.BEFORE_REINDEX.reach()
    drop_leftovers(database, shard)
    run_maintenance(database, index.compose("REINDEX INDEX CONCURRENTLY {}"), _CONCURRENTLY)
