"""A generated store as tests see it."""

import secrets
from collections import Counter
from contextlib import suppress
from dataclasses import replace

from psycopg import OperationalError, sql

from archive_pipeline.demo.reads import fingerprint
from archive_pipeline.demo.server import EmbeddedDatabase
from archive_pipeline.kinds import Kind
from archive_pipeline_tests.support import properties
from archive_pipeline_tests.support.commands import popen_cli, run_cli
from archive_pipeline_tests.support.rows import columns_of, key, read_parquet, read_rows
from archive_pipeline_tests.support.writes import Etalon, Transaction


def query(database, statement, parameters=None):
    """Run SQL in any `EmbeddedDatabase`, and return its rows if it has any."""
    with database.connect() as connection:
        cursor = connection.execute(statement, parameters)
        return cursor.fetchall() if cursor.description is not None else []


def _accept_address(database, way):
    """Leaves what `adopt --yes` would for a second address, but no row in the journal, and no step."""
    markers = "SELECT attrelid::regclass::text FROM pg_attribute WHERE attname = 'own_addresses'"
    # A test may have stopped the server.
    with suppress(OperationalError):
        for (marker,) in query(database, markers):
            statement = (
                f"UPDATE {marker} SET own_addresses = own_addresses || %s::text WHERE placement IS NOT NULL"
            )
            query(database, statement, [f"{way.host}:{way.port}/{way.name}"])


def _together(rows_by_kind):
    return sorted((row for rows in rows_by_kind.values() for row in rows), key=key)


def _committed(write):
    def method(self, *arguments, **options):
        with Transaction(self.platform) as transaction:
            return write(transaction, *arguments, **options)

    method.__doc__ = write.__doc__
    return method


