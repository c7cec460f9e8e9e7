"""Verifying one partition: its files, its counts and checksums, and then its revisions by origin."""

from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from heapq import nsmallest

from archive_pipeline.archive.census import Census, take_census
from archive_pipeline.archive.frozen import ColdFile
from archive_pipeline.archive.partition import ArchivePartition
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.operations.verify.findings import EXAMPLES, Fault, Findings
from archive_pipeline.operations.verify.judgement import judge
from archive_pipeline.operations.verify.screen import SAMPLE_ROWS, Screen, in_steps, spill_by_origin
from archive_pipeline.spill import SpillById
from archive_pipeline.store.lookup import find_origins
from archive_pipeline.store.pieces import ShardPieces
from archive_pipeline.tiers.cold_access import frozen_rows
from archive_pipeline.tiers.leftover_files import find_leftovers, left_by_an_erasure
from archive_pipeline.vistory import RevisionKey, TimelineRows, key_of

# The share of a partition's time that goes to reading the archive.
_ARCHIVE_SHARE = 0.7


class Inspection:
    """A step at the gate only reads, so it may be repeated. What it found is recorded after it."""

    def __init__(
        self,
        throttle: Throttle,
        partition: ArchivePartition,
        most_rows: int,
        progress: Callable[[float], None],
    ) -> None:
        self._throttle, self._partition, self._most_rows = throttle, partition, most_rows
        self._progress = progress
        self._cold_share = 0.0
        self._faults: Counter[Fault] = Counter()
        self._lowest_keys: dict[Fault, list[RevisionKey]] = defaultdict(list)
        # How many live revisions a look by index reads for each archived one. At first we assume many.
        self._cost_per_row = max(1, most_rows / SAMPLE_ROWS)

    def run(self, findings: Findings) -> None:
        """The faults that were found before a stop or an error are reported too, without their etalons."""
        examples: dict[Fault, list[str]] = {}
        try:
            self._inspect(findings)
            for fault, keys in self._lowest_keys.items():
                examples[fault] = self._throttle.run(partial(self._examples, keys)) if keys else []
        finally:
            for fault in Fault:
                plain = [f"{self._partition}: {key}" for key in self._lowest_keys[fault]]
                findings.add(fault, self._faults[fault], examples.get(fault, plain))

    def _inspect(self, findings: Findings) -> None:
        partition = self._partition
        with ExitStack() as cleanup:
            archived, census = self._list_both_tiers(cleanup, findings)
            with census.keys:
                self._compare_counts(census, findings)
                self._read_archive(census, archived, findings)
            findings.revisions[partition.kind] += len(archived) + census.keyless
            for suspects in cleanup.enter_context(closing(self._suspects(archived))):
                self._judge(suspects, findings)

    def _list_both_tiers(self, cleanup: ExitStack, findings: Findings) -> tuple[SpillById, Census]:
        """The frozen revisions, and the keys of the others, as they were at one moment."""
        throttle, partition = self._throttle, self._partition
        while True:
            with ExitStack() as attempt:
                frozen, (files, unlisted) = (
                    spill_by_origin(attempt),
                    throttle.run(partition.files_and_unlisted_revisions),
                )
                bad_files, doubled = self._read_files(files, frozen) if files else ([], [])
                census = throttle.run(partial(take_census, partition))
                attempt.enter_context(census.keys)
                if throttle.run(partition.frozen_files) == files:
                    cleanup.push(attempt.pop_all())
                    break
        findings.frozen[partition.kind] += len(frozen)
        findings.add(Fault.BAD_FILE, len(bad_files), bad_files)
        findings.add(
            Fault.MISSING,
            sum(unlisted.values()),
            [f"{partition}: cold_file and frozen_origin differ on the file {id}" for id in unlisted],
        )
        self._record(Fault.IN_BOTH_TIERS, doubled)
        self._look_for_leftovers(findings)
        return frozen, census

    def _look_for_leftovers(self, findings: Findings) -> None:
        session, partition = self._throttle.session, self._partition
        leftovers = session.retry(partial(find_leftovers, session, [partition]))
        findings.add(Fault.UNKNOWN_FILE, len(leftovers.unknown), leftovers.unknown)
        undeleted = session.retry(partial(left_by_an_erasure, session, partition, leftovers))
        findings.add(Fault.UNDELETED_FILE, len(undeleted), undeleted)

    def _read_files(self, files: list[ColdFile], frozen: SpillById) -> tuple[list[str], list[RevisionKey]]:
        from archive_pipeline.operations.verify.cold import read_files

        partition = self._partition
        in_files = sum(file.revisions for file in files)
        self._cold_share = in_files / (
            in_files + max(0, self._throttle.run(partition.count_version).revisions)
        )
        return read_files(
            self._throttle,
            frozen_rows(self._throttle.session, partition),
            files,
            frozen.add,
            lambda share: self._progress(_ARCHIVE_SHARE * self._cold_share * share),
        )

    def _compare_counts(self, census: Census, findings: Findings) -> None:
        name = self._partition.vistory.name
        for operation_id, counted, found in census.miscounts:
            example = f"{name}: {found:,} of operation {operation_id}, which stored {counted:,} there"
            findings.add(Fault.MISSING if found < counted else Fault.SURPLUS, abs(found - counted), [example])
        example = f"{name}: {census.keyless:,} with a null in origin_id, revision or id"
        findings.add(Fault.DAMAGED, census.keyless, [example])

    def _read_archive(self, census: Census, archived: SpillById, findings: Findings) -> None:
        throttle, done = self._throttle, 0
        for stretch in census.stretches():
            for listed in in_steps(stretch, partial(throttle.step, self._most_rows)):
                rows, checked = throttle.run(partial(census.read, listed))
                archived.add(rows)
                self._record(Fault.DAMAGED, checked.damaged)
                findings.unchecked += checked.unchecked
                done += len(listed)
                share = self._cold_share + (1 - self._cold_share) * done / len(census.keys)
                self._progress(_ARCHIVE_SHARE * share)
                throttle.wait(len(rows))

    def _suspects(self, archived: SpillById) -> Generator[TimelineRows, None, None]:
        """Where a scan of the live shard would cost more than it saves, all rows are."""

        def progress(share: float) -> None:
            self._progress(_ARCHIVE_SHARE + (1 - _ARCHIVE_SHARE) * share)

        store = self._throttle.session.store
        if shard := store.catalog.numbered(self._partition.kind, self._partition.number):
            pieces = ShardPieces(store.database(shard), shard)
            if (screen := Screen(self._throttle, pieces, archived, self._most_rows)).pays():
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
