"""Counts a partition's revisions by their etalons' names, in both tiers, a piece at a time."""

from collections import Counter
from typing import NamedTuple

from psycopg import sql

from archive_pipeline.archive.partition import ArchivePartition
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.postgres.statements import statements_beside

_SQL = statements_beside(__file__)
# The statements that list the origins in PostgreSQL and in the cold tier.
_TIERS = ("origins", "cold_origins")
# How many origins one transaction counts.
ORIGINS_PER_PIECE = 10_000


class CountPosition(NamedTuple):
    """How far a count has got. The default is its beginning."""

    # A position in `_TIERS`.
    tier: int = 0
    after_origin: str | None = None


def count_piece(
    partition: ArchivePartition, position: CountPosition
) -> tuple[Counter[str], CountPosition | None]:
    """Counts the next origins' revisions by name. Also returns where to go on, or None at the end.

    It goes through the keys' index and takes the names from `archived_origin`, so it reads no payload.
    """
    tier, after = position
    condition = sql.SQL("origin_id > {}::uuid").format(after) if after else True
    origins = partition.compose(_SQL[_TIERS[tier]], condition=condition, limit=ORIGINS_PER_PIECE)
    with partition.place.reading({**BY_INDEX, "enable_hashagg": "off", "enable_sort": "off"}) as archived:
        rows = archived.rows(partition.compose(_SQL["by_name"], origins=origins))
    counts = Counter({name: revisions for name, revisions, *_ in rows})
    if sum(origins for *_, origins, _ in rows) == ORIGINS_PER_PIECE:
        return counts, CountPosition(tier, max(last for *_, last in rows))
    return counts, CountPosition(tier + 1) if tier + 1 < len(_TIERS) else None
