"""Reads whole etalons by index: from origins to their etalons, then all their origins and live revisions."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from psycopg import sql

from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.ids import Ids
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.store.changes import is_written_since
from archive_pipeline.store.store import LiveShard
from archive_pipeline.vistory import TimelineRows, packed, unpacked

_SQL = statements_beside(__file__)


class WholeEtalons(NamedTuple):
    """Etalons as one snapshot shows them. All fields but the last have one element for each origin."""

    origin_ids: Ids
    etalon_ids: Ids
    # Whether the origin's row was written since the horizon, as a merge does.
    is_new: NDArray[np.bool_]
    is_enrichment: NDArray[np.bool_]
    revisions: TimelineRows


def etalons_of_origins(live: Transaction, shard: LiveShard, origin_ids: Ids) -> list[tuple[str, Ids, Ids]]:
    """Returns (name, origin ids, their etalon ids) for each name, of the origins that are on the shard."""
    rows = live.rows(shard.compose(_SQL["etalons_of_origins"]), arrays.uuid_array(origin_ids), binary=True)
    return [(name, arrays.unpack(ids, arrays.UUID), arrays.unpack(of, arrays.UUID)) for name, ids, of in rows]


def whole_etalons(
    live: Transaction, shard: LiveShard, etalon_ids: Ids, horizon: str, most_revisions: int
) -> WholeEtalons | None:
    """Reads the etalons in one snapshot. Returns None if they have over `most_revisions` revisions.

    `horizon` is a transaction id from `ShardPieces.extent`.
    """
    since_horizon = is_written_since(sql.SQL("$2::text"))
    query = shard.compose(_SQL["whole_etalons"], is_new=since_horizon, packed=packed(shard.columns))
    [(origins, etalons, is_new, is_enrichment, *sent)] = live.rows(
        query, arrays.uuid_array(etalon_ids), horizon, most_revisions + 1, binary=True
    )
    if len(revisions := unpacked(sent)) > most_revisions:
        return None
    ids = arrays.unpack(origins, arrays.UUID), arrays.unpack(etalons, arrays.UUID)
    flags = arrays.unpack(is_new, np.bool_), arrays.unpack(is_enrichment, np.bool_)
    return WholeEtalons(*ids, *flags, revisions)
