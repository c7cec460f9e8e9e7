"""Finds the store's registries and classifiers, and the registry from which each relation type goes."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from uuid import UUID

from psycopg import sql

from archive_pipeline.journal.progress import BEFORE_ANY_LSN
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.database import BY_INDEX, Database
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.store.store import LiveShard, Store

# The scope of a relation type whose registry is unknown begins with this.
UNRESOLVED = "unresolved:"
_SQL = statements_beside(__file__)
_FIRST_SAMPLE = 8
_LARGEST_SAMPLE = 4096


def names_of(store: Store, kind: Kind) -> set[str]:
    """Returns all registries, relation types or classifiers. It scans, since `name` has no index."""
    return set(_first_etalons(store, store.catalog.shards.get(kind, ())))


def relation_scopes(store: Store) -> dict[str, str | None]:
    """Maps each relation type to the registry of its source records, or to None if they are all wiped."""
    first_etalons = _first_etalons(store, store.catalog.shards[Kind.RELATION])
    scopes: dict[str, str | None] = dict.fromkeys(first_etalons)
    # The first relations of a type nearly always tell its registry, so one look-up serves all types.
    sources = [source for firsts in first_etalons.values() for *_, source in firsts[:4]]
    registries = _registries(store, sources)
    for name, firsts in first_etalons.items():
        scopes[name] = next((registries[source] for *_, source in firsts if source in registries), None)
        for shard, lsn, _ in firsts:
            scopes[name] = scopes[name] or _search_registry(store, shard, name, lsn)
    return scopes


def _first_etalons(store: Store, shards: Iterable[LiveShard]) -> dict[str, list[tuple[LiveShard, int, UUID]]]:
    """Maps each name to its first etalon on each shard: (shard, lsn, id).

    For a relation, the id is that of its source record.
    """
    firsts = defaultdict(list)
    for shard in shards:
        source = sql.Identifier("etalon_id_from" if shard.kind is Kind.RELATION else "id")
        with store.database(shard).reading() as transaction:
            for name, lsn, id in transaction.rows(shard.compose(_SQL["first_etalons"], source=source)):
                firsts[name].append((shard, lsn, id))
    return firsts


def _search_registry(store: Store, shard: LiveShard, relation_type: str, lsn: int) -> str | None:
    """Reads the type's relations from `lsn` on, until one has a live source record. Returns its registry."""
    size = _FIRST_SAMPLE
    lsn -= 1
    while True:
        with store.database(shard).reading(BY_INDEX) as transaction:
            sample = transaction.rows(shard.compose(_SQL["sources"]), relation_type, lsn, size)
        if not sample:
            return None
        for registry in _registries(store, [source for _, source in sample]).values():
            return registry
        lsn, size = sample[-1][0], min(size * 2, _LARGEST_SAMPLE)


def _registries(store: Store, record_ids: Sequence[UUID]) -> dict[UUID, str]:
    """Maps each of the records that is live to its registry."""
    found: dict[UUID, str] = {}
    for database, shards in store.by_node(store.catalog.shards[Kind.RECORD] if record_ids else ()):
        query = sql.SQL(" UNION ALL ").join(shard.compose(_SQL["registries"]) for shard in shards)
        with database.reading(BY_INDEX) as transaction:
            found.update(transaction.rows(query, list(record_ids)))
    return found


def _names_after(transaction: Transaction, shard: LiveShard, lsn: int) -> dict[str | None, int]:
    """Reads a page of etalons after `lsn`, and maps each name to its highest lsn. Empty at the end."""
    return dict(transaction.rows(shard.compose(_SQL["names_after"]), lsn))


def names_on(database: Database, shard: LiveShard) -> set[str]:
    """Returns the names on one shard. It reads every etalon, but in short transactions."""
    found: set[str] = set()
    lsn = BEFORE_ANY_LSN
    while True:
        with database.reading(BY_INDEX) as transaction:
            names = _names_after(transaction, shard, lsn)
        if not names:
            return found
        found.update(filter(None, names))
        lsn = max(names.values())


def scope_of(kind: Kind, name: str, relation_scopes: Mapping[str, str | None]) -> str:
    """Returns the scope under which etalons of that name are reported."""
    return (relation_scopes.get(name) or UNRESOLVED + name) if kind is Kind.RELATION else name


@dataclass(frozen=True)
class Discovery:
    """The names that one call of `discover` has found, and where the next call goes on."""

    names: dict[Kind, set[str]]
    # For each partition of etalons, the lsn up to which it has been read.
    read_to: dict[str, int]


def discover(store: Store, read_to: Mapping[str, int], seconds: float) -> Discovery:
    """Looks for registries and classifiers for about `seconds`, going on from an earlier `read_to`."""
    found = Discovery({Kind.RECORD: set(), Kind.CLASSIFIER: set()}, dict(read_to))
    unread = [shard for kind in found.names for shard in store.catalog.shards.get(kind, ())]
    deadline = time.monotonic() + seconds
    # The shards take turns, so the common names of both kinds turn up first.
    while unread and time.monotonic() < deadline:
        shard = unread.pop(0)
        database = store.database(shard)
        place = f"{database.node.address} {shard}"
        with database.reading(BY_INDEX) as transaction:
            names = _names_after(transaction, shard, found.read_to.get(place, BEFORE_ANY_LSN))
        if names:
            found.names[shard.kind].update(filter(None, names))
            found.read_to[place] = max(names.values())
            unread.append(shard)
    return found
