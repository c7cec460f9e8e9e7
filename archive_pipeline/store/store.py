"""The live store: the connections to its nodes, and a catalog of which node has each shard's partitions."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from uuid import UUID

from psycopg import sql

from archive_pipeline.errors import NOTHING_CHANGED, Refusal, refuse_any
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.catalog import Columns, Table, read_columns, table_exists
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.stop import Stop
from archive_pipeline.settings.system import Key, PoolSize, Settings
from archive_pipeline.store.hold_rows import Hold

# The thread limits already bound these connections. A pool that ran dry could deadlock, since a thread needs
# one connection for its slot and another for its work.
_UNBOUNDED_POOL = PoolSize(1, 1024)

DATA_SCHEMA = "org_unidata_mdm_data"
_CLUSTER_INFO = Table(DATA_SCHEMA, "cluster_info")
_RECORD_COLUMNS = {Kind.RELATION: "etalon_id_from", Kind.CLASSIFIER: "etalon_id_record"}
_SQL = statements_beside(__file__)


@dataclass(frozen=True)
class LiveShard:
    """One shard of one kind: its node, its three partitions and their columns.

    Statements name these partitions directly, so none can reach a foreign table.
    """

    kind: Kind
    number: int
    node: int
    etalons: Table
    origins: Table
    vistory: Table
    columns: Columns
    origin_columns: frozenset[str]
    # The etalons' column with the owning record: a relation's source, or the record that is classified.
    record_column: str | None

    def origin_column(self, name: str) -> sql.Composable:
        """Returns SQL for a column of the origin `o`, or NULL in a layout that lacks it."""
        return sql.Identifier("o", name) if name in self.origin_columns else sql.NULL

    def compose(self, statement: sql.SQL, **more: object) -> sql.Composed:
        """Fills in {etalons}, {origins}, {vistory} and {shard}, and whatever else is given.

        {is_enrichment} is whether the origin `o` is an enrichment. A null or absent column means false.
        """
        return statement.format(
            etalons=self.etalons.identifier,
            origins=self.origins.identifier,
            vistory=self.vistory.identifier,
            shard=self.number,
            is_enrichment=sql.SQL("({} IS TRUE)").format(self.origin_column("enrichment")),
            **more,
        )

    def __str__(self) -> str:
        return f"{self.kind} shard {self.number}"


@dataclass(frozen=True)
class Catalog:
    """The shards of each kind that the platform has, in order of their numbers."""

    shards: dict[Kind, tuple[LiveShard, ...]]

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return tuple(self.shards)

    @property
    def kinds_without_record_column(self) -> list[Kind]:
        """The kinds whose etalons belong to records, but have no column that says to which."""
        return [
            kind for kind in _RECORD_COLUMNS if kind in self.shards and not self.shards[kind][0].record_column
        ]

    def numbered(self, kind: Kind, number: int) -> LiveShard | None:
        """Returns the live shard with that number, or None if a resharding has removed it."""
        return self.shards[kind][number] if number < len(self.shards[kind]) else None

    def columns(self, kind: Kind) -> Columns:
        return self.shards[kind][0].columns


class Store:
    """The live nodes. The catalog is read once, on first use."""

    def __init__(self, settings: Settings, stop: Stop) -> None:
        self._settings = settings
        self.databases = [Database(node, _UNBOUNDED_POOL, stop) for node in settings.live_nodes]
        # Returns the holds that the archive has and the live table lacks. The session sets this function.
        self.missing_holds: Callable[[], Mapping[UUID, Hold]] = dict

    @cached_property
    def catalog(self) -> Catalog:
        return _read_catalog(self.databases, self._settings)

    @property
    def home(self) -> Database:
        """Node 0, which keeps the slots and the holds."""
        return self.databases[0]

    @property
    def addresses(self) -> list[str]:
        return sorted(database.node.address for database in self.databases)

    def database(self, shard: LiveShard) -> Database:
        return self.databases[shard.node]

    def by_node(self, shards: Iterable[LiveShard]) -> list[tuple[Database, list[LiveShard]]]:
        """Groups the shards by node and kind, and returns each group with its node's database."""
        ordered = sorted(shards, key=lambda shard: (shard.node, shard.kind, shard.number))
        groups = groupby(ordered, key=lambda shard: (shard.node, shard.kind))
        return [(self.databases[node], list(group)) for (node, _), group in groups]

    def close(self) -> None:
        for database in self.databases:
            database.close()


def _read_catalog(databases: Sequence[Database], settings: Settings) -> Catalog:
    """Finds every shard's node. Refuses a store that does not match the settings."""
    _check_shard_count(databases, settings)
    schemas = {Kind.RECORD: DATA_SCHEMA, Kind.RELATION: DATA_SCHEMA}
    if classifier_schema := _classifier_schema(databases, settings.classifiers_live_schema):
        schemas[Kind.CLASSIFIER] = classifier_schema
    return Catalog({kind: _shards(databases, kind, name, settings.shards) for kind, name in schemas.items()})


