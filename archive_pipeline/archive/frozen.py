"""The list of a partition's files in the cold tier, and of the origins in them. It opens no file."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
from numpy.typing import NDArray
from psycopg import sql
from psycopg.types.json import Jsonb

from archive_pipeline.kinds import Kind
from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.catalog import Table, table_exists
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Row, Transaction
from archive_pipeline.vistory import uuids

_SQL = statements_beside(__file__)

COLD_TABLES = ("cold_file", "frozen_origin")


class FileState(StrEnum):
    WRITING = "writing"
    LISTED = "listed"
    # These two are final. Only a file in one of them is ever deleted.
    REPLACED = "replaced"
    ABANDONED = "abandoned"


@dataclass(frozen=True)
class FileColumn:
    """A file is never edited. When the archive's table changes a column, this says how to follow."""

    stored_name: str
    stored_type: str
    # The table's column that has its values now. None if it had only nulls, and was dropped.
    name: str | None
    casts: tuple[str, ...] = ()
    # For the checksums of a shard that has moved: each layout's id in the file, and its id on this node.
    layout_ids: tuple[tuple[int, int], ...] = ()


@dataclass(frozen=True)
class Contents:
    bytes: int
    sha256: str
    revisions: int
    uncompressed_bytes: int
    first_origin: UUID
    last_origin: UUID
    operations: dict[str, int]
    columns: tuple[FileColumn, ...]


@dataclass(frozen=True)
class ColdFile(Contents):
    id: UUID
    name: str
    # The `xmin` of its row, which changes with anything that we know of it.
    version: int


class Unlisted(NamedTuple):
    """A file that is being written, or is to be deleted. It may not exist."""

    id: UUID
    name: str
    state: str
    execution_id: int


class FrozenCopies(Exception):
    """These origins have frozen revisions with the numbers of some that are to be archived or frozen."""

    def __init__(self, origin_ids: set[UUID]) -> None:
        self.origin_ids = origin_ids


@dataclass(frozen=True)
class FileList:
    """Within one transaction. In format version 1 it is empty."""

    transaction: Transaction
    schema: str
    kind: Kind
    shard: int

    def listed(self) -> list[ColdFile]:
        """In the order of their keys."""
        return list(map(_as_file, self._read("cold_listed")))

    def with_origins(self, origin_ids: Collection[UUID]) -> list[tuple[ColdFile, int]]:
        """Each listed file that has revisions of them, and how many."""
        return [
            (_as_file(row[1:]), row[0]) for row in self._read("cold_with_origins", uuids(set(origin_ids)))
        ]

    def counts(self) -> Counter[str]:
        """By operation, how many frozen revisions there are."""
        return Counter(dict(self._read("cold_counts")))

    def origins(self, after: UUID | None, limit: int) -> dict[UUID, int]:
        """The next origins in order, and how many frozen revisions each has."""
        self.transaction.set({"enable_hashagg": "off", "enable_sort": "off"})
        condition = sql.SQL("origin_id > {}").format(after) if after else True
        return dict(self._read("cold_origins", condition=condition, limit=limit))

    def has_numbers(self, origin_ids: NDArray[np.void], numbers: NDArray[Any]) -> NDArray[np.bool_]:
        """For each pair, whether that origin has a frozen revision with that number."""
        found = np.zeros(len(numbers), np.bool_)
        if len(numbers) and self._read("cold_any_between", *_bounds(origin_ids)):
            given = arrays.uuid_array(origin_ids), arrays.number_array(numbers.tolist())
            found[[index for (index,) in self.transaction.rows(self._sql("cold_numbers"), *given)]] = True
        return found

    def origins_using(self, origin_ids: NDArray[np.void], numbers: NDArray[Any]) -> set[UUID]:
        """Those of the frozen pairs. The unique index does not see frozen keys, so this stands in for it."""
        return {UUID(bytes=id) for id in origin_ids[self.has_numbers(origin_ids, numbers)].tolist()}

    def indexed(self) -> dict[UUID, int]:
        """By file, the revisions that frozen_origin has on this shard, but for other kinds' files."""
        return dict(self._read("cold_indexed"))

    def unlisted(self) -> list[Unlisted]:
        return [Unlisted(*row) for row in self._read("cold_unlisted")]

    def state_of(self, id: UUID) -> str | None:
        return next((state for (state,) in self._read("cold_state", id)), None)

    def record(self, id: UUID, name: str, execution_id: int) -> None:
        self.transaction.execute(self._sql("cold_record"), id, name, execution_id)

    def list_file(self, id: UUID, contents: Contents, spans: Sequence[arrays.BinaryArray]) -> None:
        """`spans` are the columns of what `FileWriter.finish` returns."""
        *plain, operations, columns = asdict(contents).values()
        self.transaction.execute(self._sql("cold_list"), id, *plain, Jsonb(operations), Jsonb(columns))
        self.transaction.execute(self._sql("cold_index"), id, *spans)

    def replace(self, file: ColdFile) -> bool:
        """Returns False if it is no longer the version that was read."""
        if not self.transaction.execute(self._sql("cold_replace"), file.id, file.version):
            return False
        self.transaction.execute(self._sql("cold_unindex"), file.id, file.first_origin, file.last_origin)
        return True

    def end_writing(self, ids: Collection[UUID], state: FileState) -> None:
        self.transaction.execute(self._sql("cold_end_writing"), uuids(ids), state.value)

    def forget(self, deleted: Collection[UUID]) -> None:
        self.transaction.execute(self._sql("cold_forget"), uuids(deleted))

    def relabel(self, ids: Mapping[int, int]) -> None:
        """The shard has come from a node on which the layouts had other ids: the keys of `ids`."""

        def relabelled(column: FileColumn) -> FileColumn:
            if column.name != "archive_checksum":
                return column
            before = dict(column.layout_ids) or {id: id for id in ids}
            now = sorted((stored, ids[id]) for stored, id in before.items() if id in ids)
            return replace(column, layout_ids=tuple(now) if any(old != new for old, new in now) else ())

        for columns, file_ids in self._read("cold_by_columns"):
            new = [asdict(relabelled(column)) for column in _as_columns(columns)]
            self.transaction.execute(self._sql("cold_set_columns"), file_ids, Jsonb(new))

    def _read(self, name: str, *parameters: object, **more: object) -> list[Row]:
        if not has_file_list(self.transaction, self.schema):
            return []
        return self.transaction.rows(self._sql(name, **more), *parameters)

    def _sql(self, name: str, **more: object) -> sql.Composed:
        names = {"schema": sql.Identifier(self.schema), "kind": self.kind.value, "shard": self.shard}
        return _SQL[name].format(**names, file=_SQL["cold_file_columns"], **more)


