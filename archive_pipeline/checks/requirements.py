"""Checks what a server must offer before we write: connections, functions, an encoding, standbys and DDL.

A default installation passes every check. On a server that fails one, an operation would fail or hang midway.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial

from archive_pipeline.archive.archive import ArchiveSchema, create_marker
from archive_pipeline.archive.columns import match_live_table
from archive_pipeline.archive.table import ArchiveTable
from archive_pipeline.gate.slots import CLUSTER_LOCK_CLASS
from archive_pipeline.kinds import Kind
from archive_pipeline.migrations import apply_migrations
from archive_pipeline.postgres.catalog import column_list, table_exists
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.errors import DatabaseFailure, Transient
from archive_pipeline.postgres.locks import lock_class
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.session.session import Session
from archive_pipeline.settings.system import Key
from archive_pipeline.store import archive_record
from archive_pipeline.store.store import LiveShard

_SQL = statements_beside(__file__)

# Everyone may use these, unless a hardening guide has revoked them.
_FUNCTIONS = (
    "pg_advisory_xact_lock",
    "pg_advisory_xact_lock_shared",
    "pg_try_advisory_xact_lock",
    "pg_try_advisory_xact_lock_shared",
    "pg_blocking_pids",
    "pg_stat_get_activity",
    "pg_stat_get_archiver",
    "pg_stat_get_wal",
    "pg_stat_get_db_xact_commit",
    "pg_stat_get_db_xact_rollback",
    "pg_current_xact_id",
    "pg_current_wal_insert_lsn",
    "pg_relation_size",
    "pg_total_relation_size",
    "pg_stat_get_tuples_inserted",
    "set_config",
)
_VIEWS = ("pg_locks", "pg_stat_activity", "pg_prepared_xacts", "pg_replication_slots")

# How long the trial waits for a pooler to give it a connection.
_POOLER_SECONDS = 2.0
# The most rows of each live table whose text is checked against an encoding.
SAMPLED_ROWS = 5000
# A new partition locks itself, its index, its constraint, its row type, its TOAST table and that one's index.
_LOCKS_PER_NEW_PARTITION = 6


def access_problems(databases: Iterable[Database]) -> list[str]:
    """Checks that we may use the functions and views of the catalog that we need."""
    problems = []
    for database in databases:
        with database.reading() as transaction:
            revoked = transaction.rows(_SQL["revoked"], list(_VIEWS))
        if grants := [grant for name, grant in revoked if name in _FUNCTIONS + _VIEWS]:
            summary = f"{database.node} may not use a part of the catalog that we need. As a superuser, run:"
            problems.append("\n  ".join([summary, *grants]))
    return problems


def connection_problems(session: Session) -> list[str]:
    """Checks that a run can get its connections, by opening them. No setting tells a pooler's limits."""
    settings, archive = session.settings, session.archive
    threads = min(settings.threads, settings.cluster_threads)
    # Each thread keeps a slot and a connection to the archive while it waits for one to a live node.
    # The trial's first transaction stands for one of the slots.
    at_once = Counter([*session.store.databases, *[session.store.home] * (threads - 1)])
    if settings.archive_nodes:
        at_once.update([*archive.data.databases] * min(threads, settings.data_pool.maximum))

    # A run also keeps these connections open but idle. A pooler does not count them, but a server does.
    idle = {archive.data.home, *archive.classifiers.databases} - at_once.keys()

    def shortage() -> str | None:
        with ExitStack() as taken:
            first = taken.enter_context(session.store.home.connection())
            _begin(first)
            # If another operation is running, the trial would take its connections and prove nothing.
            if _others_are_at_work(first):
                return None
            try:
                for database in at_once.elements():
                    _begin(taken.enter_context(database.connection()))
                for database in idle:
                    taken.enter_context(database.connection())
                return None
            except Transient as error:
                if _others_are_at_work(first):
                    return None
                cause = str(error)
        # If even a single transaction fails, this is an outage. We raise it, so that the caller retries.
        with database.reading():
            return cause

    # We try twice, because the first failure may come from an idle connection that the server has closed.
    if not (cause := shortage() and shortage()):
        return []
    return [
        f"A run needs {at_once.total() + 1} transactions at once, and a few idle connections, but we could "
        f"not get them: {cause}. Raise the CONNECTION LIMIT of the role or the database, max_connections, or "
        f"the pooler's pool size{f', or lower {Key.THREADS}' if threads > 1 else ''}."
    ]


def _others_are_at_work(home: Transaction) -> bool:
    return bool(home.value(_SQL["others_at_work"], lock_class("connection trial"), CLUSTER_LOCK_CLASS))


def _begin(transaction: Transaction) -> None:
    """Begins a transaction, or gives up after a while. A full pooler sends no error, and only waits."""
    giving_up, began = threading.Timer(_POOLER_SECONDS, transaction.sever), time.monotonic()
    giving_up.start()
    try:
        transaction.execute("BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY")
    except Transient:
        if time.monotonic() - began >= _POOLER_SECONDS:
            raise Transient(f"{transaction.node} gave none in {_POOLER_SECONDS:g} seconds") from None
        raise
    finally:
        giving_up.cancel()


