"""Moves the journal to another node. Heartbeats write to it every second, so writers wait for the copy."""

from contextlib import suppress
from functools import partial
from uuid import UUID, uuid4

from psycopg import sql

from archive_pipeline.archive.placement import MoveState
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.migrations import apply_migrations, journal_tables
from archive_pipeline.operations.rebalance.plan import PlannedMove
from archive_pipeline.operations.rebalance.sides import CopyLost, hand_over, receiving
from archive_pipeline.postgres.catalog import column_list, lock_columns
from archive_pipeline.postgres.heap import Heap, on_pages
from archive_pipeline.postgres.libpq import relay
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.tiers.copies import delete_void_copies, giving_way_to_locks, mark_copy_void

_SQL = statements_beside(__file__)
# We copy few pages at a time, since a relay may keep them in memory, and a pass's mark can take megabytes.
_PAGES = 16


def move_journal(throttle: Throttle, move: PlannedMove) -> None:
    """Copies the journal and hands it over, beginning anew until the receiver has it."""
    session, schema = throttle.session, move.schema

    def enlist() -> None:
        with move.giver.reading() as giver, receiving(move, giver, token):
            pass

    while True:
        token = uuid4()
        with suppress(CopyLost):
            throttle.run(partial(giving_way_to_locks, enlist), writes_to=[move.receiver])
            session.retry(session.identity.advance)
            if hand_over(throttle, move, token, partial(_copy, move, token)):
                return
        mark_copy_void(throttle, schema, move.receiver, move.part)
        delete_void_copies(throttle, schema)


def _copy(move: PlannedMove, token: UUID, giver: Transaction) -> bool:
    """Copies all of the journal and commits the receiver's `ready`. The giver's writers are waiting."""
    with receiving(move, giver, token) as (transfer, before):
        if (before.state, before.token) != (MoveState.COPYING, token):
            # An earlier attempt has left a copy, and the journal has been written to since.
            raise CopyLost
        receiver, schema = transfer.transaction, sql.Identifier(move.schema.name)
        tables = journal_tables(move.schema.name)
        apply_migrations(receiver, move.schema.name, "journal")
        for table in tables:
            # This keeps out a VACUUM FULL, which would move rows between our pieces.
            names = {"table": table.identifier, "columns": column_list(lock_columns(giver, table))}
            for page in range(0, Heap.of(giver, table).pages, _PAGES):
                copy_out = _SQL["copy_out"].format(**names, rows=on_pages(range(page, page + _PAGES)))
                relay(giver, copy_out, receiver, _SQL["copy_in"].format(**names))
        now = giver.value("SELECT now()")
        receiver.execute(_SQL["journal_times"].format(schema=schema), now)
        receiver.execute(_SQL["journal_ids"].format(schema=schema), tables[0].regclass)
        transfer.set_state(MoveState.READY, token)
    return True
