"""The command `verify`: which partitions it examines, in what order, and what a stop leaves unverified."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

from pydantic import Field

from archive_pipeline.archive.partition import ArchivePartition
from archive_pipeline.checks import preflight
from archive_pipeline.checks.preflight import Inventory, take_inventory
from archive_pipeline.errors import refuse_any
from archive_pipeline.execution.operation import Effect, Operation
from archive_pipeline.execution.optional_journal import not_journalled
from archive_pipeline.journal.executions import Journal, Mode
from archive_pipeline.journal.verifications import (
    VerificationState,
    read_verification_states,
    record_examination,
)
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.verify.findings import Fault
from archive_pipeline.operations.verify.inspection import Inspection
from archive_pipeline.operations.verify.report import QueuedPartition, VerifyOutcome
from archive_pipeline.postgres.catalog import Table
from archive_pipeline.postgres.errors import DatabaseFailure
from archive_pipeline.postgres.stop import Stopped
from archive_pipeline.selection.scopes import unknown_shards
from archive_pipeline.session.deadline import NEXT_ONE_CONTINUES
from archive_pipeline.session.execution import Execution
from archive_pipeline.session.session import Session
from archive_pipeline.settings.fields import Shards
from archive_pipeline.settings.parameters import OperationOptions
from archive_pipeline.settings.system import Key

PAGE_ROWS = 50_000
# A partition that ran out of time goes first again only if we now have this many times as long. Smaller
# differences only come from when in the window a run starts.
_MUCH_LONGER = 1.25


class VerifyOptions(OperationOptions):
    shards: Shards = Field(default=None, description="Only these shards of the archive, like 0,4-7.")


@dataclass(frozen=True)
class VerifyPlan:
    # The partitions that no longer exist. The others are queued in the outcome.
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
    after_deadline = NEXT_ONE_CONTINUES
    schedulable, needs = True, (Key.ARCHIVE_NODES,)
    # None stands for all.
    kinds: ClassVar[Sequence[Kind] | None] = None

    # It is None if the journal has no row for us, or a write to it has failed.
    _execution_id: int | None = None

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
        partitions = inventory.on_shards(numbers)
        sizes = [sum(partition.counts().values()) for partition in partitions]
        queue = map(QueuedPartition, partitions, sizes, _states_of(session, partitions))
        self.outcome.queue = sorted(queue, key=lambda each: self._waiting_since(each.state))
        self.outcome.findings.revisions = Counter({partition.kind: 0 for partition in partitions})
        return VerifyPlan(dropped, {each.partition.vistory: str(each) for each in inventory.lost}, sum(sizes))

    def recorded(self, plan: VerifyPlan) -> Mapping[str, Any]:
        return self.options.recorded() | {"kinds": self.kinds}

    def passes(self, plan: VerifyPlan) -> int:
        return len(self.outcome.queue)

    def execute(self, plan: VerifyPlan, execution: Execution) -> None:
        self._execution_id = execution.id
        for partition in plan.dropped:
            loss = plan.losses.get(partition.vistory, f"{partition.vistory} on {partition.database.node}")
            self.outcome.findings.add(Fault.DROPPED, 1, [loss])
            self._journal(record_examination, found=replace(self._new_state(partition), faults=1), whole=True)
        while self.outcome.queue:
            self._examine_next(plan)

    @property
    def _seconds_allowed(self) -> float:
        return (self.deadline.at - self.started).total_seconds() if self.deadline else float("inf")

    def _waiting_since(self, state: VerificationState) -> float:
        """Returns the time from which the partition has been waiting for its turn.

        A partition that has faults, or that needs more time than we have, stays unverified however often we
        take it. It would be the first for ever, so it waits from its last attempt on.
        """
        needs = state.needs_over_seconds
        had_its_turn = state.faults if needs is None else self._seconds_allowed < needs * _MUCH_LONGER
        moment = state.examined_at if had_its_turn else state.verified_at
        return moment.timestamp() if moment else float("-inf")

    def _examine_next(self, plan: VerifyPlan) -> None:
        """Verifies the first partition of the queue. If that is cut short, only its faults are counted."""
        outcome, findings = self.outcome, self.outcome.findings
        (partition, size, state), done = outcome.queue[0], plan.revisions - outcome.revisions_left

        def progress(share: float) -> None:
            reached = done + size * share
            activity = f"{partition}, about {reached:,.0f} of {plan.revisions:,} in all"
            self.observer.progress(reached / max(1, plan.revisions), activity)

        self.session.stop.check()
        before, found = deepcopy(findings), self._new_state(partition)
        try:
            if loss := plan.losses.get(partition.vistory):
                findings.add(Fault.DROPPED, 1, [loss])
            Inspection(self.throttle, partition, PAGE_ROWS, progress).run(findings)
        except BaseException as error:
            outcome.findings = replace(before, faults=findings.faults, examples=findings.examples)
            found = replace(found, faults=findings.faults.total() - before.faults.total())
            timed_out = isinstance(error, Stopped) and self.deadline and self.deadline.reason in str(error)
            if timed_out and not outcome.partitions_done:
                found = replace(found, needs_over_seconds=self._seconds_allowed)
                too_large = replace(state, needs_over_seconds=self._seconds_allowed)
                outcome.queue[0] = QueuedPartition(partition, size, too_large)
            if found.faults or found.needs_over_seconds:
                self._journal(record_examination, found=found, whole=False)
            raise
        del outcome.queue[0]
        outcome.partitions_done += 1
        found = replace(found, faults=findings.faults.total() - before.faults.total())
        self._journal(record_examination, found=found, whole=True)
        self._journal(
            Journal.set_done, partitions=outcome.partitions_done, revisions=findings.revisions.total()
        )

    def _journal(self, write: Callable[..., None], **values: object) -> None:
        """Calls `write` for this execution. A failure becomes a note, and nothing more is journalled."""
        if self._execution_id is None:
            return
        session = self.session
        try:
            session.retry_after_stop(partial(write, session.archive.journal, self._execution_id, **values))
        except DatabaseFailure as error:
            self._execution_id = None
            self.outcome.notes.append(
                not_journalled("Only a part of this verification was journalled", error)
            )

    def _new_state(self, partition: ArchivePartition) -> VerificationState:
        now = self.session.retry(self.session.archive.journal.clock.now)
        return VerificationState(partition.kind, partition.number, now)


def _states_of(session: Session, partitions: Sequence[ArchivePartition]) -> list[VerificationState]:
    """Reads when each partition was last verified. With an unreadable journal, all count as unverified."""
    known = {}
    with suppress(DatabaseFailure):
        known = session.retry(partial(read_verification_states, session.archive.journal))
    return [
        known.get((each.kind, each.number), VerificationState(each.kind, each.number)) for each in partitions
    ]


def _dropped(
    session: Session, inventory: Inventory, kind: Kind, numbers: Sequence[int]
) -> list[ArchivePartition]:
    expected = {each.number for each in inventory.expected if each.kind is kind}
    expected |= session.archive.journal.shards_ever_archived(kind)
    gone = expected.intersection(numbers) - {partition.number for partition in inventory.of(kind)}
    return [session.archive.partition(kind, number) for number in sorted(gone)]
