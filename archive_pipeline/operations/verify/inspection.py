"""Verifying one partition.

We look for leftover files, scan both tiers for wrong counts and checksums, and then compare the revisions
with the live store by origin: `screen.py` clears most of them, and `judgement.py` judges the rest.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from heapq import nsmallest

import numpy as np

from archive_pipeline.archive.census import Census
from archive_pipeline.archive.frozen import ColdFile
from archive_pipeline.archive.partition import ArchivePartition
from archive_pipeline.cold.errors import BadFile
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.operations.verify.findings import EXAMPLES, Fault, Findings
from archive_pipeline.operations.verify.judgement import judge
from archive_pipeline.operations.verify.screen import SAMPLE_ROWS, Screen, in_steps, spill_by_origin
from archive_pipeline.spill import SpillById
from archive_pipeline.store.lookup import find_origins
from archive_pipeline.store.pieces import ShardPieces
from archive_pipeline.tiers.leftover_files import find_leftovers, left_by_an_erasure
from archive_pipeline.tiers.partition_scan import PartitionScan
from archive_pipeline.tiers.reader import PartitionReader
from archive_pipeline.vistory import RevisionKey, TimelineRows, key_of

# The share of a partition's time that goes to reading the archive.
_ARCHIVE_SHARE = 0.7


class Inspection:
    """Verifies a partition. The gate may repeat a step, so what a step finds is recorded after it."""

    def __init__(
        self,
        throttle: Throttle,
        partition: ArchivePartition,
        most_rows: int,
        progress: Callable[[float], None],
    ) -> None:
        self._throttle, self._partition, self._most_rows = throttle, partition, most_rows
        self._progress = progress
        # What the latest scan has found. The faults of single revisions are not here, but below.
        self._scanned = Findings()
        # The faults of single revisions: how many there are, and the keys to show as examples.
        self._faults: Counter[Fault] = Counter()
        self._lowest_keys: dict[Fault, list[RevisionKey]] = defaultdict(list)
        # How many live revisions a look by index reads for each archived one. At first we assume many.
        self._cost_per_row = max(1, most_rows / SAMPLE_ROWS)

    def run(self, findings: Findings) -> None:
        """Adds what it finds to `findings`. After a stop or an error it adds the faults found until then."""
        examples: dict[Fault, list[str]] = {}
        try:
            self._inspect(findings)
            for fault, keys in self._lowest_keys.items():
                examples[fault] = self._throttle.run(partial(self._examples, keys)) if keys else []
        finally:
            for fault, count in self._scanned.faults.items():
                findings.add(fault, count, self._scanned.examples[fault])
            for fault in Fault:
                plain = [f"{self._partition}: {key}" for key in self._lowest_keys[fault]]
                findings.add(fault, self._faults[fault], examples.get(fault, plain))

    def _inspect(self, findings: Findings) -> None:
        reader = PartitionReader(self._throttle.session, self._partition)
        self._look_for_leftovers(findings)
        with ExitStack() as cleanup:
            archived = reader.scan(self._throttle, partial(self._read_archive, cleanup))
            findings.revisions.update(self._scanned.revisions)
            findings.frozen.update(self._scanned.frozen)
            findings.unchecked += self._scanned.unchecked
            for suspects in cleanup.enter_context(closing(self._suspects(archived))):
                self._judge(suspects, findings)

    def _look_for_leftovers(self, findings: Findings) -> None:
        session, partition = self._throttle.session, self._partition
        leftovers = session.retry(partial(find_leftovers, session, [partition]))
        findings.add(Fault.UNKNOWN_FILE, len(leftovers.unknown), leftovers.unknown)
        undeleted = session.retry(partial(left_by_an_erasure, session, partition, leftovers))
        findings.add(Fault.UNDELETED_FILE, len(undeleted), undeleted)

    def _read_archive(self, cleanup: ExitStack, scan: PartitionScan) -> SpillById:
        """Sorts the scanned revisions by origin, and records their faults in place of an earlier scan's."""
        cleanup.close()
        self._faults.clear()
        self._lowest_keys.clear()
        self._scanned = found = Findings()
        archived, kind = spill_by_origin(cleanup), self._partition.kind
        self._record_miscounts(scan.census)
        for rows, is_frozen, checked, _ in scan.pieces(self._most_rows, self._record_bad_file):
            archived.add(rows)
            self._record(Fault.DAMAGED, checked.damaged)
            found.unchecked += checked.unchecked
            found.frozen[kind] += len(rows) if is_frozen else 0
            self._progress(_ARCHIVE_SHARE * len(archived) / max(1, scan.census.revisions))
            self._throttle.wait(len(rows))
        for rows, _ in archived.groups() if scan.census.files else ():
            self._record(Fault.IN_BOTH_TIERS, _repeated_keys(rows))
        found.revisions[kind] = len(archived) + scan.census.keyless
        return archived

    def _record_miscounts(self, census: Census) -> None:
        name, add = self._partition.vistory.name, self._scanned.add
        for id, revisions in census.file_miscounts.items():
            example = f"{self._partition}: cold_file and frozen_origin differ on the file {id}"
            add(Fault.MISSING, revisions, [example])
        for operation_id, counted, found in census.miscounts:
            example = f"{name}: {found:,} of operation {operation_id}, which stored {counted:,} there"
            add(Fault.MISSING if found < counted else Fault.SURPLUS, abs(found - counted), [example])
        example = f"{name}: {census.keyless:,} with a null in origin_id, revision or id"
        add(Fault.DAMAGED, census.keyless, [example])

    def _record_bad_file(self, file: ColdFile, fault: BadFile) -> None:
        self._scanned.add(Fault.BAD_FILE, 1, [f"{fault.finding}. It had {file.revisions:,} revisions."])

    def _suspects(self, archived: SpillById) -> Generator[TimelineRows]:
        """Yields the rows that a scan of the live shard does not clear, or all if a scan costs too much."""

        def progress(share: float) -> None:
            self._progress(_ARCHIVE_SHARE + (1 - _ARCHIVE_SHARE) * share)

        store = self._throttle.session.store
        if shard := store.catalog.numbered(self._partition.kind, self._partition.number):
            pieces = ShardPieces(store.database(shard), shard)
            if (screen := Screen(self._throttle, pieces, archived, self._most_rows)).is_scan_cheaper():
                yield from screen.suspects(progress)
                return
        done = 0
        for rows, _ in archived.groups():
            yield rows
            done += len(rows)
            progress(done / len(archived))

    def _judge(self, suspects: TimelineRows, findings: Findings) -> None:
        throttle = self._throttle
        for rows in in_steps(suspects, self._rows_to_judge):
            judgement = throttle.run(partial(judge, throttle.session, self._partition, rows))
            self._record(Fault.NEEDED, list(map(key_of, judgement.needed)))
            self._record(Fault.IN_BOTH_PLACES, list(map(key_of, judgement.in_both_places)))
            findings.in_transit += judgement.in_transit
            findings.wiped[self._partition.kind] += judgement.wiped
            self._cost_per_row = max(1, judgement.cost / len(rows))
            throttle.wait(judgement.cost)

    def _rows_to_judge(self) -> int:
        return self._throttle.step(max(1, int(self._most_rows / self._cost_per_row)))

    def _record(self, fault: Fault, keys: Sequence[RevisionKey]) -> None:
        self._faults[fault] += len(keys)
        self._lowest_keys[fault] = nsmallest(EXAMPLES, [*self._lowest_keys[fault], *keys])

    def _examples(self, keys: list[RevisionKey]) -> list[str]:
        store, partition = self._throttle.session.store, self._partition
        found = find_origins(store, partition.kind, {key.origin_id for key in keys}).locations
        owners = {id: f"etalon {locations[0].etalon_id}" for id, locations in found.items()}
        return [f"{partition}: {owners.get(key.origin_id, 'wiped')}, {key}" for key in keys]


def _repeated_keys(rows: TimelineRows) -> list[RevisionKey]:
    """Returns a key for each further row that has it. A spill has put the rows of one number side by side."""
    repeats = np.flatnonzero(rows["revision"][1:] == rows["revision"][:-1])
    repeats = repeats[rows["origin_id"][repeats] == rows["origin_id"][repeats + 1]]
    counts = Counter(map(key_of, rows[np.union1d(repeats, repeats + 1)]))
    return list((counts - Counter(counts.keys())).elements())
