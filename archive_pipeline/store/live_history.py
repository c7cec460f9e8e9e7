"""The live revisions of some origins."""

from collections.abc import Collection
from uuid import UUID

from archive_pipeline.postgres.revision_keys import uuids
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.timeline_columns import TimelineRows, packed, unpacked
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.store.part import state_of
from archive_pipeline.store.shard import LiveShard

_SQL = statements_beside(__file__)


def timelines(
    transaction: Transaction, shard: LiveShard, origin_ids: Collection[UUID]
) -> tuple[set[UUID], TimelineRows]:
    """Which of the origins are on the shard, and the revisions there of any of them, in one snapshot."""
    query = shard.compose(_SQL["timelines"], packed=packed(state_of(shard.columns)))
    [(here, *sent)] = transaction.rows(query, uuids(origin_ids), binary=True)
    return set(here), unpacked(sent)
