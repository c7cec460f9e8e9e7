"""Revisions as people read them, from a live partition or an archived one."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from uuid import UUID

from psycopg import sql

from archive_pipeline.postgres.revision_keys import RevisionKey, uuids, wanted
from archive_pipeline.postgres.row_size import row_size
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.tables import Columns, Table, has_column
from archive_pipeline.postgres.transaction import Transaction

PAYLOAD_COLUMNS = ("data_b", "data_a")
_SQL = statements_beside(__file__)


class Details(NamedTuple):
    """Dates are text, in UTC, since they may be infinite. A column that the table lacks is None."""

    origin_id: UUID
    revision: int
    id: UUID
    shard: int
    valid_from: str | None
    valid_to: str | None
    create_date: str | None
    created_by: str | None
    status: str | None
    approval: str | None
    archived_at: str | None
    archive_operation_id: str | None
    bytes: int

    @property
    def key(self) -> RevisionKey:
        return RevisionKey(self.origin_id, self.revision, self.id)


@dataclass(frozen=True)
class RevisionTable:
    table: Table
    columns: Columns

    def details(self, transaction: Transaction, origin_ids: Collection[UUID], limit: int) -> list[Details]:
        query = _SQL["details"].format(
            table=self.table.identifier,
            described=sql.SQL(", ").join(
                self._column(name) + sql.SQL("::text") for name in Details._fields[4:-1]
            ),
            size=row_size(self.columns, stored=False),
        )
        return [Details(*row) for row in transaction.rows(query, uuids(origin_ids), limit)]

    def payloads(
        self, transaction: Transaction, keys: Sequence[RevisionKey]
    ) -> dict[RevisionKey, dict[str, bytes]]:
        """For those of the keys that are there, the payload columns that are not null. Text is in UTF-8."""
        as_text = sql.SQL("convert_to({}::text, 'UTF8')")
        binary = {column.name for column in self.columns if column.archive_type == "bytea"}
        values = (
            self._column(n) if n in binary else as_text.format(self._column(n)) for n in PAYLOAD_COLUMNS
        )
        query = _SQL["payloads"].format(
            table=self.table.identifier, wanted=wanted(keys), payloads=sql.SQL(", ").join(values)
        )
        return {
            keys[index]: {
                name: value for name, value in zip(PAYLOAD_COLUMNS, row, strict=True) if value is not None
            }
            for index, *row in transaction.rows(query, binary=True)
        }

    def _column(self, name: str) -> sql.Composable:
        return sql.Identifier("v", name) if has_column(self.columns, name) else sql.NULL
