"""Moving shards and the journal between the archive's nodes, beside any other command.

A part is in use on one node at a time. Each node's `moved_part` has its own side of a move:

1. **Copy.** The receiver, in the state `copying`, fills a table that no command reads. Others go on writing
   to the giver. Each round makes the copy equal to what it finds there, and records where it has got to.
2. **Ready.** If nobody wrote to the shard during a whole round, the copy is exact. We keep the giver's
   writers out, and see that this still holds. The receiver commits `ready`, with a token. The giver then
   commits `leaving`, with that token, and takes no write any more. The small journal is copied in this step.
3. **Decide.** Once the giver's standbys have `leaving`, the receiver takes the part, if it is still `ready`
   with that token. This one commit decides the move. Once the receiver's standbys have the outcome, the giver
   marks its rows `void`, or else goes back into use. Any writer does this step: see `session/handover.py`.
4. **Delete.** The giver drops what is void: see `tiers/copies.py`.

No row is lost: the giver deletes only after a decision that no failover can undo, and the receiver's rows
come before that decision in its WAL. None is written to both: the receiver takes the part only after a
`leaving` that no failover can undo. Each transaction on a part first asks its node whether it still has it
(`archive/placement.py`), so a process that knows of no move follows it.

An erasure makes every unfinished copy void and deletes it, which sends step 3 the other way.
"""

from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from archive_pipeline.archive.placement import JOURNAL
from archive_pipeline.checks import preflight
from archive_pipeline.errors import NOTHING_CHANGED, ArchivePipelineError, Failure, Refusal, refuse_any
from archive_pipeline.gate.pause import wait_before_starting
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.journal.executions import Launch
from archive_pipeline.operations.rebalance.journal import move_journal
from archive_pipeline.operations.rebalance.plan import Move, drained_node, moving_problems, plan_moves
from archive_pipeline.operations.rebalance.report import RebalanceReport
from archive_pipeline.operations.rebalance.shard import ShardMove
from archive_pipeline.postgres.database import Database
from archive_pipeline.session.deadline import deadline_of
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Execution, Session
from archive_pipeline.settings.options import Option, parameter_options, parameters_among
from archive_pipeline.settings.parameters import LIMIT_PARAMETERS
from archive_pipeline.tiers import cold_access as tiers
from archive_pipeline.tiers.backfill import backfill
from archive_pipeline.tiers.copies import clear_up, give_up_copy, unfinished_copies

REBALANCE_OPTIONS = (
    Option(
        "drain",
        "Empty the node with this number in data.nodes, so that you can remove it from the list.",
        int,
        None,
        metavar="NODE",
    ),
    *parameter_options("max_minutes", "window", *LIMIT_PARAMETERS),
)
_MODE = "rebalance"


def rebalance(
    session: Session, values: Mapping[str, Any], launch: Launch, observer: Observer, *, move: bool
) -> RebalanceReport:
    """Without `move` it only plans. A refusal is raised. A stop or a failure is reported."""
    parameters, drained = parameters_among(values), drained_node(session, values.get("drain"))
    started = session.retry_or_refuse(session.now)
    if move:
        wait_before_starting(session, observer)
    moves = session.retry_or_refuse(partial(plan_moves, session, drained))
    report = RebalanceReport(moves, drained)
    problems = session.retry_or_refuse(partial(moving_problems, session, moves))
    if not move:
        report.notes += [f"Moving would be refused. {problem}" for problem in dict.fromkeys(problems)]
        return report
    refuse_any(problems)
    journal = session.archive.journal
    if session.retry_or_refuse(lambda: journal.exists() and journal.is_beating([_MODE], session.stop.sleep)):
        raise Refusal(f"Another rebalance is running. Wait for its end, or stop it.\n{NOTHING_CHANGED}")

    recorded = parameters.model_dump(mode="json", include={option.name for option in REBALANCE_OPTIONS})
    execution = session.open_execution(_MODE, launch, recorded | {"drain": drained and drained.node.number})
    report.operation_id = execution.operation_id
    with suppress(ArchivePipelineError), execution:
        if deadline := deadline_of(parameters, session.now(), started):
            session.stop_at(deadline)
        _move_all(Throttle(session, parameters, observer), drained, execution, report)
    report.status, report.message = execution.status, execution.message
    return report


def _move_all(
    throttle: Throttle, drained: Database | None, execution: Execution, report: RebalanceReport
) -> None:
    session = throttle.session
    for schema in session.archive.distinct_schemas:
        clear_up(throttle, schema)
    # Then every node has the same columns, and no run has a table left to create.
    preflight.follow_live_columns(session, session.store.catalog.kinds, in_archive=True)
    backfill(throttle)
    # A handover that an earlier rebalance left may have gone either way.
    moves = report.moves = session.retry(partial(plan_moves, session, drained))
    for schema in session.archive.distinct_schemas:
        wanted = {
            (each.receiver, each.part) for each in moves if each.schema is schema and each.part != JOURNAL
        }
        for database, part, _ in unfinished_copies(throttle, schema):
            if (database, part) not in wanted:
                give_up_copy(throttle, schema, database, part)
        clear_up(throttle, schema)

    # An earlier rebalance may have been killed just after its last move.
    session.retry(partial(tiers.update_owners, session))
    shares = dict.fromkeys(moves, 0.0)
    total = sum(each.bytes + 1 for each in moves)

    def show(move: Move, share: float) -> None:
        shares[move] = max(shares[move], share)
        throttle.observer.progress(sum((each.bytes + 1) * shares[each] for each in moves) / total, str(move))

    def count(move: Move) -> None:
        report.moved.append(move)
        show(move, 1)
        session.retry_after_stop(partial(execution.record_moved, report.revisions, report.bytes))
        clear_up(throttle, move.schema)
        session.retry(partial(tiers.update_owners, session))

    # A shard that is being written to waits until the others have had their turn.
    queue = deque(ShardMove(throttle, each, partial(show, each)) for each in moves if each.part != JOURNAL)
    while queue:
        if (shard := queue.popleft()).attempt():
            count(shard.move)
        else:
            queue.append(shard)
    for each in moves:
        if each.part == JOURNAL:
            move_journal(throttle, each)
            count(each)
    for schema in session.archive.distinct_schemas:
        if any(drained and each.node == drained.node and schema.uses(each) for each in schema.databases):
            raise Failure(
                f"The drained node still has some of {schema.name}. Run again, as the owner of its tables."
            )
