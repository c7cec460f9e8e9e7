"""Writes an export's files, so that only this user can read them, and only a whole export has any.

The files grow in `DIR/unfinished`, under names that no pattern for Parquet or CSV matches. When all are on
the disk, they move to `DIR/revisions` and `DIR/changes`. A failure or a stop deletes them.
"""

import codecs
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Self

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from archive_pipeline.cold.directory import flush_folder
from archive_pipeline.errors import Failure
from archive_pipeline.operations.export.excel import for_excel
from archive_pipeline.operations.export.options import ExportOptions

# A sheet of Excel has 1,048,576 rows. The limit also bounds a Parquet footer, which grows in memory.
FILE_ROWS = 1_000_000
_UNFINISHED, _MANIFEST = "unfinished", "export.json"
_PRIVATE_DIRECTORY, _PRIVATE_FILE = 0o700, 0o600
_NEVER_REPEATING = ("attributes", "old", "new")


class ExportFiles:
    """Call `finish` within the `with` block, or the block's end deletes all that was written."""

    def __init__(self, options: ExportOptions) -> None:
        self._directory, self._unfinished = options.directory, options.directory / _UNFINISHED
        self._tables = [_TableFiles(self._unfinished / name, options) for name in ("revisions", "changes")]
        # What `finish` has moved out of `unfinished`, until it has moved all.
        self._published: list[Path] = []

    def __enter__(self) -> Self:
        with self._explaining():
            self._directory.mkdir(_PRIVATE_DIRECTORY, parents=True, exist_ok=True)
            # Of two exports into one directory, the second fails here, and deletes nothing.
            self._unfinished.mkdir(_PRIVATE_DIRECTORY)
        return self

    def __exit__(self, *_: object) -> None:
        for table in self._tables:
            with suppress(OSError):
                table.close()
        for path in self._published:
            with suppress(OSError):
                path.rename(self._unfinished / path.name)
        shutil.rmtree(self._unfinished, ignore_errors=True)

    @property
    def cut_values(self) -> int:
        return sum(table.cut_values for table in self._tables)

    def write(self, revisions: pa.Table, changes: pa.Table) -> None:
        with self._explaining():
            for table, rows in zip(self._tables, (revisions, changes), strict=True):
                table.write(rows)

    def finish(self, manifest: Mapping[str, Any]) -> None:
        with self._explaining():
            for table in self._tables:
                table.close()
            with _private(self._unfinished / _MANIFEST) as file:
                file.write(
                    json.dumps(manifest, default=str, ensure_ascii=False, indent=2).encode(errors="replace")
                )
            for table in self._tables:
                table.name_files()
            for name in (*(table.directory.name for table in self._tables), _MANIFEST):
                self._published.append((self._unfinished / name).rename(self._directory / name))
            flush_folder(self._directory)
        self._published.clear()

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Failure(f"Can't write to {self._directory}: {error.strerror or error}.") from None


class _TableFiles:
    """The files of one table. Even a table with no rows has one, with its columns."""

    def __init__(self, directory: Path, options: ExportOptions) -> None:
        self.directory, self._options = directory, options
        self.cut_values = 0
        self._paths: list[Path] = []
        self._open = ExitStack()
        self._writer: Any = None
        self._room = 0

    def write(self, rows: pa.Table) -> None:
        if self._options.format == "csv":
            rows, cut = for_excel(rows, self._options.separator)
            self.cut_values += cut
        while len(rows) or not self._paths:
            if not self._room:
                self._begin_file(rows.schema)
            piece, rows = rows.slice(0, self._room), rows.slice(min(self._room, len(rows)))
            self._writer.write_table(piece)
            self._room -= len(piece)

    def close(self) -> None:
        self._open.close()

    def name_files(self) -> None:
        for path in self._paths:
            path.rename(path.with_suffix(f".{self._options.format}"))
        flush_folder(self.directory)

    def _begin_file(self, schema: pa.Schema) -> None:
        self.close()
        self.directory.mkdir(_PRIVATE_DIRECTORY, exist_ok=True)
        self._paths.append(self.directory / f"{self.directory.name}-{len(self._paths) + 1:05}.{_UNFINISHED}")
        file = self._open.enter_context(_private(self._paths[-1]))
        if self._options.format == "csv":
            # Without this mark, Excel reads the file in the system's code page.
            file.write(codecs.BOM_UTF8)
            spelling = pyarrow.csv.WriteOptions(delimiter=self._options.separator)
            writer = pyarrow.csv.CSVWriter(file, schema, write_options=spelling)
        else:
            repeating = [name for name in schema.names if name not in _NEVER_REPEATING]
            writer = pq.ParquetWriter(
                file, schema, compression="zstd", use_dictionary=repeating, write_statistics=repeating
            )
        self._writer, self._room = self._open.enter_context(writer), FILE_ROWS


@contextmanager
def _private(path: Path) -> Iterator[IO[bytes]]:
    """Creates a file, and flushes it to the disk when the block ends."""
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, _PRIVATE_FILE)) as file:
        yield file
        file.flush()
        os.fsync(file)
