"""One kind's partitioned table on one node of the archive: finds its partitions, and changes its columns."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from psycopg import sql

from archive_pipeline.archive.access import access_to, grant, set_owner, tables_of_others
from archive_pipeline.archive.columns import (
    ColumnChange,
    Rename,
    confirm_lossless,
    match_live_table,
    partition_of,
    pending_changes,
    rename_column,
)
from archive_pipeline.archive.frozen import ColdFile, FileList
from archive_pipeline.archive.lost_partitions import LostPartition, find_lost
from archive_pipeline.archive.partition import ArchivePartition
from archive_pipeline.archive.placement import PartDirectory, PartNode
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.catalog import (
    Columns,
    Table,
    creation_problems,
    privilege_problems,
    read_columns,
    table_exists,
)
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.locks import lock_definitions
from archive_pipeline.postgres.publications import (
    alteration_problems,
    fail_on_any,
    new_partition_problems,
    new_table_problems,
)
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Row, Transaction
from archive_pipeline.vistory import PAYLOAD_COLUMNS

_SQL = statements_beside(__file__)


class FileQuery(NamedTuple):
    """A query to run on every row group of some files. `statement(rows=…)` reads only the `columns`."""

    statement: Callable[..., sql.Composed]
    columns: Columns
    files: list[tuple[ArchivePartition, ColdFile]]


QueryFiles = Callable[[FileQuery], Iterable[Row]]


@dataclass(frozen=True)
class ArchiveTable:
    kind: Kind
    directory: PartDirectory
    database: Database
    # The shards that the node holds.
    shards: Sequence[int]

    @property
    def schema(self) -> str:
        return self.directory.name

    @property
    def parent(self) -> Table:
        return Table(self.schema, self.kind.vistory)

    def columns(self) -> Columns:
        """Returns the table's columns, or none if the table does not exist."""
        with self.database.reading() as transaction:
            return read_columns(transaction, self.parent)

    def partitions(self) -> dict[ArchivePartition, bool]:
        """Returns, for each shard's partition, whether it exists. Without the table, the result is empty."""
        with self.database.reading() as transaction:
            columns = read_columns(transaction, self.parent)
            expected = [self._partition(shard, columns) for shard in self.shards]
            return {each: table_exists(transaction, each.vistory) for each in expected if columns}

    def lost_partitions(self) -> list[LostPartition]:
        return find_lost(self.database, [self._partition(shard) for shard in self.shards])

    def pending_changes(self, live: Columns) -> list[ColumnChange]:
        with self.database.reading() as transaction:
            return pending_changes(transaction, self.schema, self.kind, live) or []

    def creation_problems(self) -> list[str]:
        with self.database.reading() as transaction:
            exists = table_exists(transaction, self.parent)
            return [] if exists else creation_problems(transaction, self.schema)

    def publication_problems(self, live: Columns, renames: Sequence[Rename] = ()) -> list[str]:
        """Lists the ways in which creating the table, or altering it to match, could halt a subscriber."""
        with self.database.reading() as transaction:
            return self._publication_problems(transaction, live, renames)

    def resharding_problems(self, added: Collection[int]) -> list[str]:
        """Lists what keeps us from deleting from its partitions, or creating those of the `added` shards."""
        partitions = [partition_of(self.schema, self.kind, shard) for shard in self.shards]
        problems = privilege_problems(self.database, partitions, ["SELECT", "DELETE"])
        problems += [str(each) for each in self.lost_partitions() if each.hides_revisions]
        with self.database.reading() as transaction:
            if added and table_exists(transaction, self.parent):
                new = [partition_of(self.schema, self.kind, shard) for shard in added]
                problems += new_partition_problems(transaction, self.parent, new)
                problems += new_table_problems(transaction, self.schema)
                problems += creation_problems(transaction, self.schema)
                problems += [
                    f"{self.database.node} may not add partitions to {self.parent}. Connect as {owner}."
                    for owner in tables_of_others(transaction, [self.parent]).values()
                ]
        return problems

    def create_or_alter(self, live: Columns) -> None:
        """Creates the table, or alters it to match. The caller must have checked that this is safe."""
        with self.database.writing() as transaction:
            fail_on_any(self._publication_problems(transaction, live, ()))
            match_live_table(transaction, self.schema, self.kind, live, self.shards)
            transaction.commit()

    def confirm_lossless(self, live: Columns, renames: Sequence[Rename], query_files: QueryFiles) -> None:
        """Refuses the new names and types unless every archived value survives them."""
        with self.database.reading() as transaction:
            frozen = partial(self._on_frozen_rows, transaction, query_files)
            confirm_lossless(transaction, self.schema, self.kind, live, renames, frozen)

    def adopt(self, live: Columns, renames: Sequence[Rename], query_files: QueryFiles) -> None:
        """Renames and retypes columns to match the live table, if every archived value survives that."""
        schema, kind = self.schema, self.kind
        renames = [each for each in renames if each.kind is kind]
        with self.database.writing(receives_rows=True) as transaction:
            lock_definitions(transaction)
            changes = pending_changes(transaction, schema, kind, live)
            if changes or (renames and changes is not None):
                # Rows may have been archived since the first check, so it is repeated with writers kept out.
                transaction.execute(_SQL["keep_writers_out"].format(table=self.parent.identifier))
                frozen = partial(self._on_frozen_rows, transaction, query_files)
                confirm_lossless(transaction, schema, kind, live, renames, frozen)
                fail_on_any(self._publication_problems(transaction, live, renames))
                for each in renames:
                    rename_column(transaction, schema, each, frozen)
                if renames:
                    confirm_lossless(transaction, schema, kind, live, [], frozen)
                match_live_table(transaction, schema, kind, live, self.shards)
                transaction.commit()

    def _partition(self, shard: int, columns: Columns = ()) -> ArchivePartition:
        return ArchivePartition(self.kind, shard, self.schema, PartNode(self.directory, shard), columns)

    def _on_frozen_rows(
        self,
        transaction: Transaction,
        query_files: QueryFiles,
        names: Collection[str],
        statement: Callable[..., sql.Composed],
    ) -> Iterable[Row]:
        """Runs a query on the files that the transaction lists. It may have edited their columns."""
        columns = tuple(c for c in read_columns(transaction, self.parent) if c.name in {*names, "id"})
        files = [
            (self._partition(shard), file)
            for shard in self.shards
            for file in FileList(transaction, self.schema, self.kind, shard).listed()
        ]
        return query_files(FileQuery(statement, columns, files)) if files else ()

    def _publication_problems(
        self, transaction: Transaction, live: Columns, renames: Sequence[Rename]
    ) -> list[str]:
        changes = pending_changes(transaction, self.schema, self.kind, live)
        if changes is None:
            return new_table_problems(transaction, self.schema)
        renames = [each for each in renames if each.kind is self.kind]
        described = [f"{self.parent}.{each.old} is renamed to {each.new}" for each in renames]
        new_names = {each.new for each in renames}
        described += [f"{self.schema}.{change}" for change in changes if change.name not in new_names]
        partitions = [partition_of(self.schema, self.kind, shard) for shard in self.shards]
        return alteration_problems(transaction, partitions, described)


