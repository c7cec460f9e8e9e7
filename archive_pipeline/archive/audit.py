"""Going over a whole archive partition, without its payloads."""

from collections.abc import Collection, Sequence
from uuid import UUID

from psycopg import sql

from archive_pipeline.archive.journal import Journal
from archive_pipeline.archive.rows import RowFilter
from archive_pipeline.archive.shard import ArchiveShard
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.revision_keys import RevisionKey, uuids
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.timeline_columns import TimelineRows, packed, unpacked
from archive_pipeline.postgres.transaction import Transaction

_SQL = statements_beside(__file__)


def timeline_page(
    transaction: Transaction,
    shard: ArchiveShard,
    state: sql.Composable,
    chosen: RowFilter,
    after: RevisionKey | None,
    limit: int,
) -> TimelineRows:
    """In the order of their keys."""
    query = shard.compose(
        _SQL["timeline"], packed=packed(state), conditions=chosen.conditions(after), limit=limit
    )
    return unpacked(transaction.rows(query, binary=True)[0])


def timeline_of(
    transaction: Transaction, shard: ArchiveShard, state: sql.Composable, keys: Sequence[RevisionKey]
) -> TimelineRows:
    query = shard.compose(_SQL["timeline_of"], packed=packed(state), by_key=shard.by_key(keys))
    return unpacked(transaction.rows(query, binary=True)[0])


def revisions_by_etalon(
    transaction: Transaction, shard: ArchiveShard, origin_ids: Collection[UUID]
) -> list[tuple[UUID, UUID, str, int]]:
    """For each of the origins and each etalon that it was archived under, that one's name and the count."""
    return transaction.rows(shard.compose(_SQL["by_etalon"]), uuids(origin_ids), binary=True)


def origin_page(
    transaction: Transaction, shard: ArchiveShard, after: UUID | None, limit: int
) -> dict[UUID, int]:
    """The next origins in order, and how many revisions each has here."""
    transaction.set({"enable_hashagg": "off", "enable_sort": "off"})
    condition = sql.SQL("origin_id > {}").format(after) if after else True
    return dict(
        transaction.rows(shard.compose(_SQL["origins"], condition=condition, limit=limit), binary=True)
    )


def miscounts(transaction: Transaction, shard: ArchiveShard) -> list[tuple[str, int, int]]:
    """Each operation of which the partition should hold one number of revisions, and holds another."""
    return transaction.rows(shard.compose(_SQL["miscounts"]))


def is_attached(transaction: Transaction, shard: ArchiveShard) -> bool:
    return bool(transaction.value(_SQL["attached"], shard.vistory.regclass))


def shards_ever_archived(journal: Journal, kind: Kind) -> set[int]:
    """According to the journal, which outlives a table that is dropped."""
    return {shard for (shard,) in journal.read(_SQL["moved"], kind.value)} if journal.exists() else set()
