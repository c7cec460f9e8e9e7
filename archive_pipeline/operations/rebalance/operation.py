"""The command `rebalance`: its plan, and the order of its moves. The package's header has the protocol."""

from collections import deque
from functools import partial
from typing import Annotated

from pydantic import Field

from archive_pipeline.archive.placement import JOURNAL
from archive_pipeline.checks import preflight
from archive_pipeline.errors import Failure, refuse_any
from archive_pipeline.execution.operation import Effect, Operation
from archive_pipeline.journal.executions import Mode
from archive_pipeline.operations.rebalance.journal import move_journal
from archive_pipeline.operations.rebalance.plan import PlannedMove, drained_node, moving_problems, plan_moves
from archive_pipeline.operations.rebalance.report import RebalanceOutcome
from archive_pipeline.operations.rebalance.shard import ShardMover
from archive_pipeline.postgres.database import Database
from archive_pipeline.session.deadline import NEXT_ONE_CONTINUES
from archive_pipeline.session.execution import Execution
from archive_pipeline.settings.fields import DryRun, Whole
from archive_pipeline.settings.model import Flag
from archive_pipeline.settings.parameters import OperationOptions
from archive_pipeline.tiers import cold_access as tiers
from archive_pipeline.tiers.backfill import backfill
from archive_pipeline.tiers.copies import delete_void_copies, mark_copy_void, unfinished_copies


class RebalanceOptions(OperationOptions):
    drain: Annotated[Whole | None, Flag(metavar="NODE")] = Field(
        default=None,
        description="Empty the node with this number in data.nodes, so that you can remove it from the list.",
    )
    dry_run: DryRun = Field(default=False, description="Only show the plan.")


class Rebalance(Operation[RebalanceOptions, Database | None, RebalanceOutcome]):
    """Spread the archive's shards over its nodes, or empty one node.

    Shows the plan. Only --yes moves. Other commands may run meanwhile.
    After a stop, the next rebalance continues.
    """

    name, job = Mode.REBALANCE, "rebalance_archive"
    options_model = RebalanceOptions
    effect, yes_help = Effect.WRITES_WITH_YES, "Move them."
    activity = "Rebalancing"
    after_deadline = NEXT_ONE_CONTINUES
    has_short_preview = True

    def new_outcome(self) -> RebalanceOutcome:
        return RebalanceOutcome()

    def plan(self) -> Database | None:
        """Shows the moves, and returns the node to empty. `execute` works the moves out again."""
        session, outcome = self.session, self.outcome
        outcome.drained = drained_node(session, self.options.drain)
        outcome.moves = plan_moves(session, outcome.drained)
        problems, journal = moving_problems(session, outcome.moves), session.archive.journal
        if self.writes:
            refuse_any(problems)
            if journal.exists() and journal.is_beating([self.name], session.stop.sleep):
                refuse_any(["Another rebalance is running. Wait for its end, or stop it."])
        outcome.notes += [f"Moving would be refused. {problem}" for problem in problems]
        return outcome.drained

    def execute(self, plan: Database | None, execution: Execution) -> None:
        moves = self.outcome.moves = self._continue_earlier_rebalance(plan)
        self._move_all(moves, execution)
        for schema in self.session.archive.distinct_schemas:
            if any(plan and each.node == plan.node and schema.uses(each) for each in schema.databases):
                raise Failure(
                    f"The drained node still has some of {schema.name}. Run again, as the owner of its "
                    "tables."
                )

    def record_totals(self, execution: Execution) -> None:
        execution.record_moved(self.outcome.revisions, self.outcome.bytes)

    def _continue_earlier_rebalance(self, drained: Database | None) -> list[PlannedMove]:
        """Settles what an interrupted rebalance has left, and returns the moves that are then due."""
        session, throttle = self.session, self.throttle
        for schema in session.archive.distinct_schemas:
            delete_void_copies(throttle, schema)
        # This gives every node the same columns, and leaves no table for a run to create during a move.
        preflight.follow_live_columns(session, session.store.catalog.kinds, in_archive=True)
        backfill(throttle)
        # A handover that an earlier rebalance left may have gone either way.
        moves = session.retry(partial(plan_moves, session, drained))
        for schema in session.archive.distinct_schemas:
            wanted = {
                (each.receiver, each.part) for each in moves if each.schema is schema and each.part != JOURNAL
            }
            for database, part, _ in unfinished_copies(throttle, schema):
                if (database, part) not in wanted:
                    mark_copy_void(throttle, schema, database, part)
            delete_void_copies(throttle, schema)

        # An earlier rebalance may have been killed just after its last move.
        session.retry(partial(tiers.update_owners, session))
        return moves

    def _move_all(self, moves: list[PlannedMove], execution: Execution) -> None:
        session, throttle = self.session, self.throttle
        shares = dict.fromkeys(moves, 0.0)
        total = sum(each.bytes + 1 for each in moves)

        def show(move: PlannedMove, share: float) -> None:
            shares[move] = max(shares[move], share)
            done = sum((each.bytes + 1) * shares[each] for each in moves)
            throttle.observer.progress(done / total, str(move))

        def after_move(move: PlannedMove) -> None:
            self.outcome.moved.append(move)
            show(move, 1)
            session.retry_after_stop(partial(self.record_totals, execution))
            delete_void_copies(throttle, move.schema)
            session.retry(partial(tiers.update_owners, session))

        # A shard that is being written to waits until the others have had their turn.
        queue = deque(
            ShardMover(throttle, each, partial(show, each)) for each in moves if each.part != JOURNAL
        )
        while queue:
            if (shard := queue.popleft()).attempt():
                after_move(shard.move)
            else:
                queue.append(shard)
        for each in moves:
            if each.part == JOURNAL:
                move_journal(throttle, each)
                after_move(each)
