"""Finds origins and etalons in the live store by their ids, wherever merges have moved them."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple
from uuid import UUID

import numpy as np
from psycopg import sql

from archive_pipeline.kinds import Kind
from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.catalog import Table
from archive_pipeline.postgres.database import BY_INDEX, TimeLimit
from archive_pipeline.postgres.ids import Ids, IdSet
from archive_pipeline.postgres.locks import LockHolders
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Row, Transaction
from archive_pipeline.store.store import LiveShard, Store
from archive_pipeline.vistory import TimelineRows, packed, unpacked, uuids

_SQL = statements_beside(__file__)
_IDS_PER_QUERY = 10_000
# Scanning a page of origins takes about as long as this many probes of an index.
_PROBES_PER_PAGE = 4
# Up to this many probes, we use the index without asking whether a scan would be cheaper.
FEW_PROBES = 1000


@dataclass(frozen=True)
class OriginLocation:
    shard: LiveShard
    etalon_id: UUID


@dataclass
class OriginLocations:
    """Where some origins are now."""

    # A wiped origin has no location. One that a merge is taking to another node may have none, or two.
    locations: dict[UUID, list[OriginLocation]] = field(default_factory=dict)
    # Origins that have left a shard and still have revisions there, as after a restore that was killed.
    strays: dict[LiveShard, set[UUID]] = field(default_factory=dict)

    @property
    def settled(self) -> dict[UUID, OriginLocation]:
        """The origins that show no sign of a merge under way: each is on one shard, with its revisions."""
        scattered = {id for ids in self.strays.values() for id in ids}
        return {
            id: locations[0]
            for id, locations in self.locations.items()
            if len(locations) == 1 and id not in scattered
        }


@dataclass(frozen=True)
class LiveEtalon:
    shard: LiveShard
    id: UUID
    name: str
    status: str
    # For a relation, the record from which it goes (`etalon_id_from`).
    leaves: UUID | None
    origin_ids: list[UUID]
    # The etalons in which its origins began: itself, and those that were merged into it.
    initial_owners: list[UUID]


class LiveOrigins(NamedTuple):
    """Live origins, as three parallel arrays."""

    id: Ids
    etalon_id: Ids
    # The etalon in which the origin began, or its present one if the store does not say.
    initial_owner: Ids


OriginColumn = Literal["id", "etalon_id"]


def find_origins(
    store: Store, kind: Kind, origin_ids: Collection[UUID], likely_shard: int | None = None
) -> OriginLocations:
    """Finds the origins on all shards. One that is found on `likely_shard` is not looked for elsewhere."""
    found, shards = OriginLocations(), store.catalog.shards[kind]
    if likely_shard is not None and (likely := store.catalog.numbered(kind, likely_shard)):
        for shard, (id, etalon_id) in _query_shards(store, [likely], "origins", origin_ids):
            if etalon_id:
                found.locations[id] = [OriginLocation(shard, etalon_id)]
    rest = [id for id in origin_ids if id not in found.locations]
    for shard, (id, etalon_id) in _query_shards(store, shards, "origins", rest):
        if etalon_id:
            found.locations.setdefault(id, []).append(OriginLocation(shard, etalon_id))
        else:
            found.strays.setdefault(shard, set()).add(id)
    return found


def origins_on(transaction: Transaction, shard: LiveShard, origin_ids: Collection[UUID]) -> set[UUID]:
    """Returns those of the origins that are on the shard."""
    rows = transaction.rows(shard.compose(_SQL["origins"]), uuids(origin_ids), binary=True)
    return {id for _, id, etalon_id in rows if etalon_id}


def origins_with_a_trace(store: Store, shards: Sequence[LiveShard], origin_ids: Ids) -> Ids:
    """Returns those of the origins that have their row, or a revision, on one of the shards."""
    found, in_order = [origin_ids[:0]], np.sort(origin_ids)
    for database, group in store.by_node(shards):
        on_any_shard = sql.SQL(" OR ").join(shard.compose(_SQL["trace_on_shard"]) for shard in group)
        query = _SQL["traces"].format(on_any_shard=on_any_shard)
        for start in range(0, len(in_order), _IDS_PER_QUERY):
            with database.reading(BY_INDEX) as live:
                [(sent,)] = live.rows(
                    query, arrays.uuid_array(in_order[start : start + _IDS_PER_QUERY]), binary=True
                )
            found.append(arrays.unpack(sent, arrays.UUID))
    return np.concatenate(found)


def has_origins(transaction: Transaction, shard: LiveShard) -> bool:
    return bool(transaction.value(shard.compose(_SQL["any_origin"])))


def find_etalons(
    store: Store, etalon_ids: Collection[UUID], kinds: Sequence[Kind] | None = None
) -> dict[UUID, LiveEtalon]:
    """Finds the etalons on all shards, among the given kinds or all. A wiped etalon is left out."""
    found: dict[UUID, LiveEtalon] = {}
    for kind in kinds or store.catalog.kinds:
        rest = [id for id in etalon_ids if id not in found]
        for shard, row in _query_shards(store, store.catalog.shards[kind], "etalons", rest):
            found[row[0]] = LiveEtalon(shard, *row)
    return found


def origins_with(live: Transaction, shard: LiveShard, column: OriginColumn, ids: Ids) -> LiveOrigins:
    """Returns the shard's origins that have one of the ids in `column`. It reads by index."""
    return _origins_with(live, [shard], column, ids, scan=False)