def has_file_list(transaction: Transaction, schema: str) -> bool:
    return table_exists(transaction, Table(schema, "cold_file"))


def frozen_totals(transaction: Transaction, schema: str) -> tuple[int, int, int]:
    """The files, revisions and bytes that one node lists in the schema."""
    if not has_file_list(transaction, schema):
        return 0, 0, 0
    [(files, revisions, size)] = transaction.rows(_in(schema, "cold_totals"))
    return files, revisions, size


def frozen_by_shard(transaction: Transaction, schema: str, kind: Kind) -> dict[int, int]:
    if not has_file_list(transaction, schema):
        return {}
    return dict(transaction.rows(_in(schema, "cold_by_shard"), kind.value))


def prefixes_in(transaction: Transaction, schema: str) -> set[str]:
    """The first part of the files' names."""
    rows = transaction.rows(_in(schema, "cold_prefixes")) if has_file_list(transaction, schema) else []
    return {prefix for (prefix,) in rows}


def files_follow_retyping(
    transaction: Transaction, schema: str, kind: Kind, name: str, new_type: str
) -> None:
    def retyped(column: FileColumn) -> FileColumn:
        return replace(column, casts=(*column.casts, new_type)) if column.name == name else column

    _edit(transaction, schema, kind, retyped)


def files_follow_renaming(
    transaction: Transaction, schema: str, kind: Kind, old: str, new: str | None
) -> None:
    _edit(
        transaction, schema, kind, lambda column: replace(column, name=new) if column.name == old else column
    )


def _edit(
    transaction: Transaction, schema: str, kind: Kind, edit: Callable[[FileColumn], FileColumn]
) -> None:
    if has_file_list(transaction, schema):
        for (old,) in transaction.rows(_in(schema, "cold_column_lists"), kind.value):
            new = [asdict(edit(column)) for column in _as_columns(old)]
            transaction.execute(_in(schema, "cold_edit_columns"), kind.value, Jsonb(old), Jsonb(new))


def _in(schema: str, statement: str) -> sql.Composed:
    return _SQL[statement].format(schema=sql.Identifier(schema))


def _as_file(row: Row) -> ColdFile:
    fields: list[Any] = [*row[:7], _as_columns(row[7]), *row[8:]]
    return ColdFile(*fields)


def _as_columns(stored: list[dict[str, Any]]) -> tuple[FileColumn, ...]:
    return tuple(
        replace(
            FileColumn(**each), casts=tuple(each["casts"]), layout_ids=tuple(map(tuple, each["layout_ids"]))
        )
        for each in stored
    )


def _bounds(origin_ids: NDArray[np.void]) -> tuple[UUID, UUID]:
    texts = np.ascontiguousarray(origin_ids).view("S16")
    return UUID(bytes=origin_ids[texts.argmin()].tobytes()), UUID(bytes=origin_ids[texts.argmax()].tobytes())
