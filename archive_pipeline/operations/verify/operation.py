"""The command `verify`: which partitions it examines, in what order, and what a stop leaves unverified."""

from collections import Counter
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from pydantic import Field

from archive_pipeline.archive.partition import ArchivePartition
from archive_pipeline.checks import preflight
from archive_pipeline.checks.preflight import Inventory, take_inventory
from archive_pipeline.errors import refuse_any
from archive_pipeline.execution.operation import Effect, Operation
from archive_pipeline.journal.executions import Mode
from archive_pipeline.journal.verifications import VerificationState
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.verify.findings import Fault
from archive_pipeline.operations.verify.inspection import Inspection
from archive_pipeline.operations.verify.journalling import StandingsWriter, standings_of
from archive_pipeline.operations.verify.report import QueuedPartition, VerifyOutcome
from archive_pipeline.postgres.catalog import Table
from archive_pipeline.postgres.stop import Stopped
from archive_pipeline.selection.scopes import unknown_shards
from archive_pipeline.session.execution import Execution
from archive_pipeline.session.session import Session
from archive_pipeline.settings.fields import Shards
from archive_pipeline.settings.parameters import OperationOptions
from archive_pipeline.settings.system import Key

PAGE_ROWS = 50_000
# Two runs in one window differ by their start, so only this much more time is worth a new attempt at once.
_MUCH_LONGER = 1.25


class VerifyOptions(OperationOptions):
    shards: Shards = Field(default=None, description="Only these shards of the archive, like 0,4-7.")


@dataclass(frozen=True)
class VerifyPlan:
    """The outcome has the queue of the partitions that exist."""

    dropped: list[ArchivePartition]
    # For each lost partition, what happened to it and the remedy.
    losses: dict[Table, str]
    revisions: int


class Verify(Operation[VerifyOptions, VerifyPlan, VerifyOutcome]):
    """Verify that the archive is correct.

    No archived revision would answer a read, none is damaged or missing, and none is in both places.
    The partitions that have been unverified the longest go first.
    """

    name, job = Mode.VERIFY, "verify_archive"
    options_model = VerifyOptions
    effect = Effect.INSPECTS
    activity = "Verifying"
    schedulable, needs = True, (Key.ARCHIVE_NODES,)
    # None stands for all.
    kinds: ClassVar[Sequence[Kind] | None] = None

    @classmethod
    def of_kinds(cls, kinds: Sequence[Kind] | None) -> type[Self]:
        """Returns this operation narrowed to some kinds. Each asset's check verifies only its own."""
        return type(cls.__name__, (cls,), {"kinds": kinds})

    def new_outcome(self) -> VerifyOutcome:
        return VerifyOutcome()

    def plan(self) -> VerifyPlan:
        session, numbers = self.session, self.options.shards or range(self.session.archive.shards)
        refuse_any(unknown_shards(session, numbers, in_archive=True))
        inventory = take_inventory(session, self.kinds, despite_losses=True)
        live = [shard for kind in inventory.kinds for shard in session.store.catalog.shards[kind]]
        refuse_any(
            preflight.live_problems(session, live) + preflight.archive_problems(session, inventory.kinds, [])
        )
        dropped = [
            partition
            for kind in session.store.catalog.kinds
            if self.kinds is None or kind in self.kinds
            for partition in _dropped(session, inventory, kind, numbers)
        ]
        partitions = [each for each in inventory.partitions if each.number in numbers]
        sizes = [sum(partition.counts().values()) for partition in partitions]
        queue = map(QueuedPartition, partitions, sizes, standings_of(session, partitions))
        self.outcome.queue = sorted(queue, key=lambda each: self._waiting_since(each.standing))
        self.outcome.findings.revisions = Counter({partition.kind: 0 for partition in partitions})
        return VerifyPlan(dropped, {each.partition.vistory: str(each) for each in inventory.lost}, sum(sizes))

    def recorded(self, plan: VerifyPlan) -> Mapping[str, Any]:
        return self.options.recorded() | {"kinds": self.kinds}

    def passes(self, plan: VerifyPlan) -> int:
        return len(self.outcome.queue)

    def execute(self, plan: VerifyPlan, execution: Execution) -> None:
        writer = StandingsWriter(self.session, execution, self.outcome.notes)
        for partition in plan.dropped:
            loss = plan.losses.get(partition.vistory, f"{partition.vistory} on {partition.database.node}")
            self.outcome.findings.add(Fault.DROPPED, 1, [loss])
            writer.record(replace(self._new_standing(partition), faults=1), whole=True)
        while self.outcome.queue:
            self._examine_next(plan, writer)

    @property
    def _seconds_allowed(self) -> float:
        return (self.deadline.at - self.started).total_seconds() if self.deadline else float("inf")

    def _waiting_since(self, standing: VerificationState) -> float:
        """Returns the time from which the partition has been waiting for its turn.

        A partition that has faults, or that needs more time than we have, stays unverified however often we
        take it. It would be the first for ever, so it waits from its last attempt on.
        """
        needs = standing.needs_over_seconds
        had_its_turn = standing.faults if needs is None else self._seconds_allowed < needs * _MUCH_LONGER
        moment = standing.examined_at if had_its_turn else standing.verified_at
        return moment.timestamp() if moment else float("-inf")

    def _examine_next(self, plan: VerifyPlan, writer: StandingsWriter) -> None:
        """Verifies the first partition of the queue. If that is cut short, only its faults are counted."""
        outcome, findings = self.outcome, self.outcome.findings
        (partition, size, standing), done = outcome.queue[0], plan.revisions - outcome.revisions_left

        def progress(share: float) -> None:
            reached = done + size * share
            activity = f"{partition}, about {reached:,.0f} of {plan.revisions:,} in all"
            self.observer.progress(reached / max(1, plan.revisions), activity)

        self.session.stop.check()
        before, found = deepcopy(findings), self._new_standing(partition)
        try:
            if loss := plan.losses.get(partition.vistory):
                findings.add(Fault.DROPPED, 1, [loss])
            Inspection(self.throttle, partition, PAGE_ROWS, progress).run(findings)
        except BaseException as error:
            outcome.findings = replace(before, faults=findings.faults, examples=findings.examples)
            found = replace(found, faults=findings.faults.total() - before.faults.total())
            timed_out = isinstance(error, Stopped) and self.deadline and str(error) == self.deadline.reason
            if timed_out and not outcome.partitions_done:
                found = replace(found, needs_over_seconds=self._seconds_allowed)
                too_large = replace(standing, needs_over_seconds=self._seconds_allowed)
                outcome.queue[0] = QueuedPartition(partition, size, too_large)
            if found.faults or found.needs_over_seconds:
                writer.record(found, whole=False)
            raise
        del outcome.queue[0]
        outcome.partitions_done += 1
        writer.record(replace(found, faults=findings.faults.total() - before.faults.total()), whole=True)
        writer.count(outcome.partitions_done, findings.revisions.total())

    def _new_standing(self, partition: ArchivePartition) -> VerificationState:
        now = self.session.retry(self.session.archive.journal.clock.now)
        return VerificationState(partition.kind, partition.number, now)


def _dropped(
    session: Session, inventory: Inventory, kind: Kind, numbers: Sequence[int]
) -> list[ArchivePartition]:
    expected = {each.number for each in inventory.expected if each.kind is kind}
    expected |= session.archive.journal.shards_ever_archived(kind)
    gone = expected.intersection(numbers) - {partition.number for partition in inventory.of(kind)}
    return [session.archive.partition(kind, number) for number in sorted(gone)]
