"""The platform's resharding."""

from dataclasses import replace

from psycopg import sql

from archive_pipeline.demo.store import DATA_SCHEMA
from archive_pipeline_tests.support import properties

_ANEW = sql.SQL("CREATE TABLE {new} (LIKE {old} INCLUDING ALL)")
_MOVE = sql.SQL("""
    UPDATE {etalons} SET shard = abs(hashtext(id::text) % {count});
    UPDATE {origins} o SET shard = e.shard FROM {etalons} e WHERE e.id = o.etalon_id;
    UPDATE {vistory} v SET shard = o.shard FROM {origins} o WHERE o.id = v.origin_id
""")


def reshard(store, count):
    """Spreads a one-node store's etalons over `count` shards, and puts that in backend.properties."""
    old, new = store.platform, replace(store.platform, shards=count)
    with store.nodes[0].connect(autocommit=False) as connection:
        for kind in store.kinds:
            for role, parent in old.tables(kind).items():
                for shard in range(old.shards, count):
                    partition = new.tables(kind, shard)[role]
                    connection.execute(_ANEW.format(new=partition, old=old.tables(kind, 0)[role]))
                    attach = sql.SQL("ALTER TABLE {} ATTACH PARTITION {} FOR VALUES IN ({})")
                    connection.execute(attach.format(parent, partition, shard))
            connection.execute(_MOVE.format(count=count, **old.tables(kind)))
            for shard in range(count, old.shards):
                for partition in old.tables(kind, shard).values():
                    connection.execute(sql.SQL("DROP TABLE {}").format(partition))
        connection.execute(f"UPDATE {DATA_SCHEMA}.cluster_info SET shards_number = {count}")
    store.platform, store.shards = new, count
    store._values["org.unidata.mdm.data.shards"] = count
    properties.write_properties(store.properties, store._values)


def by_content(rows):
    """Rows in an order and a form that no resharding changes."""
    return sorted((row._replace(shard=0) for row in rows), key=lambda row: (row.origin_id, row.revision))
