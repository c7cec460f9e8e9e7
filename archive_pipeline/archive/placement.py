"""Says which node holds each part of an archive schema, and begins transactions that follow a part's moves.

A part is what `rebalance` moves as a whole: a shard, with the partitions of all its kinds, or the journal. It
is in use on one node at a time. The marker's `Placement` says where the parts were put at first, and never
changes. Each node's `moved_part` says what that node knows of later moves. A node always knows which parts it
has given up. Each transaction of a `PartNode` checks that first, so no process uses a part on its old node.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple, Protocol
from uuid import UUID
from weakref import WeakKeyDictionary

from psycopg import sql

from archive_pipeline.advice import Advice
from archive_pipeline.archive.queries import in_schema
from archive_pipeline.postgres.catalog import Table, table_exists
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.errors import DatabaseFailure, GaveWay, Transient
from archive_pipeline.postgres.locks import lock_class
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import ServerSettings, Transaction

# The journal's number as a part. A shard has its own number as a part.
JOURNAL = -1
MOVED_PART = "moved_part"
_SQL = statements_beside(__file__)
# Each attempt to begin a transaction follows one move, or finishes one handover.
_MOST_ATTEMPTS = 5
_MAY_LOCK: WeakKeyDictionary[object, bool] = WeakKeyDictionary()


@dataclass(frozen=True)
class Placement:
    """Where the parts were put when the archive was created. The first node got the journal."""

    nodes: list[UUID]
    addresses: list[str]
    node_of_shard: list[int]

    def locations(self) -> dict[int, "Location"]:
        positions = {JOURNAL: 0, **dict(enumerate(self.node_of_shard))}
        return {part: Location(0, self.nodes[at], self.addresses[at]) for part, at in positions.items()}


class Location(NamedTuple):
    """The node that has a part. The generation rises with each move. The address is only for messages."""

    generation: int
    node_id: UUID
    address: str


class MoveState(StrEnum):
    """A node's side of a move. A part that is in use, or has gone altogether, has no state."""

    # The receiver is filling its copy, or has an exact one.
    COPYING = "copying"
    READY = "ready"
    # The giver takes no write until the receiver has decided.
    LEAVING = "leaving"
    # The node's rows of the part are to be deleted.
    VOID = "void"


@dataclass(frozen=True)
class PartRecord:
    """What one node knows of a part's location and of its move: a row of `moved_part`."""

    location: Location
    state: MoveState | None
    token: UUID | None
    receiver_id: UUID | None
    receiver_address: str | None
    progress: dict[str, Any] | None
    # Whether `location` is the node that has this row.
    is_here: bool

    @property
    def is_in_use(self) -> bool:
        return self.is_here and self.state is None


def part_name(part: int) -> str:
    return "the journal" if part == JOURNAL else f"shard {part}"


def read_parts(transaction: Transaction, schema: str, only: int | None = None) -> dict[int, PartRecord]:
    """Reads the node's rows of `moved_part`. The schema must be of format version 5 or later."""
    rows = transaction.rows(in_schema(schema, "parts"), only)
    return {
        part: PartRecord(Location(generation, node_id, address), state and MoveState(state), *rest)
        for part, generation, node_id, address, state, *rest in rows
    }


def parts_elsewhere(transaction: Transaction, schema: str) -> set[int]:
    """Returns the parts that the node has given up, is giving up, or has not got yet."""
    if not table_exists(transaction, Table(schema, MOVED_PART)):
        return set()
    return {part for part, record in read_parts(transaction, schema).items() if not record.is_in_use}


def record_location(transaction: Transaction, schema: str, part: int, location: Location) -> bool:
    """Records where a part is. Returns False if the node knows of this generation, or of a later one."""
    return bool(transaction.execute(in_schema(schema, "locate"), part, *location))


def wait_for_users(transaction: Transaction, schema: str, part: int, *, writers: bool) -> None:
    """Waits for the part's writers on this node, or else for its readers, and keeps new ones out."""
    lock = _users_lock_class(schema, writers)
    transaction.execute("SELECT pg_advisory_xact_lock($1::int, $2::int)", lock, part)


def _users_lock_class(schema: str, writers: bool) -> int:
    return lock_class(f"{'writing' if writers else 'reading'} a part of {schema}")


class PartDirectory(Protocol):
    """Knows which node has each part. `ArchiveSchema` is the one implementation, and explains the methods."""

    name: str

    @property
    def can_move(self) -> bool: ...

    @property
    def shards(self) -> int: ...

    def database(self, part: int, /) -> Database: ...

    def refresh(self) -> None: ...

    def is_assumed(self, part: int, /) -> bool: ...

    @property
    def settle(self) -> Callable[[int], str | None]: ...


