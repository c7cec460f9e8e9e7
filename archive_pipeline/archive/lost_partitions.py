"""Finds partitions that someone has renamed, detached, dropped or emptied, and says how to mend each.

Commands address a partition by its name, and must never take one that should have rows for empty.
`archived_count` and `cold_file` say whether it should have rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from psycopg import sql

from archive_pipeline.archive.frozen import frozen_by_shard, has_file_list
from archive_pipeline.archive.partition import ArchivePartition
from archive_pipeline.archive.queries import in_schema
from archive_pipeline.postgres.catalog import Table, privilege_problems, read_columns, table_exists
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.vistory import PAYLOAD_COLUMNS

_SQL = statements_beside(__file__)


class Loss(StrEnum):
    RENAMED = "was renamed"
    DETACHED = "is detached"
    DROPPED = "is gone"
    # The table was truncated, or was dropped and created again.
    EMPTIED = "is empty"


@dataclass(frozen=True)
class LostPartition:
    partition: ArchivePartition
    loss: Loss
    # How many revisions the partition should have in PostgreSQL, and how many frozen ones its loss hides.
    revisions: int
    frozen: int
    remedy: str
    # Whether the kind's table exists. If not, the next run creates that table and all its partitions.
    has_parent: bool

    @property
    def hides_revisions(self) -> bool:
        return bool(self.revisions or self.frozen)

    @property
    def stops_archiving(self) -> bool:
        return bool(self.revisions) or self.has_parent or self.loss is not Loss.DROPPED

    def __str__(self) -> str:
        counts = {"archived": self.revisions, "frozen": self.frozen}
        hidden = " and ".join(f"{count:,} {tier} revisions" for tier, count in counts.items() if count)
        return (
            f"The archive's partition {self.partition.vistory} {self.loss} on {self.partition.database.node}"
            + (f", so we can't read or erase its {hidden}." if hidden else ". It had no revisions.")
            + f" {self.remedy}"
        )


def find_lost(database: Database, partitions: Sequence[ArchivePartition]) -> list[LostPartition]:
    """Compares the catalog with the bookkeeping, for partitions of one kind on this node."""
    schema, kind = partitions[0].schema, partitions[0].kind
    parent = Table(schema, kind.vistory)
    bookkeeping = [Table(schema, "archived_count"), Table(schema, "cold_file")]
    # Every command that needs the bookkeeping has a refusal of its own for a lack of privileges.
    may_read = not privilege_problems(database, bookkeeping, ["SELECT"])
    with database.reading() as transaction:
        counts: dict[int, tuple[int, bool]] = {}
        frozen: dict[int, int] = {}
        if may_read and table_exists(transaction, bookkeeping[0]):
            rows = transaction.rows(in_schema(schema, "counted_partitions"), schema, kind.vistory, kind.value)
            counts = {shard: (revisions, is_empty) for shard, revisions, is_empty in rows}
            frozen = frozen_by_shard(transaction, schema, kind)
        found = []
        numbers = [each.number for each in partitions]
        in_catalog = transaction.rows(_SQL["partitions_in_catalog"], schema, kind.vistory, numbers)
        for partition, (has_parent, *names) in zip(partitions, in_catalog, strict=True):
            revisions, is_empty = counts.get(partition.number, (0, False))
            in_files = frozen.get(partition.number, 0)
            # The shard's attached partition, the table that has the expected name, and that table's parent.
            attached, namesake, its_parent = (Table(*name) if name else None for name in names)
            if attached == partition.vistory:
                if not is_empty:
                    continue
                loss, remedy, in_files = Loss.EMPTIED, _advise_giving_up(transaction, partition, []), 0
            elif attached:
                loss = Loss.RENAMED
                remedy = _advise_renaming(attached, partition.vistory, taken=bool(namesake))
            elif its_parent and not has_parent:
                loss, remedy = Loss.RENAMED, _advise_renaming(its_parent, parent, taken=False)
            elif namesake:
                loss, remedy = Loss.DETACHED, _advise_attaching(partition, parent, has_parent=has_parent)
            elif has_parent or revisions or in_files:
                creation = _creation(transaction, partition, parent) if has_parent else []
                loss, remedy = Loss.DROPPED, _advise_creating(creation)
                if revisions:
                    remedy = _advise_giving_up(transaction, partition, creation)
            else:
                # No run has created the kind's table yet.
                continue
            found.append(LostPartition(partition, loss, revisions, in_files, remedy, has_parent))
    return found


def _advise_renaming(now: Table, wanted: Table, *, taken: bool) -> str:
    statements = []
    if now.name != wanted.name:
        statements.append(_SQL["rename_table"].format(table=now.identifier, name=sql.Identifier(wanted.name)))
    if now.schema != wanted.schema:
        renamed = Table(now.schema, wanted.name).identifier
        statements.append(_SQL["move_table"].format(table=renamed, schema=sql.Identifier(wanted.schema)))
    first = "Another table has its name, so rename that one first. " if taken else ""
    return f"{first}As the owner of {now}, run:{_script(statements)}"


def _advise_attaching(partition: ArchivePartition, parent: Table, *, has_parent: bool) -> str:
    statements = [partition.compose(_SQL["attach_partition"], table=parent.identifier)]
    if not has_parent:
        statements.insert(0, partition.compose(_SQL["create_parent_like"], table=parent.identifier))
    return f"As its owner, run:{_script(statements)}"


def _creation(transaction: Transaction, partition: ArchivePartition, parent: Table) -> list[sql.Composed]:
    table = partition.vistory.identifier
    return [
        _SQL["create_partition"].format(table=parent.identifier, partition=table, shard=partition.number),
        *(
            sql.SQL("ALTER TABLE {} ALTER COLUMN {} SET STATISTICS 0").format(table, column.identifier)
            for column in read_columns(transaction, parent)
            if column.name in PAYLOAD_COLUMNS
        ),
    ]


def _advise_creating(creation: list[sql.Composed]) -> str:
    if not creation:
        return "The next operation that archives creates its table again."
    return f"Bring it back, or as the owner run:{_script(creation)}"


def _advise_giving_up(
    transaction: Transaction, partition: ArchivePartition, creation: list[sql.Composed]
) -> str:
    """Advises to bring the rows back, or else to give them up with a script.

    The script also deletes the external ids of the lost origins, since no purge would find them.
    """
    steps = ["give_up_count"]
    if has_file_list(transaction, partition.schema):
        steps += ["give_up_checksums", "give_up_origins"]
    giving_up = [partition.compose(_SQL[each]) for each in steps]
    statements = [sql.SQL("BEGIN"), *creation, *giving_up, sql.SQL("COMMIT")]
    return (
        "Bring its rows back, from the table that has them now or from a backup of the archive. Only if they "
        f"are lost for good, give them up. For that, as the owner run:{_script(statements)}"
    )


def _script(statements: Sequence[sql.Composable]) -> str:
    return "".join(f"\n  {statement.as_string().strip()};" for statement in statements)
