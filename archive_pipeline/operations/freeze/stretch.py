"""Freezing one stretch: the due rows that one transaction deletes, while it lists their files.

1. Record the files, so that an erasure finds them.
2. Read the rows into a temporary file, and check their checksums.
3. Write and store a file for each range of keys.
4. List the files, and delete the rows in the order in which they were read.

Until the commit of step 4, a crash or `Outdated` leaves the rows in the table, and the files unlisted.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import TypeVar

import numpy as np
from psycopg.abc import Buffer

from archive_pipeline.archive.content import Content, ContentReader
from archive_pipeline.archive.frozen import FileColumn, FileContents
from archive_pipeline.archive.listed import keys_in
from archive_pipeline.archive.partition import ArchivePartition, OpenPartition
from archive_pipeline.gate.throttle import Permit, Throttle
from archive_pipeline.operations.freeze.stretch_file import StretchFile
from archive_pipeline.spill import Records
from archive_pipeline.tiers.cold_access import Outdated
from archive_pipeline.tiers.cold_files import ColdFiles, Draft, RecordedFile, StoredFile
from archive_pipeline.timeline.arrays import Mask
from archive_pipeline.vistory import RevisionKey

Result = TypeVar("Result")
# For the progress bar: the share of a stretch's time that reading takes, and as much again for writing.
_READING_SHARE = 0.4


class ColumnsChanged(Outdated):
    """The table no longer has the columns with which we listed its rows."""


class Stretch:
    """One attempt at a stretch. Its public attributes are the result."""

    def __init__(
        self, throttle: Throttle, files: ColdFiles, source: ArchivePartition, staying: Collection[RevisionKey]
    ) -> None:
        """`source` has the columns with which the rows were listed. The keys `staying` are not frozen."""
        self._throttle, self._files, self._source, self._staying = throttle, files, source, staying
        self._reader = ContentReader(source)
        self._operations = Counter[str]()
        self.files: list[FileContents] = []
        self.names = Counter[str]()
        self.stored_bytes = 0
        # The rows that stay, since a file's checksum would hide their damage.
        self.damaged: list[RevisionKey] = []
        # Whether a row was no longer at its listed place.
        self.has_missed_rows = False

    def freeze(
        self, pieces: Iterator[Records], ranges: Sequence[tuple[int, int]], show: Callable[[float], None]
    ) -> None:
        """Freezes the rows of `pieces` into a file for each range of ranks. `show` gets the share done."""

        def delete_rows(archived: OpenPartition) -> None:
            self._confirm_columns(archived)
            if not rows.delete_from(archived):
                raise Outdated
            for operation_id, count in sorted(self._operations.items()):
                archived.count(operation_id, -count)

        columns = tuple(FileColumn(each.name, each.type, each.name) for each in self._source.columns)
        with (
            self._files.recording(columns, len(ranges)) as recorded,
            StretchFile(self._reader.fields) as rows,
        ):
            with self._throttle.permit() as permit:
                self._read(permit, pieces, rows, partial(show, _READING_SHARE))
            if not len(rows):
                return
            stored = self._write(rows, zip(recorded, ranges, strict=True), show)
            self._files.list_stored(stored, also=delete_rows)
            self.files, self.stored_bytes = (
                [each.contents for each in stored if each.contents],
                rows.stored_bytes,
            )

    def _read(
        self, permit: Permit, pieces: Iterator[Records], into: StretchFile, show: Callable[[], None]
    ) -> None:
        """Step 2. We take in each piece while the server sends the next."""
        in_doubt: list[Content] = []

        def take_in(messages: list[Buffer], rows: Records) -> Iterator[bool]:
            content = self._reader.parse(messages, rows)
            yield True
            self.has_missed_rows |= int(content.is_listed.sum()) < len(rows)
            into.add(content, content.matches & self._may_go(content))
            in_doubt.extend([] if content.matches.all() else [content])

        def finish(steps: Iterator[bool]) -> None:
            for _ in steps:
                pass
            while in_doubt:
                # A row that was archived with other columns fails the quick check, so the server checks it.
                content = in_doubt.pop()
                damaged = permit.run(partial(self._in_table, partial(self._reader.damaged, content=content)))
                self.damaged += damaged
                into.add(content, ~content.matches & self._may_go(content, damaged))

        taking_in: Iterator[bool] = iter(())
        for rows in pieces:
            copy = partial(self._reader.copy, listed=rows, meanwhile=taking_in)
            messages = permit.run(partial(self._in_table, copy), revisions=len(rows))
            finish(taking_in)
            taking_in = take_in(messages, rows)
            show()
        finish(taking_in)

    def _write(
        self,
        rows: StretchFile,
        files: Iterator[tuple[RecordedFile, tuple[int, int]]],
        show: Callable[[float], None],
    ) -> list[StoredFile]:
        """Step 3. Another thread stores each file while we write the next."""

        def store(draft: Draft, cleanup: ExitStack) -> StoredFile:
            with cleanup:
                return self._files.store(draft)

        storing: list[Future[StoredFile]] = []
        with ThreadPoolExecutor(1, "store") as thread:
            for file, ranks in files:
                with ExitStack() as cleanup:
                    draft = cleanup.enter_context(file.writing())
                    for copied in rows.between(*ranks):
                        self._throttle.session.stop.check()
                        draft.writer.add(table := self._reader.table(copied, self._source.columns))
                        for each in table["etalon_name"].value_counts().to_pylist():
                            self.names[each["values"]] += each["counts"]
                    self._operations += draft.writer.operations
                    for previous in storing[-1:]:
                        previous.result()
                    storing.append(thread.submit(store, draft, cleanup.pop_all()))
                show(_READING_SHARE * (1 + self.names.total() / len(rows)))
            return [each.result() for each in storing]

    def _may_go(self, content: Content, damaged: Collection[RevisionKey] = ()) -> Mask:
        if staying := {*self._staying, *damaged}:
            return content.is_listed & np.array(
                [key not in staying for key in keys_in(content.rows)], np.bool_
            )
        return content.is_listed

    def _in_table(self, read: Callable[[OpenPartition], Result]) -> Result:
        with self._source.reading() as archived:
            self._confirm_columns(archived)
            return read(archived)

    def _confirm_columns(self, archived: OpenPartition) -> None:
        if archived.lock_columns() != self._source.columns:
            raise ColumnsChanged
