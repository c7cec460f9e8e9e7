"""Writes sorted revisions as Parquet, reads them, and merges the rows of several files."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from math import ceil
from typing import IO, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from archive_pipeline.cold.values import arrow_type
from archive_pipeline.errors import Failure
from archive_pipeline.memory import release_free_memory
from archive_pipeline.spill import explaining_the_disk
from archive_pipeline.timeline.arrays import Mask
from archive_pipeline.vistory import PAYLOAD_COLUMNS

KEY = ("origin_id", "revision", "id")
# A row group is the smallest part of a file that can be read, so these bound a lookup and our memory.
GROUP_ROWS = 8000
GROUP_BYTES = 10 * 2**20

# Marks the rows to read. It gets their keys, and the mean size of a payload in their row group.
Choice = Callable[[pa.Table, int], Mask]

_ZSTD_LEVEL = 3
_CHECKED_ROWS = 500
_PIECE_ROWS = 2000
# What the tally keeps of each row group splits the memory that the group has freed, so the next needs more.
_GROUPS_BETWEEN_RELEASES = 4
_SMALL_GROUP_BYTES = 2**20
_IN_KEY_ORDER = [(name, "ascending") for name in KEY]
# A file's footer quotes a column's least and greatest values. Only these are worth the room.
_WITH_STATISTICS = ("origin_id", "revision", "etalon_id", "etalon_name", "create_date", "archived_at")
_NEVER_REPEATING = ("id", "archive_checksum", *PAYLOAD_COLUMNS)


def schema_of(columns: Iterable[tuple[str, str]]) -> pa.Schema:
    """Builds a file's schema from pairs of a column's name and its PostgreSQL type."""
    return pa.schema(
        [pa.field(name, arrow_type(type), metadata={"postgresql_type": type}) for name, type in columns]
    )


def temporary_file() -> IO[bytes]:
    """Opens a file that has no name, so that its payloads vanish with the process."""
    with explaining_the_disk():
        return tempfile.TemporaryFile(prefix="archive-pipeline-")


class FileTally:
    """Collects what the archive records of a file, from its rows in key order."""

    def __init__(self) -> None:
        self.revisions = self.uncompressed_bytes = 0
        self.operations: Counter[str] = Counter()
        self._spans: list[pa.Table] = []
        self._etalon_ids: list[pa.Array] = []

    def count(self, rows: pa.Table) -> None:
        if not len(rows):
            return
        self.revisions += len(rows)
        self.uncompressed_bytes += rows.nbytes
        for each in pc.value_counts(rows["archive_operation_id"]).to_pylist():
            self.operations[each["values"]] += each["counts"]
        self._spans.append(_spans_of(rows))
        self._etalon_ids.append(rows["etalon_id"].unique())

    @property
    def spans(self) -> pa.Table:
        """The runs of revision numbers: origin, lowest, highest and count."""
        return pa.concat_tables(self._spans)

    @property
    def origin_ids(self) -> pa.Array:
        return self.spans["origin_id"].unique()

    @property
    def ids(self) -> pa.Array:
        """The origins and then the etalons, each once, in the order in which the rows name them."""
        return pa.chunked_array([self.origin_ids, *self._etalon_ids]).unique()


class FileWriter(FileTally):
    """Writes rows, which must come in key order. It compresses on a thread, while the caller reads on."""

    def __init__(self, schema: pa.Schema, content: IO[bytes] | None = None) -> None:
        super().__init__()
        self.content = content or temporary_file()
        self._waiting = schema.empty_table()
        self._compressor = ThreadPoolExecutor(1, "parquet")
        self._compressing: Future[None] | None = None
        self._groups = 0
        self._writer = pq.ParquetWriter(
            self.content,
            schema,
            compression="zstd",
            compression_level=_ZSTD_LEVEL,
            use_dictionary=[name for name in schema.names if name not in _NEVER_REPEATING],
            write_statistics=[name for name in schema.names if name in _WITH_STATISTICS],
            write_page_checksum=True,
            sorting_columns=pq.SortingColumn.from_ordering(schema, _IN_KEY_ORDER),
        )

    def add(self, rows: pa.Table) -> None:
        self.count(rows)
        waiting = pa.concat_tables([self._waiting, rows.cast(self._waiting.schema)])
        while len(waiting) >= GROUP_ROWS or waiting.nbytes >= GROUP_BYTES:
            group = _first_within(waiting.slice(0, GROUP_ROWS), GROUP_BYTES)
            self._compress(group)
            waiting = waiting.slice(len(group))
        self._waiting = waiting

    def finish(self, footer: Mapping[str, str]) -> None:
        """Ends the file, with these keys and values in its footer."""
        if len(self._waiting):
            self._compress(self._waiting)
        self._wait()
        with explaining_the_disk():
            self._writer.add_key_value_metadata(dict(footer))
            self._writer.close()
            self.content.flush()

    def check(self) -> None:
        """Decodes the finished file."""
        pieces = _reader_of(self.content).iter_batches(_CHECKED_ROWS, use_threads=False)
        if sum(map(len, pieces)) != self.revisions:
            raise Failure("A Parquet file that we have just written does not contain all of its revisions.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._compressor.shutdown()
        with explaining_the_disk(), self.content:
            self._writer.close()

    def _compress(self, group: pa.Table) -> None:
        self._wait()
        if not self._groups % _GROUPS_BETWEEN_RELEASES and group.nbytes > _SMALL_GROUP_BYTES:
            release_free_memory()
        self._groups += 1
        self._compressing = self._compressor.submit(self._writer.write_table, group, len(group))

    def _wait(self) -> None:
        if self._compressing:
            with explaining_the_disk():
                self._compressing.result()


def _first_within(rows: pa.Table, most_bytes: float) -> pa.Table:
    """Returns as many of the first rows as fit, and at least one."""
    while len(rows) > 1 and rows.nbytes > most_bytes:
        rows = rows.slice(0, min(len(rows) - 1, ceil(0.95 * len(rows) * most_bytes / rows.nbytes)))
    return rows


def _spans_of(rows: pa.Table) -> pa.Table:
    origins, numbers = rows["origin_id"].combine_chunks(), rows["revision"].to_numpy().astype(np.int64)
    other_origin = pc.not_equal(origins[1:], origins[:-1]).to_numpy(zero_copy_only=False)
    starts = np.flatnonzero(np.r_[True, other_origin | (np.diff(numbers) > 1)])
    stops = np.r_[starts[1:], len(rows)]
    columns = [origins.take(starts), numbers[starts], numbers[stops - 1], stops - starts]
    return pa.table(columns, ["origin_id", "lowest", "highest", "revisions"])


def _reader_of(file: IO[bytes] | pa.NativeFile) -> pq.ParquetFile:
    # With `pre_buffer`, Arrow's own threads would read the tier. See `ColdTier.opened`.
    return pq.ParquetFile(file, pre_buffer=False, page_checksum_verification=True)


def groups_of(
    file: IO[bytes] | pa.NativeFile,
    columns: Sequence[str] | None = None,
    origins: pa.Array | None = None,
    choose: Choice | None = None,
) -> Iterator[pa.Table]:
    """Yields a file's row groups or, with `origins`, only those of their rows that `choose` marks.

    It then reads a group's keys first, and its other columns only if a row is chosen.
    """
    reader = _reader_of(file)
    wanted = None if origins is None else np.sort(origins.to_numpy(zero_copy_only=False).astype(str))
    origin_column = reader.schema_arrow.get_field_index("origin_id")
    for number in range(reader.num_row_groups):
        group = reader.metadata.row_group(number)
        bounds = group.column(origin_column).statistics
        if wanted is None:
            yield reader.read_row_group(number, columns, use_threads=False)
        elif wanted.searchsorted(bounds.min) < wanted.searchsorted(bounds.max, "right"):
            keys = reader.read_row_group(number, list(KEY), use_threads=False)
            places = np.flatnonzero(pc.is_in(keys["origin_id"], origins).to_numpy())
            if choose:
                places = places[choose(keys.take(places), _mean_payload_bytes(group))]
            if len(places):
                yield reader.read_row_group(number, columns, use_threads=False).take(places)


def _mean_payload_bytes(group: pq.RowGroupMetaData) -> int:
    chunks = map(group.column, range(group.num_columns))
    total = sum(each.total_uncompressed_size for each in chunks if each.path_in_schema in PAYLOAD_COLUMNS)
    return int(total // group.num_rows)


def pieces_of(file: IO[bytes]) -> Iterator[pa.Table]:
    """Yields a file's rows in pieces that are several times smaller than a full row group."""
    reader = _reader_of(file)
    for number in range(reader.num_row_groups):
        for piece in reader.iter_batches(_PIECE_ROWS, [number], use_threads=False):
            yield pa.Table.from_batches([piece])


