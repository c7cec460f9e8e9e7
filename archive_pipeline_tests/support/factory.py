"""Makes stores for tests, by cloning template databases."""

import secrets
from dataclasses import replace
from itertools import permutations

from psycopg import sql

from archive_pipeline.demo.store import CLASSIFIER_SCHEMA, PlatformStore, Recipe, generate
from archive_pipeline_tests.support.store import Store

SMALL = Recipe(
    etalons=24,
    revisions=14,
    payload_bytes=64,
    registries=3,
    multi_period=0.4,
    backdated=0.15,
    merged=0.02,
    authors=("admin", "оператор", "tab\tand\nnew line\r", "back\\slash \\N", "\\.\n'quoted' \"twice\""),
)
FOREIGN_SERVER = sql.SQL("""
    CREATE EXTENSION IF NOT EXISTS postgres_fdw;
    CREATE SERVER {server} FOREIGN DATA WRAPPER postgres_fdw
        OPTIONS (host {host}, port {port}, dbname {name});
    CREATE USER MAPPING FOR PUBLIC SERVER {server} OPTIONS (user {user}, password {password});
""")
FOREIGN_PARTITION = sql.SQL("CREATE FOREIGN TABLE {} PARTITION OF {} FOR VALUES IN ({}) SERVER {}")


def link_nodes(store):
    """Give each node the other nodes' partitions, as postgres_fdw foreign tables."""
    for node, other in permutations(store.nodes, 2):
        server = sql.Identifier(f"node{store.nodes.index(other)}")
        login = {"user": other.user, "password": other.password}
        address = {"host": other.host, "port": str(other.port), "name": other.name}
        with node.connect(autocommit=False) as connection:
            connection.execute(FOREIGN_SERVER.format(server=server, **address, **login))
            for kind in store.kinds:
                for shard in store.shards_on(other):
                    for role, partition in store.tables(kind, shard).items():
                        parent = store.tables(kind)[role]
                        connection.execute(FOREIGN_PARTITION.format(partition, parent, shard, server))


def unique_name(stem):
    return f"{stem}_{secrets.token_hex(4)}"


class Templates:
    """The generated stores of the shared server, each made once."""

    def __init__(self, server):
        self.server = server
        self._made = {}

    def nodes(self, count, shape, recipe):
        key = (count, *shape.items(), recipe)
        if key not in self._made:
            nodes = tuple(self.server.create_database(unique_name("template")) for _ in range(count))
            generate(PlatformStore(nodes, **shape), recipe)
            self._made[key] = nodes
        return self._made[key]


class StoreFactory:
    def __init__(self, templates, tmp_path_factory, cleanup, shards=1):
        self._templates = templates
        self._shards = shards
        self._tmp_path_factory = tmp_path_factory
        self.cleanup = cleanup

    def __call__(
        self,
        *,
        layout=2020,
        shards=None,
        nodes=1,
        fdw=False,
        classifier_schema=CLASSIFIER_SCHEMA,
        servers=None,
        **recipe,
    ):
        """A new `Store`. Equal arguments give equal rows.

        `fdw` adds the other nodes' partitions as foreign tables. `servers` puts one node on each of these
        servers, in place of `nodes` on the shared one. Other arguments are fields of `Recipe`.
        Several nodes have 4 shards by default.
        """
        shards = shards or (4 if nodes > 1 or len(servers or ()) > 1 else self._shards)
        shape = {"shards": shards, "layout": layout, "classifier_schema": classifier_schema}
        recipe = replace(SMALL, **recipe)
        if servers:
            platform = PlatformStore(tuple(self.database(server) for server in servers), **shape)
            generate(platform, recipe)
        else:
            templates = self._templates.nodes(nodes, shape, recipe)
            platform = PlatformStore(tuple(self.database(template=node.name) for node in templates), **shape)
        if fdw:
            link_nodes(platform)
        return Store(platform, recipe, self._tmp_path_factory.mktemp("store"), self)

    def database(self, server=None, template="template0"):
        shared = self._templates.server
        database = (server or shared).create_database(unique_name("test"), template)
        if server in (None, shared):
            self.cleanup.callback(shared.drop_database, database.name)
        return database
