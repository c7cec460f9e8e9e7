"""The archive as a whole: creates and migrates its two schemas, and knows which node holds which shard.

One schema has the records, the relations and the journal, and the other the classifications. On each node a
schema has a marker, which says that the schema is ours and which store it serves. `placement.py` explains
parts, and how they are found after a move.
"""

import threading
from collections.abc import Callable, Collection
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import cached_property, partial
from uuid import UUID, uuid4

from archive_pipeline.advice import Advice
from archive_pipeline.archive.addresses import NodeAddresses
from archive_pipeline.archive.lost_partitions import LostPartition
from archive_pipeline.archive.partition import ArchivePartition, checksum_progress
from archive_pipeline.archive.placement import (
    JOURNAL,
    Location,
    MoveState,
    PartNode,
    PartRecord,
    Placement,
    read_parts,
    record_location,
)
from archive_pipeline.archive.queries import in_schema
from archive_pipeline.archive.table import ArchiveTable, add_partition
from archive_pipeline.errors import NOTHING_CHANGED, Refusal
from archive_pipeline.fault_points import FaultPoint
from archive_pipeline.journal.executions import Journal
from archive_pipeline.kinds import Kind
from archive_pipeline.migrations import (
    FORMAT_VERSION,
    apply_migrations,
    migrate,
    migration_problems,
    refuse_unknown_version,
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
from archive_pipeline.postgres.stop import Stop
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.settings.system import Key, PoolSize, Settings


@dataclass(frozen=True)
class Marker:
    """What one node says about a schema: its `archive_marker`, and its rows of `moved_part`."""

    version: int
    # The store's number of shards, as last accepted. The archive has more if the store once had more.
    shards: int
    store_addresses: list[str]
    node_id: UUID
    placement: Placement | None
    parts: dict[int, PartRecord]
    # None until the parts are placed, and in an archive of an earlier release.
    addresses: NodeAddresses | None


@dataclass(frozen=True)
class Assumptions:
    """What `adopt` is going to record. To plan the rest, it reads the archive as if that were done."""

    # The empty databases that replace lost nodes, by the ids of those.
    stand_ins: dict[UUID, Database] = field(default_factory=dict)
    locations: dict[int, Location] = field(default_factory=dict)


class _NodeMarkers:
    """The markers of all listed nodes, as read at one time, and where they put each part."""

    def __init__(
        self, name: str, markers: dict[Database, Marker | None], has_journal: bool, assumed: Assumptions
    ) -> None:
        self._name, self.markers, self._has_journal, self._assumed = name, markers, has_journal, assumed
        self.marked = {database: marker for database, marker in markers.items() if marker}
        self.by_id = assumed.stand_ins | {
            marker.node_id: database for database, marker in self.marked.items()
        }

    @cached_property
    def placement(self) -> Placement | None:
        placements = [marker.placement for marker in self.marked.values() if marker.placement]
        if any(placement != placements[0] for placement in placements):
            raise Refusal(
                f"The nodes in {Key.ARCHIVE_NODES} belong to different archives ({self._name}).\n"
                f"{NOTHING_CHANGED} List the nodes of one."
            )
        return placements[0] if placements else None

    @cached_property
    def locations(self) -> dict[int, Location]:
        found = self.placement.locations() if self.placement else {}
        if not self._has_journal:
            found.pop(JOURNAL, None)
        for marker in self.marked.values():
            for part, record in marker.parts.items():
                found[part] = max(record.location, found.get(part, record.location))
        return found | self._assumed.locations

    def unlisted(self) -> dict[UUID, dict[int, str]]:
        """Returns {node id: {part: address}} for the nodes that have or get a part, and are not listed."""
        places = [(each.node_id, part, each.address) for part, each in sorted(self.locations.items())]
        for marker in self.marked.values():
            places += [
                (record.receiver_id, part, str(record.receiver_address))
                for part, record in marker.parts.items()
                if record.receiver_id
            ]
        found: dict[UUID, dict[int, str]] = {}
        for node_id, part, address in places:
            if node_id not in self.by_id:
                found.setdefault(node_id, {})[part] = address
        return found

    def refuse_unlisted(self) -> None:
        for parts in self.unlisted().values():
            shards = ", ".join(str(part) for part in parts if part != JOURNAL)
            raise Refusal(
                f"The archive {self._name} has {f'shard {shards}' if shards else 'its journal'} "
                f"on a node that was at {min(parts.values())} and is not in {Key.ARCHIVE_NODES}.\n"
                f"{NOTHING_CHANGED} Put that node back in the list: after a rebalance, this file may be an "
                "old copy. If it is lost for good, list an empty database in its place, and "
                f"{Advice.ADOPT_RECOVERY}"
            )

    @cached_property
    def holders(self) -> dict[int, Database]:
        """The node of each part, the journal first."""
        self.refuse_unlisted()
        return {part: self.by_id[each.node_id] for part, each in sorted(self.locations.items())}


class ArchiveSchema:
    """One of the archive's schemas, on all its nodes. It keeps their markers until `refresh`."""

    def __init__(
        self, name: str, pool: PoolSize, settings: Settings, stop: Stop, reread: Callable[[], Settings | None]
    ) -> None:
        self.name = name
        # The session sets this. While it returns a reason, such as an unaccepted address, no write begins.
        self.write_obstacle: Callable[[], str | None] = lambda: None
        self._connect = partial(Database, size=pool, stop=stop, write_obstacle=lambda: self.write_obstacle())
        self.databases = [self._connect(node) for node in settings.archive_nodes or settings.live_nodes[:1]]
        # The session sets this. It finishes a part's handover, or returns why that has to wait.
        self.settle: Callable[[int], str | None] = lambda _: None
        self._settings, self._reread = settings, reread
        self._store_addresses = sorted(node.address for node in settings.live_nodes)
        self._refresh_lock = threading.RLock()
        self._known: _NodeMarkers | None = None
        self.assumed = Assumptions()

    @property
    def can_move(self) -> bool:
        """Whether there are archive nodes. Without them the schema has only the journal, on live node 0."""
        return bool(self._settings.archive_nodes)

    @property
    def marked(self) -> dict[Database, Marker]:
        """The nodes that have the schema, with their markers."""
        return self._nodes.marked

    @property
    def is_placed(self) -> bool:
        """Whether the parts have been given their first nodes."""
        return self._nodes.placement is not None

    @property
    def locations(self) -> dict[int, Location]:
        """Where each part is. It is empty until the parts are placed."""
        return self._nodes.locations

    @property
    def placement(self) -> Placement | None:
        return self._nodes.placement

    @property
    def unlisted_nodes(self) -> dict[UUID, str]:
        """The last address of each node that has or gets a part, and is not among the listed ones."""
        return {node_id: min(parts.values()) for node_id, parts in self._nodes.unlisted().items()}

    @property
    def placed_on(self) -> list[Database]:
        """The nodes that hold a part, the journal's first. Until the parts are placed, all listed nodes."""
        if not (self.can_move and self.is_placed):
            return list(self.databases)
        return list(dict.fromkeys(self._nodes.holders.values()))

    @property
    def home(self) -> Database:
        """The node of the journal."""
        return self.database(JOURNAL)

    @property
    def shards(self) -> int:
        """The largest number of shards that the store has had. It may have fewer now."""
        return max(self.locations) + 1 if self.is_placed else self._settings.shards

    def database(self, part: int) -> Database:
        """Returns the node that has the part, or else the node on which it would be put."""
        if not (self.can_move and self.is_placed):
            return self.databases[(part + 1) % len(self.databases)]
        if holder := self._nodes.holders.get(part):
            return holder
        nodes = self.placed_on
        return nodes[(part + 1) % len(nodes)]

    @property
    def shards_by_node(self) -> dict[Database, list[int]]:
        found: dict[Database, list[int]] = {}
        for shard in range(self.shards):
            found.setdefault(self.database(shard), []).append(shard)
        return found

    def node_with(self, node_id: UUID) -> Database:
        """Returns the node with this id, which has a part or is getting one. Refuses if it is not listed."""
        self._nodes.refuse_unlisted()
        return self._nodes.by_id[node_id]

    def uses(self, database: Database) -> bool:
        """Returns whether the node holds a part, or a copy of one."""
        if (marker := self.marked.get(database)) is None:
            return False
        holds = not self.is_placed or marker.node_id in {each.node_id for each in self.locations.values()}
        return holds or any(record.state for record in marker.parts.values())

    def finish_handovers(self) -> str | None:
        """Finishes every handover, or returns why one has to wait.

        Call it before changing the tables, since a ready copy may take a shard's place at any moment.
        """
        self.refresh()
        records = [each for marker in self.marked.values() for each in marker.parts.items() if self.can_move]
        reasons = [self.settle(part) for part, record in records if record.state is MoveState.LEAVING]
        return next(filter(None, reasons), None)

    def refresh(self) -> None:
        """Reads the markers again, and connects to any new node that has received a part meanwhile."""
        with self._refresh_lock:
            found = self._read_markers()
            # Another operation may have created the archive while we went from one node to the next.
            if found.marked and len(found.marked) < len(found.markers):
                found = self._read_markers()
            if self._known and self._known.placement and self.add_nodes({*map(str, found.unlisted())}):
                found = self._read_markers()
            self._known = found

    def assume(self, assumed: Assumptions) -> None:
        """Reads the markers again, and from now on takes `assumed` for recorded."""
        self.assumed = assumed
        self.refresh()

    def is_assumed(self, part: int) -> bool:
        return part in self.assumed.locations

    def add_nodes(self, wanted: Collection[str]) -> bool:
        """Rereads backend.properties, and adds its new nodes with these ids. Returns whether it did."""
        with self._refresh_lock:
            before = self.databases
            settings = self._reread() if wanted and self.can_move else None
            for node in settings.archive_nodes if settings else ():
                if node.address not in {each.node.address for each in self.databases}:
                    with ExitStack() as unless_wanted:
                        database = unless_wanted.enter_context(closing(self._connect(node)))
                        database.needs_primary = True
                        if (marker := self._read_marker(database)) and str(marker.node_id) in wanted:
                            self.databases = [*self.databases, database]
                            unless_wanted.pop_all()
            return self.databases is not before

    def twin_problems(self) -> list[str]:
        """Lists the pairs of listed nodes that are copies of each other."""
        nodes = dict[UUID, Database]()
        return [
            f"{twin.node} and {database.node} are copies of one node of the archive {self.name}. "
            f"List only one of them in {Key.ARCHIVE_NODES}."
            for database, marker in self.marked.items()
            if (twin := nodes.setdefault(marker.node_id, database)) is not database
        ]

    def other_shard_counts(self) -> set[int]:
        """Returns the numbers of shards that the archive has recorded, other than the store's present one."""
        counts = {marker.shards for marker in self.marked.values()}
        # If more shards were adopted while no archive was configured, their partitions are still missing.
        counts |= {min(self.shards, self._settings.shards)} if self.can_move else set()
        return counts - {self._settings.shards}

    def ownership_problems(self) -> list[str]:
        """Lists the signs that the schema serves another store, such as the one that ours is a copy of."""
        problems = self.twin_problems()
        if counts := self.other_shard_counts():
            return problems + [
                f"The archive {self.name} is of a store that has {count} shards, but {Key.SHARDS} is "
                f"{self._settings.shards}. If this is another store, give it an archive of its own. "
                + Advice.ADOPT_RESHARDED
                for count in counts
            ]
        for marker in self.marked.values():
            if marker.store_addresses != self._store_addresses:
                problems.append(
                    f"The archive {self.name} belongs to the store at {', '.join(marker.store_addresses)}, "
                    f"but {Key.NODES} names {', '.join(self._store_addresses)}. If this is a copy, give it "
                    f"an archive of its own. {Advice.ADOPT_MOVED}"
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
        """Lists the ways in which migrating the tables, or writing to them, could halt a subscriber."""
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
        """Migrates node by node. After a crash between two, each is read at its own version."""
        for database in self._outdated():
            with database.writing() as transaction:
                try:
                    lock_definitions(transaction)
                    # Another command may have migrated the node while we waited for the lock.
                    if (marker := read_marker(transaction, self.name)) and marker.version < FORMAT_VERSION:
                        fail_on_any(_published_migration_problems(transaction, self.name))
                        migrate(transaction, self.name, marker.version)
                except Locked as error:
                    raise Locked(
                        f"{error}. Migrating {self.name} requires a brief exclusive lock on its tables, and "
                        "another transaction, such as a pg_dump, is using them. Run again when it has "
                        "ended."
                    ) from None
                transaction.commit()
            self.refresh()

    def create(self, first_id: UUID | None = None) -> None:
        """Marks the nodes, then places the shards. After a crash between the two, the next call goes on.

        The first node of a new schema gets `first_id`, if that is given.
        """
        for database in self._unmarked():
            node_id = None if self.marked else first_id
            with database.writing() as transaction:
                create_marker(transaction, self.name, self._settings.shards, self._store_addresses, node_id)
                transaction.commit()
            self.refresh()
        if self._settings.archive_nodes:
            self._place()

    def create_on(self, transaction: Transaction, node_id: UUID | None = None) -> None:
        """Creates the schema on the transaction's node, with the others' placement, unless it is there.

        With a `node_id`, the node replaces the lost one that had this id.
        """
        assert self._nodes.placement
        create_marker(transaction, self.name, self._settings.shards, self._store_addresses, node_id)
        _record_placement(transaction, self.name, self._nodes.placement)

    def add_shards(self, kinds: Collection[Kind], count: int) -> None:
        """Places further shards, until there are `count`. After a crash, the next call goes on.

        Every node that holds a part is told, so that none of them can be left out of the list unnoticed.
        """
        if not (self.can_move and (placement := self._nodes.placement)):
            return
        self.refresh()
        added = {}
        for shard in range(len(placement.node_of_shard), count):
            holder = self.database(shard)
            new = Location(1, self.marked[holder].node_id, holder.node.address)
            added[shard] = self.locations.get(shard, new)
        for database in self.placed_on:
            for shard, location in added.items():
                with database.writing(receives_rows=True) as transaction:
                    lock_definitions(transaction)
                    is_new = record_location(transaction, self.name, shard, location)
                    if is_new and location.node_id == self.marked[database].node_id:
                        for kind in kinds:
                            add_partition(transaction, self.name, kind, shard)
                    transaction.commit()
        self.refresh()
        FaultPoint.MARKERS_UPDATED.reach("shards")

    def record_store(self) -> None:
        """Records that the store is where the settings now say, and has that many shards."""
        store = self._store_addresses, self._settings.shards
        for database, marker in self.marked.items():
            if (marker.store_addresses, marker.shards) != store:
                with database.writing(receives_rows=True) as transaction:
                    transaction.execute(in_schema(self.name, "store"), *store)
                    transaction.commit()
        self.refresh()
        FaultPoint.MARKERS_UPDATED.reach("store")

    def _place(self) -> None:
        markers = self.marked
        placement = self._nodes.placement or Placement(
            [marker.node_id for marker in markers.values()],
            [database.node.address for database in markers],
            [(shard + 1) % len(markers) for shard in range(self._settings.shards)],
        )
        for database, marker in markers.items():
            if marker.placement is None and marker.node_id in placement.nodes:
                with database.writing() as transaction:
                    _record_placement(transaction, self.name, placement)
                    transaction.commit()
                self.refresh()

    def _outdated(self) -> dict[Database, int]:
        return {database: m.version for database, m in self.marked.items() if m.version < FORMAT_VERSION}

    def _unmarked(self) -> list[Database]:
        """Returns the nodes on which to create the schema. A node added later waits for `rebalance`."""
        if self.is_placed:
            return []
        return [database for database, marker in self._nodes.markers.items() if marker is None]

    @property
    def _nodes(self) -> _NodeMarkers:
        if self._known is None:
            self.refresh()
        assert self._known
        return self._known

    def _read_markers(self) -> _NodeMarkers:
        markers = {database: self._read_marker(database) for database in self.databases}
        return _NodeMarkers(self.name, markers, self.name == self._settings.data_schema, self.assumed)

    def _read_marker(self, database: Database) -> Marker | None:
        # The markers say where the journal is, and a stop has to be journalled too.
        with database.reading(stoppable=False) as transaction:
            return read_marker(transaction, self.name)


class Archive:
    """The two schemas and the journal. With no archive nodes there is only the journal, on live node 0."""

    def __init__(self, settings: Settings, stop: Stop, reread: Callable[[], Settings | None]) -> None:
        self.data = ArchiveSchema(settings.data_schema, settings.data_pool, settings, stop, reread)
        self.classifiers = ArchiveSchema(
            settings.classifiers_schema, settings.classifiers_pool, settings, stop, reread
        )
        self.schemas = (self.data, self.classifiers)
        self.journal = Journal(PartNode(self.data, JOURNAL), self.data.name)

    @property
    def distinct_schemas(self) -> list[ArchiveSchema]:
        """Each schema once: records and classifications may share one."""
        return [self.data] if self.data.name == self.classifiers.name else list(self.schemas)

    @property
    def shards(self) -> int:
        """The number of shards in the archive. It exceeds the store's after a resharding into fewer."""
        return max(schema.shards for schema in self.schemas)

    def kinds_in(self, schema: ArchiveSchema) -> list[Kind]:
        return [kind for kind in Kind if self.schema(kind).name == schema.name]

    def refresh(self) -> None:
        for schema in self.schemas:
            schema.refresh()

    def schema(self, kind: Kind) -> ArchiveSchema:
        return self.classifiers if kind is Kind.CLASSIFIER else self.data

    def partition(self, kind: Kind, number: int) -> ArchivePartition:
        """Returns the partition, whether or not it exists. Its columns are not looked up."""
        schema = self.schema(kind)
        return ArchivePartition(kind, number, schema.name, PartNode(schema, number))

    def tables(self, kind: Kind) -> list[ArchiveTable]:
        """Returns the kind's table on each node that holds a shard."""
        schema = self.schema(kind)
        return [ArchiveTable(kind, schema, *placed) for placed in schema.shards_by_node.items()]

    def table_of(self, partition: ArchivePartition) -> ArchiveTable:
        """Returns the table on the node that holds the partition's shard."""
        [table] = [each for each in self.tables(partition.kind) if partition.number in each.shards]
        return table

    def partitions(self, kind: Kind) -> dict[ArchivePartition, bool]:
        """Returns, for each partition, whether it exists. One that has just moved is looked for again."""
        schema = self.schema(kind)
        while True:
            locations, found = schema.locations, dict[ArchivePartition, bool]()
            for table in self.tables(kind):
                found |= table.partitions()
            if sum(found.values()) < schema.shards:
                schema.refresh()
            if schema.locations == locations:
                return found

    def lost_partitions(self, kind: Kind) -> list[LostPartition]:
        """Returns the partitions that were renamed, detached, dropped or emptied. A move is no loss."""
        schema = self.schema(kind)
        while True:
            locations = schema.locations
            if lost := [each for table in self.tables(kind) for each in table.lost_partitions()]:
                schema.refresh()
            if schema.locations == locations:
                return lost

    def unfinished_partitions(self, kinds: Collection[Kind]) -> list[ArchivePartition]:
        """Returns the partitions whose rows of format version 1 do not all have their checksums yet."""
        found = set()
        for schema in self.schemas:
            for database in schema.marked:
                with database.reading() as transaction:
                    for kind, number in checksum_progress(transaction, schema.name) or ():
                        partition = self.partition(kind, number)
                        if kind in kinds and table_exists(transaction, partition.vistory):
                            found.add(partition)
        return sorted(found, key=lambda partition: (partition.kind, partition.number))

    def close(self) -> None:
        for database in (*self.data.databases, *self.classifiers.databases):
            database.close()


def read_marker(transaction: Transaction, schema: str) -> Marker | None:
    """Returns None if the schema is absent or empty. Refuses one that is not ours, or of a later format."""
    has_table = table_exists(transaction, Table(schema, "archive_marker"))
    row = transaction.value(in_schema(schema, "read")) if has_table else None
    if not row or "format_version" not in row:
        if not (tables := tables_in(transaction, schema)):
            return None
        if not has_table and "archive_marker" in tables:
            # Another operation has created the schema between our two statements.
            return read_marker(transaction, schema)
        raise Refusal(
            f"The schema {schema} on {transaction.node} has tables that are not ours, such as {min(tables)}. "
            "The platform's own job uses the same name.\n"
            f"{NOTHING_CHANGED} Choose other schemas with {Key.DATA_SCHEMA} and {Key.CLASSIFIERS_SCHEMA}."
        )
    refuse_unknown_version(transaction, schema, version := row["format_version"])
    placement = accepted = None
    if nodes := row["placed_nodes"]:
        placement = Placement(list(map(UUID, nodes)), row["placed_addresses"], row["placement"])
    if (own := row.get("own_addresses")) is not None:
        accepted = NodeAddresses(frozenset(own), frozenset(row["adopted_addresses"]))
    parts = read_parts(transaction, schema) if version > 1 else {}
    node_id = UUID(row["node_id"])
    return Marker(version, row["shards"], row["store_addresses"], node_id, placement, parts, accepted)


def create_marker(
    transaction: Transaction,
    schema: str,
    shards: int,
    store_addresses: list[str],
    node_id: UUID | None = None,
) -> None:
    lock_definitions(transaction)
    if read_marker(transaction, schema) is None:
        fail_on_any(new_table_problems(transaction, schema))
        create_schema(transaction, schema)
        apply_migrations(transaction, schema, "schema")
        transaction.execute(
            in_schema(schema, "create"), FORMAT_VERSION, shards, store_addresses, node_id or uuid4()
        )


def _published_migration_problems(transaction: Transaction, schema: str) -> list[str]:
    of_old = publications_of(transaction, _tables(transaction, schema))
    return [
        f"The archive {schema} on {transaction.node} must be migrated to format version {FORMAT_VERSION}, "
        f"and the subscribers of the publication {publication.name} would halt at its new tables and "
        f"columns. Exclude that schema from the publication until it is migrated (see {MANUAL})."
        for publication in dict.fromkeys(of_old + publications_of_new_tables(transaction, schema))
    ]


def _tables(transaction: Transaction, schema: str) -> list[Table]:
    return [Table(schema, name) for name in sorted(tables_in(transaction, schema))]


def _record_placement(transaction: Transaction, schema: str, placement: Placement) -> None:
    """Places the transaction's node, if it is not placed yet, and accepts the address that leads to it."""
    query, address = in_schema(schema, "place"), transaction.node.address
    transaction.execute(query, placement.nodes, placement.addresses, placement.node_of_shard, address)
