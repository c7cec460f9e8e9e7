"""Reads frozen revisions from one file at a time, and shows them to the archive's server.

Rows go to the server as arrays, which a statement sees as the table `v`, under the names and types that the
archive's table has now. So SQL means the same for both tiers, and reading needs no write.
`PartitionReader` decides which files to read.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC
from typing import IO
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from psycopg import sql

from archive_pipeline.archive.columns import OUR_COLUMNS
from archive_pipeline.archive.frozen import ColdFile, FileColumn, FileContents, OriginsInFile
from archive_pipeline.archive.layouts import relabelled
from archive_pipeline.archive.partition import (
    ArchivedContent,
    ArchivedRow,
    ArchivePartition,
    OpenPartition,
    OperationRows,
    RowFilter,
)
from archive_pipeline.cold.errors import BadFile
from archive_pipeline.cold.parquet import KEY, Choice, groups_of, temporary_file
from archive_pipeline.cold.tier import ColdTier
from archive_pipeline.cold.values import as_parameter, sent_as
from archive_pipeline.errors import Failure
from archive_pipeline.postgres.arrays import BinaryArray
from archive_pipeline.postgres.catalog import Columns, column_list, digests, read_columns
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Row
from archive_pipeline.spill import explaining_the_disk
from archive_pipeline.timeline.arrays import Mask
from archive_pipeline.vistory import (
    PAYLOAD_COLUMNS,
    Content,
    ContentPage,
    Details,
    KeyRange,
    RevisionKey,
    TextKey,
    TimelineRows,
    content_of,
    details_of,
    named_payloads,
    packed,
    payloads_of,
    unpacked,
)

_SQL = statements_beside(__file__)
_TIMELINE_COLUMNS = (*KEY, "valid_from", "valid_to", "create_date", "status", "approval")
_OWNER_COLUMNS = ("origin_id", "etalon_id", "etalon_name")


def stored_names(file: ColdFile, names: Collection[str]) -> list[str]:
    """Returns the file's columns that have the values of these columns of the archive's table."""
    return [column.stored_name for column in file.columns if column.name in names]


def as_table(
    stored: Sequence[FileColumn], rows: pa.Table, columns: Columns
) -> tuple[sql.Composed, list[BinaryArray]]:
    """Returns a FROM list that has the rows as `v`, and its parameters. A column not in the file is null."""
    sent = [each for each in stored if each.name in {column.name for column in columns}]
    values = []
    for column in columns:
        sources = [_value(number, each) for number, each in enumerate(sent) if each.name == column.name]
        value = sql.SQL(", ").join([*sources, sql.SQL(f"NULL::{column.type}")])
        values.append(sql.SQL("coalesce({}) AS {}").format(value, column.identifier))
    table = _SQL["sent_rows"].format(
        values=sql.SQL(", ").join(values),
        arrays=sql.SQL(", ".join(f"${n}::{sent_as(each.stored_type)}[]" for n, each in enumerate(sent, 1))),
        aliases=sql.SQL(", ".join(f"c{number}" for number in range(len(sent)))),
    )
    return table, [as_parameter(rows[each.stored_name], each.stored_type) for each in sent]


def _value(number: int, column: FileColumn) -> sql.Composable:
    # A type's name comes from format_type, which quotes it.
    value = sql.SQL("::").join(map(sql.SQL, [f"c{number}", column.stored_type, *column.casts]))
    return relabelled(value, dict(column.layout_ids)) if column.layout_ids else value


def matching(chosen: RowFilter, rows: pa.Table) -> Mask:
    """Tells which rows the filter chooses, as `RowFilter.conditions` does in SQL."""
    allowed = {
        "origin_id": None if chosen.origin_ids is None else list(map(str, chosen.origin_ids)),
        "etalon_name": None if chosen.names is None else list(chosen.names),
    }
    mask = np.ones(len(rows), np.bool_)
    for name, values in allowed.items():
        if values is not None:
            mask &= pc.is_in(rows[name], pa.array(values, pa.string())).to_numpy()
    if chosen.operations is not None:
        mask &= _of_operations(chosen.operations, rows)
    if chosen.other_than is not None:
        mask &= ~_of_operations(chosen.other_than, rows)
    return mask


def _of_operations(operations: Collection[OperationRows], rows: pa.Table) -> Mask:
    whole = pa.array([each.operation_id for each in operations if not each.is_bounded], pa.string())
    mask: Mask = pc.is_in(rows["archive_operation_id"], whole).to_numpy()
    for id, since, until in (each for each in operations if each.is_bounded):
        in_period = pc.equal(rows["archive_operation_id"], id).to_numpy()
        for compare, bound in ((pc.greater_equal, since), (pc.less, until)):
            if bound:
                in_period = in_period & compare(rows["archived_at"], bound.astimezone(UTC)).to_numpy()
        mask = mask | in_period
    return mask


def keys_of(rows: pa.Table) -> list[RevisionKey]:
    origin_ids, numbers, ids = (rows[name].to_pylist() for name in KEY)
    return list(map(RevisionKey, map(UUID, origin_ids), numbers, map(UUID, ids)))


def counted_by_etalon(rows: pa.Table) -> list[tuple[UUID, UUID, str, int]]:
    """Counts the rows. Each result is an origin, an etalon that it was archived under, a name and a count."""
    counts = Counter(zip(*(rows[name].to_pylist() for name in _OWNER_COLUMNS), strict=True))
    return [(UUID(origin), UUID(etalon), name, count) for (origin, etalon, name), count in counts.items()]


def fetch(tier: ColdTier, name: str) -> tuple[IO[bytes], str]:
    """Returns a temporary copy of a file, which the caller closes, and its SHA-256."""
    copy = temporary_file()

    def write(piece: bytes) -> None:
        with explaining_the_disk():
            copy.write(piece)
            copy.flush()

    try:
        return copy, tier.get(name, write)
    except BaseException:
        # On a full disk, closing fails too, and would hide the explanation.
        with suppress(OSError):
            copy.close()
        raise


class FrozenRows:
    """Reads one partition's files. Raises `BadFile` for one that is missing, altered, or just replaced."""

    def __init__(self, partition: ArchivePartition, tier: ColdTier) -> None:
        self.partition, self.tier = partition, tier
        self._details: dict[tuple[UUID, frozenset[UUID], bool], list[Details]] = {}

    def details(self, origins: OriginsInFile, limit: int, *, estimate_sizes: bool) -> list[Details]:
        """Describes the origins' revisions, until there are over `limit`. The answer is cached.

        With `estimate_sizes` it reads no payload, and takes each for the mean one of its row group.
        """
        file = origins.file
        if (key := (file.id, frozenset(origins.origin_ids), estimate_sizes)) not in self._details:
            found: list[Details] = []
            unread = PAYLOAD_COLUMNS if estimate_sizes else ()
            columns = tuple(each for each in self.partition.columns if each.name not in unread)
            means: list[int] = []

            def choose_all(keys: pa.Table, mean_payload_bytes: int) -> Mask:
                means.append(mean_payload_bytes if estimate_sizes else 0)
                return np.ones(len(keys), np.bool_)

            for rows in self._of_origins(origins, stored_names(file, [c.name for c in columns]), choose_all):
                described = self._select("frozen_details", file, rows, columns, details=details_of(columns))
                found += (Details._make([*row[:-1], row[-1] + means[-1]]) for row in described)
                if len(found) > limit:
                    break
            self._details[key] = found
        return self._details[key]

    def page(self, origins: OriginsInFile, wanted: KeyRange) -> ContentPage:
        """Returns what `RevisionTable.page` does. It may pass the limit of bytes by one row group."""
        file, columns = origins.file, self._among(Content._fields)
        found: list[Content] = []
        size = 0

        def is_full() -> bool:
            return len(found) >= wanted.most_rows or size >= wanted.most_bytes

        def choose(keys: pa.Table, _: int) -> Mask:
            later = _later_than(wanted.after, keys)
            if wanted.last:
                later &= ~_later_than(wanted.last, keys)
            return later & (np.cumsum(later) <= (0 if is_full() else wanted.most_rows - len(found)))

        for rows in self._of_origins(origins, stored_names(file, Content._fields), choose):
            sent = self._select("frozen_details", file, rows, columns, details=content_of(columns))
            found += map(Content._make, sent)
            size += rows.nbytes
        return ContentPage(found, is_full())

    def payloads(
        self, origins: OriginsInFile, keys: Sequence[RevisionKey]
    ) -> list[tuple[RevisionKey, dict[str, bytes]]]:
        payloads = payloads_of(self.partition.columns)
        return [
            (RevisionKey(*row[:3]), named_payloads(row[3:]))
            for rows in self._with_keys(origins, keys)
            for row in self._select("frozen_payloads", origins.file, rows, payloads=payloads)
        ]

    def contents(
        self, origins: OriginsInFile, keys: Sequence[RevisionKey], columns: Columns
    ) -> list[tuple[RevisionKey, ArchivedContent]]:
        """Returns the digests of these columns for each key. A frozen row has no `xmin`, so that is 0."""
        return self.contents_of(origins.file, self._with_keys(origins, keys), columns)

    def contents_of(
        self, file: FileContents, groups: Iterable[pa.Table], columns: Columns
    ) -> list[tuple[RevisionKey, ArchivedContent]]:
        """Returns the same for rows that the caller has read."""
        with self.partition.reading() as archived:
            expressions = {"digests": digests("v", columns), "unknown": archived.unknown_columns(columns)}
        found = (
            row for rows in groups for row in self._select("frozen_contents", file, rows, (), **expressions)
        )
        return [(RevisionKey(*row[:3]), ArchivedContent(row[3], row[4], 0)) for row in found]

    def revisions_by_etalon(self, origins: OriginsInFile) -> list[tuple[UUID, UUID, str, int]]:
        """Returns `counted_by_etalon` of each row group, so an origin and etalon may come several times."""
        groups = self._of_origins(origins, _OWNER_COLUMNS)
        return [each for rows in groups for each in counted_by_etalon(rows)]

    def row_groups(
        self,
        file: ColdFile,
        columns: Sequence[str] | None = None,
        origin_ids: Collection[UUID] | None = None,
        choose: Choice | None = None,
    ) -> Iterator[pa.Table]:
        """Yields these columns and origins by row group, with no download. It checks each page's checksum."""
        origins = None if origin_ids is None else pa.array(list(map(str, origin_ids)), pa.string())
        with self.tier.opened(file.name) as opened, self.tier.decoding(file.name):
            if opened.size() != file.bytes:
                raise BadFile(self.tier.url(file.name), "is altered")
            yield from groups_of(opened, columns, origins, choose)

    def download(self, file: ColdFile) -> IO[bytes]:
        """Returns a temporary copy of the file, after checking its SHA-256. The caller closes it."""
        copy, sha256 = fetch(self.tier, file.name)
        if sha256 != file.sha256:
            copy.close()
            raise BadFile(self.tier.url(file.name), "is altered")
        return copy

    def is_listed(self, file: ColdFile) -> bool:
        return any(each.id == file.id for each in self.partition.frozen_files())

    @staticmethod
    def chosen_in(copy: IO[bytes], chosen: RowFilter) -> Iterator[pa.Table]:
        """Yields the rows of a downloaded file that the filter chooses, by row group."""
        return filter(len, (rows.filter(matching(chosen, rows)) for rows in groups_of(copy)))

    @staticmethod
    def timeline_columns_in(copy: IO[bytes], file: ColdFile) -> Iterator[pa.Table]:
        return groups_of(copy, stored_names(file, _TIMELINE_COLUMNS))

    def timeline(self, file: ColdFile, rows: pa.Table) -> TimelineRows:
        columns = self._among(_TIMELINE_COLUMNS)
        [row] = self._select("frozen_timeline", file, rows, columns, packed=packed(columns))
        return unpacked(row)

    def describe(self, file: ColdFile, rows: pa.Table, live: Columns) -> list[ArchivedRow]:
        table, parameters = as_table(file.columns, rows, self.partition.columns)
        with self.partition.reading() as archived:
            return archived.describe(live, table, *parameters)

    def _among(self, names: Collection[str]) -> Columns:
        return tuple(column for column in self.partition.columns if column.name in names)

    def _select(
        self, statement: str, file: FileContents, rows: pa.Table, columns: Columns = (), **more: object
    ) -> list[Row]:
        table, parameters = as_table(file.columns, rows, columns or self.partition.columns)
        with self.partition.reading() as archived:
            query = self.partition.compose(_SQL[statement], rows=table, **more)
            return archived.transaction.rows(query, *parameters, binary=True)

    def _with_keys(self, origins: OriginsInFile, keys: Sequence[RevisionKey]) -> Iterator[pa.Table]:
        """Yields the rows with these keys, by row group."""
        wanted, ids = set(keys), pa.array([str(key.id) for key in keys], pa.string())

        def choose(rows: pa.Table, _: int) -> Mask:
            chosen = np.array(pc.is_in(rows["id"], ids), np.bool_)
            chosen[chosen] = [key in wanted for key in keys_of(rows.filter(chosen))]
            return chosen

        return self._of_origins(origins, None, choose)

    def _of_origins(
        self, origins: OriginsInFile, columns: Sequence[str] | None, choose: Choice | None = None
    ) -> Iterator[pa.Table]:
        found = 0

        def counting(keys: pa.Table, mean_payload_bytes: int) -> Mask:
            nonlocal found
            found += len(keys)
            return choose(keys, mean_payload_bytes) if choose else np.ones(len(keys), np.bool_)

        yield from self.row_groups(origins.file, columns, origins.origin_ids, counting)
        # No checksum covers the footer, by which the row groups were chosen.
        if found != origins.revisions:
            raise BadFile(self.tier.url(origins.file.name), "is altered")


