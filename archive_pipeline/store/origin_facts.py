"""What the store knows of an origin, and forgets at a wipe."""

from psycopg import sql

from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.store.shard import LiveShard

_SQL = statements_beside(__file__)


def origin_facts(live: Transaction, shard: LiveShard, origin_ids: str) -> tuple[str, ...]:
    """For the text of a uuid[], the texts of four arrays in its order.

    They have the owning record, the initial owner, the source system and the external id. An element is
    null where the shard lacks the origin, or the layout the column.
    """
    facts = {name: shard.origin_column(name) for name in ("initial_owner", "source_system", "external_id")}
    query = shard.compose(_SQL["facts"], record_id=owning_record(shard), **facts)
    return tuple(live.rows(query, origin_ids)[0])


def owning_record(shard: LiveShard) -> sql.Composable:
    """Of the origin `o`."""
    if shard.record_column is None:
        return sql.SQL("NULL::uuid")
    return shard.compose(_SQL["owning_record"], column=sql.Identifier(shard.record_column))
