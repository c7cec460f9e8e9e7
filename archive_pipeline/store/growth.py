"""How many revisions a shard has received, from PostgreSQL's statistics, with no scan."""

from collections.abc import Sequence

from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.store.shard import LiveShard


def inserted_revisions(transaction: Transaction, shards: Sequence[LiveShard]) -> list[int]:
    """One counter for each shard of the transaction's node. A crash or a failover resets them."""
    rows = transaction.rows(
        "SELECT pg_stat_get_tuples_inserted(unnest($1::text[]::regclass[]))",
        [shard.vistory.regclass for shard in shards],
    )
    return [count for (count,) in rows]
