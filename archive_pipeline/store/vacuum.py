"""Vacuuming a live partition gently."""

from psycopg import sql

from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.maintenance import THROTTLED, maintain
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.store.shard import LiveShard

# Giving empty pages back at the table's end would take an exclusive lock.
_VACUUM = sql.SQL("VACUUM (ANALYZE, SKIP_LOCKED, TRUNCATE false, PARALLEL 0) {vistory}")
_SQL = statements_beside(__file__)


def may_vacuum(database: Database, shard: LiveShard) -> bool:
    with database.reading() as transaction:
        return bool(transaction.value(_SQL["may_vacuum"], shard.vistory.regclass))


def vacuum_privilege_note(database: Database, shard: LiveShard) -> str | None:
    if may_vacuum(database, shard):
        return None
    return (
        f"{database.node} may not vacuum the vistory tables: that takes their owner, or MAINTAIN from "
        "PostgreSQL 17 on. The freed space becomes reusable when autovacuum comes by."
    )


def vacuum(database: Database, shard: LiveShard) -> str | None:
    """Returns a note for the report when the partition was not vacuumed."""
    if note := vacuum_privilege_note(database, shard):
        return note
    warnings = maintain(database, shard.compose(_VACUUM), THROTTLED)
    return f"Vacuum of {shard.vistory.name}: {warnings[0]}." if warnings else None
