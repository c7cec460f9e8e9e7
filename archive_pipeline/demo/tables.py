"""Creates the platform's tables, with the indexes that it has and no others."""

from itertools import permutations

from psycopg import sql

from archive_pipeline.demo.database import Connection
from archive_pipeline.demo.platform_store import PlatformStore
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.statements import statements_beside

_SQL = statements_beside(__file__)
_PARTITION = sql.SQL("CREATE TABLE {} PARTITION OF {} FOR VALUES IN ({})")
_FOREIGN_PARTITION = sql.SQL("CREATE FOREIGN TABLE {} PARTITION OF {} FOR VALUES IN ({}) SERVER {}")


def create_tables(store: PlatformStore) -> None:
    """Empty tables with no indexes yet. Each node gets the partitions of its own shards only."""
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


def create_indexes(connection: Connection, store: PlatformStore, kind: Kind, shard: int) -> None:
    connection.execute(_SQL["indexes"].format(**store.tables(kind, shard)))
    if store.layout == 2020:
        connection.execute(_SQL["indexes_2020"].format(**store.tables(kind, shard)))


def link_nodes(store: PlatformStore) -> None:
    """Give each node the other nodes' partitions, as postgres_fdw foreign tables."""
    for node, other in permutations(store.nodes, 2):
        server = sql.Identifier(f"node{store.nodes.index(other)}")
        login = {"user": other.user, "password": other.password}
        address = {"host": other.host, "port": str(other.port), "database": other.name}
        with node.connect(autocommit=False) as connection:
            connection.execute(_SQL["foreign_server"].format(server=server, **address, **login))
            for kind in store.kinds:
                for shard in store.shards_on(other):
                    for role, partition in store.tables(kind, shard).items():
                        parent = store.tables(kind)[role]
                        connection.execute(_FOREIGN_PARTITION.format(partition, parent, shard, server))


def _create_parents(connection: Connection, store: PlatformStore, kind: Kind) -> None:
    ends = {
        Kind.RELATION: ", etalon_id_from uuid NOT NULL, etalon_id_to uuid NOT NULL",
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