class Store:
    def __init__(self, platform, recipe, directory, factory):
        self.platform = platform
        self.recipe = recipe
        self.nodes = list(platform.nodes)
        self.shards = platform.shards
        self.kinds = platform.kinds
        self.directory = directory
        self.properties = directory / "backend.properties"
        self.archive_nodes = []
        """Where `archived_rows` looks: every database that `configure` has named as an archive node."""
        self.cold = None
        """The tier from cold.py that `configure` names, once a test has set one."""
        self._factory = factory
        self._values = {}
        self._spare_databases = []
        self._last_way_to = {}

    def connect(self, node=0, **options):
        """A superuser's connection, in autocommit unless told otherwise, closed when the test ends."""
        connection = self.nodes[node].connect(**options)
        self._factory.cleanup.callback(connection.close)
        return connection

    def query(self, statement, parameters=None, *, node=0):
        return query(self.nodes[node], statement, parameters)

    def value(self, statement, parameters=None, *, node=0):
        ((value,),) = self.query(statement, parameters, node=node)
        return value

    def query_nodes(self, statement, parameters=None, *, kind=Kind.RECORD):
        """Run on every node, with {etalons}, {origins} and {vistory} as the parent tables: for DDL."""
        composed = sql.SQL(statement).format(**self.platform.tables(Kind(kind)))
        return [row for node in self.nodes for row in query(node, composed, parameters)]

    def query_shards(self, statement, parameters=None, *, kind=Kind.RECORD, shard=None):
        """Run for each shard, or one, on its node, with {etalons}, {origins}, {vistory} as its partitions."""
        rows = []
        for number in range(self.shards) if shard is None else [shard]:
            composed = sql.SQL(statement).format(**self.platform.tables(Kind(kind), number))
            rows += query(self.platform.node_of(number), composed, parameters)
        return rows

    def etalons(self, kind=Kind.RECORD, *, shard=None):
        statement = """SELECT id, shard, name,
                              ARRAY(SELECT id FROM {origins} WHERE etalon_id = etalon.id ORDER BY id)
                       FROM {etalons} AS etalon ORDER BY lsn"""
        rows = self.query_shards(statement, kind=kind, shard=shard)
        return [Etalon(Kind(kind), *fields, tuple(origins)) for *fields, origins in rows]

    def live_rows(self, kind=None):
        """The revisions of one kind or of all, as named tuples (see rows.py), in the order of their keys."""
        return _together(self._live_by_kind(self._kinds(kind)))

    def _live_by_kind(self, kinds):
        rows = {kind: [] for kind in kinds}
        for node in self.nodes:
            with node.connect() as connection:
                for kind in kinds:
                    columns = columns_of(connection, self.platform.tables(kind)["vistory"])
                    for shard in self.platform.shards_on(node):
                        partition = self.platform.tables(kind, shard)["vistory"]
                        rows[kind] += read_rows(connection, partition, columns)
        return rows

    def archived_rows(self, kind=None):
        """The same from both tiers of the archive, with the live columns only. Empty while there is none."""
        return _together(self._archived_by_kind(self._kinds(kind)))

    def _archived_by_kind(self, kinds):
        columns = self._live_columns(kinds)
        unfrozen, frozen = self._unfrozen_by_kind(columns), self._frozen_by_kind(columns)
        return {kind: unfrozen[kind] + frozen[kind] for kind in kinds}

    def frozen_rows(self, kind=None):
        """Those in the listed files, as DuckDB reads them."""
        return _together(self._frozen_by_kind(self._live_columns(self._kinds(kind)))) if self.cold else []

    def _frozen_by_kind(self, columns):
        files = self._files_by_kind(columns) if self.cold else {}
        return {kind: read_parquet(files.get(kind), columns[kind]) for kind in columns}

    def frozen_files(self, kind=None):
        """The paths of the listed files."""
        return [path for paths in self._files_by_kind(self._kinds(kind)).values() for path in paths]

    def _files_by_kind(self, kinds):
        statement = "SELECT name FROM {} WHERE state = 'listed' AND kind = %s ORDER BY shard, first_origin"
        paths = {kind: [] for kind in kinds}
        for node in self.archive_nodes:
            with node.connect() as connection:
                for kind in kinds:
                    if columns_of(connection, table := self.archive_table(kind, "cold_file")):
                        names = connection.execute(sql.SQL(statement).format(table), [kind])
                        paths[kind] += [self.cold.path_of(name) for (name,) in names]
        return paths

    def _live_columns(self, kinds):
        with self.nodes[0].connect() as connection:
            return {kind: columns_of(connection, self.platform.tables(kind)["vistory"]) for kind in kinds}

    def unfrozen_rows(self, kind=None):
        """Those that the archive has in PostgreSQL."""
        return _together(self._unfrozen_by_kind(self._live_columns(self._kinds(kind))))

    def _unfrozen_by_kind(self, columns):
        rows = {kind: [] for kind in columns}
        for node in self.archive_nodes:
            with node.connect() as connection:
                for kind in columns:
                    rows[kind] += read_rows(connection, self.archive_table(kind), columns[kind])
        return rows

    def archive_table(self, kind=Kind.RECORD, name=None):
        setting, default = "data.schema", properties.ARCHIVE_DATA_SCHEMA
        if kind == Kind.CLASSIFIER:
            setting, default = "classifiers.schema", properties.ARCHIVE_CLASSIFIER_SCHEMA
        return sql.Identifier(
            self._values.get(properties.full_key(setting)) or default, name or Kind(kind).vistory
        )

    def live_revisions(self, etalon, origin=0):
        """The numbers of one origin's live revisions."""
        return [
            row.revision for row in self.live_rows(etalon.kind) if row.origin_id == etalon.origins[origin]
        ]

    def archived_revisions(self, etalon, origin=0):
        rows = self.archived_rows(etalon.kind)
        return [row.revision for row in rows if row.origin_id == etalon.origins[origin]]

    def snapshot(self):
        """{kind: live rows}, to give to `assert_conserved` later."""
        return {kind: sorted(rows, key=key) for kind, rows in self._live_by_kind(self.kinds).items()}

    def assert_conserved(self, original, *, allow_both=False):
        """Live plus archive equals the snapshot. After a crash, `allow_both` lets a row be in both places.

        It reads the two one after the other, so call it while nothing is moving.
        """
        kinds = list(map(Kind, original))
        all_live, all_archived = self._live_by_kind(kinds), self._archived_by_kind(kinds)
        for kind, rows in original.items():
            live, archived = Counter(all_live[kind]), Counter(all_archived[kind])
            found, expected = live | archived if allow_both else live + archived, Counter(rows)
            lost, extra = list(expected - found), list(found - expected)
            assert not lost, f"{len(lost)} {kind} revisions are lost or altered, such as {lost[0]}"
            assert not extra, f"{len(extra)} {kind} revisions are new or doubled, such as {extra[0]}"

    def reads(self):
        """A `Fingerprint` of all four reads, on all dates. Compare two with `==`, or `a.changed(b)`."""
        return fingerprint(self.platform)

    def begin(self):
        """A `Transaction` of the platform's, open until its `commit()`, `rollback()` or the test's end."""
        transaction = Transaction(self.platform)
        self._factory.cleanup.callback(transaction.rollback)
        return transaction

    add_etalon = _committed(Transaction.add_etalon)
    append = _committed(Transaction.append)
    approve = _committed(Transaction.approve)
    decline = _committed(Transaction.decline)
    merge = _committed(Transaction.merge)
    delete = _committed(Transaction.delete)
    wipe = _committed(Transaction.wipe)

    def configure(self, archive="live", extra=None, *, live=None, user=None, archive_via=None):
        """Write backend.properties afresh, and return its path.

        `archive` is "live", "other", "sharded" (over two), "truncate", None, a database or a list of them.
        `extra` has more keys, such as {"data.threads": 2}; None as a value removes one. `live` and
        `archive_via` are other ways to the nodes, such as [proxy.database]. `user` is from `create_user`.
        The archive accepts the addresses in `archive_via`. For one that it does not, give it as `archive`.
        """
        archive_nodes = self.archive_databases(archive)
        self.archive_nodes += [
            node for node in dict.fromkeys(archive_nodes) if node not in self.archive_nodes
        ]

        for node, way in zip(archive_nodes, archive_via or archive_nodes, strict=False):
            if self._last_way_to.get(node, way) != way:
                _accept_address(node, way)
            self._last_way_to[node] = way

        def spelled(nodes):
            return properties.node_list(replace(node, **(user or {})) for node in nodes)

        values = {
            "org.unidata.mdm.data.nodes": spelled(live or self.nodes),
            "org.unidata.mdm.data.shards": self.shards,
            "data.nodes": spelled(archive_via or archive_nodes) or None,
            "data.truncate": True if archive == "truncate" else None,
            # Tests archive what they have just written. For the real default, remove the key with `extra`.
            "data.keep.days": 0,
            **(self.cold.settings if self.cold else {}),
        }
        self._values = {properties.full_key(name): value for name, value in (values | (extra or {})).items()}
        properties.write_properties(self.properties, self._values)
        return self.properties

    def archive_databases(self, archive):
        """The databases that `configure` takes this `archive` to mean. They are the same each time."""
        match archive:
            case None | "truncate":
                return []
            case "live":
                return self.nodes
            case "other" | "sharded":
                count = 1 if archive == "other" else 2
                while len(self._spare_databases) < count:
                    self._spare_databases.append(self._factory.database())
                return self._spare_databases[:count]
            case EmbeddedDatabase():
                return [archive]
            case [*databases]:
                return databases
        raise ValueError(f"No such place for an archive: {archive!r}")

    def create_user(self, *grants):
        """{"user": …, "password": …} of a new role. Each grant runs on every live node, with {user} as it."""
        login = {"user": f"user_{secrets.token_hex(4)}", "password": secrets.token_hex(8)}
        role = sql.Identifier(login["user"])
        for node in {node.port: node for node in self.nodes + self.archive_nodes}.values():
            query(node, sql.SQL("CREATE ROLE {} LOGIN PASSWORD {}").format(role, login["password"]))
        for node in self.nodes:
            for grant in grants:
                query(node, sql.SQL(grant).format(user=role))
        return login

    def cli(self, *arguments, **options):
        """`run_cli` in the directory of this store's backend.properties."""
        return run_cli(*arguments, cwd=self.directory, **options)

    def start_cli(self, *arguments, **options):
        """The same in the background, as a `Command` that is killed if the test leaves it running."""
        return self._factory.cleanup.enter_context(popen_cli(*arguments, cwd=self.directory, **options))

    def _kinds(self, kind):
        return self.kinds if kind is None else [Kind(kind)]
