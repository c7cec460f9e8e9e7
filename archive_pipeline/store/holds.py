"""Reading the holds, which keep an etalon's revisions where they are."""

from dataclasses import dataclass
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.tables import Table, table_exists
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.store.block import Block, Rows
from archive_pipeline.store.shard import LiveShard
from archive_pipeline.store.store import Store

HOLDS = Table("archive_pipeline", "hold")
_SQL = statements_beside(__file__)


@dataclass(frozen=True)
class Holds:
    etalon_ids: list[UUID]
    origin_ids: list[UUID]


def read_holds(home: Transaction) -> Holds:
    if not table_exists(home, HOLDS):
        return Holds([], [])
    [row] = home.rows(_SQL["held_ids"].format(holds=HOLDS.identifier), binary=True)
    return Holds(*row)


def held(store: Store, live: Transaction, shard: LiveShard, block: Block, rows: Rows) -> NDArray[np.bool_]:
    """Which rows now belong to a held etalon, or to one that a held origin was merged into."""
    if store.database(shard) is store.home:
        holds = read_holds(live)
    else:
        with store.home.reading() as home:
            holds = read_holds(home)
    if not holds.etalon_ids:
        return np.zeros(len(rows), np.bool_)
    [(origin_ids,)] = live.rows(
        shard.compose(_SQL["held_origins"]), holds.etalon_ids, holds.origin_ids, binary=True
    )
    is_held = np.isin(block.origin_ids, arrays.unpack(origin_ids, arrays.UUID))
    return is_held[block.revisions.origin[rows]]
