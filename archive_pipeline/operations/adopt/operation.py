"""The command `adopt`: its options, its refusals, and the order of its steps."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cached_property, partial
from typing import Any
from uuid import UUID

from archive_pipeline.checks import preflight
from archive_pipeline.errors import Failure, refuse_any
from archive_pipeline.execution.operation import Effect, Operation
from archive_pipeline.gate.slots import DuringPause
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.gate.waits import wait_while
from archive_pipeline.journal.executions import Mode, Status
from archive_pipeline.journal.marks import forget_marks
from archive_pipeline.journal.progress import forget_progress
from archive_pipeline.journal.waiting import Wait
from archive_pipeline.operations.adopt.differences import access_problems, find_differences, tables_of
from archive_pipeline.operations.adopt.nodes import plan_repairs
from archive_pipeline.operations.adopt.options import AdoptOptions
from archive_pipeline.operations.adopt.report import AdoptOutcome, Differences, Recovered
from archive_pipeline.session.execution import Execution
from archive_pipeline.tiers.backfill import backfill
from archive_pipeline.tiers.cold_access import cold_tier
from archive_pipeline.tiers.doubles import Doubles, remove_all_doubles
from archive_pipeline.tiers.file_queries import query_files

# A recovery must be alone with the files. The other commands only read the archive.
_WRITING_MODES = (
    Mode.ARCHIVE,
    Mode.RESTORE,
    Mode.FREEZE,
    Mode.EXPIRE,
    Mode.PURGE,
    Mode.REBALANCE,
    Mode.ADOPT,
)


class Adopt(Operation[AdoptOptions, Differences, AdoptOutcome]):
    """Accept new addresses, columns or shards, or recover the archive.

    Shows how they differ from what was recorded, what can be recovered from the cold tier, and what is lost.
    Only --yes accepts.
    """

    # It has no job, since only an administrator on the host may accept such a change.
    name = Mode.ADOPT
    options_model = AdoptOptions
    effect, yes_help = Effect.WRITES_WITH_YES, "Accept the differences."
    activity = "Adopting"
    after_deadline = "Adopt again to finish."
    has_short_preview = True

    @cached_property
    def throttle(self) -> Throttle:
        during_pause = DuringPause.WAIT if self.writes else DuringPause.GO_ON
        return Throttle(self.session, self.options, self.observer, during_pause=during_pause)

    def new_outcome(self) -> AdoptOutcome:
        return AdoptOutcome()

    def plan(self) -> Differences:
        if self.deadline and not self.writes:
            self.session.stop_at(self.deadline)
        found = find_differences(self.throttle, self.options)
        self.outcome.differences = found
        if self.writes and not found.lines:
            refuse_any(found.tier_problems)
        for line in [*(f"{line}." for line in found.lines), *(f"Note: {each}" for each in found.warnings)]:
            self.observer.announce(line)
        if self.writes and found.lines:
            self._refuse_what_would_fail(found)
        return found

    def _refuse_what_would_fail(self, plan: Differences) -> None:
        session, journal = self.session, self.session.archive.journal
        refuse_any(access_problems(session, plan))
        if journal.exists() and journal.is_beating([Mode.REBALANCE], session.stop.sleep):
            refuse_any(
                ["A rebalance is running, and the shard that it moves could miss the change. Stop it."]
            )
        if (
            plan.needs_recovery
            and journal.exists()
            and journal.is_beating(_WRITING_MODES, session.stop.sleep)
        ):
            refuse_any(
                ["Another operation is writing to the archive. Stop it, and switch off the schedules."]
            )
        in_files = partial(query_files, self.throttle, but_missing=plan.needs_recovery)
        for table in tables_of(session, plan.kinds):
            columns = session.store.catalog.columns(table.kind)
            self.throttle.run(partial(table.confirm_lossless, columns, plan.renames, in_files))

    def has_work(self, plan: Differences) -> bool:
        return bool(plan.lines)

    def prepare_journal(self, plan: Differences) -> None:
        """Accepts the differences that would keep any execution from opening."""
        session = self.session
        session.addresses.allow_writes()
        has_new_nodes = any(schema.assumed.stand_ins for schema in session.archive.schemas)
        if plan.needs_recovery:
            session.retry(partial(session.identity.begin_recovery, plan.folders))
            session.retry(partial(self._repair_nodes, plan.folders))
        session.create_journal()
        session.retry(partial(session.addresses.accept, take_over=plan.take_over))
        if plan.standbys or has_new_nodes:
            session.retry(session.standbys.accept)

    def _repair_nodes(self, folders: Sequence[str]) -> None:
        archive = self.session.archive
        for schema in archive.schemas:
            schema.migrate()
        for repairs in plan_repairs(self.session):
            repairs.carry_out()
        if folders:
            # A new archive names its folder after its first node. With this id it goes on in the old folder.
            archive.data.create(UUID(folders[0]))

    def recorded(self, plan: Differences) -> Mapping[str, Any]:
        return asdict(plan)

    def execute(self, plan: Differences, execution: Execution) -> None:
        session = self.session
        for schema in session.archive.schemas:
            wait_while(partial(session.retry, schema.finish_handovers), session, self.observer, Wait.STANDBYS)
        if plan.needs_recovery:
            self._recover(plan, execution)
        else:
            self._follow_columns(plan)
            if plan.recorded_shards:
                self._follow_shards(session.settings.shards)
                self._compare_with_store(plan, execution, Doubles())
            if plan.take_over:
                self._own(plan.folders)
        # These come last: until then, all other commands are refused.
        for schema in session.archive.schemas:
            session.retry(schema.record_store)
        if plan.needs_recovery:
            session.retry(session.identity.end_recovery)

    def _recover(self, plan: Differences, execution: Execution) -> None:
        """Does the steps 3 to 6 in this package's header."""
        from archive_pipeline.operations.adopt.recovery import Recovery

        assert execution.id is not None
        session, outcome = self.session, self.outcome
        self._be_alone(plan, execution.id)
        outcome.recovered = Recovered()
        recovery = Recovery(self.throttle, plan, self.options.rename or {}, execution.id, outcome.recovered)
        outcome.note_what_may_be_back(session.retry(recovery.last_expired_days))
        self._own(plan.folders)
        recovery.give_up_missing_files()
        self._follow_columns(plan)
        kinds = session.retry(recovery.whole_kinds)
        preflight.follow_live_columns(session, kinds, in_archive=True)
        in_files = (each.shard + 1 for each in plan.tier.partitions if each.unknown_files)
        self._follow_shards(max([session.settings.shards, *in_files]))
        backfill(self.throttle)
        recovery.take_in_files()
        recovery.reconcile_nodes(kinds)
        outcome.notes += outcome.recovered.notes
        self._compare_with_store(plan, execution, outcome.recovered.doubles)
        recovery.finish(kinds)

    def _be_alone(self, plan: Differences, execution_id: int) -> None:
        """Waits for the commands that began between our plan and the line that keeps commands out.

        That line does not keep out another adopt. So of two, the later one fails.
        """
        session, journal = self.session, self.session.archive.journal

        def reason_to_wait() -> str | None:
            running = [each for each in journal.executions(100) if each.status == Status.STARTED]
            adopts = {each.job_execution_id for each in running if each.mode == Mode.ADOPT}
            others = {each.job_execution_id for each in running if each.mode in _WRITING_MODES} - adopts
            alive = journal.beating_among(
                {id for id in adopts if id < execution_id} | others, session.stop.sleep
            )
            if alive & adopts:
                raise Failure("Another adopt is recovering the archive.")
            return "Waiting: another operation is still writing to the archive." if alive else None

        wait_while(partial(session.retry, reason_to_wait), session, self.observer, Wait.OTHER_OPERATION)
        # An adopt that has just ended may have removed the line.
        session.retry(partial(session.identity.begin_recovery, plan.folders))

    def _follow_columns(self, plan: Differences) -> None:
        session = self.session
        for table in tables_of(session, plan.kinds):
            columns = session.store.catalog.columns(table.kind)
            alter = partial(table.adopt, columns, plan.renames, partial(query_files, self.throttle))
            self.throttle.run(alter, writes_to=[table.database])
        preflight.follow_live_columns(session, plan.kinds, in_archive=False)

    def _follow_shards(self, count: int) -> None:
        """Adds the partitions of new shards. Archived revisions stay in the partitions that they are in."""
        archive = self.session.archive
        for schema in archive.distinct_schemas:
            add = partial(schema.add_shards, archive.kinds_in(schema), count)
            self.throttle.run(add, writes_to=schema.placed_on)
        self.session.retry(archive.refresh)

    def _compare_with_store(self, plan: Differences, execution: Execution, found: Doubles) -> None:
        """Makes the next run examine every etalon, and removes the revisions that are live too."""
        session = self.session
        # A pass's progress and marks describe the store as it was before the resharding or the recovery.
        session.retry(partial(forget_progress, session.archive.journal))
        session.retry(partial(forget_marks, session.archive.journal))
        if session.settings.archive_nodes and not plan.may_be_another_stores:
            remove_all_doubles(self.throttle, execution.id, found)

    def _own(self, prefixes: Sequence[str]) -> None:
        """Makes these folders' owner's files name the archive's present addresses."""
        from archive_pipeline.tiers.cold_owner import read_owner

        def own(prefix: str) -> None:
            read_owner(self.session, cold_tier(self.session), prefix).take_over()

        for prefix in prefixes:
            self.session.retry(partial(own, prefix))
