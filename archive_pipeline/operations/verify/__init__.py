"""Proving that no archived revision is needed, damaged, missing or live too. It only writes the journal."""

from collections import Counter
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

from archive_pipeline.advice import Advice
from archive_pipeline.archive.partition import ArchivePartition
from archive_pipeline.checks import preflight
from archive_pipeline.checks.preflight import Inventory, take_inventory
from archive_pipeline.errors import refuse_any
from archive_pipeline.gate.pause import wait_before_starting
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.journal.executions import Launch
from archive_pipeline.journal.verifications import Standing, listed
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.verify.findings import Fault
from archive_pipeline.operations.verify.inspection import Inspection
from archive_pipeline.operations.verify.journalling import Journalling
from archive_pipeline.operations.verify.report import Verification
from archive_pipeline.postgres.catalog import Table
from archive_pipeline.postgres.errors import before_any_write
from archive_pipeline.postgres.stop import Stopped
from archive_pipeline.selection.scopes import unknown_shards
from archive_pipeline.session.deadline import deadline_of
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session, outcome_of, this_user
from archive_pipeline.settings.jobs import VERIFY_OPTIONS
from archive_pipeline.settings.parameters import Parameters

PAGE_ROWS = 50_000
# Two runs in one window differ by their start, so only this much more time is worth a new attempt at once.
_MUCH_LONGER = 1.25


def verify(
    session: Session,
    parameters: Parameters,
    observer: Observer,
    kinds: Sequence[Kind] | None = None,
    launch: Launch | None = None,
) -> Verification:
    """Of these kinds, on the archive's shards that `parameters` name; by default all.

    A stop is reported, not raised, with what was verified before it.
    """
    recorded = parameters.model_dump(mode="json", include={option.name for option in VERIFY_OPTIONS})
    journalling = Journalling(session, launch or Launch(this_user()), recorded | {"kinds": kinds})
    verifier = _Verifier(session, parameters, observer, journalling)
    try:
        verifier.run(kinds)
    except Stopped as stop:
        verifier.report.stopped = str(stop)
    except BaseException as error:
        status, message = outcome_of(error)
        journalling.close(status, f"{message} {verifier.report.summary}".rstrip())
        raise
    report = verifier.report
    journalling.close(report.status, report.summary)
    report.operation_id = journalling.operation_id
    report.notes += [*_notes_on_findings(report), *verifier.notes_on_the_rest(), *journalling.notes]
    return report


