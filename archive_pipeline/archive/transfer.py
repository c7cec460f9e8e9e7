"""One node's record of a part that is changing hands, and deleting a copy that is not the part itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from psycopg import sql
from psycopg.types.json import Jsonb

from archive_pipeline.archive.access import tables_of_others
from archive_pipeline.archive.placement import (
    MOVED_PART,
    Location,
    PartRecord,
    State,
    read_parts,
    record_location,
    wait_for_users,
)
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.catalog import Table, table_exists
from archive_pipeline.postgres.publications import fail_on_any, own_table_problems
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction

_SQL = statements_beside(__file__)
# Dropping a partition locks its parent, and the batches of other shards must not queue behind us for long.
BRIEF_DDL = {"lock_timeout": "200ms"}

# The tables that a node's shards share, in which each row is of one shard.
OF_SHARDS = (
    "archived_origin",
    "frozen_origin",
    "backfilled_checksum",
    "archived_count",
    "backfill_progress",
    "cold_file",
)


@dataclass(frozen=True)
class Transfer:
    """Within one transaction. Call `lock` first: the row's lock orders all work on the node's copy."""

    transaction: Transaction
    schema: str
    part: int

    def lock(self) -> PartRecord | None:
        # A failover can undo all that a new node was given.
        if not table_exists(self.transaction, Table(self.schema, MOVED_PART)):
            return None
        self.transaction.execute(self._sql("transfer_lock"), self.part)
        return read_parts(self.transaction, self.schema, self.part).get(self.part)

    def has(self, state: State, token: UUID | None) -> bool:
        """It takes the lock."""
        record = self.lock()
        return record is not None and (record.state, record.token) == (state, token)

    def locate(self, location: Location) -> None:
        record_location(self.transaction, self.schema, self.part, location)

    def set_state(
        self, state: State | None, token: UUID | None = None, receiver: tuple[UUID, str] | None = None
    ) -> None:
        """The progress of a copy is kept for as long as the copy may be used."""
        values = state and state.value, token, *(receiver or (None, None))
        self.transaction.execute(self._sql("transfer_state"), self.part, *values)

    def set_progress(self, progress: dict[str, Any]) -> None:
        self.transaction.execute(self._sql("transfer_progress"), self.part, Jsonb(progress))

    def drop(self, tables: Sequence[Table]) -> list[Table]:
        """Once the part's last readers here have ended. Returns those that are left, as we don't own them."""
        wait_for_users(self.transaction, self.schema, self.part, writers=False)
        of_others = tables_of_others(self.transaction, tables)
        if ours := [table.identifier for table in tables if table not in of_others]:
            self.transaction.set(BRIEF_DDL)
            self.transaction.execute(sql.SQL("DROP TABLE IF EXISTS {}").format(sql.SQL(", ").join(ours)))
        return list(of_others)

    def delete_some(self, table: Table, limit: int) -> int:
        """Of the shard's rows."""
        fail_on_any(own_table_problems(self.transaction, [table]))
        rows = of_shard(table, self.part)
        return self.transaction.execute(
            _SQL["delete_some"].format(table=table.identifier, rows=rows, limit=limit)
        )

    def commit(self) -> None:
        fail_on_any(own_table_problems(self.transaction, [Table(self.schema, MOVED_PART)]))
        self.transaction.commit()

    def _sql(self, name: str) -> sql.Composed:
        return _SQL[name].format(schema=sql.Identifier(self.schema))


def of_shard(table: Table, shard: int) -> sql.Composed:
    """A condition that the index of any of our tables serves."""
    condition = sql.SQL("shard = {}").format(shard)
    if table.name == "backfilled_checksum":
        condition += sql.SQL(" AND kind = ANY({}::text[])").format([kind.value for kind in Kind])
    return condition
