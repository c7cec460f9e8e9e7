"""Looks up an external id in the platform's `record_external_keys`, by that table's primary key."""

from typing import NamedTuple
from uuid import UUID

from archive_pipeline.errors import refuse_any
from archive_pipeline.postgres.catalog import Table, privilege_problems
from archive_pipeline.postgres.database import BY_INDEX, Database
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.settings.system import Key
from archive_pipeline.store.store import DATA_SCHEMA, Store

SEPARATOR = "\x1f"
_KEYS = Table(DATA_SCHEMA, "record_external_keys")
_SQL = statements_beside(__file__)


class ExternalKey(NamedTuple):
    """The three parts of a key to search for. A part that is None matches any value."""

    external_id: str
    registry: str | None = None
    source_system: str | None = None

    @property
    def is_whole(self) -> bool:
        return None not in self

    def admits(self, registry: str, source_system: str | None) -> bool:
        return self.registry in (None, registry) and self.source_system in (None, source_system)


class KeyedEtalon(NamedTuple):
    etalon_id: UUID
    registry: str
    source_system: str


def find_by_key(store: Store, key: ExternalKey) -> set[KeyedEtalon]:
    """Returns the etalons whose keys match. It probes every partition, as we don't know the key's hash."""
    start = key.external_id + SEPARATOR
    prefix = start if key.registry is None else start + key.registry + SEPARATOR
    condition, values = (
        ("whole_key", [f"{prefix}{key.source_system}"]) if key.is_whole else ("key_prefix", [prefix, start])
    )
    found = set()
    for database, partitions in _readable_partitions(store).items():
        with database.reading(BY_INDEX) as live:
            for keys in (partition.identifier for partition in partitions):
                query = _SQL["external_keys"].format(keys=keys, condition=_SQL[condition].format(keys=keys))
                for text, etalon_id in live.rows(query, *values):
                    # A key with more parts belongs to a longer id that contains the separator.
                    if len(parts := text.split(SEPARATOR)[1:]) == 2 and key.admits(*parts):
                        found.add(KeyedEtalon(etalon_id, *parts))
    return found


def _readable_partitions(store: Store) -> dict[Database, list[Table]]:
    """Returns each node's own partitions of the table.

    Refuses unless we can read them all, since a key that we missed could be a second match.
    """
    local: dict[Database, list[Table]] = {}
    local_bounds, foreign = set(), {}
    for database in store.databases:
        with database.reading() as live:
            leaves = live.rows(_SQL["leaves"], _KEYS.schema, _KEYS.name)
        for schema, name, bound, is_foreign in leaves:
            if is_foreign:
                foreign[bound] = Table(schema, name)
            else:
                local.setdefault(database, []).append(Table(schema, name))
                local_bounds.add(bound)
    problems = [
        f"{table} is a foreign table, and no live node has its rows. Add that node to {Key.NODES}."
        for bound, table in foreign.items()
        if bound not in local_bounds
    ]
    if not (local or foreign):
        problems.append(f"No live node has the table {_KEYS}.")
    for database, partitions in local.items():
        problems += privilege_problems(database, partitions, ["SELECT"])
    if problems:
        problems.append("Only a search by external id reads this table. An etalon id works without it.")
    refuse_any(problems)
    return local
