"""The statements that delete revisions from a live partition, and that put them back."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from psycopg import sql

from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.catalog import Column, Columns, column_list, digests
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.store.blocks import Part, Rows
from archive_pipeline.store.store import LiveShard
from archive_pipeline.vistory import RevisionKey, wanted

_SQL = statements_beside(__file__)
# A ctid can be reused, so it stands for a row only together with the row's key and its writer.
_GUARD = np.dtype([("origin_id", arrays.UUID), ("revision", ">i4"), ("xmin", ">i8")])
_NO_LOCK = sql.SQL("")


def by_ctid(transaction: Transaction) -> None:
    """Leaves the planner no way to the rows but their ctids. The statements below run after it."""
    transaction.set({**BY_INDEX, "enable_indexscan": "off"})


@dataclass(frozen=True)
class Removal:
    shard: LiveShard
    part: Part
    rows: Rows

    def delete(self) -> sql.Composed:
        return self._compose("delete")

    def copy_out(self, columns: Columns) -> sql.Composed:
        """Deletes what is at the rows' ctids and as old as they are, and sends it in heap order.

        A rewrite of the table puts other rows there, so the caller must check each key before it commits.
        """
        return self.shard.compose(
            _SQL["copy_out"],
            ctids=arrays.tid_array(self.part.ctid[self.rows]),
            writers=arrays.xid_array(np.unique(self.part.xmin[self.rows])),
            columns=sql.SQL(", ").join(map(_as_archived, columns)),
        )

    def present(self, transaction: Transaction) -> Rows:
        """Those that are still as we loaded them."""
        return self.rows[[index for (index,) in transaction.rows(self._compose("present"))]]

    def lock(self, transaction: Transaction) -> dict[RevisionKey, int]:
        """Locks those that nobody else has locked, and returns their rows by key."""
        found = transaction.rows(self._compose("lock"))
        return {RevisionKey(*key): int(self.rows[index]) for index, *key in found}

    def contents(self, transaction: Transaction, columns: Columns) -> dict[int, list[bytes | None]]:
        found = transaction.rows(self._compose("contents", digests=digests("v", columns)))
        return {int(self.rows[index]): content for index, content in found}

    def _compose(self, name: str, **more: object) -> sql.Composed:
        # One bytea costs the server far less to parse than an array of each.
        guards = np.empty(len(self.rows), _GUARD)
        guards["origin_id"] = self.part.origin_id_of(self.rows)
        guards["revision"] = self.part.revisions.revision[self.rows]
        guards["xmin"] = self.part.xmin[self.rows]
        return self.shard.compose(
            _SQL[name],
            ctids=arrays.tid_array(self.part.ctid[self.rows]),
            is_wanted=_SQL["is_wanted"].format(guards=guards.tobytes()),
            **more,
        )


def _as_archived(column: Column) -> sql.Composable:
    value = sql.Identifier("v", column.name)
    return value if column.sent_as_is else sql.SQL("{}::text").format(value)


def copy_in(shard: LiveShard, columns: Columns) -> sql.Composed:
    """As text, which is how the archive holds enums and other types of the platform's."""
    return shard.compose(_SQL["copy_in"], columns=column_list(columns))


def occupants(
    transaction: Transaction, shard: LiveShard, keys: Sequence[RevisionKey], columns: Columns
) -> dict[RevisionKey, list[bytes | None]]:
    """For each key whose origin and revision are taken, the digests of the live row's columns."""
    query = shard.compose(_SQL["occupants"], wanted=wanted(keys), digests=digests("v", columns))
    return {keys[index]: content for index, content in transaction.rows(query)}


def pin(transaction: Transaction, shard: LiveShard, keys: Sequence[RevisionKey]) -> dict[RevisionKey, int]:
    """Locks those that nobody is deleting, in the weakest mode, and returns their `versions`."""
    return versions(transaction, shard, keys, sql.SQL("FOR KEY SHARE SKIP LOCKED"))


def versions(
    transaction: Transaction, shard: LiveShard, keys: Sequence[RevisionKey], locking: sql.SQL = _NO_LOCK
) -> dict[RevisionKey, int]:
    """The `xmin` of those that are live."""
    rows = transaction.rows(shard.compose(_SQL["versions"], wanted=wanted(keys), locking=locking))
    return {keys[index]: xmin for index, xmin in rows}


def take_back(transaction: Transaction, shard: LiveShard, keys: Sequence[RevisionKey]) -> int:
    """Deletes only those whose origin is not on the shard, and which therefore no read can see."""
    return transaction.execute(shard.compose(_SQL["take_back"], wanted=wanted(keys)))


def may_alter_rows(transaction: Transaction, shard: LiveShard) -> bool:
    """Whether a trigger gets to change a row on its way in."""
    return bool(transaction.value(_SQL["has_trigger"], shard.vistory.regclass))