def is_in_key_order(rows: pa.Table) -> bool:
    """Tells whether the keys rise from row to row, so that none is repeated."""
    keys = rows.select(KEY)
    is_sorted = np.array_equal(pc.sort_indices(keys, _IN_KEY_ORDER), np.arange(len(rows)))
    return is_sorted and len(keys.group_by(KEY, use_threads=False).aggregate([])) == len(rows)


def merged(streams: Sequence[Iterator[pa.Table]]) -> Iterator[pa.Table]:
    """Merges sorted streams into one. It keeps one table of each in memory."""
    heads = {stream: rows for stream in streams if (rows := next(stream, None)) is not None}
    while heads:
        joined = pa.concat_tables(heads.values())
        order = pc.sort_indices(joined.select(KEY), _IN_KEY_ORDER).to_numpy().astype(np.intp)
        ends = np.cumsum([len(rows) for rows in heads.values()])
        # We stop where the first table runs out, since its stream's next rows may sort before the rest.
        order = order[: np.flatnonzero(np.isin(order, ends - 1))[0] + 1]
        yield joined.take(order)
        taken = np.bincount(np.searchsorted(ends, order, side="right"), minlength=len(heads))
        rest = {
            stream: rows.slice(count) if count < len(rows) else next(stream, None)
            for (stream, rows), count in zip(heads.items(), taken.tolist(), strict=True)
        }
        heads = {stream: rows for stream, rows in rest.items() if rows is not None}
