"""The statements that find, lock and delete loaded revisions, by `ctid` and under a guard."""

from dataclasses import dataclass
from uuid import UUID

import numpy as np
from psycopg import sql

from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.tables import Column, Columns, digests
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.store.block import Block, Rows
from archive_pipeline.store.shard import BY_INDEX, LiveShard

RevisionKey = tuple[UUID, int, UUID]

_SQL = statements_beside(__file__)
# A ctid can be reused, so it stands for a row only together with the row's key and its writer.
_GUARD = np.dtype([("origin_id", arrays.UUID), ("revision", ">i4"), ("xmin", ">u4")])


def by_ctid(transaction: Transaction) -> None:
    """Leaves the planner no way to the rows but their ctids. The statements below run after it."""
    transaction.set({**BY_INDEX, "enable_indexscan": "off", "enable_tidscan": "on"})


@dataclass(frozen=True)
class Removal:
    shard: LiveShard
    block: Block
    rows: Rows

    def delete(self) -> sql.Composed:
        return self._compose("delete")

    def copy_out(self, operation_id: str) -> sql.Composed:
        """Deletes the rows, and sends them followed by the operation's id and their etalon's id and name."""
        etalon = self.block.revisions.etalon[self.rows]
        return self._compose(
            "copy_out",
            columns=sql.SQL(", ").join(map(_as_archived, self.shard.columns)),
            operation_id=operation_id,
            etalon_ids=self.block.etalons.id[etalon].tobytes(),
            name_numbers=arrays.int_array(self.block.etalons.name[etalon] + 1),
            names=list(self.block.etalons.names),
        )

    def present(self, transaction: Transaction) -> Rows:
        """Those that are still as we loaded them."""
        return self.rows[[index for (index,) in transaction.rows(self._compose("present"))]]

    def lock(self, transaction: Transaction) -> dict[RevisionKey, int]:
        """Locks those that nobody else has locked, and returns their rows by key."""
        found = transaction.rows(self._compose("lock"))
        return {(origin_id, revision, id): int(self.rows[index]) for index, origin_id, revision, id in found}

    def contents(self, transaction: Transaction, columns: Columns) -> dict[int, list[bytes | None]]:
        found = transaction.rows(self._compose("contents", digests=digests("v", columns)))
        return {int(self.rows[index]): content for index, content in found}

    def _compose(self, name: str, **more: object) -> sql.Composed:
        # COPY takes no parameters, and one bytea is the literal that costs the server least to parse.
        guards = np.empty(len(self.rows), _GUARD)
        guards["origin_id"] = self.block.origin_id_of(self.rows)
        guards["revision"] = self.block.revisions.revision[self.rows]
        guards["xmin"] = self.block.xmin[self.rows]
        return self.shard.compose(
            _SQL[name],
            ctids=arrays.tid_array(self.block.ctid[self.rows]),
            is_wanted=_SQL["is_wanted"].format(guards=guards.tobytes()),
            **more,
        )


def _as_archived(column: Column) -> sql.Composable:
    value = sql.Identifier("v", column.name)
    return value if column.sent_as_is else sql.SQL("{}::text").format(value)
