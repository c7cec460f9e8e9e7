"""Reads and writes the database's record of the cold tier's files. This module opens no file.

The table `cold_file` has a row for each file, with its state. `frozen_origin` has the origins and the
revision numbers in the listed files. It stands in for the partition's unique index, which does not see
frozen keys: run and freeze ask it, and thaw what it has, so that no key ends up in both tiers.
"""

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

from archive_pipeline.archive.queries import in_schema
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
    # The last two states are final. A file is deleted only in one of them.
    REPLACED = "replaced"
    ABANDONED = "abandoned"


@dataclass(frozen=True)
class FileColumn:
    """How a file's column maps to the archive's table, which can change while the file is never edited."""

    stored_name: str
    stored_type: str
    # The column's present name in the table. It is None if the column had only nulls, and was dropped.
    name: str | None
    casts: tuple[str, ...] = ()
    # A checksum names its layout by an id that is valid on one node only. After a rebalance, each pair has a
    # layout's id in the file, and its id on this node. That is 0 if `adopt` could not tell the layout.
    layout_ids: tuple[tuple[int, int], ...] = ()


@dataclass(frozen=True)
class FileContents:
    bytes: int
    sha256: str
    revisions: int
    uncompressed_bytes: int
    first_origin: UUID
    last_origin: UUID
    operations: dict[str, int]
    columns: tuple[FileColumn, ...]


@dataclass(frozen=True)
class ColdFile(FileContents):
    id: UUID
    name: str
    # The `xmin` of the file's row in `cold_file`, which changes with any of these fields.
    version: int


class OriginsInFile(NamedTuple):
    """Some origins to look up in a file, and how many of their revisions `frozen_origin` says it has."""

    file: ColdFile
    origin_ids: Collection[UUID]
    revisions: int


class UnlistedFile(NamedTuple):
    """A file that is being written, or is to be deleted. It may not exist."""

    id: UUID
    name: str
    state: str
    execution_id: int


@dataclass(frozen=True)
class FileList:
    """One partition's files, within one transaction. An archive of format version 1 has none."""

    transaction: Transaction
    schema: str
    kind: Kind
    shard: int

    def listed(self) -> list[ColdFile]:
        """Returns the files that are part of the archive, in the order of their first origins."""
        return list(map(_as_file, self._read("cold_listed")))

    def with_origins(self, origin_ids: Collection[UUID]) -> list[tuple[ColdFile, int]]:
        """Returns each listed file that has revisions of these origins, with their count."""
        rows = self._read("cold_with_origins", uuids(set(origin_ids)))
        return [(_as_file(row[1:]), row[0]) for row in rows]

    def counts(self) -> Counter[str]:
        """Counts the frozen revisions by operation id."""
        return Counter(dict(self._read("cold_counts")))

    def origins(self, condition: sql.Composable, limit: int) -> dict[UUID, int]:
        """Returns the first origins that meet a condition on `origin_id`, with their frozen counts."""
        return dict(self._read("cold_origins", condition=condition, limit=limit))

    def origins_among(self, origin_ids: Collection[UUID]) -> set[UUID]:
        """Returns those of the origins that have a frozen revision."""
        return {id for (id,) in self._read("cold_origins_among", uuids(origin_ids))}

    def having(self, origin_ids: NDArray[np.void], numbers: NDArray[Any]) -> dict[UUID, list[int]]:
        """Returns, by file id, the positions of the pairs of an origin and a number that the file has."""
        if not len(numbers):
            return {}
        given = arrays.uuid_array(origin_ids), arrays.number_array(numbers.tolist())
        return dict(self._read("cold_having", *given, *_lowest_and_highest(origin_ids)))

    def has_numbers(self, origin_ids: NDArray[np.void], numbers: NDArray[Any]) -> NDArray[np.bool_]:
        """Tells for each pair whether that origin has a frozen revision with that number."""
        found = np.zeros(len(numbers), np.bool_)
        for positions in self.having(origin_ids, numbers).values():
            found[positions] = True
        return found

    def origins_using(self, origin_ids: NDArray[np.void], numbers: NDArray[Any]) -> set[UUID]:
        """Returns the origins of those pairs of an origin and a number that are frozen."""
        return {UUID(bytes=id) for id in origin_ids[self.has_numbers(origin_ids, numbers)].tolist()}

    def miscounts(self, listed: Sequence[ColdFile]) -> dict[UUID, int]:
        """Returns, by file id, on how many revisions `cold_file` and `frozen_origin` disagree."""
        difference = Counter[UUID](dict(self._read("cold_indexed")))
        difference.subtract({file.id: file.revisions for file in listed})
        return {id: abs(count) for id, count in difference.items() if count}

    def unlisted(self) -> list[UnlistedFile]:
        return [UnlistedFile(*row) for row in self._read("cold_unlisted")]

    def state_of(self, id: UUID) -> str | None:
        return next((state for (state,) in self._read("cold_state", id)), None)

    def record(self, id: UUID, name: str, execution_id: int) -> bool:
        """Records a file as being written. Returns False if its id or its name is recorded already."""
        return bool(self.transaction.execute(self._sql("cold_record"), id, name, execution_id))

    def list_file(self, id: UUID, contents: FileContents, spans: Sequence[arrays.BinaryArray]) -> None:
        """Makes a file part of the archive. `spans` are the columns of its `Tally.spans`."""
        *plain, operations, columns = asdict(contents).values()
        self.transaction.execute(self._sql("cold_list"), id, *plain, Jsonb(operations), Jsonb(columns))
        self.transaction.execute(self._sql("cold_index"), id, *spans)

    def replace(self, file: ColdFile) -> bool:
        """Marks a listed file as replaced. Returns False if its row has changed since it was read."""
        if not self.transaction.execute(self._sql("cold_replace"), file.id, file.version):
            return False
        self.transaction.execute(self._sql("cold_unindex"), file.id, file.first_origin, file.last_origin)
        return True

    def end_writing(self, ids: Collection[UUID], state: FileState) -> None:
        self.transaction.execute(self._sql("cold_end_writing"), uuids(ids), state.value)

    def forget(self, deleted: Collection[UUID]) -> None:
        """Deletes the rows of files that are gone from the tier."""
        self.transaction.execute(self._sql("cold_forget"), uuids(deleted))

    def disown(self, ids: Collection[UUID]) -> None:
        """Deletes the rows of files that are not listed. No command deletes a file that no row names."""
        self.transaction.execute(self._sql("cold_disown"), uuids(ids))

    def relabel(self, ids: Mapping[int, int]) -> None:
        """Records new layout ids after a rebalance. `ids` maps the former node's ids to this node's."""

        def relabelled(column: FileColumn) -> FileColumn:
            if column.name != "archive_checksum":
                return column
            before = dict(column.layout_ids) or {id: id for id in ids}
            now = sorted((stored, id and ids[id]) for stored, id in before.items() if id in ids or not id)
            return replace(column, layout_ids=tuple(now) if any(old != new for old, new in now) else ())

        for columns, file_ids in self._read("cold_by_columns"):
            new = [asdict(relabelled(column)) for column in _as_columns(columns)]
            self.transaction.execute(self._sql("cold_set_columns"), file_ids, Jsonb(new))

    def _read(self, name: str, *parameters: object, **more: object) -> list[Row]:
        if not has_file_list(self.transaction, self.schema):
            return []
        return self.transaction.rows(self._sql(name, **more), *parameters)

    def _sql(self, name: str, **more: object) -> sql.Composed:
        file = _SQL["cold_file_columns"]
        return in_schema(self.schema, name, kind=self.kind.value, shard=self.shard, file=file, **more)