def receiving_problems(session: Session, tables: Sequence[ArchiveTable]) -> list[str]:
    """Checks that one archive node can store the revisions of these tables, and commit them."""
    receiver, live_shards = tables[0].database, session.store.catalog.shards
    with receiver.reading() as transaction:
        encoding = _encoding(transaction)
        problems = _absent_standby_problems(transaction)
        for table in tables:
            if not table_exists(transaction, table.parent):
                problems += _lock_table_problems(transaction, len(table.shards))
    shards = [shard for table in tables for shard in live_shards[table.kind] if shard.number in table.shards]
    for database, group in session.store.by_node(shards):
        with database.reading() as live:
            of_store = _encoding(live)
            if of_store != "UTF8" and (found := _first_unconvertible(live, group, "UTF8")):
                problems.append(
                    f"{found} has text that can't be converted to UTF-8, which our connections use. The "
                    f"database's encoding is {of_store}. Correct those values, or move the store to a "
                    "database in UTF8."
                )
            # In SQL_ASCII a varchar's length is in bytes, so text that fitted the store may be too long.
            elif encoding not in ("UTF8", of_store) and (
                encoding == "SQL_ASCII" or _first_unconvertible(live, group, encoding)
            ):
                problems.append(
                    f"{receiver.node} has the encoding {encoding}, which can't store all the text of "
                    f"{database.node}, in {of_store}. Keep the archive in a database made with TEMPLATE "
                    "template0 ENCODING 'UTF8'."
                )
    return problems


def _encoding(transaction: Transaction) -> str:
    return str(transaction.connection.info.parameter_status("server_encoding"))


def _absent_standby_problems(transaction: Transaction) -> list[str]:
    return [
        f"Commits on {transaction.node} wait for synchronous standbys: it needs {needed}, and has {present} "
        f"(synchronous_standby_names is {names!r}). Start the standbys, or change that setting."
        for names, needed, present in transaction.rows(_SQL["synchronous_standbys"])
        if present < needed
    ]


def _lock_table_problems(transaction: Transaction, partitions: int) -> list[str]:
    [(each, sessions)] = transaction.rows(_SQL["lock_table"])
    if (needed := partitions * _LOCKS_PER_NEW_PARTITION) <= each * sessions:
        return []
    return [
        f"Creating {partitions} partitions on {transaction.node} needs about {needed:,} locks, and the "
        f"server is sized for {each * sessions:,}. Set max_locks_per_transaction to "
        f"{2 * needed // sessions + 1} and restart it, or list more archive nodes."
    ]


def _first_unconvertible(live: Transaction, shards: Sequence[LiveShard], encoding: str) -> LiveShard | None:
    """Returns the first shard whose sample has text that the encoding lacks. Finding one aborts `live`."""
    texts = column_list(column for column in shards[0].columns if column.type != "bytea")
    for shard in shards:
        try:
            live.execute(shard.compose(_SQL["converted"], texts=texts, rows=SAMPLED_ROWS, encoding=encoding))
        except Transient:
            raise
        except DatabaseFailure:
            return shard
    return None


def definition_problems(session: Session, kinds: Sequence[Kind]) -> list[str]:
    """Checks that the servers let a run create its objects. `kinds` are the kinds that it archives."""
    settings, archive, problems = session.settings, session.archive, []

    def record_identity(home: Transaction) -> None:
        record = archive_record.read_record(home)
        archive_record.replace_record(home, record, record)

    def create(schema: ArchiveSchema, database: Database, transaction: Transaction) -> None:
        create_marker(transaction, schema.name, settings.shards, session.store.addresses)
        if database is archive.data.home and not table_exists(transaction, archive.journal.tables[0]):
            apply_migrations(transaction, schema.name, "journal")
        for table in (each for kind in kinds for each in archive.tables(kind)):
            if table.database is database and not table_exists(transaction, table.parent):
                columns = session.store.catalog.columns(table.kind)
                match_live_table(transaction, schema.name, table.kind, columns, table.shards[:1])

    if settings.archive_nodes:
        problems += _try_defining(session.store.home, record_identity)
    for schema in dict.fromkeys([archive.data, *map(archive.schema, kinds)]):
        for database in schema.placed_on:
            problems += _try_defining(database, partial(create, schema, database))
    return problems


def _try_defining(database: Database, define: Callable[[Transaction], None]) -> list[str]:
    """Tries `define` and rolls it back, if something such as an event trigger may forbid DDL there."""
    with database.reading() as transaction:
        suspects = [suspect for (suspect,) in transaction.rows(_SQL["obstacles_to_ddl"])]
    try:
        if suspects:
            with database.writing() as transaction:
                define(transaction)
    except Transient:
        raise
    except DatabaseFailure as error:
        return [
            f"{error}. We have to define our own schema's objects there, and a test of that failed. Exempt "
            f"our user from {' or '.join(suspects)}."
        ]
    return []