def _check_shard_count(databases: Sequence[Database], settings: Settings) -> None:
    counts: set[int] = set()
    for database in databases:
        with database.reading() as transaction:
            if table_exists(transaction, _CLUSTER_INFO):
                query = _SQL["shard_count"].format(_CLUSTER_INFO.identifier)
                counts.update(count for (count,) in transaction.rows(query))
    if not counts:
        _check_partition_count(databases, settings)
    for count in counts - {settings.shards}:
        raise Refusal(
            f"The store has {count} shards ({_CLUSTER_INFO}), but {settings.shards_key} is "
            f"{settings.shards}.\n{NOTHING_CHANGED} Set it to {count} in {settings.path.name}."
        )


def _check_partition_count(databases: Sequence[Database], settings: Settings) -> None:
    """Counts the shards by their partitions, for a platform whose `cluster_info` is on none of the nodes."""
    count = 0
    for database in databases:
        with database.reading() as transaction:
            count = max(count, transaction.value(_SQL["partition_count"], DATA_SCHEMA, Kind.RECORD.vistory))
    if not count:
        raise Refusal(
            f"{databases[0].node} is not a Universe MDM store: it has neither {_CLUSTER_INFO} nor partitions "
            f"of {Kind.RECORD.vistory}.\n{NOTHING_CHANGED} Check the database name in {Key.NODES}."
        )
    if count != settings.shards:
        doubt = "If the list has every live node, set" if count < settings.shards else "Set"
        raise Refusal(
            f"The store has {count} shards (by the partitions of {Kind.RECORD.vistory}), but "
            f"{settings.shards_key} is {settings.shards}.\n"
            f"{NOTHING_CHANGED} {doubt} it to {count} in {settings.path.name}."
        )


def _classifier_schema(databases: Sequence[Database], chosen: str | None) -> str | None:
    """Returns the schema of classifications, or None if the platform has no classifier module."""
    kind = Kind.CLASSIFIER
    found: set[str] = set()
    for database in databases:
        with database.reading() as transaction:
            rows = transaction.rows(_SQL["schemas_with"], [kind.etalons, kind.origins, kind.vistory])
        found.update(name for (name,) in rows)
    listed = ", ".join(sorted(found)) or "none"
    if chosen is not None and chosen not in found:
        raise Refusal(
            f"{Key.CLASSIFIERS_LIVE_SCHEMA} is {chosen}, which has no classifier tables.\n"
            f"{NOTHING_CHANGED} Schemas that have them: {listed}."
        )
    if chosen is None and len(found) > 1:
        raise Refusal(
            f"Several schemas have classifier tables: {listed}.\n"
            f"{NOTHING_CHANGED} Choose one with {Key.CLASSIFIERS_LIVE_SCHEMA}."
        )
    return chosen or next(iter(found), None)


def _shards(databases: Sequence[Database], kind: Kind, schema: str, count: int) -> tuple[LiveShard, ...]:
    """Returns a kind's shards. Refuses unless each is on exactly one node, and all have the same columns."""
    copies: dict[int, list[LiveShard]] = {number: [] for number in range(count)}
    parents = [kind.etalons, kind.origins, kind.vistory]
    for node, database in enumerate(databases):
        with database.reading() as transaction:
            columns = read_columns(transaction, Table(schema, kind.vistory))
            of_origins = frozenset(c.name for c in read_columns(transaction, Table(schema, kind.origins)))
            of_etalons = read_columns(transaction, Table(schema, kind.etalons))
            record_column = next((c.name for c in of_etalons if c.name == _RECORD_COLUMNS.get(kind)), None)
            rows = transaction.rows(_SQL["local_partitions"], schema, parents)
        partitions = {(parent, number): Table(*table) for parent, number, *table in rows}
        for number, shards in copies.items():
            if all((parent, number) in partitions for parent in parents):
                etalons, origins, vistory = (partitions[parent, number] for parent in parents)
                tables = etalons, origins, vistory
                shards.append(LiveShard(kind, number, node, *tables, columns, of_origins, record_column))
    refuse_any(_placement_problems(databases, kind, copies))
    found = tuple(shard for (shard,) in copies.values())
    for shard in found:
        if differing := set(shard.columns) ^ set(found[0].columns):
            raise Refusal(
                f"{kind.vistory} differs between {databases[found[0].node].node} and "
                f"{databases[shard.node].node}, in {', '.join(sorted({c.name for c in differing}))}.\n"
                f"{NOTHING_CHANGED} Run again when the platform's upgrade has reached every node."
            )
    return found


def _placement_problems(
    databases: Sequence[Database], kind: Kind, copies: dict[int, list[LiveShard]]
) -> list[str]:
    problems = []
    if missing := [str(number) for number, shards in copies.items() if not shards]:
        problems.append(
            f"No node has {kind} shard {', '.join(missing)}: its partitions are absent or foreign "
            f"everywhere. Add the node that has them to {Key.NODES}."
        )
    if doubled := {number: shards for number, shards in copies.items() if len(shards) > 1}:
        nodes = sorted({str(databases[shard.node].node) for shards in doubled.values() for shard in shards})
        problems.append(
            f"More than one node has {kind} shard {', '.join(map(str, doubled))}: {' and '.join(nodes)}. "
            f"List each node once in {Key.NODES}, and no replica or copy."
        )
    return problems
