"""The command `adopt`: its options, its refusals, and the order of its steps."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Annotated, Any
from uuid import UUID

from pydantic import Field

from archive_pipeline.archive.columns import OUR_COLUMNS
from archive_pipeline.checks import preflight
from archive_pipeline.errors import Refusal, refuse_any
from archive_pipeline.execution.operation import Effect, Operation
from archive_pipeline.gate.waits import wait_for_standbys, wait_while
from archive_pipeline.journal.executions import Mode
from archive_pipeline.journal.marks import forget_marks
from archive_pipeline.journal.progress import forget_progress
from archive_pipeline.journal.waiting import Wait
from archive_pipeline.operations.adopt.differences import access_problems, find_differences, tables_of
from archive_pipeline.operations.adopt.nodes import plan_repairs
from archive_pipeline.operations.adopt.report import AdoptOutcome, Differences, Recovered
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.session.execution import Execution
from archive_pipeline.settings.fields import Switch, as_list
from archive_pipeline.settings.model import Flag, Selector, parsed_by
from archive_pipeline.settings.parameters import OperationOptions
from archive_pipeline.settings.system import MAX_IDENTIFIER_BYTES
from archive_pipeline.tiers.backfill import backfill
from archive_pipeline.tiers.cold_access import cold_tier
from archive_pipeline.tiers.copies import delete_void_copies
from archive_pipeline.tiers.doubles import remove_all_doubles
from archive_pipeline.tiers.file_queries import query_files

_SQL = statements_beside(__file__)
# A recovery must be alone with the files. The other commands only read.
_WRITING_MODES = (Mode.ARCHIVE, Mode.RESTORE, Mode.FREEZE, Mode.EXPIRE, Mode.PURGE, Mode.REBALANCE)


def _parse_renames(value: object) -> dict[str, str]:
    """Reads a list in which each item is OLD=NEW, or several with commas between."""
    pairs = [
        [name.strip() for name in part.split("=")] for item in as_list(value) for part in str(item).split(",")
    ]
    for pair in pairs:
        if len(pair) != 2 or not all(
            name.isprintable() and 0 < len(name.encode()) <= MAX_IDENTIFIER_BYTES for name in pair
        ):
            raise Refusal(
                f"it requires two column names, like created_by=author, not {'='.join(pair)[:80]!r}."
            )
    names = [name for pair in dict.fromkeys(map(tuple, pairs)) for name in pair]
    for name in names:
        if names.count(name) > 1:
            raise Refusal(f"it names the column {name} twice.")
        if name in OUR_COLUMNS:
            raise Refusal(f"the column {name} is the archive's own.")
    return {pair[0]: pair[1] for pair in pairs}


class AdoptOptions(OperationOptions):
    rename: Annotated[
        dict[str, str] | None, parsed_by(_parse_renames), Selector(), Flag(metavar="OLD=NEW")
    ] = Field(
        default=None, description="A column that the platform renamed. Its archived values get the new name."
    )
    take_over: Annotated[Switch, Flag("--take-over")] = Field(
        default=False,
        description="This archive replaces the one at its former addresses: forget them, and own the cold "
        "tier.",
    )


class Adopt(Operation[AdoptOptions, Differences, AdoptOutcome]):
    """Accept new addresses, columns or shards, or recover the archive.

    Shows how they differ from what was recorded, what can be recovered from the cold tier, and what is lost.
    Only --yes accepts.
    """

    # It has no job, since only an administrator on the host may accept such a change.
    name = "adopt"
    options_model = AdoptOptions
    effect, yes_help = Effect.WRITES_WITH_YES, "Accept the differences."
    activity = "Adopting"
    after_deadline = "Adopt again to finish."
    has_short_preview = True

    def new_outcome(self) -> AdoptOutcome:
        return AdoptOutcome()

    def plan(self) -> Differences:
        found = find_differences(self.throttle, self.options.rename, take_over=self.options.take_over)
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
            and journal.is_beating([*_WRITING_MODES, self.name], session.stop.sleep)
        ):
            refuse_any(
                ["Another operation is writing to the archive. Stop it, and switch off the schedules."]
            )
        # The values in missing files can't be checked. Changing a column checks the others again.
        for table in tables_of(session, [] if plan.tier.total("missing_files") else plan.kinds):
            columns = session.store.catalog.columns(table.kind)
            self.throttle.run(
                partial(table.confirm_lossless, columns, plan.renames, partial(query_files, self.throttle))
            )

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
        for repairs in plan_repairs(archive):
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
                self._compare_with_store(execution, lambda _: None)
            if plan.take_over:
                self._own(plan.folders)
        # These come last: until then, all other commands are refused.
        for schema in session.archive.schemas:
            session.retry(schema.record_store)
        if plan.needs_recovery:
            session.retry(session.identity.end_recovery)

    def _recover(self, plan: Differences, execution: Execution) -> None:
        """Does the steps 3 to 5 in this package's header."""
        from archive_pipeline.operations.adopt.recovery import TierRecovery

        assert execution.id is not None
        session, throttle, outcome = self.session, self.throttle, self.outcome
        recovered = outcome.recovered = Recovered()
        [(keep_days,)] = session.retry(partial(session.archive.journal.read, _SQL["last_expiry"])) or [
            (None,)
        ]
        outcome.note_what_may_be_back(keep_days)
        # A command may have begun between our plan and the line that keeps commands out.
        wait_while(partial(session.retry, self._rival), session, self.observer, Wait.OTHER_OPERATION)

        def count(revisions: int) -> None:
            recovered.live_copies += revisions

        for schema in session.archive.distinct_schemas:
            session.retry(schema.create)
        self._own(plan.folders)
        tier = TierRecovery(throttle, plan.folders, recovered) if plan.folders else None
        shards = tier.give_up_missing_files() if tier else 0
        self._follow_columns(plan)
        kinds = session.store.catalog.kinds
        whole = [
            kind for kind in kinds if not session.retry(partial(preflight.loss_problems, session, [kind]))
        ]
        preflight.follow_live_columns(session, whole, in_archive=True)
        self._follow_shards(max(shards, session.settings.shards))
        backfill(throttle)
        if tier:
            tier.take_in_files(execution.id, plan.renames)
            outcome.notes += recovered.notes
        self._compare_with_store(execution, count)
        if tier:
            tier.confirm()
        for schema in session.archive.distinct_schemas:
            # No failover may take a part's new location away after its outdated copy is deleted.
            for database in schema.placed_on:
                wait_for_standbys(session, database, self.observer)
            delete_void_copies(throttle, schema)

    def _rival(self) -> str | None:
        is_beating = self.session.archive.journal.is_beating(_WRITING_MODES, self.session.stop.sleep)
        return "Waiting: another operation is still writing to the archive." if is_beating else None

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

    def _compare_with_store(self, execution: Execution, count: Callable[[int], None]) -> None:
        """Makes the next run examine every etalon, and removes the revisions that are live too."""
        session = self.session
        # A pass's progress and marks describe the store as it was before the resharding or the recovery.
        session.retry(partial(forget_progress, session.archive.journal))
        session.retry(partial(forget_marks, session.archive.journal))
        if session.settings.archive_nodes:
            remove_all_doubles(self.throttle, execution.id, count)

    def _own(self, prefixes: Sequence[str]) -> None:
        """Makes these folders' owner's files name the archive's present addresses."""
        from archive_pipeline.tiers.cold_owner import read_owner

        session = self.session
        for prefix in prefixes:
            session.retry(lambda: read_owner(session, cold_tier(session), prefix).take_over())  # noqa: B023
