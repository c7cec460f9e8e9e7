"""The command `compact`: which partitions have space to return to the disk, and in what order."""

from collections import defaultdict
from contextlib import suppress
from functools import partial
from typing import Annotated

from pydantic import Field

from archive_pipeline.advice import Advice
from archive_pipeline.checks import preflight
from archive_pipeline.errors import refuse_any
from archive_pipeline.execution.operation import Effect, Operation
from archive_pipeline.gate.throttle import unseen_replicas_notes
from archive_pipeline.journal.executions import Mode
from archive_pipeline.operations.compact.compact import PartitionCompaction, standby_problems
from archive_pipeline.operations.compact.indexes import leftovers_of
from archive_pipeline.operations.compact.obstacles import Blocker, Obstacles
from archive_pipeline.operations.compact.report import Candidate, CompactOutcome, Method, disk_needed
from archive_pipeline.operations.compact.rows import update_problems
from archive_pipeline.postgres.catalog import privilege_problems
from archive_pipeline.postgres.errors import Locked
from archive_pipeline.postgres.server import read_only_problems
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.reports.report import size
from archive_pipeline.selection.scopes import unknown_shards
from archive_pipeline.session.deadline import NEXT_ONE_CONTINUES
from archive_pipeline.session.execution import Execution
from archive_pipeline.settings.fields import DryRun, Shards, Switch
from archive_pipeline.settings.model import Flag
from archive_pipeline.settings.parameters import OperationOptions
from archive_pipeline.store.space import estimate_space, may_vacuum
from archive_pipeline.store.store import LiveShard

_SQL = statements_beside(__file__)
_FIRST_SAFE_REINDEX = 140004


class CompactOptions(OperationOptions):
    allow_locks: Annotated[Switch, Flag("--allow-locks")] = Field(
        default=False,
        description="Use VACUUM FULL, which locks the platform out of each partition meanwhile.",
    )
    allow_standby_conflicts: Annotated[Switch, Flag("--allow-standby-conflicts")] = Field(
        default=False,
        description="Run even if there are standbys. Truncating a file may cancel queries on them.",
    )
    dry_run: DryRun = Field(
        default=False, description="Only show how much space it would return to the disk."
    )
    shards: Shards = Field(default=None, description="Only these shards of the live store, like 0,4-7.")


class Compact(Operation[CompactOptions, list[Candidate], CompactOutcome]):
    """Return freed space to the file system.

    Shrinks in place each partition that would shrink by a sixth or more.
    Ctrl-C is safe, and the next compaction continues.
    """

    name, job = Mode.COMPACT, "compact_store"
    options_model = CompactOptions
    effect = Effect.WRITES
    activity, preview_activity = "Compacting", "Measuring"
    after_deadline = NEXT_ONE_CONTINUES
    schedulable = True

    def new_outcome(self) -> CompactOutcome:
        return CompactOutcome()

    def plan(self) -> list[Candidate]:
        """Returns the partitions to compact. The smallest is first, so that its space serves the others."""
        session, outcome = self.session, self.outcome
        outcome.candidates = self._measure()
        self.observer.announce(outcome.plan_table())
        largest = "copy" if self.options.allow_locks else "index"
        for node, needed in disk_needed(outcome.candidates).items():
            self.observer.announce(
                f"{session.store.databases[node].node} needs about {size(needed)} of free disk: "
                f"half for the largest new {largest}, and half for its WAL."
            )
        work = [each for each in outcome.candidates if each.method]
        problems = [problem for each in work for problem in each.problems]
        if self.writes and work:
            refuse_any(problems)
            databases = list(dict.fromkeys(session.store.database(each.shard) for each in work))
            problems = [problem for database in databases for problem in read_only_problems(database)]
            refuse_any(problems or preflight.journal_problems(session))
            outcome.notes += unseen_replicas_notes(databases)
        outcome.notes += problems
        return sorted(work, key=lambda each: each.space.rewritten if each.space else 0)

    def has_work(self, plan: list[Candidate]) -> bool:
        return bool(plan)

    def passes(self, plan: list[Candidate]) -> int:
        return len(plan)

    def execute(self, plan: list[Candidate], execution: Execution) -> None:
        assert execution.id is not None
        first_seen: dict[int, dict[Blocker, float]] = defaultdict(dict)
        weights = [each.space.now if each.space else 1 for each in plan]

        def progress(number: int, fraction: float, part: str) -> None:
            done = sum(weights[:number]) + weights[number] * fraction
            self.observer.progress(done / sum(weights), f"{part} of {plan[number].shard}")

        for number, candidate in enumerate(plan):
            obstacles = Obstacles(self.throttle, candidate.shard, first_seen[candidate.shard.node])
            compaction = PartitionCompaction(obstacles, execution.id, self.outcome, partial(progress, number))
            compaction.run(candidate, self.options.allow_standby_conflicts)

    def _measure(self) -> list[Candidate]:
        store, options = self.session.store, self.options
        refuse_any(unknown_shards(self.session, options.shards or ()))
        shards = [
            shard
            for of_kind in store.catalog.shards.values()
            for shard in of_kind
            if options.shards is None or shard.number in options.shards
        ]
        refuse_any(
            problem
            for database, group in store.by_node(shards)
            for problem in privilege_problems(database, [shard.vistory for shard in group], ["SELECT"])
        )
        candidates = []
        for done, shard in enumerate(shards):
            self.observer.progress(done / len(shards), f"measuring {shard}")
            candidates.append(self.throttle.run(partial(self._consider, shard)))
        return candidates

    def _consider(self, shard: LiveShard) -> Candidate:
        """Measures a partition. If it needs work, also finds what would prevent that."""
        database, in_place = self.session.store.database(shard), not self.options.allow_locks
        space = None
        with suppress(Locked):
            space = estimate_space(database, shard)
            if not space.worth_rewriting and not leftovers_of(database, shard):
                return Candidate(shard, space)
        with database.reading() as live:
            [(is_owner, owner)] = live.rows(_SQL["owner"], shard.vistory.regclass)
            problems = update_problems(live, shard) if in_place else []
            if in_place and live.connection.info.server_version < _FIRST_SAFE_REINDEX:
                problems.append(
                    f"{database.node} is older than PostgreSQL 14.4, where REINDEX CONCURRENTLY can omit "
                    f"rows from an index. {Advice.LOCKS_OR_UPDATE}"
                )
        if not (is_owner if in_place else may_vacuum(database, shard)):
            problems.append(
                f"{database.node} may not compact {shard.kind.vistory}: that requires the table's owner. "
                f"Connect as {owner}, or as a member of that role."
            )
        elif in_place:
            problems += privilege_problems(database, [shard.vistory], ["UPDATE"])
        if in_place and not self.options.allow_standby_conflicts:
            problems += standby_problems(database)
        return Candidate(shard, space, Method.IN_PLACE if in_place else Method.VACUUM_FULL, tuple(problems))
