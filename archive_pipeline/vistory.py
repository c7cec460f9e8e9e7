"""Reads revisions in the same way from a live vistory table and from the archive's.

It has a revision's key, its size, its details and payloads, and `TimelineRows`: the few columns that the rule
needs, as NumPy records. The SQL fragments expect the table to have the alias `v`.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
from numpy.typing import NDArray
from psycopg import sql

from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.catalog import Column, Columns, Table, column_list, has_column
from archive_pipeline.postgres.ids import Ids, IdSet, as_ids, as_uuids
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.timeline import Revisions, State
from archive_pipeline.timeline.arrays import ranks

TimelineRows = NDArray[np.void]

_TUPLE_OVERHEAD_BYTES = 28
_SQL = statements_beside(__file__, "vistory.sql")
_FIELDS: list[tuple[str, Any]] = [
    ("origin_id", arrays.UUID),
    ("id", arrays.UUID),
    ("revision", ">i4"),
    ("valid_from", ">i8"),
    ("valid_to", ">i8"),
    ("create_date", ">i8"),
    ("state", ">i4"),
]
TIMELINE_ROW = np.dtype(_FIELDS)
KEY = np.dtype([("origin_id", arrays.UUID), ("revision", ">i4"), ("id", arrays.UUID)])
PAYLOAD_COLUMNS = ("data_b", "data_a")
# The start of the year 1 and the end of the year 9999, in microseconds since 1970.
FIRST_MICROSECOND, LAST_MICROSECOND = -62_135_596_800_000_000, 253_402_300_799_999_999


class RevisionKey(NamedTuple):
    origin_id: UUID
    revision: int
    id: UUID

    def __str__(self) -> str:
        return f"origin {self.origin_id}, revision {self.revision}, id {self.id}"


def uuids(ids: Iterable[UUID]) -> str:
    """Returns the text of a uuid[]."""
    return "{" + ",".join(id.hex for id in ids) + "}"


def wanted(keys: Sequence[RevisionKey]) -> sql.Composed:
    """Returns the keys as the SQL table `wanted(origin_id, revision, id, n)`, in which `n` counts from 1."""
    return sql.SQL(
        "unnest({}::uuid[], {}::int[], {}::uuid[]) WITH ORDINALITY AS wanted(origin_id, revision, id, n)"
    ).format(
        uuids(key.origin_id for key in keys),
        arrays.number_array(key.revision for key in keys),
        uuids(key.id for key in keys),
    )


def row_size(columns: Sequence[Column], *, stored: bool) -> sql.Composed:
    """Returns SQL for the bytes of the row `v`: on the disk if `stored`, and otherwise decompressed.

    The server reads only each value's header, so it fetches no payload.
    """
    fixed = _TUPLE_OVERHEAD_BYTES + sum(column.width for column in columns if column.width > 0)
    varying = [
        sql.SQL("coalesce({}({}), 0)").format(
            sql.SQL("octet_length" if column.type in ("bytea", "text") and not stored else "pg_column_size"),
            sql.Identifier("v", column.name),
        )
        for column in columns
        if column.width < 0
    ]
    return sql.SQL(" + ").join([sql.Literal(fixed), *varying])


def packed(columns: Columns) -> sql.Composed:
    """Returns SQL that aggregates the rows `v` into one binary array for each field of `TIMELINE_ROW`."""
    return _SQL["packed"].format(state=state_of(columns))


def unpacked(sent: Sequence[bytes | None]) -> TimelineRows:
    """Decodes the arrays that a statement with `packed` has returned."""
    columns = {
        name: arrays.unpack(each, element) for (name, element), each in zip(_FIELDS, sent, strict=True)
    }
    rows = np.empty(len(columns["id"]), TIMELINE_ROW)
    for name, column in columns.items():
        rows[name] = column
    return rows


def as_timeline(records: NDArray[np.void]) -> TimelineRows:
    """Takes the fields of `TIMELINE_ROW` out of wider records."""
    return records[list(TIMELINE_ROW.names or ())].astype(TIMELINE_ROW)


def as_revisions(rows: TimelineRows, enrichments: Ids | None = None) -> Revisions:
    """Converts the rows to the rule's input, and treats each origin as an etalon of its own.

    `enrichments` are the ids of the origins that have `enrichment` set.
    """
    origin = id_ranks(rows["origin_id"])
    numbers = {name: rows[name].astype(np.int64) for name, _ in _FIELDS[2:6]}
    enrichment = np.zeros(len(rows), np.bool_)
    if enrichments is not None:
        enrichment = IdSet(enrichments).has(rows["origin_id"])
    return Revisions(origin, origin, state=rows["state"].astype(np.uint8), enrichment=enrichment, **numbers)


def id_halves(ids: NDArray[np.void]) -> NDArray[np.uint64]:
    """Returns two arrays of numbers: the first eight bytes of each uuid, and the last eight."""
    return np.ascontiguousarray(ids).view(">u8").reshape(-1, 2).T.astype(np.uint64)


def id_ranks(ids: NDArray[np.void]) -> NDArray[np.int64]:
    """Returns each uuid's rank among the distinct ones, from 0. Numbers sort much faster than bytes do."""
    return ranks(*(id_halves(ids) ^ np.uint64(2**63)).view(np.int64))


