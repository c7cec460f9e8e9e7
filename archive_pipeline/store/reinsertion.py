"""The statements that put revisions back into a live partition, and take them out again."""

from collections.abc import Sequence

from psycopg import sql

from archive_pipeline.postgres.revision_keys import RevisionKey, wanted
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.tables import Columns, column_list, digests
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.store.shard import LiveShard

_SQL = statements_beside(__file__)
_NO_LOCK = sql.SQL("")


def copy_in(shard: LiveShard, columns: Columns) -> sql.Composed:
    """As text, which is how the archive holds enums and other types of the platform's."""
    return shard.compose(_SQL["copy_in"], columns=column_list(columns))


def occupants(
    transaction: Transaction, shard: LiveShard, keys: Sequence[RevisionKey], columns: Columns
) -> dict[RevisionKey, list[bytes | None]]:
    """For each key whose origin and revision are taken, the digests of the live row's columns."""
    query = shard.compose(_SQL["occupants"], wanted=wanted(keys), digests=digests("v", columns))
    return {keys[index]: content for index, content in transaction.rows(query)}


def pin(transaction: Transaction, shard: LiveShard, keys: Sequence[RevisionKey]) -> dict[RevisionKey, int]:
    """Locks those that nobody is deleting, in the weakest mode, and returns their `versions`."""
    return versions(transaction, shard, keys, sql.SQL("FOR KEY SHARE SKIP LOCKED"))


def versions(
    transaction: Transaction, shard: LiveShard, keys: Sequence[RevisionKey], locking: sql.SQL = _NO_LOCK
) -> dict[RevisionKey, int]:
    """The `xmin` of those that are live."""
    rows = transaction.rows(shard.compose(_SQL["versions"], wanted=wanted(keys), locking=locking))
    return {keys[index]: xmin for index, xmin in rows}


def take_back(transaction: Transaction, shard: LiveShard, keys: Sequence[RevisionKey]) -> int:
    """Deletes only those whose origin is not on the shard, and which therefore no read can see."""
    return transaction.execute(shard.compose(_SQL["take_back"], wanted=wanted(keys)))


def may_alter_rows(transaction: Transaction, shard: LiveShard) -> bool:
    """Whether a trigger gets to change a row on its way in."""
    return bool(transaction.value(_SQL["has_trigger"], shard.vistory.regclass))