def origins_of_survivors(store: Store, kind: Kind, etalon_ids: Ids, origin_ids: Ids) -> LiveOrigins:
    """Returns all origins of the given etalons, and of the etalons that have the given origins now."""
    shards = store.catalog.shards[kind]
    found = origins_among(store, shards, "etalon_id", IdSet(etalon_ids).ids)
    elsewhere = IdSet(origin_ids[~IdSet(found.id).has(origin_ids)])
    survivors = IdSet(origins_among(store, shards, "id", elsewhere.ids).etalon_id)
    return _joined([found, origins_among(store, shards, "etalon_id", survivors.ids)])


def origins_among(store: Store, shards: Sequence[LiveShard], column: OriginColumn, ids: Ids) -> LiveOrigins:
    """Returns the origins on these shards that have one of the ids in `column`, by index or by a scan.

    Each id is looked for in one snapshot of each node, so a merge within a node can't hide it.
    """
    found = []
    for database, group in store.by_node(shards if len(ids) else ()):
        probes, scan = len(ids) * len(group), False
        if probes > FEW_PROBES:
            with database.reading() as live:
                scan = probes > _PROBES_PER_PAGE * pages_of(live, (shard.origins for shard in group))
        step = len(ids) if scan else _IDS_PER_QUERY
        for start in range(0, len(ids), step):
            with database.reading(BY_INDEX) as live:
                found.append(_origins_with(live, group, column, ids[start : start + step], scan=scan))
    return _joined(found)


def pages_of(live: Transaction, tables: Iterable[Table]) -> int:
    return int(live.value(_SQL["pages"], [table.regclass for table in tables]))


def _origins_with(
    live: Transaction, shards: Sequence[LiveShard], column: OriginColumn, ids: Ids, *, scan: bool
) -> LiveOrigins:
    def of_shard(shard: LiveShard) -> sql.Composed:
        whole = shard.compose(_SQL["origins_of_shard"], initial_owner=shard.origin_column("initial_owner"))
        if scan:
            return whole
        condition = "o.shard = {shard} AND o.id = wanted.id" if column == "id" else "o.etalon_id = wanted.id"
        return _SQL["probed_origins"].format(of_shard=whole, condition=shard.compose(sql.SQL(condition)))

    query = _SQL["origins_by_scan" if scan else "origins_by_index"].format(
        packed=_SQL["packed_origins"],
        shards=sql.SQL(" UNION ALL ").join(map(of_shard, shards)),
        column=sql.Identifier(column),
    )
    [sent] = live.rows(query, arrays.uuid_array(ids), binary=True)
    return LiveOrigins(*(arrays.unpack(each, arrays.UUID) for each in sent))


def _joined(parts: Sequence[LiveOrigins]) -> LiveOrigins:
    none = LiveOrigins(*[np.empty(0, arrays.UUID)] * len(LiveOrigins._fields))
    return LiveOrigins(*map(np.concatenate, zip(none, *parts, strict=True)))


def owning_records(live: Transaction, shard: LiveShard, etalon_ids: Ids) -> tuple[Ids, Ids]:
    """Returns the ids of the relations or classifications, and the id of each one's record."""
    assert shard.record_column
    query = shard.compose(_SQL["owning_records"], column=sql.Identifier(shard.record_column))
    [(etalons, records)] = live.rows(query, arrays.uuid_array(etalon_ids), binary=True)
    return arrays.unpack(etalons, arrays.UUID), arrays.unpack(records, arrays.UUID)


