"""The archive's two schemas: whose they are, and which node holds which shard."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from uuid import UUID

from psycopg import sql

from archive_pipeline.archive.partition import ArchivePartition, unfinished
from archive_pipeline.archive.table import ArchiveTable
from archive_pipeline.errors import NOTHING_CHANGED, Refusal
from archive_pipeline.journal.executions import Journal
from archive_pipeline.kinds import Kind
from archive_pipeline.migrations import (
    FORMAT_VERSION,
    apply_migrations,
    migrate,
    migration_problems,
    tables_in,
)
from archive_pipeline.postgres.catalog import Table, create_schema, creation_problems, table_exists
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.errors import Locked
from archive_pipeline.postgres.locks import lock_definitions
from archive_pipeline.postgres.publications import (
    MANUAL,
    fail_on_any,
    new_table_problems,
    own_table_problems,
    publications_of,
    publications_of_new_tables,
)
from archive_pipeline.postgres.server import read_only_problems
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.stop import Stop
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.settings.system import Key, PoolSize, Settings

_SQL = statements_beside(__file__)


@dataclass(frozen=True)
class Placement:
    nodes: list[UUID]
    addresses: list[str]
    node_of_shard: list[int]


@dataclass(frozen=True)
class Marker:
    version: int
    shards: int
    store_addresses: list[str]
    node_id: UUID
    placement: Placement | None


class ArchiveSchema:
    def __init__(self, name: str, databases: Sequence[Database], settings: Settings) -> None:
        self.name = name
        self.databases = databases
        self._settings = settings
        self._store_addresses = sorted(node.address for node in settings.live_nodes)

    @cached_property
    def markers(self) -> list[Marker | None]:
        markers = self._read_markers()
        # Another operation may have created the archive between our looks at two nodes.
        return self._read_markers() if None in markers and any(markers) else markers

    @property
    def marked(self) -> dict[Database, Marker]:
        return {database: m for database, m in zip(self.databases, self.markers, strict=True) if m}

    @cached_property
    def placed_on(self) -> list[Database]:
        """The nodes at the time of placing, in that order; before it, those listed now."""
        placement = self._placement
        if placement is None:
            return list(self.databases)
        known = {marker.node_id: database for database, marker in self.marked.items()}
        for position, (node_id, address) in enumerate(zip(placement.nodes, placement.addresses, strict=True)):
            if node_id not in known:
                shards = ", ".join(str(n) for n, at in enumerate(placement.node_of_shard) if at == position)
                raise Refusal(
                    f"The archive {self.name} has {f'shard {shards}' if shards else 'a part'} "
                    f"on a node that was at {address} and is not in {Key.ARCHIVE_NODES}.\n"
                    f"{NOTHING_CHANGED} Put that node back in the list."
                )
        return [known[node_id] for node_id in placement.nodes]

    @property
    def home(self) -> Database:
        """The node of the journal."""
        return self.placed_on[0] if self._settings.archive_nodes else self.databases[0]

    def database(self, shard: int) -> Database:
        placement = self._placement
        position = placement.node_of_shard[shard] if placement else (shard + 1) % len(self.databases)
        return self.placed_on[position]

    @property
    def shards_by_node(self) -> dict[Database, list[int]]:
        found: dict[Database, list[int]] = {}
        for shard in range(self._settings.shards):
            found.setdefault(self.database(shard), []).append(shard)
        return found

    def ownership_problems(self) -> list[str]:
        """Whether the schema serves this store. A copy of a store must not reach the original's history."""
        problems, nodes = [], dict[UUID, Database]()
        for database, marker in self.marked.items():
            if (twin := nodes.setdefault(marker.node_id, database)) is not database:
                problems.append(
                    f"{twin.node} and {database.node} are copies of one node of the archive {self.name}. "
                    f"List only one of them in {Key.ARCHIVE_NODES}."
                )
            if marker.shards != self._settings.shards:
                problems.append(
                    f"The archive {self.name} has {marker.shards} shards, but {Key.SHARDS} is "
                    f"{self._settings.shards}. Use this store's own archive, or a new one."
                )
            elif marker.store_addresses != self._store_addresses:
                problems.append(
                    f"The archive {self.name} belongs to the store at {', '.join(marker.store_addresses)}, "
                    f"but {Key.NODES} names {', '.join(self._store_addresses)}. If this is a copy, give it "
                    "an archive of its own. If the store has moved, run `archive-pipeline adopt`."
                )
        return problems

    def creation_problems(self) -> list[str]:
        problems = []
        for database in self._unmarked():
            with database.reading() as transaction:
                problems += creation_problems(transaction, self.name)
                problems += new_table_problems(transaction, self.name)
        return problems

    def publication_problems(self) -> list[str]:
        """Whether migrating the tables that exist, or writing to them, could halt a subscriber."""
        problems = []
        for database, marker in self.marked.items():
            with database.reading() as transaction:
                if marker.version < FORMAT_VERSION:
                    problems += _published_migration_problems(transaction, self.name)
                else:
                    problems += own_table_problems(transaction, _tables(transaction, self.name))
        return problems

    def migration_problems(self) -> list[str]:
        problems = []
        for database, version in self._outdated().items():
            problems += read_only_problems(database)
            with database.reading() as transaction:
                problems += migration_problems(transaction, self.name, version)
                problems += creation_problems(transaction, self.name)
        return problems

    def migrate(self) -> None:
        """Node by node. After a crash between two, each is read at its own version until the next call."""
        for database in self._outdated():
            with database.writing() as transaction:
                try:
                    bring_up_to_date(transaction, self.name)
                except Locked as error:
                    raise Locked(
                        f"{error}. Migrating {self.name} requires a brief exclusive lock on its tables, and "
                        "another transaction, such as a pg_dump, is using them. Run again when it has "
                        "ended."
                    ) from None
                transaction.commit()
            self._forget()

    def create(self) -> None:
        """Marks the nodes, then places the shards. After a crash between the two, the next call goes on."""
        for database in self._unmarked():
            with database.writing() as transaction:
                create_marker(transaction, self.name, self._settings.shards, self._store_addresses)
                transaction.commit()
            self._forget()
        if self._settings.archive_nodes:
            self._place()

    def readdress(self) -> None:
        """Records that the store is where the settings now say."""
        for database, marker in self.marked.items():
            if marker.store_addresses != self._store_addresses:
                with database.writing(receives_rows=True) as transaction:
                    query = _SQL["addresses"].format(schema=sql.Identifier(self.name))
                    transaction.execute(query, self._store_addresses)
                    transaction.commit()

    def _place(self) -> None:
        markers = self.marked
        placement = self._placement or Placement(
            [marker.node_id for marker in markers.values()],
            [database.node.address for database in markers],
            [(shard + 1) % len(markers) for shard in range(self._settings.shards)],
        )
        for database in self.placed_on:
            if markers[database].placement is None:
                with database.writing() as transaction:
                    record_placement(transaction, self.name, placement)
                    transaction.commit()
                self._forget()

    @cached_property
    def _placement(self) -> Placement | None:
        placements = [marker.placement for marker in self.markers if marker and marker.placement]
        if any(placement != placements[0] for placement in placements):
            raise Refusal(
                f"The nodes in {Key.ARCHIVE_NODES} belong to different archives ({self.name}).\n"
                f"{NOTHING_CHANGED} List the nodes of one."
            )
        return placements[0] if placements else None

    def _outdated(self) -> dict[Database, int]:
        return {database: m.version for database, m in self.marked.items() if m.version < FORMAT_VERSION}

    def _unmarked(self) -> list[Database]:
        """A node added after the placing holds nothing, and is left as it is."""
        if self._placement:
            return []
        return [database for database, m in zip(self.databases, self.markers, strict=True) if m is None]

    def _read_markers(self) -> list[Marker | None]:
        markers = []
        for database in self.databases:
            # They say where the journal is, and a stop has to be journalled too.
            with database.reading(stoppable=False) as transaction:
                markers.append(read_marker(transaction, self.name))
        return markers

    def _forget(self) -> None:
        for cached in ("markers", "placed_on", "_placement"):
            self.__dict__.pop(cached, None)


