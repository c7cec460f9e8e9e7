"""Deletes the copies of a part (a shard or the journal) that a rebalance has begun, or has left behind.

A copy is first marked void, and then deleted in small steps that any command can finish. A rebalance does
that to clean up. Every erasure does it too, since a copy has rows that erasing from the shard does not reach.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from psycopg import sql

from archive_pipeline.archive.archive import ArchiveSchema
from archive_pipeline.archive.columns import partition_of
from archive_pipeline.archive.placement import JOURNAL, MoveState, PartRecord, part_name
from archive_pipeline.archive.transfer import OF_SHARDS, Transfer
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.gate.vacuum import Vacuum
from archive_pipeline.gate.waits import explaining_a_slow_commit, wait_while
from archive_pipeline.journal.waiting import Wait
from archive_pipeline.migrations import journal_tables
from archive_pipeline.postgres.catalog import Table
from archive_pipeline.postgres.database import BY_INDEX, Database
from archive_pipeline.postgres.errors import GaveWay, Locked, Unwatched
from archive_pipeline.postgres.libpq import run_maintenance

Result = TypeVar("Result")
_ROWS_PER_STEP = 5000
_VACUUM = sql.SQL("VACUUM (INDEX_CLEANUP ON, PARALLEL 0) {}")
_REWRITE = sql.SQL("VACUUM FULL {}")


def discard_copies(throttle: Throttle) -> list[str]:
    """Deletes every shard's copies, and returns a note for each that a rebalance must make again.

    An erasure calls it before its work and after it. A copy that is begun later has no erased row.
    """
    session, notes = throttle.session, []
    # This fails if a rebalance on another host has begun a copy on a node that we do not list.
    session.retry(session.identity.advance)
    for schema in session.archive.distinct_schemas:
        for database, part, _ in unfinished_copies(throttle, schema):
            if part != JOURNAL and mark_copy_void(throttle, schema, database, part):
                notes.append(
                    f"A rebalance had copied some of {part_name(part)} of {schema.name} to {database.node}. "
                    "That copy was deleted, and rebalance makes it again."
                )
        delete_void_copies(throttle, schema)
    return notes


def unfinished_copies(throttle: Throttle, schema: ArchiveSchema) -> list[tuple[Database, int, PartRecord]]:
    """Returns the node, the part and the record of each copy that is not yet in use."""
    return _in_states(throttle, schema, MoveState.COPYING, MoveState.READY)


def mark_copy_void(throttle: Throttle, schema: ArchiveSchema, database: Database, part: int) -> bool:
    """Marks an unfinished copy void, so that it gets deleted. Returns False if it is no longer one."""

    def attempt() -> bool:
        with database.writing() as transaction:
            transfer = Transfer(transaction, schema.name, part)
            if not (record := transfer.lock()) or record.state not in (MoveState.COPYING, MoveState.READY):
                return False
            transfer.set_state(MoveState.VOID, record.token)
            transfer.commit()
        return True

    return throttle.run(partial(giving_way_to_locks, attempt), writes_to=[database])


def delete_void_copies(throttle: Throttle, schema: ArchiveSchema) -> None:
    """Finishes the handovers that are under way, and deletes the void copies."""
    session = throttle.session
    wait_while(partial(session.retry, schema.finish_handovers), session, throttle.observer, Wait.STANDBYS)
    if void := _in_states(throttle, schema, MoveState.VOID):
        # We record the new nodes' history first, so that we notice if one is restored from an older backup.
        session.retry(session.identity.advance)
        for database, part, record in void:
            with suppress(_AlreadyDeleted):
                _CopyDeletion(throttle, schema, database, part, record).run()
        # This forgets a node that now holds nothing, so that it can be taken out of the settings.
        session.retry(session.identity.advance)


def giving_way_to_locks(work: Callable[[], Result]) -> Result:
    """Runs `work`, and turns a lock timeout into `GaveWay`, which the gate repeats without a limit."""
    try:
        return work()
    except Locked as error:
        raise GaveWay(f"{error}. Another transaction, such as a pg_dump, is using the archive") from None


def _in_states(
    throttle: Throttle, schema: ArchiveSchema, *states: MoveState
) -> list[tuple[Database, int, PartRecord]]:
    throttle.session.retry(schema.refresh)
    return [
        (database, part, record)
        for database, marker in schema.marked.items()
        for part, record in marker.parts.items()
        if record.state in states
    ]


class _AlreadyDeleted(Exception):
    """Another command has finished the deletion, and the node may be getting the part again."""


class _CopyDeletion:
    def __init__(
        self, throttle: Throttle, schema: ArchiveSchema, database: Database, part: int, record: PartRecord
    ) -> None:
        self._throttle, self._schema, self._database = throttle, schema, database
        self._part, self._token = part, record.token

    def run(self) -> None:
        archive, name = self._throttle.session.archive, self._schema.name
        if self._part == JOURNAL:
            of_others = self._step(lambda transfer: transfer.drop(journal_tables(name)))
        else:
            partitions = [partition_of(name, kind, self._part) for kind in archive.kinds_in(self._schema)]
            of_others = self._step(lambda transfer: transfer.drop(partitions))
            # A user who may not drop a partition can still empty it. Its owner's next rebalance drops it.
            for table in (*of_others, *(Table(name, each) for each in OF_SHARDS)):
                self._empty(table)
        if not of_others:
            self._step(lambda transfer: transfer.set_state(None))

    def _empty(self, table: Table) -> None:
        """Deletes the shard's rows from the table, and vacuums it."""
        throttle, database, deleted = self._throttle, self._database, 0
        while rows := self._step(lambda transfer: transfer.delete_some(table, throttle.step(_ROWS_PER_STEP))):
            deleted += rows
        if deleted:
            vacuum = partial(Vacuum(throttle, _VACUUM.format(table.identifier)).attempt, database)
            if database not in self._schema.shards_by_node:
                # With no shard left the table is empty, and a rewrite returns the room of its indexes too.
                rewrite = _REWRITE.format(table.identifier)
                vacuum = partial(run_maintenance, database, rewrite, {"lock_timeout": "200ms"})
            with suppress(Unwatched):
                throttle.run(partial(giving_way_to_locks, vacuum), writes_to=[database])

    def _step(self, work: Callable[[Transfer], Result]) -> Result:
        """Commits `work` in a transaction of its own, if the copy is still the void one that we saw."""

        def attempt() -> Result:
            # An erasure's receipt must hold on the synchronous standbys too.
            with self._database.writing(BY_INDEX, receives_rows=True) as transaction:
                transfer = Transfer(transaction, self._schema.name, self._part)
                if not transfer.has(MoveState.VOID, self._token):
                    raise _AlreadyDeleted
                result = work(transfer)
                with explaining_a_slow_commit(self._database, self._throttle.observer):
                    transfer.commit()
            return result

        return self._throttle.run(partial(giving_way_to_locks, attempt), writes_to=[self._database])
