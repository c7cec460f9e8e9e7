"""Reading the holds, which keep an etalon's revisions where they are."""

from dataclasses import dataclass
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from archive_pipeline.errors import Failure
from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.tables import Table, table_exists
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.store.part import Part, Rows
from archive_pipeline.store.shard import LiveShard
from archive_pipeline.store.store import Store

FORMAT_VERSION = 1
HOLDS = Table("archive_pipeline", "hold")
_SQL = statements_beside(__file__)


@dataclass(frozen=True)
class Holds:
    etalon_ids: list[UUID]
    origin_ids: list[UUID]


def format_problems(home: Transaction) -> list[str]:
    """A later release's holds may protect more than we would see."""
    version = table_exists(home, HOLDS) and home.value(_SQL["version"].format(holds=HOLDS.identifier))
    if not version or version <= FORMAT_VERSION:
        return []
    return [
        f"The holds on {home.node} have format version {version}, and this release reads version "
        f"{FORMAT_VERSION}. Upgrade archive-pipeline."
    ]


def read_holds(home: Transaction) -> Holds:
    if not table_exists(home, HOLDS):
        return Holds([], [])
    for problem in format_problems(home):
        raise Failure(problem)
    [row] = home.rows(_SQL["held_ids"].format(holds=HOLDS.identifier), binary=True)
    return Holds(*row)


def held(store: Store, live: Transaction, shard: LiveShard, part: Part, rows: Rows) -> NDArray[np.bool_]:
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
    is_held = np.isin(part.origin_ids, arrays.unpack(origin_ids, arrays.UUID))
    return is_held[part.revisions.origin[rows]]
