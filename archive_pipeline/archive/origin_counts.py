"""Counts a partition's revisions by origin. Operations use these functions through `PartitionReader`."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple
from uuid import UUID

from psycopg import sql

from archive_pipeline.archive.frozen import ColdFile
from archive_pipeline.archive.partition import ArchivePartition, OpenPartition
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import ServerSettings
from archive_pipeline.vistory import uuids

_SQL = statements_beside(__file__)
# With these, a query follows the index and stops at its LIMIT.
_IN_INDEX_ORDER: ServerSettings = {"enable_hashagg": "off", "enable_sort": "off"}


class OriginCounts(NamedTuple):
    # How many revisions each origin has in both tiers, in the order of the ids.
    revisions: dict[UUID, int]
    # The highest origin. It is None if no origin follows.
    last: UUID | None
    # Whether the frozen origins reached the limit before those of the table did.
    frozen_are_denser: bool


def next_origins(
    partition: ArchivePartition, after: UUID | None, limit: int, *, frozen_first: bool
) -> OriginCounts:
    """Returns the origins that follow `after`, up to `limit` of each tier, from one snapshot.

    The tier that is asked first bounds the query on the other. Ask the denser one first, so that little is
    read in vain.
    """
    found: Counter[UUID] = Counter()
    last, frozen_are_denser = None, frozen_first
    with partition.reading(snapshot=True) as archived:
        archived.transaction.set(_IN_INDEX_ORDER)
        for frozen in (frozen_first, not frozen_first):
            condition = _between(after, last)
            if frozen:
                origins = archived.files.origins(condition, limit)
            else:
                query = partition.compose(_SQL["origins"], condition=condition, limit=limit)
                origins = dict(archived.transaction.rows(query, binary=True))
            found.update(origins)
            if len(origins) == limit:
                last, frozen_are_denser = max(origins), frozen
    revisions = {id: found[id] for id in sorted(found) if last is None or id <= last}
    return OriginCounts(revisions, last, frozen_are_denser)


def next_frozen_origins(
    partition: ArchivePartition, files: list[ColdFile], after: UUID | None, limit: int
) -> dict[UUID, int] | None:
    """Returns the frozen origins that follow `after`, or None if `files` are no longer the listed ones."""
    with partition.reading(snapshot=True) as archived:
        if archived.files.listed() != files:
            return None
        archived.transaction.set(_IN_INDEX_ORDER)
        return archived.files.origins(_between(after, None), limit)


def count_by_etalon(
    archived: OpenPartition, origin_ids: Collection[UUID]
) -> list[tuple[UUID, UUID, str, int]]:
    """Counts these origins' rows in the table. Each result is an origin, an etalon, its name and a count."""
    query = archived.partition.compose(_SQL["by_etalon"])
    return archived.transaction.rows(query, uuids(origin_ids), binary=True)


def _between(after: UUID | None, last: UUID | None) -> sql.Composable:
    above = sql.SQL("origin_id > {}").format(after) if after else sql.SQL("origin_id IS NOT NULL")
    return above + sql.SQL(" AND origin_id <= {}").format(last) if last else above
