"""The names of the etalons that a shard has gained, read by index so that none is read twice."""

from psycopg import sql

from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.store.shard import LiveShard

_NAMES_AFTER = sql.SQL("""
    SELECT name::text, max(lsn)
    FROM (SELECT name, lsn FROM {etalons}
          WHERE shard = {shard} AND lsn > $1::bigint ORDER BY lsn LIMIT 50000) AS next
    GROUP BY name""")


def names_after(transaction: Transaction, shard: LiveShard, lsn: int) -> dict[str | None, int]:
    """For each name among the next etalons, its highest lsn there. Empty at the shard's end."""
    return dict(transaction.rows(shard.compose(_NAMES_AFTER), lsn))
