"""Makes the receiver's copy of a shard equal to the giver's, piece by piece.

Revisions go in the order of the heap, so each side reads or writes a page once in a round. A checksum names
its layout by an id that means something only on its own node, so it gets the receiver's id on the way. A
checksum that was kept apart, as for format version 1, goes into its row.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from psycopg import sql

from archive_pipeline.advice import Advice
from archive_pipeline.archive.access import access_to, grant
from archive_pipeline.archive.columns import OUR_COLUMNS, match_live_table, partition_of, pending_changes
from archive_pipeline.archive.frozen import FileList
from archive_pipeline.archive.layouts import adopt_layouts, relabelled, stored_checksum
from archive_pipeline.archive.table import disable_payload_statistics, oldest_partition
from archive_pipeline.archive.transfer import BRIEF_DDL, of_shard
from archive_pipeline.errors import Failure
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.rebalance.sides import CopyLost
from archive_pipeline.postgres.catalog import (
    Columns,
    Table,
    column_list,
    lock_columns,
    read_columns,
    table_exists,
)
from archive_pipeline.postgres.libpq import relay
from archive_pipeline.postgres.publications import fail_on_any, new_partition_problems
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.vistory import row_size

_SQL = statements_beside(__file__)
# Of the tables that the shards share, these have many rows, and are copied in the rounds.
BY_ORIGIN = ("archived_origin", "frozen_origin")
# These have few rows, and are copied at the end.
_SMALL_TABLES = ("archived_count", "backfill_progress", "cold_file")
_OWN_CHECKSUM = sql.SQL("v.archive_checksum")


class FillResult(NamedTuple):
    # The ctid after which to go on, or None at the table's end.
    after: str | None
    copied: int
    # The rows that were copied or found equal.
    passed: int
    # How much of the shard's heaps, of all kinds, is done.
    share: float


class _HeapPiece(NamedTuple):
    """Some neighbouring rows of a heap. `keys` has the texts of the arrays that `unmatched` takes."""

    ctids: list[str]
    sizes: list[int]
    keys: Sequence[str]


@dataclass(frozen=True)
class Mirror:
    """Copies and compares pieces of one shard, within one transaction on each side.

    A rewritten table looks empty to an older snapshot. That is safe, because a rewrite changes the shard's
    fingerprint, and so `ShardMover` does another round.
    """

    giver: Transaction
    receiver: Transaction
    schema: str
    kinds: Sequence[Kind]
    shard: int

    def create(self) -> None:
        """Creates the empty copies. They have their final names, and are not yet partitions of anything."""
        receiver, schema = self.receiver, self.schema
        receiver.set(BRIEF_DDL)
        for kind in self.kinds:
            if columns := read_columns(self.giver, copy := self._partition(kind)):
                parent = Table(schema, kind.vistory)
                sibling = oldest_partition(receiver, parent) if table_exists(receiver, parent) else None
                self._match_parent(kind, columns, is_unused=sibling is None)
                names = {"copy": copy.identifier, "parent": parent.identifier, "shard": self.shard}
                receiver.execute(_SQL["create_copy"].format(**names))
                # A copy that lacks a column looks outdated, so each round would begin it anew for ever.
                for column in set(columns) - set(read_columns(receiver, copy)):
                    raise Failure(
                        f"{parent}.{column.name} on {self.giver.node} is generated, or has a type of that "
                        "database's own, so the shard stays there. Make it a plain column, or drop it."
                    )
                disable_payload_statistics(receiver, copy)
                if sibling:
                    grant(receiver, access_to(receiver, schema, sibling), schema, copy.name)

    def fill(
        self, kind: Kind, after: str | None, limit: int, how_many: Callable[[NDArray[np.int64]], int]
    ) -> FillResult:
        """Copies those of the next rows that the receiver lacks, or has in another version.

        `how_many` gets their sizes, and returns how many of them to copy now.
        """
        if not (columns := self._columns(kind)):
            return FillResult(None, 0, 0, 0)
        table, checksum = self._partition(kind), self._checksum(kind)
        if not (listed := self._list(self.giver, table, checksum, after, limit, columns)):
            return FillResult(None, 0, 0, 0)
        unmatched = self._unmatched(self.receiver, table, _OWN_CHECKSUM, listed)
        passed = len(listed.ctids)
        if unmatched:
            taken = how_many(np.array([listed.sizes[index] for index, _ in unmatched], np.int64))
            passed = unmatched[taken][0] if taken < len(unmatched) else passed
            unmatched = unmatched[:taken]
            self._delete(table, [ctid for _, ctid in unmatched if ctid])
            values = (
                checksum if c.name == "archive_checksum" else sql.Identifier("v", c.name) for c in columns
            )
            rows = sql.SQL("v.ctid = ANY({}::tid[])").format([listed.ctids[index] for index, _ in unmatched])
            self._copy(table, columns, rows, sql.SQL(", ").join(values))
        last = listed.ctids[passed - 1]
        return FillResult(last, len(unmatched), passed, self._share(kind, last))

    def prune(self, kind: Kind, after: str | None, limit: int) -> str | None:
        """Deletes the copy's next rows that the giver no longer has. Returns where to go on, or None."""
        if not self._columns(kind):
            return None
        table = self._partition(kind)
        if not (listed := self._list(self.receiver, table, _OWN_CHECKSUM, after, limit, ())):
            return None
        unmatched = self._unmatched(self.giver, table, self._checksum(kind), listed)
        self._delete(table, [listed.ctids[index] for index, _ in unmatched])
        return listed.ctids[-1]

    def match_by_origin(self, name: str, after: str | None, limit: int) -> str | None:
        """Makes the next origins equal in a table of `BY_ORIGIN`. Returns the last, or None at the end."""
        table = Table(self.schema, name)
        rows = of_shard(table, self.shard)
        if after:
            rows += sql.SQL(" AND origin_id > {}::uuid").format(after)
        last = self.giver.value(_SQL["nth_origin"].format(table=table.identifier, rows=rows, skipped=limit))
        self._match(table, rows + sql.SQL(" AND origin_id <= {}::uuid").format(last) if last else rows)
        return last and str(last)

    def finish(self) -> None:
        """Copies the small tables, and attaches the copies as partitions.

        The caller must hold the lock on definitions, and know that the giver has not changed.
        """
        receiver = self.receiver
        for name in _SMALL_TABLES:
            self._match(table := Table(self.schema, name), of_shard(table, self.shard))
        receiver.set(BRIEF_DDL)
        for kind in self.kinds:
            if self._columns(kind):
                copy, parent = self._partition(kind), Table(self.schema, kind.vistory)
                if set(read_columns(receiver, parent)) != set(read_columns(receiver, copy)):
                    raise CopyLost
                FileList(receiver, self.schema, kind, self.shard).relabel(self._layout_ids(kind))
                if not receiver.value(_SQL["is_attached"], copy.regclass):
                    fail_on_any(new_partition_problems(receiver, parent, [copy]))
                    names = {"copy": copy.identifier, "parent": parent.identifier, "shard": self.shard}
                    receiver.execute(_SQL["attach"].format(**names))

    def _match_parent(self, kind: Kind, columns: Columns, *, is_unused: bool) -> None:
        """Gives the receiver's parent table the giver's columns. Its own further columns stay."""
        receiver, schema = self.receiver, self.schema
        columns = tuple(column for column in columns if column.name not in OUR_COLUMNS)
        parent, added = Table(schema, kind.vistory), Table(schema, "added_column")
        has = {column for column in read_columns(receiver, parent) if column.name not in OUR_COLUMNS}
        if is_unused and has and has != set(columns):
            # The table has missed the changes that were adopted while the node held nothing.
            receiver.execute(sql.SQL("DROP TABLE {}").format(parent.identifier))
        if retyped := [each for each in pending_changes(receiver, schema, kind, columns) or () if each.old]:
            raise Failure(
                f"{parent}.{retyped[0].name} is {retyped[0].old} on {receiver.node}, but {retyped[0].new} on "
                f"{self.giver.node}. {Advice.ADOPT_TYPE}"
            )
        match_live_table(receiver, schema, kind, columns, [])
        if is_unused:
            self._match(added, sql.SQL("kind = {}").format(kind.value))

    def _columns(self, kind: Kind) -> Columns:
        """Returns the giver's columns, or none if it has no such table. The copy must have them all."""
        table = self._partition(kind)
        columns = read_columns(self.giver, table) and lock_columns(self.giver, table)
        if not set(columns) <= set(read_columns(self.receiver, table)):
            raise CopyLost
        return columns

    def _layout_ids(self, kind: Kind) -> Mapping[int, int]:
        return adopt_layouts(self.giver, self.receiver, self.schema, kind)

    def _checksum(self, kind: Kind) -> sql.Composable:
        """Returns SQL for the checksum of the giver's row `v`, as the receiver has to store it."""
        return relabelled(stored_checksum(self.schema, kind), self._layout_ids(kind))

    def _list(
        self,
        side: Transaction,
        table: Table,
        checksum: sql.Composable,
        after: str | None,
        limit: int,
        columns: Columns,
    ) -> _HeapPiece | None:
        query = _SQL["list"].format(
            table=table.identifier,
            fingerprint=_SQL["row_fingerprint"].format(checksum=checksum),
            size=row_size(columns, stored=False),
            after=after or "(0,0)",
            limit=limit,
        )
        [(keyless, ctids, sizes, *keys)] = side.rows(query)
        if keyless:
            raise Failure(
                f"{table} on {side.node} has a revision with a null in its key, so the shard stays there. "
                + Advice.RUN_VERIFY
            )
        return _HeapPiece(ctids, sizes, keys) if ctids else None

    def _unmatched(
        self, side: Transaction, table: Table, checksum: sql.Composable, listed: _HeapPiece
    ) -> list[tuple[int, str | None]]:
        """Returns the index of each listed row that this side lacks, with the ctid of its other version."""
        query = _SQL["unmatched"].format(
            table=table.identifier, fingerprint=_SQL["row_fingerprint"].format(checksum=checksum)
        )
        return side.rows(query, *listed.keys)

    def _match(self, table: Table, rows: sql.Composable) -> None:
        """Replaces the receiver's `rows` of the table by the giver's, unless they are equal."""
        columns = read_columns(self.giver, table)
        digest = _SQL["digest"].format(table=table.identifier, columns=column_list(columns), rows=rows)
        if self.giver.rows(digest) != self.receiver.rows(digest):
            self.receiver.execute(sql.SQL("DELETE FROM {} WHERE {}").format(table.identifier, rows))
            self._copy(table, columns, rows, column_list(columns))

    def _copy(self, table: Table, columns: Columns, rows: sql.Composable, values: sql.Composable) -> None:
        copy_out = _SQL["copy_out"].format(table=table.identifier, columns=values, rows=rows)
        copy_in = _SQL["copy_in"].format(table=table.identifier, columns=column_list(columns))
        relay(self.giver, copy_out, self.receiver, copy_in)

    def _delete(self, table: Table, ctids: list[str]) -> None:
        if ctids:
            delete = sql.SQL("DELETE FROM {} WHERE ctid = ANY($1::text[]::tid[])").format(table.identifier)
            self.receiver.execute(delete, ctids)

    def _share(self, kind: Kind, ctid: str) -> float:
        """Returns what share of the shard's heap pages, of all kinds, lies before this row."""
        names = [self._partition(each).name for each in self.kinds]
        pages = [count for (count,) in self.giver.rows(_SQL["pages"], self.schema, names)]
        done = sum(pages[: self.kinds.index(kind)]) + int(ctid[1:].partition(",")[0])
        return float(done / max(1, sum(pages)))

    def _partition(self, kind: Kind) -> Table:
        return partition_of(self.schema, kind, self.shard)
