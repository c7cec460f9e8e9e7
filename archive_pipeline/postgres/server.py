"""Asks a server about itself: whether it has restarted, takes writes, and how far its standbys have got."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from psycopg import sql
from psycopg.pq import TransactionStatus

from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction

_SQL = statements_beside(__file__)
SERVER_EPOCH = _SQL["epoch"]


@dataclass(frozen=True)
class Replica:
    """A physical replica that is connected, as the limit on replica lag sees it."""

    name: str
    pid: int
    # Without pg_monitor we see that a replica exists, and nothing else.
    visible: bool
    # WAL positions: what the primary has flushed, and what the replica has replayed. A receiver that only
    # stores WAL replays nothing.
    written: int
    replayed: int | None
    # The lag at the replica's last report. It stays at that value for a while after it has caught up.
    reported_lag_seconds: float


def server_epoch(transaction: Transaction) -> str:
    """Returns a text that changes when the server restarts, crashes, or is replaced by a standby."""
    return str(transaction.value(sql.SQL("SELECT {}").format(SERVER_EPOCH)))


def running_database_id(transaction: Transaction) -> str:
    """Identifies a database until its server restarts: the same at any address, and different for a copy."""
    oid = transaction.value("SELECT oid FROM pg_database WHERE datname = current_database()")
    return f"{server_epoch(transaction)}/{oid}"


def by_server(databases: Iterable[Database]) -> list[list[Database]]:
    """Groups the databases that share a server, whatever their addresses say."""
    groups = defaultdict(list)
    for database in dict.fromkeys(databases):
        with database.reading() as transaction:
            groups[server_epoch(transaction)].append(database)
    return list(groups.values())


def server_version(database: Database) -> str:
    with database.reading() as transaction:
        return str(transaction.value("SELECT split_part(current_setting('server_version'), ' ', 1)"))


def replicas(transaction: Transaction) -> list[Replica]:
    return [Replica(*row) for row in transaction.rows(_SQL["replicas"])]


def lost_slot_notes(database: Database) -> list[str]:
    """Describes the replication slots that the server has invalidated. No command waits for them."""
    with database.reading() as transaction:
        lost = transaction.rows(_SQL["lost_slots"])
    risk = " A failover to its standby could lose revisions, or bring erased ones back."
    return [
        f"The replication slot {name!r} of {database.node} is lost: it retains no WAL, and we do not wait "
        f"for it.{risk if is_physical else ''} Drop the slot, and rebuild its "
        f"{'standby' if is_physical else 'subscriber'} if you still need that."
        for name, is_physical in lost
    ]


def read_only_problems(database: Database) -> list[str]:
    with database.reading() as transaction:
        [(standby, read_only)] = transaction.rows(_SQL["read_only"])
    if standby:
        return [f"{database.node} is a read-only standby. Name its primary, or make this a dry run."]
    if read_only:
        return [f"{database.node} is read-only (default_transaction_read_only). Only a dry run works there."]
    return []


@dataclass(frozen=True)
class Standby:
    """A receiver of the server's WAL, or a permanent slot that waits for one."""

    # Its application_name and its address. A slot that nothing is connected to has neither.
    name: str | None
    address: str | None
    # Its slot, if that is a permanent one, which outlasts the connection.
    slot: str | None
    # The WAL position that it has flushed. None when we may not see it.
    flushed: int | None
    # Whether we have seen it report a replay position, which no backup program does.
    replays: bool = False

    @property
    def is_inactive_slot(self) -> bool:
        return self.name is None

    def __str__(self) -> str:
        if self.is_inactive_slot:
            return f"the standby of the inactive slot {self.slot!r}"
        return f"the standby {self.name!r}" + (f" at {self.address}" if self.address else "")


@dataclass(frozen=True)
class Replication:
    """A primary's flushed WAL position and its receivers, at one moment."""

    server_epoch: str
    # A failover begins a new timeline. A restart does not.
    timeline: str
    flushed: int
    standbys: list[Standby]
    # The connections that only store WAL, and can't be promoted.
    others: list[Standby]


def replication(transaction: Transaction) -> Replication:
    """Reads the server's standbys in one round trip. It may follow a COMMIT on the same connection."""
    query = _SQL["replication"].format(epoch=SERVER_EPOCH)
    if transaction.connection.info.transaction_status == TransactionStatus.IDLE:
        # Outside a transaction this counts as a commit, which we cancel out: see database.py.
        query = sql.SQL("BEGIN; ABORT; ") + query
    [(epoch, timeline, flushed, found)] = transaction.rows(query)
    standbys = [Standby(*each) for *each, is_standby in found or () if is_standby]
    others = [Standby(*each) for *each, is_standby in found or () if not is_standby]
    return Replication(epoch, timeline, flushed, standbys, others)


def flush_soon(transaction: Transaction) -> int:
    """Returns a WAL position after every visible commit. The server flushes that far once this commits."""
    # The transaction takes an id, so that its commit is logged. Else an idle server might never flush so far.
    query = "SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint WHERE pg_current_xact_id() IS NOT NULL"
    return int(transaction.value(query))
