"""The steps that a shard's move and the journal's share: beginning a copy, and handing the part over."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from uuid import UUID

from archive_pipeline.archive.access import access_to, grant, set_owner
from archive_pipeline.archive.placement import MoveState, PartRecord, wait_for_users
from archive_pipeline.archive.transfer import Transfer
from archive_pipeline.errors import Failure
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.gate.waits import wait_for_standbys, wait_while
from archive_pipeline.journal.waiting import Wait
from archive_pipeline.kinds import Kind
from archive_pipeline.migrations import tables_in
from archive_pipeline.operations.rebalance.plan import PlannedMove
from archive_pipeline.postgres.catalog import Table
from archive_pipeline.postgres.database import KEEPALIVES
from archive_pipeline.postgres.locks import lock_definitions
from archive_pipeline.postgres.publications import fail_on_any, new_table_problems
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.tiers.copies import giving_way_to_locks


class CopyLost(Exception):
    """The copy must be made anew, after an erasure, a failover, or an edit of the giver's columns or rows."""


def rival_failure(move: PlannedMove) -> Failure:
    return Failure(f"Another rebalance is moving {move}. Run again when it has ended.")


@contextmanager
def receiving(move: PlannedMove, giver: Transaction, token: UUID) -> Iterator[tuple[Transfer, PartRecord]]:
    """Commits the state `copying` on the receiver, together with the tables that the block creates.

    Yields the transfer, and the receiver's record as it was before. Whoever may use a table on the giver may
    use its namesake on the receiver.
    """
    schema = move.schema
    with move.receiver.writing(KEEPALIVES) as transaction:
        lock_definitions(transaction)
        fail_on_any(new_table_problems(transaction, schema.name))
        before = tables_in(transaction, schema.name)
        schema.create_on(transaction)
        transfer, location = Transfer(transaction, schema.name, move.part), schema.locations[move.part]
        transfer.locate(location)
        record = transfer.lock()
        if not record or record.is_here or record.location.generation != location.generation:
            raise rival_failure(move)
        if record.state is MoveState.VOID:
            raise CopyLost
        transfer.set_state(MoveState.COPYING, token)
        yield transfer, record
        _share_access(giver, transaction, schema.name, before)
        transfer.commit()


def _share_access(giver: Transaction, receiver: Transaction, schema: str, before: set[str]) -> None:
    """Gives the receiver's tables the giver's grants and an owner. `before` are its older tables."""
    now, of_schema = tables_in(receiver, schema), access_to(giver, schema)
    grant(receiver, of_schema.only("USAGE") if before else of_schema, schema)
    for name in sorted(now & tables_in(giver, schema)):
        if name not in before or "_vistory_p" not in name:
            grant(receiver, access_to(giver, schema, name), schema, name)
    owner = access_to(receiver if before else giver, schema, "archive_marker").owner
    # A kind's table may have been made anew under its old name.
    new = now - before | now & {kind.vistory for kind in Kind}
    set_owner(receiver, owner, [Table(schema, name) for name in sorted(new)])


def hand_over(
    throttle: Throttle, move: PlannedMove, token: UUID, make_ready: Callable[[Transaction], bool]
) -> bool:
    """Does the steps "ready" and "decide" of a move. Returns whether the receiver has the part.

    `make_ready` gets the giver's transaction, while no writer is at work. It commits the receiver's `ready`
    and returns True, or returns False if the copy is not exact.
    """
    session, schema = throttle.session, move.schema
    # The part's writers will wait for the standbys during the decision, so we let those catch up first.
    for database in (move.giver, move.receiver):
        wait_for_standbys(session, database, throttle.observer)

    def mark_as_leaving() -> None:
        with move.giver.writing(KEEPALIVES) as giver:
            wait_for_users(giver, schema.name, move.part, writers=True)
            transfer = Transfer(giver, schema.name, move.part)
            transfer.locate(location)
            record = transfer.lock()
            # An earlier attempt may have been committed, and its answer lost.
            is_ours = record and record.is_in_use and record.location.generation == location.generation
            if is_ours and make_ready(giver):
                transfer.set_state(MoveState.LEAVING, token, receiver)
                transfer.commit()

    location = schema.locations[move.part]
    if move.receiver not in schema.marked:
        raise CopyLost
    receiver = schema.marked[move.receiver].node_id, move.receiver.node.address
    throttle.run(partial(giving_way_to_locks, mark_as_leaving), writes_to=[move.giver, move.receiver])
    wait_while(
        partial(session.retry, partial(schema.settle, move.part)), session, throttle.observer, Wait.STANDBYS
    )
    if schema.database(move.part) not in (move.giver, move.receiver):
        raise rival_failure(move)
    return schema.database(move.part) is move.receiver
