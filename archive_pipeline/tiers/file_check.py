"""Checks a file that the archive has no record of, and works out how it maps to the archive's table.

Every page must match its checksum, and every revision its own. The footer says over which columns those were
summed. For a file of release 0.2.0 we try the layouts that its columns allow.

The table may have changed since the file was written, or be new. A column that it lacks is added, as one that
has vanished from the live table. If a column's values do not survive its present type, they go into NAME_old.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, combinations, islice
from operator import methodcaller
from typing import IO, TypeVar

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from archive_pipeline.archive import footer
from archive_pipeline.archive.checksums import matching_rows
from archive_pipeline.archive.columns import OUR_COLUMNS, alters_values
from archive_pipeline.archive.footer import Description
from archive_pipeline.archive.frozen import FileColumn
from archive_pipeline.archive.frozen_rows import as_table
from archive_pipeline.archive.layouts import Layout, cast_back, layout_of, read_layouts
from archive_pipeline.archive.partition import ArchivePartition
from archive_pipeline.cold.errors import BadFile
from archive_pipeline.cold.parquet import KEY, FileTally, groups_of, is_in_key_order, schema_of
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.postgres.catalog import Column, Columns, has_column
from archive_pipeline.postgres.errors import DatabaseFailure, Transient
from archive_pipeline.postgres.transaction import Transaction

# A type's name goes into SQL as it is. So it must look like one, and the server must know it.
_TYPE = re.compile(r'("\w+"|[a-z][a-z0-9_ ]*)(\(\d+(,-?\d+)?\))?[a-z ]*(\[\])?')
_ARE_TYPES = "SELECT bool_and(to_regtype(name) IS NOT NULL) FROM unnest($1::text[]) AS name"
_NEVER_NULL = (*KEY, "shard", "archived_at", "archive_operation_id", "etalon_id", "etalon_name")
_MOST_LAYOUTS_TRIED = 256
# A wrong layout is rejected after so many rows.
_FIRST_ROWS = 16

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class CheckedFile:
    tally: FileTally
    # They are mapped to the table, as it is once it has the `new_columns`. They have no layout ids yet.
    columns: tuple[FileColumn, ...]
    new_columns: Columns
    # By the id that the file's checksums have. It is None if no layout that we tried matches.
    layouts: dict[int, Layout | None]
    # The rows of `archived_origin` from the footer.
    origins: pa.Table


def describe(file: pq.ParquetFile, url: str, partition: ArchivePartition) -> Description:
    """Reads what the file says of itself. Raises `BadFile` unless that fits the file, and its folder."""
    schema, revisions = file.schema_arrow, file.metadata.num_rows
    try:
        if (described := footer.description_in(file.metadata.metadata or {})) is None:
            types = (each.metadata[b"postgresql_type"].decode() for each in schema)
            columns = tuple(map(FileColumn, schema.names, types, schema.names))
            described = Description(partition.kind, partition.number, revisions, columns, {}, [])
        is_ours = (
            schema.equals(schema_of((each.stored_name, each.stored_type) for each in described.columns))
            and {*_NEVER_NULL, *OUR_COLUMNS} <= set(schema.names)
            and all(map(_TYPE.fullmatch, _types_in(described)))
        )
    except (KeyError, TypeError, ValueError):
        is_ours = False
    if not (is_ours and described and revisions):
        raise BadFile(url, "is altered, or is no file of ours")
    if (described.kind, described.shard) != (partition.kind, partition.number):
        raise BadFile(url, f"belongs in the folder of {described.kind} shard {described.shard}")
    if described.revisions != revisions:
        raise BadFile(url, f"has {revisions:,} revisions, and was written with {described.revisions:,}")
    return described


def confirm_shard(rows: pa.Table, url: str, partition: ArchivePartition) -> None:
    if rows["shard"].unique().to_pylist() != [partition.number]:
        raise BadFile(url, "has revisions of another shard than its folder")


def _types_in(described: Description) -> list[str]:
    summed = [each for layout in described.layouts.values() for each in layout if each["name"] is not None]
    return [
        *(type for column in described.columns for type in (column.stored_type, *column.casts)),
        *(type for column in summed for type in column["casts"]),
    ]


class FileCheck:
    """Checks the downloaded `copy` of one file. It writes nothing. `renames` are old and new names."""

    def __init__(
        self,
        throttle: Throttle,
        partition: ArchivePartition,
        copy: IO[bytes],
        url: str,
        renames: Sequence[tuple[str, str]],
    ) -> None:
        self._throttle, self._partition, self._copy, self._url = throttle, partition, copy, url
        self._renames, self._file = renames, pq.ParquetFile(copy)
        self._described = describe(self._file, url, partition)
        # The type of each column, by its name, as the table had them when the file was written.
        self._types = {c.name: (c.stored_type, *c.casts)[-1] for c in self._described.columns if c.name}

    def run(self) -> CheckedFile:
        """Raises `BadFile` if the file is not as we wrote it."""
        tally, filled = self._read()
        types = _types_in(self._described)
        if not self._ask(lambda transaction: transaction.value(_ARE_TYPES, types)):
            raise BadFile(self._url, "has a column of a type that the archive's server does not know")
        table = self._partition.columns
        self._names = {name: self._name_in_table(name) for name in self._types}
        new = {self._names[name]: type for name, type in self._types.items()}
        new_columns = tuple(_column(name, type) for name, type in new.items() if not has_column(table, name))
        self._table = (*table, *new_columns)
        self._columns = tuple(map(self._mapped, self._described.columns))
        layouts = {id: self._layout_of(id, names) for id, names in filled.items()}
        origins = footer.origins_in(self._file.metadata.metadata or {}, tally.ids)
        return CheckedFile(tally, self._columns, new_columns, layouts, origins)

    def _read(self) -> tuple[FileTally, dict[int, set[str]]]:
        """Decodes the file. Returns, for each layout id, the columns in which its rows have any value."""
        tally, filled, last = FileTally(), dict[int, set[str]](), self._file.schema_arrow.empty_table()
        origin_column = self._file.schema_arrow.get_field_index("origin_id")
        for number, rows in enumerate(groups_of(self._copy)):
            self._throttle.session.stop.check()
            # Lookups rely on the order and on the footer's bounds, which no checksum covers.
            bounds = self._file.metadata.row_group(number).column(origin_column).statistics
            if (
                any(rows[name].null_count for name in _NEVER_NULL)
                or not is_in_key_order(pa.concat_tables([last, rows]))
                or not bounds
                or (bounds.min, bounds.max) != (rows["origin_id"][0].as_py(), rows["origin_id"][-1].as_py())
            ):
                raise BadFile(self._url, "is altered")
            confirm_shard(rows, self._url, self._partition)
            tally.count(rows)
            last, ids = rows.slice(len(rows) - 1), _layout_ids(rows)
            for id in filter(None, ids.unique().to_pylist()):
                of_layout = rows.filter(pc.equal(ids, id))
                with_values = (
                    name for name in rows.column_names if of_layout[name].null_count < len(of_layout)
                )
                filled.setdefault(id, set()).update(with_values)
        if tally.revisions != self._described.revisions:
            raise BadFile(self._url, "is altered")
        return tally, filled

    def _name_in_table(self, name: str) -> str:
        """Returns the table's column that can hold this one's values, or the name for a new one."""
        present, type = {each.name: each.type for each in self._partition.columns}, self._types[name]
        target = name
        for old, new in self._renames:
            # A file that has the new name was written after the rename.
            target = new if target == old and new not in self._types else target
        while present.get(target, type) != type and not self._survives(name, present[target]):
            target += "_old"
        return target

    def _survives(self, name: str, new_type: str) -> bool:
        column, columns = _column(name, self._types[name]), self._described.columns
        for rows in groups_of(self._copy, [each.stored_name for each in columns if each.name == name]):
            table, parameters = as_table(columns, rows, (column,))
            query = alters_values(name, column.type, new_type, table)
            if self._ask(methodcaller("rows", query, *parameters)) != []:
                return False
        return True

    def _mapped(self, column: FileColumn) -> FileColumn:
        if column.name is None:
            return column
        casts = [new] if (new := self._new_type(column.name)) else []
        return FileColumn(
            column.stored_name, column.stored_type, self._names[column.name], (*column.casts, *casts)
        )

    def _new_type(self, name: str) -> str | None:
        type = next(each.type for each in self._table if each.name == self._names[name])
        return None if type == self._types[name] else type

    def _layout_of(self, id: int, filled: set[str]) -> Layout | None:
        """Returns the layout that all rows with this id match, or None if we can't tell which it is."""
        described = self._described.layouts.get(id)
        for layout in [self._followed(described)] if described else self._guesses(filled):
            is_certain = bool(described)
            for rows in self._rows_of(id):
                table, parameters = as_table(self._columns, rows, self._table)
                ask = partial(
                    matching_rows, layout=layout, columns=self._table, rows=table, parameters=parameters
                )
                matches = self._ask(ask) or [False] * len(rows)
                # A row with a null would also match if that column had had another type.
                is_certain |= bool(len(rows.filter(matches).select(sorted(filled)).drop_null()))
                if not all(matches):
                    break
            else:
                return layout
            if is_certain:
                raise BadFile(self._url, "has revisions that do not match their checksums")
        return None

    def _guesses(self, filled: set[str]) -> Iterator[Layout]:
        """Yields the layouts that the rows may have been summed over, the likeliest first.

        A column with no value in these rows may have been added after they were archived, or dropped before.
        """
        partition = self._partition
        columns = [_column(name, type) for name, type in self._types.items() if name not in OUR_COLUMNS]
        with_values = {each.name for each in self._described.columns if each.stored_name in filled}
        empty = [each for each in reversed(columns) if each.name not in with_values]
        left_out = chain.from_iterable(combinations(empty, count) for count in range(len(empty) + 1))
        for some in islice(left_out, _MOST_LAYOUTS_TRIED):
            yield self._followed(layout_of(tuple(each for each in columns if each not in some)))

        def registered() -> list[Layout]:
            with partition.place.reading() as transaction:
                return list((read_layouts(transaction, partition.schema, partition.kind) or {}).values())

        yield from self._throttle.run(registered)

    def _followed(self, layout: Layout) -> Layout:
        """Translates a layout of the file's time for the table. A column that the file lacks is null."""
        followed = []
        for column in layout:
            name = column["name"]
            if name in self._types and self._new_type(name):
                column = cast_back(column, self._types[name])
            followed.append(column | {"name": self._names.get(name)})
        return followed

    def _rows_of(self, id: int) -> Iterator[pa.Table]:
        most = _FIRST_ROWS
        for group in groups_of(self._copy):
            rows = group.filter(pc.equal(_layout_ids(group), id))
            while len(step := rows.slice(0, self._throttle.step(most))):
                yield step
                rows, most = rows.slice(len(step)), len(group)

    def _ask(self, question: Callable[[Transaction], Answer]) -> Answer | None:
        """Asks the archive's server about the file's values. Returns None if it rejects a value or a cast."""

        def attempt() -> Answer | None:
            with self._partition.place.reading() as transaction:
                try:
                    return question(transaction)
                except Transient:
                    raise
                except DatabaseFailure:
                    return None

        return self._throttle.run(attempt)


def _column(name: str, type: str) -> Column:
    return Column(name, type, type, sent_as_is=True, width=-1, generated=False)


def _layout_ids(rows: pa.Table) -> pa.ChunkedArray:
    return pc.shift_right(rows["archive_checksum"].fill_null(0), 32)
