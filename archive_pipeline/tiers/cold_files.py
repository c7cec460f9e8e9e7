"""Changes a partition's files in the cold tier, so that no kill or failover loses or doubles a revision.

1. `draft` checks that the tier is ours and complete. It records the new file's name before any row is read
   for it, so that an erasure finds the file.
2. `publish` waits until the standbys have that record, stores the file, and reads it back.
3. One transaction then lists it, and unlists the files or deletes the rows that it replaces. It has the
   shard's lock, and fails with `Outdated` unless all of those are still the versions that were read. A freeze
   may `store` several files, and list them in one such transaction.
4. `delete_unlisted_files` deletes the replaced and the abandoned files, once the standbys have their state.

Freezing, merging, thawing and erasing all replace files in this way. A file that no row names is never
deleted: the database may have been restored from a backup, and the file may be the only copy. Only `adopt`
gives such a file a row.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from itertools import count
from typing import IO, Self, TypeVar
from uuid import UUID, uuid4

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from archive_pipeline.archive import footer
from archive_pipeline.archive.frozen import ColdFile, FileColumn, FileContents, FileState
from archive_pipeline.archive.frozen_rows import FrozenRows, insert, keys_of, matching
from archive_pipeline.archive.partition import ArchivePartition, OpenPartition, RowFilter
from archive_pipeline.cold.errors import BadFile, TierFailure
from archive_pipeline.cold.parquet import KEY, FileTally, FileWriter, groups_of, schema_of
from archive_pipeline.cold.values import as_parameter
from archive_pipeline.errors import ArchivePipelineError
from archive_pipeline.fault_points import FaultPoint
from archive_pipeline.gate.locking import MOST_BYTES
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.gate.waits import explaining_a_slow_commit, wait_for_standbys
from archive_pipeline.postgres.stop import Stopped
from archive_pipeline.tiers.cold_access import (
    Outdated,
    Thawed,
    cold_tier,
    confirm_tier_is_complete,
    download,
    write_to,
)
from archive_pipeline.tiers.cold_folders import folder_of, missing_files
from archive_pipeline.tiers.cold_owner import claim_folder
from archive_pipeline.timeline.arrays import Mask
from archive_pipeline.vistory import RevisionKey

# The size of a full file before compression. Its rows leave or enter PostgreSQL in one transaction, and an
# erasure rewrites it whole.
FULL_BYTES = 128 * 2**20
# Our other commands wait for the shard's lock for a minute, and then fail.
MOST_SECONDS_TO_LIST = 40
_SPAN_TYPES = ("text", "bigint", "bigint", "bigint")
_PAGE_ORIGINS = 50_000
_ROLLED_BACK = "we rolled back a long transaction, to continue in shorter ones"

Result = TypeVar("Result")


@dataclass(frozen=True)
class RecordedFile:
    """A new file that is recorded, and not yet listed."""

    id: UUID
    name: str
    columns: tuple[FileColumn, ...]

    @contextmanager
    def writing(self) -> Iterator["Draft"]:
        with FileWriter(schema_of((each.stored_name, each.stored_type) for each in self.columns)) as writer:
            yield Draft(self.id, self.name, self.columns, writer)


@dataclass(frozen=True)
class Draft(RecordedFile):
    writer: FileWriter


@dataclass(frozen=True)
class StoredFile:
    """A file that is ready to be listed. An empty one has no `contents`, and is not in the tier."""

    id: UUID
    contents: FileContents | None = None
    # The `spans` of its tally, as Parquet, since a freeze keeps those of many files in memory.
    spans: bytes = b""

    @classmethod
    def of(cls, id: UUID, contents: FileContents, tally: FileTally) -> Self:
        pq.write_table(tally.spans, packed := BytesIO(), compression="zstd", use_dictionary=False)
        return cls(id, contents, packed.getvalue())

    def list_in(self, archived: OpenPartition) -> None:
        """Makes the recorded file part of the archive, and indexes its origins."""
        if self.contents:
            spans = pq.ParquetFile(BytesIO(self.spans)).read(use_threads=False).columns
            archived.files.list_file(self.id, self.contents, list(map(as_parameter, spans, _SPAN_TYPES)))
        else:
            archived.files.end_writing([self.id], FileState.REPLACED)


@dataclass(frozen=True)
class Replacement:
    """What `ColdFiles.remove` did."""

    # The new file. It is not listed if it would be empty, or if no row was chosen.
    file_id: UUID
    removed_bytes: int
    # A stop or a failure that came after the commit. The caller counts the removed rows, and then raises it.
    late_error: ArchivePipelineError | None = None


def contents_of(tally: FileTally, size: int, sha256: str, columns: tuple[FileColumn, ...]) -> FileContents:
    first, last = (UUID(tally.spans["origin_id"][at].as_py()) for at in (0, -1))
    counts = tally.revisions, tally.uncompressed_bytes
    return FileContents(size, sha256, *counts, first, last, dict(tally.operations), columns)


class ColdFiles:
    """Changes one partition's files. The methods pass the gate themselves, so call them with no slot."""

    def __init__(self, throttle: Throttle, partition: ArchivePartition, execution_id: int) -> None:
        self._throttle, self._session = throttle, throttle.session
        self.partition, self._execution_id = partition, execution_id
        self.tier = cold_tier(self._session)
        self.rows = FrozenRows(partition, self.tier)
        self._published: set[UUID] = set()

    @property
    def most_bytes(self) -> int:
        """The most bytes of rows that one transaction may freeze or thaw."""
        return min(MOST_BYTES, FULL_BYTES) if self._throttle.pacer.gentle else FULL_BYTES

    @contextmanager
    def draft(self, columns: tuple[FileColumn, ...]) -> Iterator[Draft]:
        """Begins one new file. See `recording`."""
        with self.recording(columns, 1) as [recorded], recorded.writing() as draft:
            yield draft

    @contextmanager
    def recording(self, columns: tuple[FileColumn, ...], number: int) -> Iterator[list[RecordedFile]]:
        """Records new files, and abandons them unless the block lists them.

        After a kill or a bug, `abandon_drafts_of_dead_executions` or `finish_erasing` does that.
        """
        self._session.retry(partial(confirm_tier_is_complete, self._session))
        folder, ids = folder_of(self._claim_folder(), self.partition), [uuid4() for _ in range(number)]
        files = [RecordedFile(id, f"{folder}/{id}.parquet", columns) for id in ids]

        def record(archived: OpenPartition) -> None:
            for file in files:
                archived.files.record(file.id, file.name, self._execution_id)

        write_to(self._throttle, self.partition, record)
        try:
            yield files
        except (Outdated, BadFile):
            self._abandon(ids)
            raise
        self._abandon(set(ids) - self._published)

    def publish(
        self,
        draft: Draft,
        replaces: Sequence[ColdFile] = (),
        also: Callable[[OpenPartition], None] = lambda _: None,
        *,
        revisions: int = 0,
    ) -> FileContents | None:
        """Does `store` and `list_stored` for one file. Returns None if it is empty."""
        self.list_stored([stored := self.store(draft, replaces)], replaces, also, revisions=revisions)
        return stored.contents

    def store(self, draft: Draft, replaces: Sequence[ColdFile] = ()) -> StoredFile:
        """Finishes the draft, puts it into the tier, and reads it back."""
        if not (writer := draft.writer).revisions:
            return StoredFile(draft.id)
        writer.finish(self._footer_of(draft))
        self._wait_for_standbys()
        if not self._throttle.run(partial(self._is_current, draft, replaces)):
            raise Outdated
        sha256 = self._store(draft, replaces)
        contents = contents_of(writer, writer.content.tell(), sha256, draft.columns)
        writer.check()
        return StoredFile.of(draft.id, contents, writer)

    def list_stored(
        self,
        stored: Sequence[StoredFile],
        replaces: Sequence[ColdFile] = (),
        also: Callable[[OpenPartition], None] = lambda _: None,
        *,
        revisions: int = 0,
    ) -> None:
        """Lists the files in place of `replaces`, and runs `also` in the same transaction.

        `revisions` count against the rate. A transaction of several files is long, and is only for an idle
        server. So it gives way as a vacuum does, and then raises `Outdated`.
        """
        throttle, database, attempts = self._throttle, self.partition.database, count()

        def attempt() -> None:
            with self.partition.writing_alone(on_standbys=True) as archived, ExitStack() as watches:
                files = archived.files
                # This keeps `adopt` out, which edits the columns of the files that it sees listed.
                archived.lock_columns()
                states = {files.state_of(each.id) for each in stored}
                if states & {FileState.LISTED, FileState.REPLACED}:
                    # An earlier attempt was committed, and its answer was lost.
                    return
                if states != {FileState.WRITING} or not all(map(files.replace, replaces)):
                    raise Outdated
                if len(stored) > 1:
                    if next(attempts) or throttle.pacer.reason:
                        raise Outdated
                    watches.enter_context(self._giving_way(archived))
                for each in stored:
                    each.list_in(archived)
                also(archived)
                with explaining_a_slow_commit(self.partition.database, throttle.observer):
                    archived.commit()

        throttle.run(attempt, revisions=revisions, writes_to=[database])
        self._published.update(each.id for each in stored)

    @contextmanager
    def _giving_way(self, archived: OpenPartition) -> Iterator[None]:
        """Lets the watchdog end a long transaction for a load, a lag, retained WAL, a pause or its age."""
        transaction, database = archived.transaction, self.partition.database
        transaction.count_as_one_statement()

        def reason_to_end() -> str | None:
            is_old = transaction.statement_seconds > MOST_SECONDS_TO_LIST
            return f"{_ROLLED_BACK}, because it has taken {MOST_SECONDS_TO_LIST} s" if is_old else None

        with (
            self._throttle.only_while_idle(database, _ROLLED_BACK),
            database.watchdog.interrupting_for(reason_to_end),
        ):
            yield

    def _footer_of(self, draft: Draft) -> dict[str, str]:
        """Describes the draft. If the table's columns change meanwhile, `publish` does not list it."""

        def read(what: Callable[..., Result], *arguments: object) -> Result:
            with self.partition.reading() as archived:
                return what(archived, *arguments)

        run, writer, origins = self._throttle.run, draft.writer, []
        left = writer.origin_ids
        while len(page := left[: self._throttle.step(_PAGE_ORIGINS)]):
            origins.append(run(partial(read, footer.read_origins, page)))
            left = left[len(page) :]
        store = self._session.store.addresses
        description = run(partial(read, footer.Description.of, draft.columns, writer.revisions, store))
        return footer.encode(description, pa.concat_tables(origins), writer.ids)

    def downloaded(self, file: ColdFile) -> IO[bytes]:
        """Returns a copy of a file to rewrite. Its checksum is checked, as a new one would hide damage."""
        return download(self._session, self.rows, file)

    def remove(
        self, file: ColdFile, choose: Callable[[pa.Table], Mask], confirm: Callable[[OpenPartition], bool]
    ) -> Replacement | None:
        """Replaces the file by one without the chosen rows. Count them, then call `delete_unlisted_files`.

        Returns None, with nothing removed, if the file has changed or `confirm` declines under the lock.
        """
        origins: list[pa.Array] = []
        revisions = size = 0

        def forget(archived: OpenPartition) -> None:
            if not confirm(archived):
                raise Outdated
            for ids in origins:
                archived.forget_origins(list(map(UUID, ids.to_pylist())))

        with suppress(Outdated), self.draft(file.columns) as draft, self.downloaded(file) as copy:
            for rows in groups_of(copy):
                self._session.stop.check()
                chosen = choose(rows)
                if len(gone := rows.filter(chosen)):
                    origins.append(gone["origin_id"].unique())
                    revisions, size = revisions + len(gone), size + gone.nbytes
                draft.writer.add(rows.filter(~chosen))
            if revisions:
                self.publish(draft, [file], forget, revisions=revisions)
                try:
                    self._confirm_on_standbys(draft)
                except ArchivePipelineError as error:
                    return Replacement(draft.id, size, error)
            return Replacement(draft.id, size)
        return None

    def _confirm_on_standbys(self, draft: Draft) -> None:
        """Waits until the standbys have the listing, and raises `Outdated` if a failover has undone it.

        So no receipt counts revisions that have come back.
        """
        self._wait_for_standbys()
        if self._throttle.run(partial(self._state_of, draft)) in (FileState.WRITING, FileState.ABANDONED):
            raise Outdated

    def _state_of(self, draft: Draft) -> str | None:
        with self.partition.reading() as archived:
            return archived.files.state_of(draft.id)

    def thaw(self, chosen: RowFilter, *, whole_files: bool = False) -> Thawed:
        """Moves revisions back into the partition's table. A revision that the table has is not doubled.

        With `whole_files`, the other revisions of the files that have chosen ones come too.
        """
        thawed, taken = Thawed(self.partition, chosen), RowFilter() if whole_files else chosen
        while files := self._throttle.run(thawed.files_left):
            for file in files:
                with suppress(Outdated):
                    thawed.files.update(self._thaw_some(file, taken, thawed.conflicts))
            self.delete_unlisted_files()
        return thawed

    def _thaw_some(self, file: ColdFile, chosen: RowFilter, conflicts: set[RevisionKey]) -> list[UUID]:
        """Thaws one transaction's worth of a file. Returns the files that have nothing more to thaw."""
        masks: list[Mask] = []
        room = self.most_bytes

        def put_back(archived: OpenPartition) -> None:
            for rows, mask in zip(groups_of(copy), masks, strict=True):
                if mask.any() and (differing := insert(archived, file, rows.filter(mask))):
                    conflicts.update(differing)
                    raise Outdated

        with ExitStack() as cleanup:
            copy = cleanup.enter_context(self.downloaded(file))
            for rows in groups_of(copy, [*KEY, "etalon_name", "archive_operation_id", "archived_at"]):
                masks.append(matching(chosen, rows))
                if conflicts:
                    masks[-1] &= np.array([key not in conflicts for key in keys_of(rows)])
            if not any(mask.any() for mask in masks):
                return [file.id]
            draft, has_more_to_thaw = cleanup.enter_context(self.draft(file.columns)), False
            for rows, mask in zip(groups_of(copy), masks, strict=True):
                self._session.stop.check()
                if room <= 0:
                    has_more_to_thaw |= bool(mask.any())
                    mask[:] = False
                room -= rows.nbytes * int(mask.sum()) // len(rows)
                draft.writer.add(rows.filter(~mask))
            self.publish(draft, [file], put_back)
        return [] if has_more_to_thaw else [draft.id]

    def finish_erasing(self) -> None:
        """Deletes every file that may still have erased revisions: the replaced and the unfinished ones."""
        unlisted = self._throttle.run(self.partition.unlisted_files)
        self._abandon([each.id for each in unlisted if each.state == FileState.WRITING])
        self.delete_unlisted_files()

    def abandon_drafts_of_dead_executions(self) -> None:
        """Abandons the drafts of the executions that no longer send a heartbeat."""
        unlisted = self._throttle.run(self.partition.unlisted_files)
        writing = [each for each in unlisted if each.state == FileState.WRITING]
        session, writers = self._session, {each.execution_id for each in writing}
        alive = session.retry(partial(session.archive.journal.beating_among, writers, session.stop.sleep))
        self._abandon([each.id for each in writing if each.execution_id not in alive])

    def delete_unlisted_files(self) -> None:
        """Deletes the replaced and the abandoned files, once the standbys have their state."""
        run = self._throttle.run
        while unlisted := [
            each for each in run(self.partition.unlisted_files) if each.state != FileState.WRITING
        ]:
            self._wait_for_standbys()
            # A failover meanwhile may have undone the record.
            if set(unlisted) <= set(run(self.partition.unlisted_files)):
                break
        if unlisted:
            self._claim_folder()
            # After a recovery from a backup, an unlisted file may be the only copy of a missing file's rows.
            for file in self._session.retry(partial(missing_files, self.partition, self.tier)):
                url = self.tier.url(file.name)
                raise BadFile(url, "is missing, so we delete no older file of its partition")
            for each in unlisted:
                self._session.retry(partial(self.tier.delete, each.name))
            write_to(
                self._throttle,
                self.partition,
                lambda archived: archived.files.forget([each.id for each in unlisted]),
            )

    def _store(self, draft: Draft, replaces: Sequence[ColdFile]) -> str:
        """Uploads the draft and returns its SHA-256. If it gives up, it deletes the upload.

        An erasure that ran before the upload ended has not found the file, so only we can delete it. That is
        safe, as we have not yet tried to list it. Nothing is deleted between two attempts, since a delete
        that took effect late would remove a listed file.
        """
        try:
            return self._session.retry(partial(self._upload, draft, replaces))
        except BaseException:
            with suppress(TierFailure, Stopped):
                self.tier.delete(draft.name)
            raise

    def _upload(self, draft: Draft, replaces: Sequence[ColdFile]) -> str:
        try:
            sha256 = self.tier.put(draft.name, draft.writer.content)
        except TierFailure:
            # An erasure may have abandoned the draft, and deleted the half-written file.
            if self._is_current(draft, replaces):
                raise
            raise Outdated from None
        FaultPoint.COLD_TIER_WRITE.reach("stored", draft.name)
        if not self._session.retry(partial(self._is_current, draft, replaces)):
            raise Outdated
        return sha256

    def _is_current(self, draft: Draft, replaces: Sequence[ColdFile]) -> bool:
        """Tells whether we may still list the draft. If not, it may have revisions that were erased."""
        with self.partition.reading() as archived:
            expected = {draft.id: FileState.WRITING} | {file.id: FileState.LISTED for file in replaces}
            return all(archived.files.state_of(id) == state for id, state in expected.items())

    def _abandon(self, ids: Collection[UUID]) -> None:
        if ids:
            write_to(
                self._throttle,
                self.partition,
                lambda archived: archived.files.end_writing(ids, FileState.ABANDONED),
            )

    def _wait_for_standbys(self) -> None:
        wait_for_standbys(self._session, self.partition.database, self._throttle.observer)

    def _claim_folder(self) -> str:
        return self._session.retry(partial(claim_folder, self._session, self.tier))
