"""The command `freeze`: its options, its refusals, and its way through the partitions."""

from datetime import timedelta
from functools import partial

from pydantic import Field

from archive_pipeline.archive.partition import ArchivePartition
from archive_pipeline.checks import preflight
from archive_pipeline.checks.preflight import take_inventory
from archive_pipeline.errors import NOTHING_CHANGED, Refusal, refuse_any
from archive_pipeline.execution.operation import Effect, Operation
from archive_pipeline.journal.executions import Mode
from archive_pipeline.operations.freeze.report import FreezeOutcome
from archive_pipeline.postgres.clock import Clock
from archive_pipeline.selection.scopes import unknown_shards
from archive_pipeline.session.deadline import NEXT_ONE_CONTINUES
from archive_pipeline.session.execution import Execution
from archive_pipeline.settings.fields import Days, Shards
from archive_pipeline.settings.parameters import OperationOptions, Vacuum
from archive_pipeline.settings.system import Key
from archive_pipeline.tiers import cold_access as tiers
from archive_pipeline.tiers.backfill import backfill


class FreezeOptions(OperationOptions):
    older_than_days: Days = Field(
        description="Freeze the revisions that were archived at least this many days ago; 0 for all."
    )
    shards: Shards = Field(default=None, description="Only these shards of the archive, like 0,4-7.")
    vacuum: Vacuum = True


# The partitions to go through, and how many revisions each has in PostgreSQL.
FreezePlan = dict[ArchivePartition, int]


class Freeze(Operation[FreezeOptions, FreezePlan, FreezeOutcome]):
    """Move old archived revisions from PostgreSQL to Parquet files.

    They go to data.cold.url. Every command still sees them.
    """

    name, job = Mode.FREEZE, "freeze_archive"
    options_model = FreezeOptions
    effect = Effect.WRITES
    activity = "Freezing"
    after_deadline = NEXT_ONE_CONTINUES
    schedulable, needs = True, (Key.ARCHIVE_NODES, Key.COLD_URL)

    def new_outcome(self) -> FreezeOutcome:
        return FreezeOutcome(
            location=str(self.session.settings.cold), older_than_days=self.options.older_than_days
        )

    def plan(self) -> FreezePlan:
        session, shards = self.session, self.options.shards
        if session.settings.cold is None:
            raise Refusal(
                f"There is nowhere to put the files. Set {Key.COLD_URL} to a directory, or to "
                f"s3://bucket/prefix.\n{NOTHING_CHANGED}"
            )
        refuse_any(unknown_shards(session, shards or (), in_archive=True))
        inventory = take_inventory(session)
        partitions = inventory.on_shards(shards)
        refuse_any(
            preflight.archive_problems(session, inventory.kinds, ["DELETE"])
            + preflight.journal_problems(session)
            + tiers.rewriting_problems(session, partitions)
        )
        self.outcome.notes += [*session.settings.warnings, *inventory.notes]
        return {each: sum(each.counts().values()) for each in partitions}

    def execute(self, plan: FreezePlan, execution: Execution) -> None:
        # The freezer imports pyarrow, which every other command would pay for.
        from archive_pipeline.operations.freeze.freezer import Freezer

        session, days, total = self.session, self.options.older_than_days, max(1, sum(plan.values()))

        def advance(partition: ArchivePartition, done_before: int, share: float) -> None:
            activity = f"{partition}, {self.outcome.totals.revisions:,} frozen in all"
            self.observer.progress((done_before + plan[partition] * share) / total, activity)

        backfill(self.throttle)
        # Even if nothing is due, the tier must list a newly accepted address as its owner.
        session.retry(partial(tiers.update_owners, session))
        done = 0
        for partition, revisions in plan.items():
            # `archived_at` was written by this node's clock.
            clock, progress = Clock(partition.database), partial(advance, partition, done)
            archived_by = session.retry(clock.now) - timedelta(days=days) if days else None
            freezer = Freezer(self.throttle, partition, execution, self.outcome, progress)
            freezer.run(archived_by, vacuum=self.options.vacuum)
            done += revisions

    def record_totals(self, execution: Execution) -> None:
        self.outcome.record_in(execution)
