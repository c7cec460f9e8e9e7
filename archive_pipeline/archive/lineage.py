"""Which origins were archived under which etalons: all that is left to go by after a wipe."""

from collections.abc import Collection, Sequence
from typing import NamedTuple
from uuid import UUID

from archive_pipeline.archive.rows import ArchivedRows
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.revision_keys import uuids
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import ServerSettings

_SQL = statements_beside(__file__)


class Sighting(NamedTuple):
    kind: Kind
    origin_id: UUID
    etalon_id: UUID
    name: str


def under_etalons(partitions: Sequence[ArchivedRows], etalon_ids: Collection[UUID]) -> set[Sighting]:
    """This scans the archive, which has no index on `etalon_id`."""
    return _sightings(partitions, "under_etalons", etalon_ids, {})


def of_origins(partitions: Sequence[ArchivedRows], origin_ids: Collection[UUID]) -> set[Sighting]:
    return _sightings(partitions, "of_origins", origin_ids, {"enable_seqscan": "off"})


def lineage(partitions: Sequence[ArchivedRows], etalon_ids: Collection[UUID]) -> set[Sighting]:
    """What was archived under these etalons, and under those that a merge made share an origin with them."""
    found: set[Sighting] = set()
    seen: set[UUID] = set()
    new = set(etalon_ids)
    while new:
        seen |= new
        found |= of_origins(partitions, {sighting.origin_id for sighting in under_etalons(partitions, new)})
        new = {sighting.etalon_id for sighting in found} - seen
    return found


def _sightings(
    partitions: Sequence[ArchivedRows], statement: str, ids: Collection[UUID], settings: ServerSettings
) -> set[Sighting]:
    found: set[Sighting] = set()
    for partition in partitions if ids else ():
        shard = partition.shard
        with shard.database.reading(settings) as transaction:
            rows = transaction.rows(shard.compose(_SQL[statement]), uuids(ids))
        found.update(Sighting(shard.kind, *row) for row in rows)
    return found
