"""How far the rows of format version 1 have been given their checksums and their origins' facts."""

from psycopg import sql

from archive_pipeline.archive.shard import ArchiveShard
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.revision_keys import RevisionKey
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.tables import Table, table_exists
from archive_pipeline.postgres.transaction import Transaction

_SQL = statements_beside(__file__)


def unfinished(transaction: Transaction, schema: str) -> dict[tuple[Kind, int], RevisionKey | None] | None:
    """For each partition of the node that is not done, the last key that is. None before the migration."""
    if not table_exists(transaction, Table(schema, "backfill_progress")):
        return None
    rows = transaction.rows(_SQL["unfinished"].format(schema=sql.Identifier(schema)))
    return {(Kind(kind), shard): RevisionKey(*key) if key[0] else None for kind, shard, *key in rows}


def record_reached(transaction: Transaction, shard: ArchiveShard, key: RevisionKey | None) -> None:
    """None says that the partition is done."""
    transaction.execute(shard.compose(_SQL["reached"]), *(key or (None, None, None)), key is None)