class Archive:
    """With no archive nodes it is just the journal, on live node 0."""

    def __init__(self, settings: Settings, stop: Stop) -> None:
        def schema(name: str, pool: PoolSize) -> ArchiveSchema:
            nodes = settings.archive_nodes or settings.live_nodes[:1]
            return ArchiveSchema(name, [Database(node, pool, stop) for node in nodes], settings)

        self.data = schema(settings.data_schema, settings.data_pool)
        self.classifiers = schema(settings.classifiers_schema, settings.classifiers_pool)
        self.schemas = (self.data, self.classifiers)

    @cached_property
    def journal(self) -> Journal:
        return Journal(self.data.home, self.data.name)

    def schema(self, kind: Kind) -> ArchiveSchema:
        return self.classifiers if kind is Kind.CLASSIFIER else self.data

    def partition(self, kind: Kind, number: int) -> ArchivePartition:
        """Where it is or would be. Its columns are not looked up."""
        schema = self.schema(kind)
        return ArchivePartition(kind, number, schema.name, schema.database(number))

    def tables(self, kind: Kind) -> list[ArchiveTable]:
        schema = self.schema(kind)
        return [ArchiveTable(kind, schema.name, *placed) for placed in schema.shards_by_node.items()]

    def unfinished_partitions(self, kinds: Collection[Kind]) -> list[ArchivePartition]:
        """Those whose rows of format version 1 do not all have their checksums yet."""
        found = set()
        for schema in self.schemas:
            for database in schema.marked:
                with database.reading() as transaction:
                    for kind, number in unfinished(transaction, schema.name) or ():
                        partition = self.partition(kind, number)
                        if kind in kinds and table_exists(transaction, partition.vistory):
                            found.add(partition)
        return sorted(found, key=lambda partition: (partition.kind, partition.number))

    def close(self) -> None:
        for database in (*self.data.databases, *self.classifiers.databases):
            database.close()


