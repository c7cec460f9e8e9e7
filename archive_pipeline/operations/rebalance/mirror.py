"""Making the receiver's copy of a shard equal to the giver's, piece by piece.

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
from archive_pipeline.archive.table import keep_no_statistics, oldest_partition
from archive_pipeline.archive.transfer import BRIEF_DDL, of_shard
from archive_pipeline.archive.version import read_version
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
from archive_pipeline.postgres.server import SERVER_EPOCH
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.vistory import row_size

_SQL = statements_beside(__file__)
# Of the tables that the shards share, these have many rows, and are copied in the rounds.
BY_ORIGIN = ("archived_origin", "frozen_origin")
# These have few, and every change to a shard changes one. They are copied at the end.
_COUNTING = ("archived_count", "backfill_progress", "cold_file")
_OWN_CHECKSUM = sql.SQL("v.archive_checksum")


class Filled(NamedTuple):
    # None at the table's end.
    after: str | None
    copied: int
    passed: int
    # Of the heaps of all the shard's kinds.
    share: float


class _Listed(NamedTuple):
    """Some neighbours in a heap. `keys` has the texts of the arrays that `unmatched` takes."""

    ctids: list[str]
    sizes: list[int]
    keys: Sequence[str]


def shard_fingerprint(giver: Transaction, schema: str, kinds: Sequence[Kind], shard: int) -> str:
    """Returns a text that changes with anything that could make a copy of the shard inexact.

    That is the `ShardVersion` of each kind, and what it leaves out: the columns and their layouts, a rewrite
    of a partition, a restart of the server, and the files and backfills that release 0.2.0 or `adopt` has
    written.
    """
    names = [partition_of(schema, kind, shard).name for kind in kinds]
    versions = [read_version(giver, schema, kind, shard).digest for kind in kinds]
    query = _SQL["fingerprint"].format(schema=sql.Identifier(schema), epoch=SERVER_EPOCH)
    return str(giver.value(query, shard, schema, names, versions))


def edits_by_hand(giver: Transaction, schema: str, kinds: Sequence[Kind], shard: int) -> int:
    """We never update a revision. Neither the version nor a row's stamp need show that someone has."""
    return int(
        giver.value(_SQL["updates"], schema, [partition_of(schema, kind, shard).name for kind in kinds])
    )


def count_rows(transaction: Transaction, schema: str, kinds: Sequence[Kind], shard: int) -> list[int]:
    tables = [partition_of(schema, kind, shard) for kind in kinds]
    count = sql.SQL("SELECT count(*) FROM {}")
    return [transaction.value(count.format(t.identifier)) for t in tables if table_exists(transaction, t)]


