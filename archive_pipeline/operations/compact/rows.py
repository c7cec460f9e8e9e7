"""Moves live rows and their TOASTed values within their files, by updates that change no content."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from psycopg import sql

from archive_pipeline.advice import Advice
from archive_pipeline.errors import Failure
from archive_pipeline.gate.locking import row_lock_timeouts
from archive_pipeline.postgres.catalog import digests
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.locks import Side, lock_shard
from archive_pipeline.postgres.publications import published
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.store.layout import confirm_columns
from archive_pipeline.store.space import row_width
from archive_pipeline.store.store import LiveShard
from archive_pipeline.store.writes import by_ctid

_SQL = statements_beside(__file__)
# `row_width` only guesses at a row's padding.
_WIDTH_ERROR_BYTES = 100


class LiveRow(NamedTuple):
    ctid: str
    stored_bytes: int
    unpacked_bytes: int


class MovedRows(NamedTuple):
    """The result of one transaction that moves rows."""

    rows: int
    # The ctids of the rows that someone else had locked, or had changed since we listed them.
    skipped: list[str]
    # The earlier pages had no room, so nothing was moved.
    no_room: bool = False


class _Assignable(NamedTuple):
    """A column that an UPDATE may assign to."""

    name: str
    is_array: bool
    toastable: bool
    generated: bool
    has_length: bool

    @property
    def rewriting(self) -> sql.Composed:
        """An assignment that makes the server store the column's value again, unchanged.

        A TOASTed value that is assigned to itself stays where it is. Passing it through an array unpacks it.
        """
        value = (
            "DEFAULT" if self.generated else "array_cat({0}, NULL)" if self.is_array else "(ARRAY[{0}])[1]"
        )
        return sql.SQL("{0} = " + value).format(sql.Identifier(self.name))


def page_of(ctid: str) -> int:
    return int(ctid[1 : ctid.index(",")])


def update_problems(transaction: Transaction, shard: LiveShard) -> list[str]:
    """Returns the triggers, rules, constraints and publications that make an update of the rows unsafe."""
    hazards = [hazard for (hazard,) in transaction.rows(_SQL["update_hazards"], shard.vistory.regclass)]
    hazards += [
        f"its updates in the publication {each.publication.name}"
        for each in published(transaction, [shard.vistory])
        if each.updates
    ]
    return [
        f"{shard.kind.vistory} on {transaction.node} has {hazard}, and compacting in place updates its "
        f"rows. Remove that temporarily, or use {Advice.LOCKS_UPDATE_NO_ROW}"
        for hazard in hazards
    ]


class RowMover:
    """Moves the rows of one partition. Each method is one short transaction, which may be repeated.

    A ctid needs no key beside it here: whichever row is at that place, the update leaves its content alone.
    """

    def __init__(self, database: Database, shard: LiveShard) -> None:
        self._database, self._shard = database, shard
        with database.reading() as live:
            columns = [_Assignable(*row) for row in live.rows(_SQL["assignable"], shard.vistory.regclass)]
            self._toast_target = live.value(_SQL["toast_target"], shard.vistory.regclass)
        plain = next(column for column in columns if not column.generated and not column.toastable)
        self._no_change = sql.SQL("{0} = {0}").format(sql.Identifier(plain.name))
        self._rewriting = sql.SQL(", ").join(
            [self._no_change, *(each.rewriting for each in columns if each.toastable)]
        )
        self._unpacked = sql.SQL(" + ").join(
            [sql.SQL("0::bigint")]
            + [
                sql.SQL("coalesce(octet_length({}), 0)").format(sql.Identifier(column.name))
                for column in columns
                if column.has_length
            ]
        )
        generated = [column for column in shard.columns if column.generated]
        self._generated = sql.SQL("{}::text").format(digests("v", generated) if generated else "")

    def toasted_rows(self, pages: range) -> list[LiveRow]:
        """Returns the rows on the pages that are wide enough to have a value in TOAST."""
        with self._database.reading() as live:
            by_ctid(live)
            return self._rows_on(live, pages, self._toast_target - _WIDTH_ERROR_BYTES)

    def rewrite_values(self, rows: Sequence[LiveRow]) -> MovedRows:
        """Writes the rows' TOASTed values again, into the first free space of TOAST's file."""
        with self._writing(sum(row.unpacked_bytes for row in rows)) as live:
            locked = self._lock(live, rows)
            self._update(live, locked, self._rewriting)
            live.commit()
        return MovedRows(len(locked), [row.ctid for row in rows if row.ctid not in locked])

    def vacate(self, pages: range) -> MovedRows:
        """Moves all rows off the pages to earlier ones, or rolls back if a row lands on a later one.

        A new version stays on its row's page while that has room, so each row takes several updates.
        """
        with self._writing(0) as live:
            rows = self._rows_on(live, pages, 0)
            staying = locked = self._lock(live, rows)
            while staying:
                landed = self._update(live, staying, self._no_change)
                if max(map(page_of, landed)) >= pages.stop:
                    return MovedRows(0, [], no_room=True)
                staying = {ctid: landed[ctid] for ctid in landed if page_of(ctid) >= pages.start}
            live.commit()
        return MovedRows(len(locked), [row.ctid for row in rows if row.ctid not in locked])

    @contextmanager
    def _writing(self, size: int) -> Iterator[Transaction]:
        shard = self._shard
        with self._database.writing(row_lock_timeouts(size)) as live:
            # Our other operations count on rows staying in place while they have this lock.
            lock_shard(live, Side.LIVE, shard.kind, shard.number, alone=True)
            # No trigger can be added while we have the lock of a write.
            live.execute(shard.compose(sql.SQL("LOCK TABLE {vistory} IN ROW EXCLUSIVE MODE")))
            confirm_columns(live, shard)
            if problems := update_problems(live, shard):
                raise Failure(
                    f"{problems[0]}\nIt appeared during the operation. No row was touched under it."
                )
            by_ctid(live)
            yield live

    def _rows_on(self, live: Transaction, pages: range, wider_than: int) -> list[LiveRow]:
        shard = self._shard
        query = shard.compose(_SQL["rows_on_pages"], width=row_width(shard), unpacked=self._unpacked)
        rows = live.rows(query, f"({pages.start},0)", f"({pages.stop},0)", wider_than)
        return [LiveRow(ctid, stored, max(stored, unpacked)) for ctid, stored, unpacked in rows]

    def _lock(self, live: Transaction, rows: Sequence[LiveRow]) -> dict[str, str]:
        """Locks those of the rows that are free. Maps each ctid to a digest of the generated columns."""
        query = self._shard.compose(_SQL["lock"], generated=self._generated)
        return dict(live.rows(query, [row.ctid for row in rows]))

    def _update(self, live: Transaction, rows: dict[str, str], assignments: sql.Composed) -> dict[str, str]:
        """Updates the rows, and returns their new ctids and digests. Fails if a generated column changes."""
        query = self._shard.compose(_SQL["update"], assignments=assignments, generated=self._generated)
        landed: dict[str, str] = dict(live.rows(query, list(rows)))
        if sorted(landed.values()) != sorted(rows.values()):
            raise Failure(
                f"An update would change a generated column of {self._shard.vistory}, "
                f"so we rolled it back. Use {Advice.LOCKS_UPDATE_NO_ROW}"
            )
        return landed
