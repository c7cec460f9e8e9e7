"""Makes stores for tests, by cloning template databases."""

import secrets
import shutil
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import replace
from functools import cached_property, partial, wraps
from itertools import permutations

from psycopg import sql

from archive_pipeline.demo.store import CLASSIFIER_SCHEMA, PlatformStore, Recipe, generate
from archive_pipeline.kinds import Kind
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
# Copying a small database's files takes half as long as logging each of its pages, which is the default.
CLONE = sql.SQL("CREATE DATABASE {} TEMPLATE {} STRATEGY file_copy")
DROP = sql.SQL("DROP DATABASE IF EXISTS {} (FORCE)")
_DEFAULT = object()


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
    """Makes each template database of a shared server once, and clones and drops the tests' databases."""

    def __init__(self, server):
        self.server = server
        self.saved_stores = {}
        self._connection = server.connect()
        self._made = {}

    def close(self):
        self._connection.close()

    def clone(self, name, template):
        self._connection.execute(CLONE.format(sql.Identifier(name), sql.Identifier(template)))
        return self.server.database(name)

    def drop(self, name):
        self._connection.execute(DROP.format(sql.Identifier(name)))

    @cached_property
    def empty(self):
        """The name of a template with no tables."""
        database = self.clone(unique_name("template"), "template0")
        # A database's first connection writes the relation cache's file. The clones inherit that file.
        database.connect().close()
        return database.name

    def nodes(self, count, shape, recipe):
        key = (count, *shape.items(), recipe)
        if key not in self._made:
            nodes = tuple(self.clone(unique_name("template"), self.empty) for _ in range(count))
            generate(PlatformStore(nodes, **shape), recipe)
            self._made[key] = nodes
        return self._made[key]


class StoreFactory:
    """`unused_schema` is the default `classifier_schema` of a store whose recipe has no classifications."""

    def __init__(self, templates, tmp_path_factory, cleanup, shards=1, unused_schema=CLASSIFIER_SCHEMA):
        self._templates = templates
        self._defaults = shards, unused_schema
        self._tmp_path_factory = tmp_path_factory
        self.cleanup = cleanup
        self.cloned = []
        """The names of the databases that it has made on the shared server."""

    def __call__(
        self,
        *,
        layout=2020,
        shards=None,
        nodes=1,
        fdw=False,
        classifier_schema=_DEFAULT,
        servers=None,
        **recipe,
    ):
        """A new `Store`. Equal arguments give equal rows.

        `fdw` adds the other nodes' partitions as foreign tables. `servers` puts one node on each of these
        servers, in place of `nodes` on the shared one. Other arguments are fields of `Recipe`.
        Several nodes have 4 shards by default.
        """
        default_shards, unused_schema = self._defaults
        shards = shards or (4 if nodes > 1 or len(servers or ()) > 1 else default_shards)
        recipe = replace(SMALL, **recipe)
        if classifier_schema is _DEFAULT:
            is_used = recipe.etalons and Kind.CLASSIFIER in recipe.kinds
            classifier_schema = CLASSIFIER_SCHEMA if is_used else unused_schema
        shape = {"shards": shards, "layout": layout, "classifier_schema": classifier_schema}
        if servers:
            platform = PlatformStore(tuple(self.database(server) for server in servers), **shape)
            generate(platform, recipe)
        else:
            templates = self._templates.nodes(nodes, shape, recipe)
            platform = PlatformStore(tuple(self.database(template=node.name) for node in templates), **shape)
        if fdw:
            link_nodes(platform)
        return Store(platform, recipe, self._tmp_path_factory.mktemp("store"), self)

    def database(self, server=None, template=None):
        if server in (None, self._templates.server):
            return self.clone(unique_name("test"), template or self._templates.empty)
        return server.create_database(unique_name("test"), template or "template0")

    def clone(self, name, template):
        """Returns a new database on the shared server, which is dropped when the test ends."""
        database = self._templates.clone(name, template)
        self.cleanup.callback(self._templates.drop, name)
        self.cloned.append(name)
        return database

    def back_up(self, database):
        """Returns a function that brings the database back to its present state, at the same address."""
        return partial(self._replace, database, self.database(template=database.name).name)

    def lose(self, database):
        """Leaves an empty database at the same address."""
        self._replace(database, self._templates.empty)

    def _replace(self, database, template):
        self._templates.drop(database.name)
        self._templates.clone(database.name, template)

    def copy_of(self, build):
        """Returns a copy of the `Store` that `build(make_store)` makes. See `built_once`."""
        saved, key = self._templates.saved_stores, (build, self._defaults)
        if key not in saved:
            with ExitStack() as cleanup:
                factory = StoreFactory(self._templates, self._tmp_path_factory, cleanup, *self._defaults)
                saved[key] = SavedStore(build(factory), factory, self._templates)
        return saved[key].restore(self)


class SavedStore:
    """A backup of a `Store`: of its attributes, its databases and its directory.

    An archive records its addresses and its cold tier's, so a copy gets the original's names and path.
    That is why only one copy can exist at a time.
    """

    def __init__(self, store, factory, templates):
        self._store, self._factory = store, factory
        self._backups = {name: templates.clone(unique_name("template"), name) for name in factory.cloned}
        self._files = store.directory.rename(store.directory.with_name(unique_name("saved")))

    def restore(self, factory):
        for name, backup in self._backups.items():
            factory.clone(name, backup.name)
        shutil.rmtree(self._store.directory, ignore_errors=True)
        shutil.copytree(self._files, self._store.directory)
        return deepcopy(self._store, memo={id(self._factory): factory})


def built_once(build):
    """Decorates a fixture that archives or freezes a store, so that each test gets a clone of the result.

    The fixture takes only `make_store`, and uses only the shared server. A clone has no statistics, so
    its next pass is a full one.
    """

    @wraps(build)
    def fixture(make_store):
        return make_store.copy_of(build)

    return fixture
