"""Reading the holds, which keep an etalon's revisions where they are."""

import time
from collections.abc import Collection
from contextlib import nullcontext
from dataclasses import dataclass
from uuid import UUID
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from psycopg import sql

from archive_pipeline.errors import Failure
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.tables import Table, has_column, read_columns, table_exists
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.store.origin_facts import owning_record
from archive_pipeline.store.part import Part, Rows
from archive_pipeline.store.shard import LiveShard
from archive_pipeline.store.store import Store
from archive_pipeline.store.whereabouts import LiveEtalon, find_etalons, find_origins

# From version 2 on, a hold on a record covers its relations and classifications.
FORMAT_VERSION = 2
HOLDS = Table("archive_pipeline", "hold")
MERGED_IDS = sql.SQL("merged_ids")
_SQL = statements_beside(__file__)


@dataclass(frozen=True)
class Holds:
    etalon_ids: list[UUID]
    origin_ids: list[UUID]


@dataclass(frozen=True)
class _HeldRecords:
    holds: Holds
    ids: NDArray[np.void]
    fresh_until: float


# Following the holds on records looks at every shard. With many holds that is too slow for each batch.
_held_records: WeakKeyDictionary[Store, _HeldRecords] = WeakKeyDictionary()
_REUSED_FOR_TIMES_ITS_COST = 20


def format_problems(home: Transaction) -> list[str]:
    """A later release's holds may protect more than we would see."""
    version = table_exists(home, HOLDS) and home.value(_SQL["version"].format(holds=HOLDS.identifier))
    if not version or version <= FORMAT_VERSION:
        return []
    return [
        f"The holds on {home.node} have format version {version}, and this release reads up to version "
        f"{FORMAT_VERSION}. Upgrade archive-pipeline."
    ]


def merged_ids_column(home: Transaction) -> sql.SQL:
    """A table of format version 1 lacks it."""
    return MERGED_IDS if has_column(read_columns(home, HOLDS), "merged_ids") else sql.SQL("ARRAY[]::uuid[]")


def read_holds(home: Transaction, kind: Kind) -> Holds:
    if not table_exists(home, HOLDS):
        return Holds([], [])
    for problem in format_problems(home):
        raise Failure(problem)
    [row] = home.rows(
        _SQL["held_ids"].format(holds=HOLDS.identifier, merged_ids=merged_ids_column(home)),
        kind.value,
        binary=True,
    )
    return Holds(*row)


def survivors(
    store: Store, kind: Kind, etalon_ids: Collection[UUID], origin_ids: Collection[UUID]
) -> list[LiveEtalon]:
    """The live etalons that are among these, or that have one of these origins now."""
    etalons = find_etalons(store, etalon_ids, [kind])
    elsewhere = set(origin_ids) - {id for etalon in etalons.values() for id in etalon.origin_ids}
    homes = find_origins(store, kind, elsewhere).homes
    etalons |= find_etalons(store, {home.etalon_id for each in homes.values() for home in each}, [kind])
    return [etalon for etalon in etalons.values() if etalon.origin_ids]


def refresh_held_records(store: Store, shard: LiveShard) -> None:
    """Call it before a batch's transactions, so that `held` need not look at other shards within them."""
    known = _held_records.get(store)
    if shard.record_column and (known is None or time.monotonic() >= known.fresh_until):
        with store.home.reading() as home:
            holds = read_holds(home, Kind.RECORD)
        _follow(store, holds)


def held(store: Store, live: Transaction, shard: LiveShard, part: Part, rows: Rows) -> NDArray[np.bool_]:
    """Which rows now belong to a held etalon, to the survivor of its merge, or to such a record."""
    with nullcontext(live) if store.database(shard) is store.home else store.home.reading() as home:
        holds = read_holds(home, shard.kind)
        on_records = read_holds(home, Kind.RECORD) if shard.record_column else Holds([], [])
    is_held = np.zeros(len(part.origin_ids), np.bool_)
    if holds.etalon_ids:
        [(origin_ids,)] = live.rows(
            shard.compose(_SQL["held_origins"]), holds.etalon_ids, holds.origin_ids, binary=True
        )
        is_held |= np.isin(part.origin_ids, arrays.unpack(origin_ids, arrays.UUID))
    if on_records.etalon_ids and len(rows):
        known = _held_records.get(store)
        records = known if known and known.holds == on_records else _follow(store, on_records)
        origins = np.unique(part.revisions.origin[rows])
        query = shard.compose(_SQL["owning_records"], record_id=owning_record(shard))
        [(owners,)] = live.rows(query, arrays.uuid_array(part.origin_ids[origins]), binary=True)
        is_held[origins] |= np.isin(arrays.unpack(owners, arrays.UUID), records.ids)
    return is_held[part.revisions.origin[rows]]


def _follow(store: Store, holds: Holds) -> _HeldRecords:
    began = time.monotonic()
    live = survivors(store, Kind.RECORD, holds.etalon_ids, holds.origin_ids)
    ids = {*holds.etalon_ids, *(id for etalon in live for id in (etalon.id, *etalon.initial_owners))}
    fresh_until = began + (time.monotonic() - began) * _REUSED_FOR_TIMES_ITS_COST
    packed = np.frombuffer(b"".join(id.bytes for id in ids), arrays.UUID)
    _held_records[store] = _HeldRecords(holds, packed, fresh_until)
    return _held_records[store]