def merged_into(
    store: Store, kind: Kind, loser_ids: Collection[UUID], seconds: float | None = None
) -> list[tuple[UUID, UUID]]:
    """Returns (loser, survivor) for each loser of a merge whose origins are still live.

    It scans the origins, because `initial_owner` has no index. After `seconds` it raises `Transient`.
    """
    found, limit = [], TimeLimit(seconds)
    for shard in store.catalog.shards[kind] if loser_ids else ():
        query = shard.compose(_SQL["merged_into"], initial_owner=shard.origin_column("initial_owner"))
        with store.database(shard).reading(limit.settings) as live:
            found += live.rows(query, uuids(loser_ids))
    return found


def writers(store: Store, shards: Sequence[LiveShard]) -> list[LockHolders]:
    """Selects, on each node, the transactions that write to these shards, and so may wipe or merge."""
    return [
        LockHolders(database, [t for s in group for t in (s.etalons, s.origins, s.vistory)])
        for database, group in store.by_node(shards)
    ]


def _query_shards(
    store: Store, shards: Sequence[LiveShard], statement: str, ids: Collection[UUID]
) -> Iterator[tuple[LiveShard, Row]]:
    """Runs a named statement for the ids on each of the shards, and yields each row with its shard.

    Each id is looked for in one snapshot of each node, so a merge within a node is seen whole or not at all.
    """
    listed = list(ids)
    by_number = {shard.number: shard for shard in shards}
    leaves = sql.Identifier("e", "etalon_id_from") if shards[0].kind is Kind.RELATION else sql.NULL
    for database, group in store.by_node(shards if ids else ()):
        query = sql.SQL(" UNION ALL ").join(
            shard.compose(_SQL[statement], leaves=leaves, initial_owner=shard.origin_column("initial_owner"))
            for shard in group
        )
        for start in range(0, len(listed), _IDS_PER_QUERY):
            with database.reading(BY_INDEX) as transaction:
                rows = transaction.rows(query, uuids(listed[start : start + _IDS_PER_QUERY]), binary=True)
            yield from ((by_number[row[0]], row[1:]) for row in rows)


def timelines(
    transaction: Transaction, shard: LiveShard, origin_ids: Collection[UUID]
) -> tuple[set[UUID], TimelineRows]:
    """Returns which of the origins are on the shard, and its revisions of them all, from one snapshot."""
    query = shard.compose(_SQL["timelines"], packed=packed(shard.columns))
    [(here, *sent)] = transaction.rows(query, uuids(origin_ids), binary=True)
    return set(here), unpacked(sent)


def origin_facts(live: Transaction, shard: LiveShard, origin_ids: str) -> tuple[str, ...]:
    """Returns the owning record, the initial owner, the source system and the external id of each origin.

    `origin_ids` is the text of a uuid[], and the result is the texts of four arrays in the same order. An
    element is null where the shard lacks the origin, or the layout lacks the column.
    """
    facts = {name: shard.origin_column(name) for name in ("initial_owner", "source_system", "external_id")}
    record_id: sql.Composable = sql.SQL("NULL::uuid")
    if shard.record_column:
        record_id = shard.compose(_SQL["owning_record"], column=sql.Identifier(shard.record_column))
    query = shard.compose(_SQL["facts"], record_id=record_id, **facts)
    return tuple(live.rows(query, origin_ids)[0])


class Dependent(NamedTuple):
    """A relation that leaves a record, or a classification of one."""

    kind: Kind
    name: str
    etalon_id: UUID
    record_id: UUID


def live_dependents(store: Store, record_ids: Collection[UUID], limit: int) -> list[Dependent]:
    """Returns up to `limit` relations and classifications of the records.

    It may scan their etalons, since we can't count on an index on the owning record.
    """
    found: list[Dependent] = []
    ids = uuids(record_ids)
    for shard in (shard for of_kind in store.catalog.shards.values() for shard in of_kind):
        if shard.record_column and len(found) < limit:
            query = shard.compose(_SQL["dependents"], record=sql.Identifier(shard.record_column))
            with store.database(shard).reading() as live:
                found += (Dependent(shard.kind, *row) for row in live.rows(query, ids, limit - len(found)))
    return sorted(found)
