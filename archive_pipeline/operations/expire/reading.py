"""Reading the narrow columns of every revision in an archive partition, and checking each one's checksum."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from archive_pipeline.archive.census import take_census
from archive_pipeline.archive.frozen import ColdFile
from archive_pipeline.archive.partition import ArchivePartition
from archive_pipeline.cold.errors import BadFile
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.operations.expire.records import as_records
from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.catalog import has_column
from archive_pipeline.postgres.ids import IdSet
from archive_pipeline.spill import Records
from archive_pipeline.tiers.cold_access import frozen_rows
from archive_pipeline.timeline import State
from archive_pipeline.vistory import TimelineRows

_STEP_ROWS = 50_000


class PartitionReader:
    def __init__(self, throttle: Throttle, partition: ArchivePartition) -> None:
        self._throttle, self._partition = throttle, partition
        # Whether it lacks revisions that were counted in, or has some that we can't read.
        self.has_gaps = False

    def records(self) -> Iterator[Records]:
        """The files come last, so a revision that is frozen meanwhile is not missed. It may come twice."""
        throttle, partition = self._throttle, self._partition
        yield from self._in_postgresql()
        read = set()
        while files := [file for file in throttle.run(partition.frozen_files) if file.id not in read]:
            for file in files:
                yield from self._in_file(file)
                read.add(file.id)
        self.has_gaps |= bool(throttle.run(partition.files_and_unlisted_revisions)[1])

    def _in_postgresql(self) -> Iterator[Records]:
        throttle = self._throttle
        census = throttle.run(partial(take_census, self._partition))
        self.has_gaps |= bool(census.miscounts or census.keyless)
        with census.keys:
            for listed in census.stretches():
                while len(listed):
                    step, listed = np.split(listed, [throttle.step(_STEP_ROWS)])
                    rows, checked = throttle.run(partial(census.read, step))
                    damaged = np.frombuffer(b"".join(key.id.bytes for key in checked.damaged), arrays.UUID)
                    records = self._as_records(rows)
                    records["damaged"] = IdSet(damaged).has(rows["id"])
                    yield records

    def _in_file(self, file: ColdFile) -> Iterator[Records]:
        from archive_pipeline.archive.frozen_rows import TIMELINE_COLUMNS, stored_names
        from archive_pipeline.cold.parquet import groups_of

        throttle, frozen = self._throttle, frozen_rows(self._throttle.session, self._partition)
        try:
            copy = throttle.session.retry(partial(frozen.download, file))
        except BadFile:
            if throttle.run(partial(frozen.is_listed, file)):
                raise
            return
        with copy:
            for rows in groups_of(copy, stored_names(file, TIMELINE_COLUMNS)):
                while len(step := rows.slice(0, throttle.step(len(rows)))):
                    records = self._as_records(throttle.run(partial(frozen.timeline, file, step)))
                    records["frozen"] = True
                    yield records
                    rows = rows.slice(len(step))

    def _as_records(self, rows: TimelineRows) -> Records:
        records, partition = as_records(rows), self._partition
        records["source"] = partition.number
        live = self._throttle.session.store.catalog.columns(partition.kind)
        if has_column(partition.columns, "approval") and not has_column(live, "approval"):
            # No run takes a revision of an unknown state. So these only have a null in the archive's column,
            # as they were archived when the store had lost its own, and every revision counted as approved.
            records["state"][records["state"] == State.UNKNOWN] = State.APPROVED
        return records
