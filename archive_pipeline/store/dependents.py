"""The relations and classifications that some records own."""

from collections.abc import Collection
from typing import NamedTuple
from uuid import UUID

from psycopg import sql

from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.revision_keys import uuids
from archive_pipeline.store.store import Store

_OF_RECORDS = sql.SQL(
    "SELECT coalesce(name::text, ''), id, {record} FROM {etalons} "
    "WHERE {record} = ANY($1::uuid[]) AND status::text IS DISTINCT FROM 'MERGED' LIMIT $2"
)


class Dependent(NamedTuple):
    kind: Kind
    name: str
    etalon_id: UUID
    record_id: UUID


def live_dependents(store: Store, record_ids: Collection[UUID], limit: int) -> list[Dependent]:
    """This may scan their etalons: we can't count on an index on the owning record."""
    found: list[Dependent] = []
    ids = uuids(record_ids)
    for shard in (shard for of_kind in store.catalog.shards.values() for shard in of_kind):
        if shard.record_column and len(found) < limit:
            query = shard.compose(_OF_RECORDS, record=sql.Identifier(shard.record_column))
            with store.database(shard).reading() as live:
                found += (Dependent(shard.kind, *row) for row in live.rows(query, ids, limit - len(found)))
    return sorted(found)