@dataclass(frozen=True)
class Mirror:
    """Within one transaction on each side. To a snapshot from before a rewrite a table looks empty, but the
    rewrite changes the version of the shard, so that round does not count.
    """

    giver: Transaction
    receiver: Transaction
    schema: str
    kinds: Sequence[Kind]
    shard: int

    def create(self) -> None:
        """The copies have their final names, and are not yet partitions of anything."""
        receiver, schema = self.receiver, self.schema
        receiver.set(BRIEF_DDL)
        for kind in self.kinds:
            if columns := read_columns(self.giver, copy := self._partition(kind)):
                parent = Table(schema, kind.vistory)
                sibling = oldest_partition(receiver, parent) if table_exists(receiver, parent) else None
                self._match_parent(kind, columns, is_unused=sibling is None)
                names = {"copy": copy.identifier, "parent": parent.identifier, "shard": self.shard}
                receiver.execute(_SQL["create_copy"].format(**names))
                # Each round would take such a copy for an outdated one, and begin anew.
                for column in set(columns) - set(read_columns(receiver, copy)):
                    raise Failure(
                        f"{parent}.{column.name} on {self.giver.node} is generated, or has a type of that "
                        "database's own, so the shard stays there. Make it a plain column, or drop it."
                    )
                keep_no_statistics(receiver, copy)
                if sibling:
                    grant(receiver, access_to(receiver, schema, sibling), schema, copy.name)

    def fill(
        self, kind: Kind, after: str | None, limit: int, how_many: Callable[[NDArray[np.int64]], int]
    ) -> Filled:
        """Copies the next rows that the receiver lacks, or has in another version. `how_many` gets sizes."""
        if not (columns := self._columns(kind)):
            return Filled(None, 0, 0, 0)
        table, checksum = self._partition(kind), self._checksum(kind)
        if not (listed := self._list(self.giver, table, checksum, after, limit, columns)):
            return Filled(None, 0, 0, 0)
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
        return Filled(last, len(unmatched), passed, self._share(kind, last))

    def prune(self, kind: Kind, after: str | None, limit: int) -> str | None:
        """Deletes those of the copy's next rows that the giver no longer has. Returns None at the end."""
        if not self._columns(kind):
            return None
        table = self._partition(kind)
        if not (listed := self._list(self.receiver, table, _OWN_CHECKSUM, after, limit, ())):
            return None
        unmatched = self._unmatched(self.giver, table, self._checksum(kind), listed)
        self._delete(table, [listed.ctids[index] for index, _ in unmatched])
        return listed.ctids[-1]

    def match_by_origin(self, name: str, after: str | None, limit: int) -> str | None:
        """The next origins in one of `BY_ORIGIN`. Returns the last, or None at the end."""
        table = Table(self.schema, name)
        rows = of_shard(table, self.shard)
        if after:
            rows += sql.SQL(" AND origin_id > {}::uuid").format(after)
        last = self.giver.value(_SQL["nth_origin"].format(table=table.identifier, rows=rows, skipped=limit))
        self._match(table, rows + sql.SQL(" AND origin_id <= {}::uuid").format(last) if last else rows)
        return last and str(last)

    def finish(self) -> None:
        """The caller holds the lock on definitions, and knows that the giver has not changed."""
        receiver = self.receiver
        for name in _COUNTING:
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
        """The receiver's table gains the columns that it lacks, and keeps those that only it has."""
        receiver, schema = self.receiver, self.schema
        columns = tuple(column for column in columns if column.name not in OUR_COLUMNS)
        parent, added = Table(schema, kind.vistory), Table(schema, "added_column")
        has = {column for column in read_columns(receiver, parent) if column.name not in OUR_COLUMNS}
        if is_unused and has and has != set(columns):
            # It has missed the changes that were adopted while the node held nothing.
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
        """Empty if the giver has no table of that kind."""
        table = self._partition(kind)
        columns = read_columns(self.giver, table) and lock_columns(self.giver, table)
        if not set(columns) <= set(read_columns(self.receiver, table)):
            raise CopyLost
        return columns

    def _layout_ids(self, kind: Kind) -> Mapping[int, int]:
        return adopt_layouts(self.giver, self.receiver, self.schema, kind)

    def _checksum(self, kind: Kind) -> sql.Composable:
        """Of the giver's row `v`, as the receiver has to store it."""
        return relabelled(stored_checksum(self.schema, kind), self._layout_ids(kind))

    def _list(
        self,
        side: Transaction,
        table: Table,
        checksum: sql.Composable,
        after: str | None,
        limit: int,
        columns: Columns,
    ) -> _Listed | None:
        query = _SQL["list"].format(
            table=table.identifier,
            stamp=_SQL["stamp"].format(checksum=checksum),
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
        return _Listed(ctids, sizes, keys) if ctids else None

    def _unmatched(
        self, side: Transaction, table: Table, checksum: sql.Composable, listed: _Listed
    ) -> list[tuple[int, str | None]]:
        """The index of each listed row that this side lacks, and the place of its other version, if any."""
        query = _SQL["unmatched"].format(
            table=table.identifier, stamp=_SQL["stamp"].format(checksum=checksum)
        )
        return side.rows(query, *listed.keys)

    def _match(self, table: Table, rows: sql.Composable) -> None:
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
            self.receiver.execute(
                sql.SQL("DELETE FROM {} WHERE ctid = ANY($1::text[]::tid[])").format(table.identifier), ctids
            )

    def _share(self, kind: Kind, ctid: str) -> float:
        names = [self._partition(each).name for each in self.kinds]
        pages = [count for (count,) in self.giver.rows(_SQL["pages"], self.schema, names)]
        done = sum(pages[: self.kinds.index(kind)]) + int(ctid[1:].partition(",")[0])
        return float(done / max(1, sum(pages)))

    def _partition(self, kind: Kind) -> Table:
        return partition_of(self.schema, kind, self.shard)
