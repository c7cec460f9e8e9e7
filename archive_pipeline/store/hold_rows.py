"""Defines a hold, and reads and writes any table of holds: the live one, or the archive's copy."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import NamedTuple
from uuid import UUID

import numpy as np
from numpy.typing import NDArray
from psycopg import sql
from psycopg.types.json import Jsonb

from archive_pipeline.kinds import Kind
from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.catalog import Table, has_column, read_columns, table_exists
from archive_pipeline.postgres.ids import Ids
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction

# From version 2 on, a hold on a record covers its relations and classifications.
HOLDS_FORMAT_VERSION = 2
MERGED_IDS = sql.SQL("merged_ids")
_SQL = statements_beside(__file__)


class NewHold(NamedTuple):
    """What a hold covers, without who added it, when and why."""

    etalon_id: UUID
    kind: Kind
    name: str
    origin_ids: Sequence[UUID]
    # The etalons that the held one was merged into, and those that were merged into any of them.
    merged_ids: Sequence[UUID] = ()


@dataclass(frozen=True)
class Hold:
    """A row of a table of holds."""

    etalon_id: UUID
    kind: str
    name: str
    origin_ids: list[UUID]
    held_by: str
    held_at: datetime
    reason: str | None
    merged_ids: list[UUID]

    def as_new(self) -> NewHold:
        return NewHold(self.etalon_id, Kind(self.kind), self.name, self.origin_ids, self.merged_ids)

    def united_with(self, other: "Hold") -> "Hold":
        """Returns a hold that covers all that either covers. It equals this one if the other adds nothing.

        If the hold was added again after one table had lost it, the later one gives the author and reason.
        """
        later, earlier = (other, self) if other.held_at > self.held_at else (self, other)
        return replace(
            later,
            origin_ids=_extended(self.origin_ids, other.origin_ids),
            merged_ids=_extended(self.merged_ids, other.merged_ids),
            reason=earlier.reason if later.reason is None else later.reason,
        )


class Digests(NamedTuple):
    """Each hold's id and a digest of its row, for comparing tables that are too large to read as `Hold`s."""

    etalon_ids: Ids
    of_rows: NDArray[np.void]


@dataclass(frozen=True)
class HoldRows:
    """A table of holds within one transaction. A table that does not exist is read as an empty one."""

    transaction: Transaction
    table: Table

    @property
    def merged_ids_column(self) -> sql.SQL:
        """The SQL for that column. A table of format version 1 lacks it, and gives an empty array."""
        is_there = has_column(read_columns(self.transaction, self.table), "merged_ids")
        return MERGED_IDS if is_there else sql.SQL("ARRAY[]::uuid[]")

    def read(self, etalon_ids: Sequence[UUID] | None = None) -> list[Hold]:
        """Returns the holds with these ids, or all holds, oldest first."""
        if not table_exists(self.transaction, self.table):
            return []
        chosen = None if etalon_ids is None else list(etalon_ids)
        query = _SQL["list"].format(holds=self.table.identifier, merged_ids=self.merged_ids_column)
        return [Hold(*row) for row in self.transaction.rows(query, chosen)]

    def digests(self) -> Digests:
        sent = [None, None]
        if table_exists(self.transaction, self.table):
            query = _SQL["digests"].format(holds=self.table.identifier, merged_ids=self.merged_ids_column)
            sent = list(self.transaction.rows(query, binary=True)[0])
        return Digests(*(np.frombuffer(each or b"", arrays.UUID) for each in sent))

    def overwrite(self, holds: Sequence[Hold]) -> None:
        """Inserts the holds, or replaces the rows that have their ids."""
        query = _SQL["overwrite"].format(holds=self.table.identifier)
        self.transaction.execute(query, as_json(holds), HOLDS_FORMAT_VERSION)

    def delete(self, etalon_ids: Sequence[UUID]) -> None:
        self.transaction.execute(_SQL["remove"].format(holds=self.table.identifier), list(etalon_ids))


def as_json(holds: Sequence[Hold | NewHold]) -> Jsonb:
    rows = [vars(hold) if isinstance(hold, Hold) else hold._asdict() for hold in holds]
    return Jsonb(rows, dumps=partial(json.dumps, default=str))


def _extended(ids: list[UUID], more: list[UUID]) -> list[UUID]:
    known = set(ids)
    return ids + [id for id in more if id not in known]