def read_marker(transaction: Transaction, schema: str) -> Marker | None:
    """None while the schema is absent or empty."""
    tables = tables_in(transaction, schema)
    if not tables:
        return None
    name = sql.Identifier(schema)
    version = transaction.value(_SQL["version"].format(schema=name)) if "archive_marker" in tables else None
    if version is None:
        raise Refusal(
            f"The schema {schema} on {transaction.node} has tables that are not ours, such as {min(tables)}. "
            "The platform's own job uses the same name.\n"
            f"{NOTHING_CHANGED} Choose other schemas with {Key.DATA_SCHEMA} and {Key.CLASSIFIERS_SCHEMA}."
        )
    if version > FORMAT_VERSION:
        raise Refusal(
            f"The archive {schema} on {transaction.node} has format version {version}, and this release "
            f"reads up to version {FORMAT_VERSION}.\n{NOTHING_CHANGED} Upgrade archive-pipeline."
        )
    [(shards, addresses, node_id, *placed)] = transaction.rows(_SQL["read"].format(schema=name))
    return Marker(version, shards, addresses, node_id, Placement(*placed) if placed[0] else None)


def create_marker(transaction: Transaction, schema: str, shards: int, store_addresses: list[str]) -> None:
    lock_definitions(transaction)
    if read_marker(transaction, schema) is None:
        fail_on_any(new_table_problems(transaction, schema))
        create_schema(transaction, schema)
        apply_migrations(transaction, schema, "schema")
        query = _SQL["create"].format(schema=sql.Identifier(schema))
        transaction.execute(query, FORMAT_VERSION, shards, store_addresses)


def bring_up_to_date(transaction: Transaction, schema: str) -> None:
    lock_definitions(transaction)
    if (marker := read_marker(transaction, schema)) and marker.version < FORMAT_VERSION:
        fail_on_any(_published_migration_problems(transaction, schema))
        migrate(transaction, schema, marker.version)


def _published_migration_problems(transaction: Transaction, schema: str) -> list[str]:
    of_old = publications_of(transaction, _tables(transaction, schema))
    return [
        f"The archive {schema} on {transaction.node} must be migrated to format version {FORMAT_VERSION}, "
        f"and the subscribers of the publication {publication.name} would halt at its new tables and "
        f"columns. Leave that schema out of the publication until it is migrated (see {MANUAL})."
        for publication in dict.fromkeys(of_old + publications_of_new_tables(transaction, schema))
    ]


def _tables(transaction: Transaction, schema: str) -> list[Table]:
    return [Table(schema, name) for name in sorted(tables_in(transaction, schema))]


def record_placement(transaction: Transaction, schema: str, placement: Placement) -> None:
    query = _SQL["place"].format(schema=sql.Identifier(schema))
    transaction.execute(query, placement.nodes, placement.addresses, placement.node_of_shard)