class _Verifier:
    def __init__(
        self, session: Session, parameters: Parameters, observer: Observer, journalling: Journalling
    ) -> None:
        self._session, self._parameters, self._observer = session, parameters, observer
        self._journalling = journalling
        self.report = Verification()
        # The partitions that are still to do, the next one first, and how many revisions each has.
        self._queue: list[tuple[Standing, ArchivePartition, int]] = []
        self._revisions = 0
        # For each lost partition, what happened to it and the remedy.
        self._losses: dict[Table, str] = {}
        now = session.retry_or_refuse(session.now)
        self._deadline = deadline_of(parameters, now, now)
        self._seconds = (self._deadline.at - now).total_seconds() if self._deadline else float("inf")

    def run(self, kinds: Sequence[Kind] | None) -> None:
        session = self._session
        if self._deadline:
            session.stop_at(self._deadline)
        try:
            wait_before_starting(session, self._observer)
            with before_any_write():
                dropped = self._plan(kinds)
            self._journalling.open(len(self._queue))
        except Stopped as stop:
            self._journalling.add_unbegun(stop)
            raise
        throttle = Throttle(session, self._parameters, self._observer)
        try:
            for partition in dropped:
                self.report.add(Fault.DROPPED, 1, [self._losses.get(partition.vistory, _named(partition))])
                self._journalling.record(replace(self._beginning(partition), faults=1), whole=True)
            while self._queue:
                self._examine_next(throttle)
        finally:
            self.report.partitions_left = [str(partition) for _, partition, _ in self._queue]
            self.report.revisions_left = sum(revisions for *_, revisions in self._queue)

    def _plan(self, kinds: Sequence[Kind] | None) -> list[ArchivePartition]:
        """Fills the queue, and returns the partitions that are gone."""
        session, numbers = self._session, self._parameters.shards or range(self._session.archive.shards)
        refuse_any(unknown_shards(session, numbers, in_archive=True))
        inventory = take_inventory(session, kinds, despite_losses=True)
        live = [shard for kind in inventory.kinds for shard in session.store.catalog.shards[kind]]
        refuse_any(
            preflight.live_problems(session, live) + preflight.archive_problems(session, inventory.kinds, [])
        )
        dropped = [
            partition
            for kind in session.store.catalog.kinds
            if kinds is None or kind in kinds
            for partition in _dropped(session, inventory, kind, numbers)
        ]
        self._losses = {each.partition.vistory: str(each) for each in inventory.lost}
        partitions = [each for each in inventory.partitions if each.number in numbers]
        sizes = [sum(partition.counts().values()) for partition in partitions]
        standings = self._journalling.standings([(each.kind, each.number) for each in partitions])
        self._queue = sorted(
            zip(standings, partitions, sizes, strict=True), key=lambda at: self._since(at[0])
        )
        self._revisions = sum(sizes)
        self.report.revisions = Counter({partition.kind: 0 for partition in partitions})
        return dropped

    def _since(self, standing: Standing) -> float:
        """Since when the partition has been waiting for its turn.

        One that has faults, or that needs more time than we have, stays unverified however often we take it.
        It would be the first for ever, so it waits from its last attempt on.
        """
        needs = standing.needs_over_seconds
        had_its_turn = standing.faults if needs is None else self._seconds < needs * _MUCH_LONGER
        moment = standing.examined_at if had_its_turn else standing.verified_at
        return moment.timestamp() if moment else float("-inf")

    def _examine_next(self, throttle: Throttle) -> None:
        (standing, partition, size), report = self._queue[0], self.report
        done = self._revisions - sum(revisions for *_, revisions in self._queue)

        def progress(share: float) -> None:
            reached = done + size * share
            activity = f"{partition}, about {reached:,.0f} of {self._revisions:,} in all"
            self._observer.progress(reached / max(1, self._revisions), activity)

        self._session.stop.check()
        before, found = deepcopy(report), self._beginning(partition)
        try:
            if loss := self._losses.get(partition.vistory):
                report.add(Fault.DROPPED, 1, [loss])
            Inspection(throttle, partition, PAGE_ROWS, progress).run(report)
        except BaseException as error:
            self.report = replace(before, faults=report.faults, examples=report.examples)
            found = replace(found, faults=report.faults.total() - before.faults.total())
            timed_out = isinstance(error, Stopped) and self._deadline and str(error) == self._deadline.reason
            if timed_out and not report.partitions_done:
                found = replace(found, needs_over_seconds=self._seconds)
                self._queue[0] = replace(standing, needs_over_seconds=self._seconds), partition, size
            if found.faults or found.needs_over_seconds:
                self._journalling.record(found, whole=False)
            raise
        del self._queue[0]
        report.partitions_done += 1
        self._journalling.record(
            replace(found, faults=report.faults.total() - before.faults.total()), whole=True
        )
        self._journalling.count(report)

    def _beginning(self, partition: ArchivePartition) -> Standing:
        return Standing(
            partition.kind, partition.number, self._session.retry(self._session.archive.journal.clock.now)
        )

    def notes_on_the_rest(self) -> list[str]:
        """What the journal knows of the partitions that a stop left."""
        left, notes = [standing for standing, *_ in self._queue], []
        if faulty := [each for each in left if each.faults]:
            notes.append(
                f"An earlier verification found faults in {listed(faulty)}, and this one did not finish "
                "there. They count until one does."
            )
        if large := [each for each in left if each.needs_over_seconds]:
            notes.append(
                f"A whole verification was too short even for {listed(large)}. Such a partition stays "
                "unverified, and the others are verified first. " + Advice.VERIFY_SHARD.format(large[0].shard)
            )
        return notes


def _notes_on_findings(findings: Verification) -> list[str]:
    notes = []
    if wiped := findings.wiped.total():
        notes.append(
            f"{wiped:,} revisions belong to wiped origins, which no read can reach. " + Advice.PURGE_ERASES
        )
    if findings.in_transit:
        notes.append(
            f"{findings.in_transit:,} revisions are in both places while an operation is moving them. "
            "Verify again when it has ended."
        )
    if findings.unchecked:
        notes.append(
            f"{findings.unchecked:,} revisions have no checksum, so their content was not checked. Those of "
            "format version 1 get one from the next run."
        )
    return notes


def _dropped(
    session: Session, inventory: Inventory, kind: Kind, numbers: Sequence[int]
) -> list[ArchivePartition]:
    expected = {each.number for each in inventory.expected if each.kind is kind}
    expected |= session.archive.journal.shards_ever_archived(kind)
    gone = expected.intersection(numbers) - {partition.number for partition in inventory.of(kind)}
    return [session.archive.partition(kind, number) for number in sorted(gone)]


def _named(partition: ArchivePartition) -> str:
    return f"{partition.vistory} on {partition.database.node}"