def add_partition(transaction: Transaction, schema: str, kind: Kind, shard: int) -> None:
    """Creates an empty partition with the others' owner and grants, if the node has the kind's table."""
    parent, partition = Table(schema, kind.vistory), partition_of(schema, kind, shard)
    if not table_exists(transaction, parent):
        return
    problems = new_table_problems(transaction, schema)
    fail_on_any(problems + new_partition_problems(transaction, parent, [partition]))
    model = oldest_partition(transaction, parent) or parent.name
    transaction.execute(
        _SQL["create_partition"].format(table=parent.identifier, partition=partition.identifier, shard=shard)
    )
    disable_payload_statistics(transaction, partition)
    access = access_to(transaction, schema, model)
    grant(transaction, access, schema, partition.name)
    set_owner(transaction, access.owner, [partition])


def oldest_partition(transaction: Transaction, parent: Table) -> str | None:
    """Returns the name of the table's oldest partition, whose grants are the model for a new one."""
    name: str | None = transaction.value(_SQL["oldest_partition"], parent.regclass)
    return name


def disable_payload_statistics(transaction: Transaction, table: Table) -> None:
    """Turns off the planner's statistics of the payloads. A new partition does not inherit that setting."""
    for column in read_columns(transaction, table):
        if column.name in PAYLOAD_COLUMNS:
            statement = _SQL["no_statistics"].format(table=table.identifier, column=column.identifier)
            transaction.execute(statement)