def _later_than(key: TextKey | None, rows: pa.Table) -> Mask:
    later = np.full(len(rows), key is None)
    for name, value in reversed(list(zip(KEY, key or (), strict=False))):
        later = pc.greater(rows[name], value).to_numpy() | pc.equal(rows[name], value).to_numpy() & later
    return later


def insert(archived: OpenPartition, file: ColdFile, rows: pa.Table) -> list[RevisionKey]:
    """Puts frozen rows into the partition's table, unless it has them already.

    Returns the keys that the table has with other content. If there is any, the caller must not commit.
    """
    transaction = archived.transaction
    partition = replace(archived.partition, columns=read_columns(transaction, archived.partition.vistory))
    table, parameters = as_table(file.columns, rows, partition.columns)
    query = partition.compose(_SQL["thaw"], columns=column_list(partition.columns), rows=table)
    counts: dict[str, int] = dict(transaction.rows(query, *parameters))
    for operation_id, count in counts.items():
        archived.count(operation_id, count)
    if sum(counts.values()) == len(rows):
        return []
    compared = [column for column in partition.columns if column.name not in OUR_COLUMNS]
    differ = sql.SQL("{} IS DISTINCT FROM {}").format(digests("v", compared), digests("here", compared))
    found = transaction.rows(partition.compose(_SQL["in_both_tiers"], rows=table, differ=differ), *parameters)
    if len(found) != len(rows):
        raise Failure(f"{partition.vistory} did not accept all thawed revisions. Look for a trigger on it.")
    return [RevisionKey(*row[:3]) for row in found if row[3]]