@dataclass(frozen=True)
class PartNode:
    """Begins transactions on the node that has one part now. That node keeps the part until they end."""

    schema: PartDirectory
    part: int

    def __str__(self) -> str:
        return f"{part_name(self.part)} of {self.schema.name}"

    @property
    def database(self) -> Database:
        """The node on which this process last saw the part."""
        return self.schema.database(self.part)

    def reading(
        self,
        settings: ServerSettings | None = None,
        *,
        stoppable: bool = True,
        snapshot_of: Table | None = None,
        as_writer: bool = False,
    ) -> AbstractContextManager[Transaction]:
        """Begins a read-only transaction.

        With `snapshot_of`, all its statements see one snapshot. That table is locked first, because a
        snapshot from before a table was rewritten finds it empty. `as_writer` is for a reader whose locks
        must keep the part's writers out.
        """
        return self._following(
            lambda database: database.reading(settings, snapshot=bool(snapshot_of), stoppable=stoppable),
            writes=as_writer,
            table=snapshot_of,
        )

    def writing(
        self, settings: ServerSettings | None = None, *, receives_rows: bool = False, stoppable: bool = True
    ) -> AbstractContextManager[Transaction]:
        """Begins a writing transaction. If the part is being handed over, that is finished first."""
        return self._following(
            lambda database: database.writing(settings, receives_rows=receives_rows, stoppable=stoppable),
            writes=True,
            finishes_handover=True,
        )

    @contextmanager
    def _following(
        self,
        begin: Callable[[Database], AbstractContextManager[Transaction]],
        *,
        writes: bool,
        table: Table | None = None,
        finishes_handover: bool = False,
    ) -> Iterator[Transaction]:
        """Tries one node after another, as the markers direct, until one has the part."""
        # A part that is leaving can't change, so a reader may use it until the receiver has taken it.
        pending_handover: UUID | None = None
        for _ in range(_MOST_ATTEMPTS):
            database, record = self.database, None
            with begin(database) as transaction:
                if not (lock_failure := _failure_to_lock(transaction, table)):
                    admitted, record = self._enter(transaction, writes)
                    if admitted and (not record or record.is_in_use or _is_leaving(record, pending_handover)):
                        yield transaction
                        self._confirm_not_moved(transaction, writes)
                        return
            self.schema.refresh()
            if self.database is not database:
                continue
            if lock_failure:
                raise lock_failure
            if record and record.state is MoveState.LEAVING:
                if not finishes_handover:
                    pending_handover = record.token
                elif reason := self.schema.settle(self.part):
                    raise GaveWay(f"{self} is being moved. {reason}")
        raise Transient(
            f"{self.database.node} should have {self}, but says that it has not. It may be an older copy of "
            f"the node that got it. If it was recovered from a backup, {Advice.ADOPT_RECOVERY}".rstrip(".")
        )

    def _enter(self, transaction: Transaction, writes: bool) -> tuple[bool, PartRecord | None]:
        """Takes the lock that keeps the part here. Returns whether we got it, and the node's record.

        A reader never waits: only the deletion of a copy keeps it out.
        """
        if not self.schema.can_move or self.schema.is_assumed(self.part):
            return True, None
        name = self.schema.name
        lock = "lock_to_write" if writes else "lock_to_read" if _may_lock(transaction) else "no_lock"
        query = _SQL["enter"].format(lock=_SQL[lock])
        [(admitted, has_table)] = transaction.rows(query, _users_lock_class(name, writes), self.part, name)
        # This statement's snapshot is from after the lock.
        return admitted, read_parts(transaction, name, self.part).get(self.part) if has_table else None

    def _confirm_not_moved(self, transaction: Transaction, writes: bool) -> None:
        """Raises `Transient` if the part has left while we read with no lock: its rows may have gone."""
        if self.schema.can_move and not (writes or _may_lock(transaction)):
            _, record = self._enter(transaction, writes)
            if record and not record.is_here:
                raise Transient(f"{self} has just been moved from {transaction.node}")


def _may_lock(transaction: Transaction) -> bool:
    """Returns whether our user may take advisory locks. On a hardened server, a read-only one may not."""
    if transaction.connection not in _MAY_LOCK:
        _MAY_LOCK[transaction.connection] = transaction.value(_SQL["may_lock"])
    return _MAY_LOCK[transaction.connection]


def _is_leaving(record: PartRecord, token: UUID | None) -> bool:
    return record.state is MoveState.LEAVING and record.token == token


def _failure_to_lock(transaction: Transaction, table: Table | None) -> DatabaseFailure | None:
    """Locks the table. Returns the error if that fails, since the table may have gone with its part."""
    try:
        if table:
            transaction.execute(sql.SQL("LOCK TABLE {} IN ACCESS SHARE MODE").format(table.identifier))
    except Transient:
        raise
    except DatabaseFailure as error:
        return error
    return None
