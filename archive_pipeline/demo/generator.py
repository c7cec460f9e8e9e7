"""Fills a store with believable history. The server makes the rows, so millions take seconds."""

import os
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

from psycopg import sql

from archive_pipeline.demo.database import Connection
from archive_pipeline.demo.platform_store import PlatformStore
from archive_pipeline.demo.recipe import Recipe
from archive_pipeline.demo.tables import create_indexes, create_tables
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.statements import statements_beside

_SQL = statements_beside(__file__)
# A payload is a slice of this much noise. That is far cheaper than making each, and no more compressible.
_NOISE_BYTES = 1 << 18
_MOST_THREADS = 8


def generate(store: PlatformStore, recipe: Recipe) -> None:
    """Create the platform's tables in the store's empty databases, then fill, index and vacuum them."""
    create_tables(store)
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


def _generate_shard(store: PlatformStore, recipe: Recipe, shard: int, noise: bytes) -> None:
    with store.node_of(shard).connect() as connection:
        connection.execute(_SQL["dice"].format(seed=recipe.seed))
        for kind in store.kinds:
            if kind in recipe.kinds:
                _fill(connection, store, recipe, kind, shard, noise)
            create_indexes(connection, store, kind, shard)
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
    with connection.transaction():
        connection.execute(_SQL["plan_etalons"], values)
        connection.execute(_SQL["fill_etalons"].format(ends=ends, **tables), values)
        connection.execute(_SQL["fill_origins"].format(external_id=external_id, **tables), values)
        connection.execute(
            _SQL["fill_vistory"].format(columns_2020=columns_2020, approval_state=approval_state, **tables),
            values,
        )