def has_file_list(transaction: Transaction, schema: str) -> bool:
    return table_exists(transaction, Table(schema, "cold_file"))


def frozen_revisions(transaction: Transaction, schema: str, but_shards: list[int]) -> int:
    return sum(count for (count,) in _of_all_shards(transaction, schema, "cold_revisions", but_shards))


def frozen_by_shard(transaction: Transaction, schema: str, kind: Kind) -> dict[int, int]:
    return dict(_of_all_shards(transaction, schema, "cold_by_shard", kind.value))


def prefixes_in(transaction: Transaction, schema: str) -> set[str]:
    """Returns the top folders of all files that one node has recorded in the schema."""
    return {prefix for (prefix,) in _of_all_shards(transaction, schema, "cold_prefixes")}


def files_follow_retyping(transaction: Transaction, schema: str, kind: Kind, name: str, type: str) -> None:
    """Records that the files' values of a column must now be cast to a new type."""
    _edit_column(transaction, schema, kind, name, lambda column: replace(column, casts=(*column.casts, type)))


def files_follow_renaming(
    transaction: Transaction, schema: str, kind: Kind, old: str, new: str | None
) -> None:
    """Records that a column of the table has a new name, or with None that it was dropped."""
    _edit_column(transaction, schema, kind, old, lambda column: replace(column, name=new))


def _edit_column(
    transaction: Transaction, schema: str, kind: Kind, name: str, edit: Callable[[FileColumn], FileColumn]
) -> None:
    for (old,) in _of_all_shards(transaction, schema, "cold_column_lists", kind.value):
        new = [asdict(edit(column) if column.name == name else column) for column in _as_columns(old)]
        transaction.execute(in_schema(schema, "cold_edit_columns"), kind.value, Jsonb(old), Jsonb(new))


def _of_all_shards(transaction: Transaction, schema: str, statement: str, *parameters: object) -> list[Row]:
    if not has_file_list(transaction, schema):
        return []
    return transaction.rows(in_schema(schema, statement), *parameters)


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


def _lowest_and_highest(origin_ids: NDArray[np.void]) -> tuple[UUID, UUID]:
    texts = np.ascontiguousarray(origin_ids).view("S16")
    return UUID(bytes=origin_ids[texts.argmin()].tobytes()), UUID(bytes=origin_ids[texts.argmax()].tobytes())