def origins_in(rows: TimelineRows) -> set[UUID]:
    return set(as_uuids(np.unique(rows["origin_id"])))


def of_origins(rows: TimelineRows, origin_ids: set[UUID]) -> NDArray[np.bool_]:
    """Marks the rows that belong to one of the origins."""
    return np.isin(rows["origin_id"], as_ids(origin_ids))


def key_of(row: np.void) -> RevisionKey:
    origin_id, id = UUID(bytes=row["origin_id"].tobytes()), UUID(bytes=row["id"].tobytes())
    return RevisionKey(origin_id, int(row["revision"]), id)


def state_of(columns: Columns) -> sql.Composed:
    """Returns SQL for the `State` of the row `v`, in the live table or in the archive."""
    has_approval = has_column(columns, "approval")
    return _SQL["state"].format(
        approval=sql.Identifier("v", "approval") if has_approval else sql.Literal("APPROVED"),
        **{state.name.lower(): int(state) for state in State},
    )


class Details(NamedTuple):
    """A revision without its payload. An absent column is None. Dates may be infinite, so they are text."""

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


class Content(NamedTuple):
    """A revision with its payload, in the plain types that are quickest to read. Ids are text.

    Dates are microseconds since 1970, and an open end is `FIRST_MICROSECOND` or `LAST_MICROSECOND`.
    """

    origin_id: str
    revision: int
    id: str
    valid_from: int
    valid_to: int
    create_date: int
    created_by: str | None
    status: str | None
    approval: str | None
    operation_id: str | None
    data_b: bytes | None
    data_a: bytes | None


# The first three fields of a `Content`. Such keys sort as the server sorts them.
TextKey = tuple[str, int, str]


class KeyRange(NamedTuple):
    """The first revisions of some origins, in the order of their keys. The ids must be sorted."""

    origin_ids: Sequence[UUID]
    after: TextKey | None
    most_rows: int
    # The row that reaches this size is the last.
    most_bytes: int
    # No later key is needed. A source may still give some.
    last: TextKey | None = None


class ContentPage(NamedTuple):
    """What one table or file has in a `KeyRange`."""

    rows: list[Content]
    # Whether it has reached a limit, so that more rows may follow its last.
    is_cut: bool


