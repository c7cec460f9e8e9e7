"""Lists the origins to export, each once, with what the tables say of them.

A merge moves an origin to another shard, so a walk of one shard after another could miss it, or meet it
twice. We walk all shards together instead, in the order of the origins' ids, which never change. A wiped
origin is on no shard, so the walk never meets it.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import NamedTuple
from uuid import UUID

from psycopg import sql

from archive_pipeline.archive.lineage import lineage, sources_of
from archive_pipeline.archive.partition import ArchivePartition
from archive_pipeline.errors import refuse_any
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.selection.scopes import unknown_etalons
from archive_pipeline.store.lookup import LiveEtalon, find_origins
from archive_pipeline.store.store import LiveShard, Store
from archive_pipeline.vistory import uuids

# One step of the walk lists about so many origins, on all shards together.
LISTED_ORIGINS = 20_000
_ROOM_FOR_ARRIVALS = 100
_LAST_ID = UUID(int=2**128 - 1)
_SQL = statements_beside(__file__)


class Origin(NamedTuple):
    # The number of its live shard, or None if it is wiped.
    shard: int | None
    id: UUID
    etalon_id: str
    name: str
    # The record that a relation goes from, or that a classification classifies.
    record_id: str | None
    source_system: str | None
    external_id: str | None
    # Whether it, or its etalon, is deleted now.
    is_deleted: bool


def walk(throttle: Throttle, kind: Kind) -> Iterator[tuple[list[Origin], tuple[float, float]]]:
    """Yields all live origins in groups. Each comes with the part of the range of ids that it covers."""
    store, first = throttle.session.store, UUID(int=0)
    while True:
        limit = max(1, throttle.step(LISTED_ORIGINS) // len(store.catalog.shards[kind]))
        origins, last = throttle.run(partial(_next_origins, store, kind, first, limit))
        start, end = first.int / _LAST_ID.int, last.int / _LAST_ID.int
        yield origins, (start, end)
        if len(store.databases) > 1:
            # A merge between two nodes can leave an origin on neither for a moment, so we look again.
            seen = {each.id for each in origins}
            again, _ = throttle.run(partial(_next_origins, store, kind, first, limit + _ROOM_FOR_ARRIVALS))
            yield [each for each in again if each.id <= last and each.id not in seen], (end, end)
        if last == _LAST_ID:
            return
        first = UUID(int=last.int + 1)


def _next_origins(store: Store, kind: Kind, first: UUID, limit: int) -> tuple[list[Origin], UUID]:
    """Returns every origin from `first` up to the id that it also returns."""
    pages = _on_each_shard(store, kind, "next_origins", first, limit)
    last = min((max(each.id for each in page) for page in pages if len(page) == limit), default=_LAST_ID)
    return list({each.id: each for page in pages for each in page if each.id <= last}.values()), last


def live_origins(store: Store, kind: Kind, origin_ids: Collection[UUID]) -> list[Origin]:
    """Finds the origins on whichever shards they are now."""
    pages = _on_each_shard(store, kind, "named_origins", uuids(origin_ids)) if origin_ids else []
    return list({each.id: each for page in pages for each in page}.values())


def _on_each_shard(store: Store, kind: Kind, statement: str, *parameters: object) -> list[list[Origin]]:
    """Runs a statement on all shards, in one snapshot of each node."""
    pages: list[list[Origin]] = []
    for database, shards in store.by_node(store.catalog.shards[kind]):
        query = sql.SQL(" UNION ALL ").join(_described(shard, _SQL[statement]) for shard in shards)
        by_shard: dict[int, list[Origin]] = {shard.number: [] for shard in shards}
        with database.reading(BY_INDEX) as live:
            for row in live.rows(query, *parameters, binary=True):
                by_shard[row[0]].append(Origin._make(row))
        pages += by_shard.values()
    return pages


def _described(shard: LiveShard, chosen: sql.SQL) -> sql.Composed:
    columns = {name: shard.origin_column(name) for name in ("source_system", "external_id", "status")}
    record_id = sql.Identifier("e", shard.record_column) if shard.record_column else sql.NULL
    return shard.compose(_SQL["origins"], chosen=shard.compose(chosen), record_id=record_id, **columns)


def origins_of(
    store: Store,
    partitions: Sequence[ArchivePartition],
    etalon_ids: Sequence[UUID],
    etalons: dict[UUID, LiveEtalon],
) -> dict[Kind, list[Origin]]:
    """Finds the origins of live and wiped etalons. Refuses an unknown etalon, and the loser of a merge."""
    gone = [id for id in etalon_ids if id not in etalons or not etalons[id].origin_ids]
    former = sorted(lineage(partitions, gone), key=lambda each: (each.origin_id, each.etalon_id in gone))
    known = {id for each in former for id in each.etalon_ids}
    problems = unknown_etalons(id for id in gone if id not in known and id not in etalons)
    found = {}
    for kind in store.catalog.kinds:
        live = [id for each in etalons.values() if each.shard.kind is kind for id in each.origin_ids]
        archived = {each.origin_id: each for each in former if each.kind is kind}
        homes = find_origins(store, kind, archived).locations
        problems += (
            f"The etalon {archived[id].etalon_id} was merged into {home.etalon_id}. Name that one."
            for id, (home, *_) in homes.items()
            if home.etalon_id not in etalons
        )
        sources = sources_of([each for each in partitions if each.kind is kind], archived)
        found[kind] = live_origins(store, kind, live) + [
            Origin(
                None,
                id,
                str(each.etalon_id),
                each.name,
                str(each.record_id) if each.record_id else None,
                *sources.get(id, (None, None)),
                is_deleted=False,
            )
            for id, each in archived.items()
            if id not in homes
        ]
    refuse_any(problems)
    return found
