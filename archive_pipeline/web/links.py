"""Finds a record's relations and classifications.

We can't count on an index for that, so a search may scan all etalons. It therefore has a time limit.
"""

from typing import NamedTuple
from uuid import UUID

from psycopg import sql

from archive_pipeline.archive.lineage import of_records
from archive_pipeline.checks.preflight import expected_partitions
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.database import TimeLimit
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.session.session import Session
from archive_pipeline.store.lookup import find_etalons
from archive_pipeline.store.store import LiveShard

_SQL = statements_beside(__file__)


class Link(NamedTuple):
    kind: Kind
    etalon_id: UUID
    name: str
    is_deleted: bool = False
    # The record at the other end of a relation.
    other_end: UUID | None = None
    is_incoming: bool = False
    is_wiped: bool = False


def live_links(session: Session, record_id: UUID, limit: int, seconds: float | None) -> list[Link]:
    """Returns up to `limit` links. Raises `Transient` if the time runs out."""
    store, found, time_limit = session.store, list[Link](), TimeLimit(seconds)
    owned = [shard for shards in store.catalog.shards.values() for shard in shards if shard.record_column]
    for database, shards in store.by_node(owned):
        query = sql.SQL(" UNION ALL ").join(each for shard in shards for each in _queries(shard))
        with database.reading(time_limit.settings) as live:
            rows = live.rows(query + sql.SQL(" LIMIT $2"), record_id, limit - len(found))
        found += (Link(shards[0].kind, *row) for row in rows)
    return sorted(
        found, key=lambda each: (each.kind is Kind.CLASSIFIER, each.is_incoming, each.name, each.etalon_id)
    )


def wiped_links(session: Session, record_id: UUID) -> list[Link]:
    """Returns the record's relations and classifications that only the archive has."""
    archived = of_records(expected_partitions(session), [record_id])
    live = find_etalons(session.store, {each.etalon_id for each in archived})
    wiped = (each for each in archived if each.etalon_id not in live)
    return sorted({Link(each.kind, each.etalon_id, each.name, is_wiped=True) for each in wiped})


def _queries(shard: LiveShard) -> list[sql.Composed]:
    owner, target = sql.Identifier(str(shard.record_column)), sql.Identifier("etalon_id_to")
    ends: list[tuple[sql.Identifier, sql.Composable]] = [(owner, sql.NULL)]
    if shard.kind is Kind.RELATION:
        ends = [(owner, target), (target, owner)]
    return [
        shard.compose(_SQL["linked"], column=column, other_end=other, is_incoming=column is target)
        for column, other in ends
    ]
