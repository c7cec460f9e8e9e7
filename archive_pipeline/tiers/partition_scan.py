"""Reads the timeline of every revision that a partition had at one moment, in both tiers, each once.

The census lists the table's keys and the files in one snapshot. We read those keys, and then those files. A
revision that has left the archive since may be left out. One that has been frozen is read last, from its new
file. If a file that we need is gone, the scan raises `Outdated`, and `PartitionReader.scan` begins a new one.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from archive_pipeline.archive.census import Census
from archive_pipeline.archive.checksums import ChecksumResult
from archive_pipeline.archive.frozen import ColdFile
from archive_pipeline.cold.errors import BadFile
from archive_pipeline.fault_points import FaultPoint
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.spill import Records, Spill
from archive_pipeline.tiers.cold_access import Outdated, download, frozen_rows
from archive_pipeline.tiers.heap_order import SORTED_KEY, is_among, keys_by_origin
from archive_pipeline.vistory import TimelineRows


class ScannedRows(NamedTuple):
    timeline: TimelineRows
    frozen: bool
    # What the rows' checksums say. Frozen rows are covered by their file's checksum.
    checked: ChecksumResult
    # What the census has listed for the table's rows, with those that have gone since.
    listed: Records | None = None


# Gets each file that is missing or altered. Without one, such a file fails the scan.
OnBadFile = Callable[[ColdFile, BadFile], None]


class PartitionScan:
    def __init__(self, throttle: Throttle, census: Census) -> None:
        self._throttle, self._session, self._partition = throttle, throttle.session, census.partition
        self.census = census

    def pieces(self, most_rows: int, on_bad_file: OnBadFile | None = None) -> Iterator[ScannedRows]:
        """Yields the revisions, one step at the gate at a time. The caller counts them against the rate."""
        with Spill(SORTED_KEY, "order") as moved:
            in_table = self._in_table(most_rows, moved)
            for piece in chain(in_table, self._in_files(on_bad_file), self._in_new_files(moved)):
                FaultPoint.TIER_READ.reach(self._session, self._partition)
                yield piece

    def _in_table(self, most_rows: int, moved: Spill) -> Iterator[ScannedRows]:
        """Adds the keys that have been frozen since the census to `moved`."""
        for listed in self.census.key_groups():
            while len(listed):
                step, listed = np.split(listed, [self._throttle.step(most_rows)])
                timeline, checked, frozen = self._throttle.run(partial(self.census.read, step))
                if len(frozen):
                    moved.add(keys_by_origin(frozen))
                yield ScannedRows(timeline, False, checked, step)

    def _in_new_files(self, moved: Spill) -> Iterator[ScannedRows]:
        """Finds the `moved` revisions. To begin again would cost a census for each file of a freeze."""
        if not (missing := len(moved)):
            return
        known = {file.id for file in self.census.files}
        # The next census lists a bad file, so that scan reports it.
        with suppress(BadFile):
            for file in self._throttle.run(self._partition.frozen_files):
                for piece in self._in_file(file) if file.id not in known else ():
                    found = piece.timeline[is_among(moved, keys_by_origin(piece.timeline))]
                    missing -= len(found)
                    yield piece._replace(timeline=found)
        if missing:
            raise Outdated

    def _in_files(self, on_bad_file: OnBadFile | None) -> Iterator[ScannedRows]:
        for file in self.census.files:
            try:
                yield from self._in_file(file)
            except BadFile as fault:
                if on_bad_file is None:
                    raise
                on_bad_file(file, fault)

    def _in_file(self, file: ColdFile) -> Iterator[ScannedRows]:
        throttle, frozen = self._throttle, frozen_rows(self._session, self._partition)
        with download(self._session, frozen, file) as copy:
            for rows in frozen.timeline_columns_in(copy, file):
                while len(step := rows.slice(0, throttle.step(len(rows)))):
                    timeline = throttle.run(partial(frozen.timeline, file, step))
                    yield ScannedRows(timeline, True, ChecksumResult())
                    rows = rows.slice(len(step))
