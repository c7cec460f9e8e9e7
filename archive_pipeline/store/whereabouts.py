"""Where origins and etalons are now, after whatever merges and wipes."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from uuid import UUID

from psycopg import sql

from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.revision_keys import uuids
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Row, Transaction
from archive_pipeline.postgres.waiting import InFlight
from archive_pipeline.store.shard import BY_INDEX, LiveShard
from archive_pipeline.store.store import Store

_SQL = statements_beside(__file__)
_IDS_PER_LOOK = 10_000


@dataclass(frozen=True)
class Home:
    shard: LiveShard
    etalon_id: UUID


@dataclass
class Whereabouts:
    # A wiped origin has no home. One that a merge is taking to another node may have none, or two.
    homes: dict[UUID, list[Home]] = field(default_factory=dict)
    # Origins that have left a shard and still have revisions there, as after a restore that was killed.
    strays: dict[LiveShard, set[UUID]] = field(default_factory=dict)

    @property
    def settled(self) -> dict[UUID, Home]:
        """The origins that show no sign of a merge under way: all of each is on one shard."""
        scattered = {id for ids in self.strays.values() for id in ids}
        return {id: homes[0] for id, homes in self.homes.items() if len(homes) == 1 and id not in scattered}


@dataclass(frozen=True)
class LiveEtalon:
    shard: LiveShard
    id: UUID
    name: str
    status: str
    # The record that a relation leaves.
    leaves: UUID | None
    origin_ids: list[UUID]
    # The etalons in which its origins began: itself, and those that were merged into it.
    initial_owners: list[UUID]


def find_origins(
    store: Store, kind: Kind, origin_ids: Collection[UUID], likely_shard: int | None = None
) -> Whereabouts:
    """Those that are at home on `likely_shard` are not looked for elsewhere."""
    found, shards = Whereabouts(), store.catalog.shards[kind]
    if likely_shard is not None:
        for shard, (id, etalon_id) in _look(store, [shards[likely_shard]], "origins", origin_ids):
            if etalon_id:
                found.homes[id] = [Home(shard, etalon_id)]
    rest = [id for id in origin_ids if id not in found.homes]
    for shard, (id, etalon_id) in _look(store, shards, "origins", rest):
        if etalon_id:
            found.homes.setdefault(id, []).append(Home(shard, etalon_id))
        else:
            found.strays.setdefault(shard, set()).add(id)
    return found


def origins_on(transaction: Transaction, shard: LiveShard, origin_ids: Collection[UUID]) -> set[UUID]:
    rows = transaction.rows(shard.compose(_SQL["origins"]), uuids(origin_ids), binary=True)
    return {id for _, id, etalon_id in rows if etalon_id}


def has_origins(transaction: Transaction, shard: LiveShard) -> bool:
    return bool(transaction.value(shard.compose(_SQL["any_origin"])))


def find_etalons(
    store: Store, etalon_ids: Collection[UUID], kinds: Sequence[Kind] | None = None
) -> dict[UUID, LiveEtalon]:
    return {
        row[0]: LiveEtalon(shard, *row)
        for kind in kinds or store.catalog.kinds
        for shard, row in _look(store, store.catalog.shards[kind], "etalons", etalon_ids)
    }


def merged_into(store: Store, kind: Kind, loser_ids: Collection[UUID]) -> list[tuple[UUID, UUID]]:
    """Each loser whose origins are live, with its survivor. `initial_owner` has no index, so this scans."""
    found = []
    for shard in store.catalog.shards[kind] if loser_ids else ():
        query = shard.compose(_SQL["merged_into"], initial_owner=shard.origin_column("initial_owner"))
        with store.database(shard).reading() as live:
            found += live.rows(query, uuids(loser_ids))
    return found


def writers(store: Store, shards: Sequence[LiveShard]) -> list[InFlight]:
    """Whoever may be wiping or merging on these shards."""
    return [
        InFlight(database, [t for s in group for t in (s.etalons, s.origins, s.vistory)])
        for database, group in store.by_node(shards)
    ]


def _look(
    store: Store, shards: Sequence[LiveShard], statement: str, ids: Collection[UUID]
) -> Iterator[tuple[LiveShard, Row]]:
    """One snapshot for each node, so a merge within a node is seen whole or not at all."""
    listed = list(ids)
    by_number = {shard.number: shard for shard in shards}
    leaves = sql.Identifier("e", "etalon_id_from") if shards[0].kind is Kind.RELATION else sql.NULL
    for database, group in store.by_node(shards if ids else ()):
        query = sql.SQL(" UNION ALL ").join(
            shard.compose(_SQL[statement], leaves=leaves, initial_owner=shard.origin_column("initial_owner"))
            for shard in group
        )
        for start in range(0, len(listed), _IDS_PER_LOOK):
            with database.reading(BY_INDEX) as transaction:
                rows = transaction.rows(query, uuids(listed[start : start + _IDS_PER_LOOK]), binary=True)
            yield from ((by_number[row[0]], row[1:]) for row in rows)
