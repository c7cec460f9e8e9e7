"""Generates a store: creates the platform's tables, and has the server fill them with believable history."""

import os
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from typing import Literal

from psycopg import sql

from archive_pipeline.demo.server import Connection, EmbeddedDatabase
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.statements import statements_beside

DATA_SCHEMA = "org_unidata_mdm_data"
CLASSIFIER_SCHEMA = "org_unidata_mdm_classifiers"

# Each registry is paired with the relation type that starts from its records.
_REGISTRIES = (
    ("person", "works_for"),
    ("org", "subsidiary_of"),
    ("product", "supplied_by"),
    ("contract", "signed_by"),
    ("address", "located_in"),
    ("bank-account", "held_by"),
)
_CLASSIFIERS = ("okved", "okpd2", "segment")

_SQL = statements_beside(__file__)
_PAYLOAD_FUNCTIONS = statements_beside(__file__, "payloads.sql")
_PARTITION = sql.SQL("CREATE TABLE {} PARTITION OF {} FOR VALUES IN ({})")
# A payload of noise is a slice of one random buffer, which is cheap to make and still doesn't compress.
_NOISE_BYTES = 1 << 18
_MOST_THREADS = 8


@dataclass(frozen=True)
class PlatformStore:
    """The nodes, shards and layout of a generated store, and the names of its tables."""

    nodes: tuple[EmbeddedDatabase, ...]
    shards: int = 32
    layout: Literal[2020, 2021] = 2021
    classifier_schema: str | None = CLASSIFIER_SCHEMA
    """None for a platform without the classifier module."""

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return tuple(Kind) if self.classifier_schema else (Kind.RECORD, Kind.RELATION)

    @property
    def has_drafts(self) -> bool:
        return self.layout == 2020

    def node_number(self, shard: int) -> int:
        return (shard + 1) % len(self.nodes)

    def node_of(self, shard: int) -> EmbeddedDatabase:
        return self.nodes[self.node_number(shard)]

    def shards_on(self, node: EmbeddedDatabase) -> list[int]:
        return [shard for shard in range(self.shards) if self.node_of(shard) == node]

    def schema(self, kind: Kind) -> str:
        if kind != Kind.CLASSIFIER:
            return DATA_SCHEMA
        if self.classifier_schema is None:
            raise ValueError("This store has no classifier module.")
        return self.classifier_schema

    def tables(self, kind: Kind, shard: int | None = None) -> dict[str, sql.Identifier]:
        """Returns a kind's `etalons`, `origins` and `vistory`: a shard's partitions, or their parents."""
        suffix = "" if shard is None else f"_p{shard}"
        names = {"etalons": kind.etalons, "origins": kind.origins, "vistory": kind.vistory}
        return {role: sql.Identifier(self.schema(kind), name + suffix) for role, name in names.items()}

    def external_keys(self, shard: int | None = None) -> sql.Identifier:
        return sql.Identifier(DATA_SCHEMA, "record_external_keys" + ("" if shard is None else f"_p{shard}"))


@dataclass(frozen=True)
class Recipe:
    """What to generate. The same recipe gives the same rows. Shares are chances, from 0 to 1."""

    etalons: int = 1000
    """The number of etalons of each kind."""
    revisions: int = 20
    """The average number of revisions of an etalon."""
    spread: float = 0.8
    """How far an etalon's revisions may be from the average, as a share of it. With 0 all have as many."""
    payloads: Literal["noise", "attributes"] = "noise"
    """Random bytes, or records in the platform's wire format: 25 attributes in about 1 kB, always in the same
    order, of which each edit changes one to three. `payloads.sql` makes those."""
    payload_bytes: int = 512
    """The size of a payload of noise."""
    kinds: tuple[Kind, ...] = tuple(Kind)
    """The kinds to fill. The other kinds' tables stay empty."""
    registries: int = 4
    classifiers: int = 2
    origins: int = 3
    """The most origins that an etalon has. Half of the etalons have one."""
    multi_period: float = 0.3
    """The share of etalons with several periods."""
    backdated: float = 0.05
    """Share of etalons into which an import wrote revisions with an earlier `create_date`."""
    tombstones: float = 0.03
    """Share of revisions, as are `merged`, `drafts` and `declined`. The last two need the 2020 layout."""
    merged: float = 0.005
    drafts: float = 0.02
    declined: float = 0.03
    authors: tuple[str, ...] = ("admin", "crm-import", "erp-import", "оператор")
    seed: int = 1

    @property
    def registry_names(self) -> list[str]:
        return _names([registry for registry, _ in _REGISTRIES], self.registries)

    @property
    def relation_types(self) -> list[str]:
        """Each relation type starts from the registry at the same position in `registry_names`."""
        return _names([relation_type for _, relation_type in _REGISTRIES], self.registries)

    @property
    def classifier_names(self) -> list[str]:
        return _names(list(_CLASSIFIERS), self.classifiers)

    def names(self, kind: Kind) -> list[str]:
        return {
            Kind.RECORD: self.registry_names,
            Kind.RELATION: self.relation_types,
            Kind.CLASSIFIER: self.classifier_names,
        }[kind]


def _names(stems: list[str], count: int) -> list[str]:
    numbered = (
        f"{stems[index % len(stems)]}_{index // len(stems) + 1}" for index in range(len(stems), count)
    )
    return [*stems[:count], *numbered]


