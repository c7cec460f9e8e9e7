"""How much each tier holds, from the archive's own counts and the sizes of its files. No revision is read."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from psycopg import sql

from archive_pipeline.archive.archive import Archive, ArchiveSchema
from archive_pipeline.archive.columns import partition_of
from archive_pipeline.archive.frozen import has_file_list
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction

_SQL = statements_beside(__file__)


class Tier(StrEnum):
    POSTGRESQL = "postgresql"
    COLD = "cold"


@dataclass
class Holdings:
    revisions: Counter[tuple[Kind, Tier]] = field(default_factory=Counter)
    # In PostgreSQL that is the partitions on the disk, with their indexes and free space.
    bytes: Counter[tuple[Kind, Tier]] = field(default_factory=Counter)


def read_holdings(archive: Archive) -> Holdings:
    while True:
        found, locations = Holdings(), _locations(archive)
        for transaction, schema, kind, shards in _places(archive):
            tables = [partition_of(schema.name, kind, shard).name for shard in shards]
            [(size,)] = transaction.rows(_SQL["size_of_partitions"], schema.name, tables)
            found.bytes[kind, Tier.POSTGRESQL] += size
            query = _SQL["held"].format(**_tables(transaction, schema))
            [(in_rows, in_files, size_of_files)] = transaction.rows(query, kind.value, shards)
            found.revisions.update({(kind, Tier.POSTGRESQL): in_rows, (kind, Tier.COLD): in_files})
            found.bytes[kind, Tier.COLD] += size_of_files
        if not _has_moved(archive, locations):
            return found


def held_by_operation(archive: Archive) -> Counter[str]:
    """The revisions in both tiers, by the id of the operation that archived them."""
    while True:
        found, locations = Counter[str](), _locations(archive)
        for transaction, schema, kind, shards in _places(archive):
            query = _SQL["held_by_operation"].format(**_tables(transaction, schema))
            found.update(dict(transaction.rows(query, kind.value, shards)))
        if not _has_moved(archive, locations):
            return found


def _places(archive: Archive) -> Iterator[tuple[Transaction, ArchiveSchema, Kind, Sequence[int]]]:
    """Only a node's own shards count, since it may also have a copy that a rebalance is making."""
    for schema in archive.distinct_schemas:
        for database, shards in schema.shards_by_node.items():
            if schema.can_move and database in schema.marked:
                with database.reading() as transaction:
                    for kind in archive.kinds_in(schema):
                        yield transaction, schema, kind, shards


def _tables(transaction: Transaction, schema: ArchiveSchema) -> dict[str, sql.Composable]:
    files = sql.Identifier(schema.name, "cold_file")
    return {
        "schema": sql.Identifier(schema.name),
        "files": files if has_file_list(transaction, schema.name) else _SQL["no_files"],
    }


def _locations(archive: Archive) -> list[object]:
    return [schema.locations for schema in archive.distinct_schemas]


def _has_moved(archive: Archive, before: list[object]) -> bool:
    """A shard that changed nodes while we counted may have been missed."""
    archive.refresh()
    return _locations(archive) != before