@dataclass(frozen=True)
class RevisionTable:
    """A live or an archived table of revisions, which is read by its index on `origin_id`."""

    table: Table
    columns: Columns

    def details(self, transaction: Transaction, origin_ids: Collection[UUID], limit: int) -> list[Details]:
        query = _SQL["details"].format(table=self.table.identifier, details=details_of(self.columns))
        return [Details(*row) for row in transaction.rows(query, uuids(origin_ids), limit)]

    def payloads(
        self, transaction: Transaction, keys: Sequence[RevisionKey]
    ) -> dict[RevisionKey, dict[str, bytes]]:
        """Returns the payload columns of each revision that the table has."""
        query = _SQL["payloads"].format(
            table=self.table.identifier, wanted=wanted(keys), payloads=payloads_of(self.columns)
        )
        return {keys[index]: named_payloads(row) for index, *row in transaction.rows(query, binary=True)}

    def page(self, transaction: Transaction, wanted: KeyRange) -> ContentPage:
        columns = [column for column in self.columns if column.name in Content._fields]
        query = _SQL["contents"].format(
            table=self.table.identifier,
            columns=column_list(columns),
            size=row_size(columns, stored=False),
            content=content_of(self.columns),
        )
        # Without this, the server would sort all the origins' rows before it gives the first.
        transaction.set({"enable_incremental_sort": "on"})
        limits = wanted.most_rows, wanted.most_bytes
        rows = transaction.rows(
            query, uuids(wanted.origin_ids), *wanted.after or [None] * 3, *limits, binary=True
        )
        is_cut = bool(rows) and (len(rows) == wanted.most_rows or rows[-1][-1] >= wanted.most_bytes)
        return ContentPage([Content._make(row[:-1]) for row in rows], is_cut)


def content_of(columns: Columns) -> sql.Composed:
    """Returns SQL for the `Content` of the row `v`."""
    # These functions ignore a null, so the one that is applied first decides which end of time it becomes.
    lower, upper = ("greatest", "0001-01-01 00:00Z"), ("least", "9999-12-31 23:59:59.999999Z")

    def microseconds(name: str, inner: tuple[str, str], outer: tuple[str, str]) -> sql.Composed:
        functions = {"inner": sql.SQL(inner[0]), "outer": sql.SQL(outer[0])}
        bounds = {"inner_bound": inner[1], "outer_bound": outer[1]}
        return _SQL["microseconds"].format(value=_value_of(columns, name), **functions, **bounds)

    return sql.SQL(", ").join(
        [
            sql.SQL("v.origin_id::text, v.revision::int, v.id::text"),
            microseconds("valid_from", lower, upper),
            microseconds("valid_to", upper, lower),
            microseconds("create_date", lower, upper),
            *(_value_of(columns, name) + sql.SQL("::text") for name in Content._fields[6:-2]),
            payloads_of(columns),
        ]
    )


def details_of(columns: Columns) -> sql.Composed:
    """Returns SQL for the `Details` of the row `v`."""
    key = sql.SQL("v.origin_id, v.revision, v.id, v.shard")
    texts = (_value_of(columns, name) + sql.SQL("::text") for name in Details._fields[4:-1])
    return sql.SQL(", ").join([key, *texts, row_size(columns, stored=False)])


def payloads_of(columns: Columns) -> sql.Composed:
    """Returns SQL for the payload columns of the row `v`, each as bytes. Text is encoded in UTF-8."""
    as_text = sql.SQL("convert_to({}::text, 'UTF8')")
    binary = {column.name for column in columns if column.archive_type == "bytea"}
    values = {name: _value_of(columns, name) for name in PAYLOAD_COLUMNS}
    return sql.SQL(", ").join(
        value if name in binary else as_text.format(value) for name, value in values.items()
    )


def named_payloads(values: Sequence[bytes | None]) -> dict[str, bytes]:
    """Maps each payload column's name to its value from `payloads_of`, and leaves out the nulls."""
    return {name: value for name, value in zip(PAYLOAD_COLUMNS, values, strict=True) if value is not None}


def _value_of(columns: Columns, name: str) -> sql.Composable:
    return sql.Identifier("v", name) if has_column(columns, name) else sql.NULL