def generate(store: PlatformStore, recipe: Recipe) -> None:
    """Creates the platform's tables in the store's empty databases, then fills, indexes and vacuums them."""
    _create_tables(store)
    noise = random.Random(recipe.seed).randbytes(_NOISE_BYTES + recipe.payload_bytes)
    threads = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS))
    try:
        list(threads.map(lambda shard: _generate_shard(store, recipe, shard, noise), range(store.shards)))
    finally:
        threads.shutdown(cancel_futures=True)
    for node in store.nodes:
        with node.connect() as connection:
            for kind in store.kinds:
                connection.execute(
                    "SELECT setval(pg_get_serial_sequence(%s, 'lsn'), %s, false)",
                    [store.tables(kind)["etalons"].as_string(), recipe.etalons + 1],
                )


def _create_tables(store: PlatformStore) -> None:
    """Creates empty tables with no indexes yet. Each node gets the partitions of its own shards only."""
    for node in store.nodes:
        with node.connect(autocommit=False) as connection:
            connection.execute(_SQL["data_schema"].format(shards=store.shards))
            if store.has_drafts:
                connection.execute(_SQL["approval_state"])
            for kind in store.kinds:
                _create_parents(connection, store, kind)
                for shard in store.shards_on(node):
                    for role, partition in store.tables(kind, shard).items():
                        connection.execute(_PARTITION.format(partition, store.tables(kind)[role], shard))
            for shard in store.shards_on(node):
                connection.execute(
                    _PARTITION.format(store.external_keys(shard), store.external_keys(), shard)
                )


def _create_parents(connection: Connection, store: PlatformStore, kind: Kind) -> None:
    ends = {
        Kind.RELATION: (
            ", etalon_id_from uuid NOT NULL, etalon_id_to uuid NOT NULL, reltype text DEFAULT 'REFERENCES'"
        ),
        Kind.CLASSIFIER: ", etalon_id_record uuid",
    }
    approval = "approval org_unidata_mdm_data.approval_state NOT NULL DEFAULT 'APPROVED',"
    connection.execute(
        _SQL["tables"].format(
            schema=sql.Identifier(store.schema(kind)),
            ends=sql.SQL(ends.get(kind, "")),
            external_id=sql.SQL(", external_id varchar(512)" if kind == Kind.RECORD else ""),
            data_a=sql.SQL("data_a text," if store.layout == 2020 else ""),
            approval=sql.SQL(approval if store.has_drafts else ""),
            **store.tables(kind),
        )
    )


def _generate_shard(store: PlatformStore, recipe: Recipe, shard: int, noise: bytes) -> None:
    with store.node_of(shard).connect() as connection:
        connection.execute(_SQL["dice"].format(seed=recipe.seed))
        if recipe.payloads == "attributes":
            for functions in _PAYLOAD_FUNCTIONS.values():
                connection.execute(functions)
        for kind in store.kinds:
            if kind in recipe.kinds:
                _fill(connection, store, recipe, kind, shard, noise)
            _create_indexes(connection, store, kind, shard)
            partitions = sql.SQL(", ").join(store.tables(kind, shard).values())
            connection.execute(sql.SQL("VACUUM (ANALYZE) {}").format(partitions))


def _fill(
    connection: Connection, store: PlatformStore, recipe: Recipe, kind: Kind, shard: int, noise: bytes
) -> None:
    tables = store.tables(kind, shard)
    values = asdict(recipe) | {
        "kind": kind.value,
        "shard": shard,
        "shards": store.shards,
        "names": recipe.names(kind),
        "authors": list(recipe.authors),
        "noise": noise,
        "noise_bytes": _NOISE_BYTES,
    }
    ends = sql.SQL(
        {Kind.RELATION: ", etalon_id_from, etalon_id_to", Kind.CLASSIFIER: ", etalon_id_record"}.get(kind, "")
    )
    external_id = sql.SQL(", external_id" if kind == Kind.RECORD else "")
    columns_2020 = sql.SQL(", data_a, approval" if store.layout == 2020 else "")
    approval_state = sql.SQL("org_unidata_mdm_data.approval_state" if store.has_drafts else "text")
    payloads = {part: _SQL[f"{part}_{recipe.payloads}"] for part in ("turns", "data_b")}
    with connection.transaction():
        connection.execute(_SQL["plan_etalons"], values)
        connection.execute(_SQL["fill_etalons"].format(ends=ends, **tables), values)
        connection.execute(_SQL["fill_origins"].format(external_id=external_id, **tables), values)
        if kind == Kind.RECORD:
            connection.execute(_SQL["fill_external_keys"].format(keys=store.external_keys(shard), **tables))
        connection.execute(
            _SQL["fill_vistory"].format(
                columns_2020=columns_2020, approval_state=approval_state, **payloads, **tables
            ),
            values,
        )


def _create_indexes(connection: Connection, store: PlatformStore, kind: Kind, shard: int) -> None:
    included = _SQL["included_2021"] if (store.layout, kind) == (2021, Kind.RECORD) else sql.SQL("")
    connection.execute(_SQL["indexes"].format(included=included, **store.tables(kind, shard)))
    if store.layout == 2020:
        connection.execute(_SQL["indexes_2020"].format(**store.tables(kind, shard)))
