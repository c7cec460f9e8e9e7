"""Counts what each tier holds, from the archive's own counts and its files' sizes. It reads no revision."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TypeVar

from psycopg import sql

from archive_pipeline.archive.archive import Archive
from archive_pipeline.archive.columns import partition_of
from archive_pipeline.archive.frozen import has_file_list
from archive_pipeline.archive.queries import in_schema
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction

Counted = TypeVar("Counted")
_SQL = statements_beside(__file__)


class Tier(StrEnum):
    POSTGRESQL = "postgresql"
    COLD = "cold"


@dataclass
class Holdings:
    revisions: Counter[tuple[Kind, Tier]] = field(default_factory=Counter)
    # For PostgreSQL, the partitions' size on the disk, with their indexes and free space.
    bytes: Counter[tuple[Kind, Tier]] = field(default_factory=Counter)


def read_holdings(archive: Archive) -> Holdings:
    def count() -> Holdings:
        found = Holdings()
        for transaction, schema, kind, shards in _shards_by_node(archive):
            tables = [partition_of(schema, kind, shard).name for shard in shards]
            [(size,)] = transaction.rows(_SQL["size_of_partitions"], schema, tables)
            found.bytes[kind, Tier.POSTGRESQL] += size
            query = _over_both_tiers(transaction, schema, "held")
            [(in_rows, in_files, size_of_files)] = transaction.rows(query, kind.value, shards)
            found.revisions.update({(kind, Tier.POSTGRESQL): in_rows, (kind, Tier.COLD): in_files})
            found.bytes[kind, Tier.COLD] += size_of_files
        return found

    return _while_no_shard_moves(archive, count)


def held_by_operation(archive: Archive) -> Counter[str]:
    """Counts the revisions in both tiers, by the id of the operation that archived them."""

    def count() -> Counter[str]:
        found = Counter[str]()
        for transaction, schema, kind, shards in _shards_by_node(archive):
            query = _over_both_tiers(transaction, schema, "held_by_operation")
            found.update(dict(transaction.rows(query, kind.value, shards)))
        return found

    return _while_no_shard_moves(archive, count)


def _while_no_shard_moves(archive: Archive, count: Callable[[], Counted]) -> Counted:
    """Repeats `count` until no shard has changed nodes during it, since it may have missed such a shard."""
    while True:
        before = [schema.locations for schema in archive.distinct_schemas]
        counted = count()
        archive.refresh()
        if before == [schema.locations for schema in archive.distinct_schemas]:
            return counted


def _shards_by_node(archive: Archive) -> Iterator[tuple[Transaction, str, Kind, Sequence[int]]]:
    """Yields each node's own shards, by kind. The copies that a rebalance is making are left out."""
    for schema in archive.distinct_schemas:
        for database, shards in schema.shards_by_node.items():
            if schema.can_move and database in schema.marked:
                with database.reading() as transaction:
                    for kind in archive.kinds_in(schema):
                        yield transaction, schema.name, kind, shards


def _over_both_tiers(transaction: Transaction, schema: str, statement: str) -> sql.Composed:
    files = sql.Identifier(schema, "cold_file") if has_file_list(transaction, schema) else _SQL["no_files"]
    return in_schema(schema, statement, files=files)
