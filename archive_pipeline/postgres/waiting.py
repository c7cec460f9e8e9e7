"""Waiting for other transactions, without making the platform wait."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from psycopg import sql

from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.locks import Side, shard_lock_class
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.tables import Table
from archive_pipeline.postgres.transaction import Transaction

_SQL = statements_beside(__file__)


def queue_for_shard(transaction: Transaction, side: Side, kind: Kind, shard: int) -> None:
    """Takes a shard's lock alone, waiting for up to `lock_timeout`.

    An archive operation's threads may share the lock without a gap, so trying it could fail for ever.
    While we are in the queue, no new batch gets it.
    """
    lock = sql.SQL("SELECT pg_advisory_xact_lock({}, {})").format(shard_lock_class(side, kind), shard)
    transaction.execute(lock)


@dataclass(frozen=True)
class InFlight:
    """The transactions on a node that write to some tables, or hold one of some classes of our locks."""

    database: Database
    tables: Sequence[Table] = ()
    lock_classes: Sequence[int] = ()

    def now(self) -> dict[str, int | None]:
        """Each one's process id, which a prepared transaction lacks."""
        with self.database.reading(stoppable=False) as transaction:
            tables = [table.regclass for table in self.tables]
            return dict(transaction.rows(_SQL["holders"], tables, list(self.lock_classes)))


def outlast(groups: Sequence[InFlight], sleep: Callable[[float], None]) -> Iterator[str]:
    """Ends when the transactions now in flight have. Until then it keeps yielding the name of one."""
    pause = 0.002
    for group, remaining in [(group, group.now()) for group in groups]:
        while remaining:
            pid = next(iter(remaining.values()))
            yield f"{f'process {pid}' if pid else 'a prepared transaction'} on {group.database.node}"
            sleep(pause)
            pause = min(pause * 2, 0.1)
            remaining = {name: pid for name, pid in group.now().items() if name in remaining}
