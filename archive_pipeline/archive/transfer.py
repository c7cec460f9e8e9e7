"""Records one node's side of a part's move in `moved_part`, and deletes a copy that is not in use.

A part is a shard or the journal. `operations/rebalance/__init__.py` describes the steps of a move.
"""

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
    MoveState,
    PartRecord,
    read_parts,
    record_location,
    wait_for_users,
)
from archive_pipeline.archive.queries import in_schema
from archive_pipeline.fault_points import FaultPoint
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.catalog import Table, table_exists
from archive_pipeline.postgres.publications import fail_on_any, own_table_problems
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction

_SQL = statements_beside(__file__)
# Dropping a partition locks its parent, and the batches of other shards must not queue behind us for long.
BRIEF_DDL = {"lock_timeout": "200ms"}

# The tables that a node's shards share, in which each row is of one shard. A new one must also go into one of
# the two lists in `rebalance/mirror.py`.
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
    """One node's row of `moved_part` for a part, within one transaction.

    Call `lock` or `has` before any change: the row's lock orders all work on the node's copy of the part.
    """

    transaction: Transaction
    schema: str
    part: int

    def lock(self) -> PartRecord | None:
        """Locks the row and returns it. Returns None if the node knows of no move of this part."""
        # A failover can undo all that a new node was given.
        if not table_exists(self.transaction, Table(self.schema, MOVED_PART)):
            return None
        self.transaction.execute(in_schema(self.schema, "transfer_lock"), self.part)
        return read_parts(self.transaction, self.schema, self.part).get(self.part)

    def has(self, state: MoveState, token: UUID | None) -> bool:
        """Locks the row, and returns whether it has this state and token."""
        record = self.lock()
        return record is not None and (record.state, record.token) == (state, token)

    def locate(self, location: Location) -> None:
        """Records where the part is, unless the node knows of that move already, or of a later one."""
        record_location(self.transaction, self.schema, self.part, location)

    def set_state(
        self, state: MoveState | None, token: UUID | None = None, receiver: tuple[UUID, str] | None = None
    ) -> None:
        """Sets the state. A copy's progress is kept only in the states `copying` and `ready`."""
        values = state and state.value, token, *(receiver or (None, None))
        self.transaction.execute(in_schema(self.schema, "transfer_state"), self.part, *values)

    def set_progress(self, progress: dict[str, Any]) -> None:
        self.transaction.execute(in_schema(self.schema, "transfer_progress"), self.part, Jsonb(progress))

    def drop(self, tables: Sequence[Table]) -> list[Table]:
        """Waits for the part's readers here, and drops the tables. Returns those that we don't own."""
        wait_for_users(self.transaction, self.schema, self.part, writers=False)
        of_others = tables_of_others(self.transaction, tables)
        if ours := [table.identifier for table in tables if table not in of_others]:
            self.transaction.set(BRIEF_DDL)
            self.transaction.execute(sql.SQL("DROP TABLE IF EXISTS {}").format(sql.SQL(", ").join(ours)))
        return list(of_others)

    def delete_some(self, table: Table, limit: int) -> int:
        """Deletes up to `limit` of the shard's rows from the table, and returns their number."""
        fail_on_any(own_table_problems(self.transaction, [table]))
        rows = of_shard(table, self.part)
        statement = _SQL["delete_some"].format(table=table.identifier, rows=rows, limit=limit)
        return self.transaction.execute(statement)

    def commit(self) -> None:
        fail_on_any(own_table_problems(self.transaction, [Table(self.schema, MOVED_PART)]))
        FaultPoint.BEFORE_TRANSFER_COMMIT.reach(self)
        self.transaction.commit()
        FaultPoint.AFTER_TRANSFER_COMMIT.reach(self)


def of_shard(table: Table, shard: int) -> sql.Composed:
    """Returns a condition for the shard's rows that the table's index can serve."""
    condition = sql.SQL("shard = {}").format(shard)
    if table.name == "backfilled_checksum":
        condition += sql.SQL(" AND kind = ANY({}::text[])").format([kind.value for kind in Kind])
    return condition
