"""Which node holds each part of an archive schema, and transactions that follow a part when it moves.

A part is a shard, with the partitions of all its kinds, or the journal. The marker's `Placement` says where
the parts were put at first, and never changes. Each node's `moved_part` says what it knows of later moves.
A node always knows of a part that it has given up, so no process can use it there by mistake.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple, Protocol
from uuid import UUID
from weakref import WeakKeyDictionary

from psycopg import sql

from archive_pipeline.postgres.catalog import Table, table_exists
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.errors import DatabaseFailure, GaveWay, Transient
from archive_pipeline.postgres.locks import lock_class
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import ServerSettings, Transaction

JOURNAL = -1
MOVED_PART = "moved_part"
_SQL = statements_beside(__file__)
# Each look follows one move, or sees one handover through.
_MOST_LOOKS = 5
_MAY_LOCK: WeakKeyDictionary[object, bool] = WeakKeyDictionary()


@dataclass(frozen=True)
class Placement:
    """The first node got the journal."""

    nodes: list[UUID]
    addresses: list[str]
    node_of_shard: list[int]

    def locations(self) -> dict[int, "Location"]:
        positions = {JOURNAL: 0, **dict(enumerate(self.node_of_shard))}
        return {part: Location(0, self.nodes[at], self.addresses[at]) for part, at in positions.items()}


class Location(NamedTuple):
    """The generation rises with each move. The address is only for messages."""

    generation: int
    node_id: UUID
    address: str


class State(StrEnum):
    COPYING = "copying"
    READY = "ready"
    LEAVING = "leaving"
    VOID = "void"


@dataclass(frozen=True)
class PartRecord:
    """A row of moved_part."""

    location: Location
    state: State | None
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
    """The schema must be of format version 5 or later."""
    rows = transaction.rows(_SQL["parts"].format(schema=sql.Identifier(schema)), only)
    return {
        part: PartRecord(Location(generation, node_id, address), state and State(state), *rest)
        for part, generation, node_id, address, state, *rest in rows
    }


def parts_elsewhere(transaction: Transaction, schema: str) -> set[int]:
    """Those that the node has given up, is giving up, or has not got yet."""
    if not table_exists(transaction, Table(schema, MOVED_PART)):
        return set()
    return {part for part, record in read_parts(transaction, schema).items() if not record.is_in_use}


def record_location(transaction: Transaction, schema: str, part: int, location: Location) -> bool:
    """False if the node knows of this generation already, or of a later one."""
    return bool(transaction.execute(_SQL["locate"].format(schema=sql.Identifier(schema)), part, *location))


def wait_for_users(transaction: Transaction, schema: str, part: int, *, writers: bool) -> None:
    """Outlasts the part's writers on this node, or else its readers, and keeps new ones out."""
    transaction.execute("SELECT pg_advisory_xact_lock($1::int, $2::int)", _lock(schema, writers), part)


def _lock(schema: str, writers: bool) -> int:
    return lock_class(f"{'writing' if writers else 'reading'} a part of {schema}")


class Schema(Protocol):
    name: str

    @property
    def can_move(self) -> bool: ...

    @property
    def shards(self) -> int: ...

    def database(self, part: int, /) -> Database: ...

    def refresh(self) -> None: ...

    @property
    def settle(self) -> Callable[[int], str | None]: ...


@dataclass(frozen=True)
class Place:
    """Where one part is. Its transactions begin on the node that has it, which keeps it until they end."""

    schema: Schema
    part: int

    @property
    def database(self) -> Database:
        """As far as this process knows."""
        return self.schema.database(self.part)

    def reading(
        self,
        settings: ServerSettings | None = None,
        *,
        stoppable: bool = True,
        snapshot_of: Table | None = None,
        as_writer: bool = False,
    ) -> AbstractContextManager[Transaction]:
        """`snapshot_of` is locked first: a snapshot from before a table was rewritten finds it empty.

        `as_writer` is for a reader whose locks must keep the part's writers out.
        """
        return self._following(
            lambda database: database.reading(settings, snapshot=bool(snapshot_of), stoppable=stoppable),
            as_writer,
            snapshot_of,
            settles=False,
        )

    def writing(
        self, settings: ServerSettings | None = None, *, receives_rows: bool = False, stoppable: bool = True
    ) -> AbstractContextManager[Transaction]:
        return self._following(
            lambda database: database.writing(settings, receives_rows=receives_rows, stoppable=stoppable),
            True,
            None,
            settles=True,
        )

    @contextmanager
    def _following(
        self,
        begin: Callable[[Database], AbstractContextManager[Transaction]],
        writes: bool,
        table: Table | None,
        *,
        settles: bool,
    ) -> Iterator[Transaction]:
        # A part that is leaving can't change, so it may be read there until the other node has taken it.
        not_taken_yet: UUID | None = None
        for _ in range(_MOST_LOOKS):
            database, record = self.database, None
            with begin(database) as transaction:
                if not (missing := _failure_to_lock(transaction, table)):
                    admitted, record = self._enter(transaction, writes)
                    if admitted and (not record or record.is_in_use or _is_leaving(record, not_taken_yet)):
                        yield transaction
                        self._leave(transaction, writes)
                        return
            self.schema.refresh()
            if self.database is not database:
                continue
            if missing:
                raise missing
            if record and record.state is State.LEAVING:
                if not settles:
                    not_taken_yet = record.token
                elif reason := self.schema.settle(self.part):
                    raise GaveWay(f"{part_name(self.part)} of {self.schema.name} is being moved. {reason}")
        raise Transient(
            f"{self.database.node} should have {part_name(self.part)} of {self.schema.name}, but says that "
            "it has not. It may be an older copy of the node that got it"
        )

    def _enter(self, transaction: Transaction, writes: bool) -> tuple[bool, PartRecord | None]:
        """A reader never waits: only the deletion of a copy keeps it out."""
        if not self.schema.can_move:
            return True, None
        name = self.schema.name
        lock = "lock_to_write" if writes else "lock_to_read" if _may_lock(transaction) else "no_lock"
        query = _SQL["enter"].format(lock=_SQL[lock])
        [(admitted, has_table)] = transaction.rows(query, _lock(name, writes), self.part, name)
        # This statement's snapshot is from after the lock.
        return admitted, read_parts(transaction, name, self.part).get(self.part) if has_table else None

    def _leave(self, transaction: Transaction, writes: bool) -> None:
        """With no lock, only a second look tells that the node deleted nothing while we read."""
        if self.schema.can_move and not (writes or _may_lock(transaction)):
            _, record = self._enter(transaction, writes)
            if record and not record.is_here:
                raise Transient(
                    f"{part_name(self.part)} of {self.schema.name} has just been moved from "
                    f"{transaction.node}"
                )


def _may_lock(transaction: Transaction) -> bool:
    """On a hardened server, a user who only reads may have no advisory locks."""
    if transaction.connection not in _MAY_LOCK:
        _MAY_LOCK[transaction.connection] = transaction.value(_SQL["may_lock"])
    return _MAY_LOCK[transaction.connection]


def _is_leaving(record: PartRecord, token: UUID | None) -> bool:
    return record.state is State.LEAVING and record.token == token


def _failure_to_lock(transaction: Transaction, table: Table | None) -> DatabaseFailure | None:
    """The table may have gone with its part."""
    try:
        if table:
            transaction.execute(sql.SQL("LOCK TABLE {} IN ACCESS SHARE MODE").format(table.identifier))
    except Transient:
        raise
    except DatabaseFailure as error:
        return error
    return None
