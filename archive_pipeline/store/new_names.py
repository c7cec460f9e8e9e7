"""The names of the etalons that a shard has gained, read by index so that none is read twice."""

from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.store.shard import LiveShard

_SQL = statements_beside(__file__)


def names_after(transaction: Transaction, shard: LiveShard, lsn: int) -> dict[str | None, int]:
    """For each name among the next etalons, its highest lsn there. Empty at the shard's end."""
    return dict(transaction.rows(shard.compose(_SQL["names_after"]), lsn))
