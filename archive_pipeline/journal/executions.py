"""Reads and writes `batch_job_execution`: a row for each command that writes, verifies or lists a purge.

A process begins its row, renews `last_updated` as a heartbeat, and finishes it with a status. A row whose
heartbeat is `ABANDONED_AFTER_SECONDS` old belongs to a dead process.
"""

import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, fields
from datetime import datetime
from enum import StrEnum
from functools import cache
from typing import Any, NamedTuple, Protocol
from uuid import UUID

from psycopg import sql
from psycopg.types.json import Jsonb

from archive_pipeline.journal.waiting import Wait
from archive_pipeline.kinds import Kind
from archive_pipeline.migrations import JOURNAL_TABLE, apply_migrations
from archive_pipeline.postgres.catalog import Columns, Table, has_column, read_columns, table_exists
from archive_pipeline.postgres.clock import Clock
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.locks import lock_definitions
from archive_pipeline.postgres.publications import fail_on_any, own_table_problems
from archive_pipeline.postgres.server import SERVER_EPOCH
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Row, ServerSettings, Transaction

VERIFIED_TABLE = "verified_partition"
HOLD_COPY_TABLE = "hold_copy"
ABANDONED_AFTER_SECONDS = 30
_NEXT_BEAT_WITHIN_SECONDS = 3
# A write whose connection was lost must not keep its row locked, since the heartbeat needs that row.
_BRIEF_IDLE = {"idle_in_transaction_session_timeout": "5s"}
_OWN_WRITES_REMEMBERED = 10_000
_EPOCH_AND_XID = sql.SQL("SELECT {}, pg_current_xact_id()::text::bigint").format(SERVER_EPOCH)
# The name of the execution `e`. The row is read as JSON because format version 1 has no such column.
_OPERATION_NAME = sql.SQL("coalesce(to_jsonb(e) ->> 'operation_name', parameters ->> 'operation_name')")
# These executions change a file or the holds, and work on no revision.
_EDIT_MODES = ("system_parameters", "operations_file", "hold_add", "hold_remove")
_SQL = statements_beside(__file__)

# The exit code of a FAILED execution that was turned down before it began.
REFUSED = "REFUSED"


@dataclass(frozen=True)
class ExecutionRecord:
    """A row of batch_job_execution."""

    job_execution_id: int
    operation_id: str
    mode: str
    status: str
    start_time: datetime
    end_time: datetime | None
    last_updated: datetime
    exit_message: str
    dagster_run_id: str | None
    launched_by: str
    reason: str | None
    parameters: dict[str, Any]
    passes: int
    passes_done: int
    etalons: int
    revisions: int
    moved: int
    bytes: int
    locked: int
    conflicts: int
    exit_code: str
    operation_name: str | None


_EXECUTION = sql.SQL(", ").join(
    sql.Identifier("name" if field.name == "operation_name" else field.name)
    for field in fields(ExecutionRecord)
)


class ScopeCount(NamedTuple):
    """What an execution moved, restored, froze or erased of one scope."""

    kind: Kind
    scope: str
    revisions: int
    bytes: int = 0


@dataclass(frozen=True)
class Launch:
    """Who started an execution, and why."""

    launched_by: str
    dagster_run_id: str | None = None
    reason: str | None = None
    # The operation's name in operations.yaml, if it has one.
    operation: str | None = None


class Mode(StrEnum):
    """The modes of `run`, and those of other operations that code elsewhere must recognise."""

    ARCHIVE = "archive"
    TRUNCATE = "truncate"
    DRY_RUN = "dry_run"
    RESTORE = "restore"
    VERIFY = "verify"
    FREEZE = "freeze"
    EXPIRE = "expire"
    PURGE = "purge"
    # A purge's search that erased nothing. Its row only carries the counts of wiped records.
    PURGE_LISTING = "purge_listing"
    COMPACT = "compact"
    REBALANCE = "rebalance"
    ADOPT = "adopt"


class Status(StrEnum):
    STARTED = "STARTED"
    COMPLETED = "COMPLETED"
    STOPPED = "STOPPED"
    FAILED = "FAILED"


class JournalNode(Protocol):
    """Begins transactions on the journal's node, also after `rebalance` has moved the journal."""

    @property
    def database(self) -> Database: ...

    def reading(
        self, settings: ServerSettings | None = None, *, stoppable: bool = True
    ) -> AbstractContextManager[Transaction]: ...

    def writing(
        self, settings: ServerSettings | None = None, *, stoppable: bool = True
    ) -> AbstractContextManager[Transaction]: ...


class Journal:
    """Reads and writes the journal. Its transactions ignore a stop, since that is journalled too."""

    def __init__(self, home: JournalNode, schema: str) -> None:
        self.home = home
        self.schema = schema
        self._clock_of = cache(Clock)
        # After a failover that lost one of our rows, another execution may be given its id.
        self._tokens: dict[int, UUID | None] = {}
        self._own_writes: deque[Row] = deque(maxlen=_OWN_WRITES_REMEMBERED)

    @property
    def database(self) -> Database:
        return self.home.database

    @property
    def clock(self) -> Clock:
        """The clock of the journal's node. It writes the journal's times, so their ages go by it too."""
        return self._clock_of(self.database)

    @property
    def tables(self) -> list[Table]:
        names = (JOURNAL_TABLE, "batch_pass_execution", "live_column", VERIFIED_TABLE, HOLD_COPY_TABLE)
        return [Table(self.schema, name) for name in names]

    def exists(self) -> bool:
        with self.home.reading(stoppable=False) as transaction:
            return table_exists(transaction, self.tables[0])

    def create(self) -> None:
        with self.home.writing() as transaction:
            lock_definitions(transaction)
            if not table_exists(transaction, self.tables[0]):
                apply_migrations(transaction, self.schema, "journal")
                transaction.commit()

    def begin(
        self,
        operation_id: str,
        mode: str,
        launch: Launch,
        parameters: Mapping[str, object],
        *,
        passes: int = 0,
        resume_key: str | None = None,
        token: UUID | None = None,
    ) -> int:
        """Adds a STARTED execution, and returns its id.

        Repeated with the same `token`, as after a commit in doubt, it finds the row that it made.
        """
        who = (launch.dagster_run_id, launch.launched_by, launch.reason, launch.operation)
        [(execution_id,)] = self.write(
            _SQL["begin"], operation_id, mode, *who, Jsonb(parameters), passes, resume_key, token
        )
        self._tokens[execution_id] = token
        return int(execution_id)

    def row_of(self, execution_id: int) -> tuple[int, UUID | None]:
        """Returns the id and the token by which statements find an execution. A worker host has no token."""
        return execution_id, self._tokens.get(execution_id)

    def add_unbegun(
        self,
        operation_id: str,
        mode: str,
        launch: Launch,
        parameters: Mapping[str, object],
        exit_code: str,
        message: str,
    ) -> None:
        """Records an execution that ended before its first write. `exit_code` is `REFUSED`, or its status.

        It must not migrate the journal, so in version 1 the name is kept among the parameters.
        """
        with self.writing() as transaction:
            has_name = has_column(read_columns(transaction, self.tables[0]), "operation_name")
            if launch.operation and not has_name:
                parameters = {**parameters, "operation_name": launch.operation}
            who = (launch.dagster_run_id, launch.launched_by, launch.reason)
            ending = (str(exit_code), message, str(Status.FAILED if exit_code == REFUSED else exit_code))
            query = self.compose(_SQL["add_unbegun"])
            execution_id = transaction.value(query, operation_id, mode, *who, Jsonb(parameters), *ending)
            if has_name:
                transaction.execute(self.compose(_SQL["set_operation_name"]), execution_id, launch.operation)

    def beat(self, execution_id: int, waits: Collection[Wait] = ()) -> tuple[Status, str]:
        """Renews the heartbeat. Returns the status and message, which another process may have changed."""
        if waits:
            rows = self.write(_SQL["beat_waiting"], *self.row_of(execution_id), list(map(str, waits)))
        else:
            rows = self.write(_SQL["beat"], *self.row_of(execution_id))
        for status, message in rows:
            return Status(status), message
        return Status.FAILED, self.missing_row_message(execution_id)

    def missing_row_message(self, execution_id: int) -> str:
        return (
            f"Execution {execution_id} is no longer in the journal on {self.database.node}, as after a "
            "failover to a standby that had not received it. Run again."
        )

    def finish(self, execution_id: int, status: Status, message: str = "") -> None:
        self.write(_SQL["finish"], *self.row_of(execution_id), status.value, message)

    def set_moved(self, execution_id: int, moved: int, size: int, scopes: Iterable[ScopeCount]) -> None:
        """Records the revisions and bytes of an execution that has no passes, such as a restore."""
        self.write(_SQL["set_moved"], *self.row_of(execution_id), moved, size, Jsonb(list(scopes)))

    def set_done(self, execution_id: int, partitions: int, revisions: int) -> None:
        """Records the partitions that an execution has finished, as its passes, and their revisions."""
        self.write(_SQL["set_done"], *self.row_of(execution_id), partitions, revisions)

    def set_relation_scopes(self, execution_id: int, scopes: Mapping[str, str | None]) -> None:
        """Records each relation type's registry, so that the report can group other commands' counts too."""
        self.write(_SQL["set_relation_scopes"], *self.row_of(execution_id), Jsonb(dict(scopes)))

    def fail_abandoned(self) -> None:
        """Marks as FAILED the executions whose heartbeat has stopped."""
        self.write(_SQL["fail_abandoned"], ABANDONED_AFTER_SECONDS)

    def executions(
        self,
        limit: int,
        dagster_run_id: str | None = None,
        *,
        operation_name: str | None = None,
        edits: bool | None = None,
    ) -> list[ExecutionRecord]:
        """Returns the running executions first, and then the latest. A purge's listing is not among them.

        With `edits` true it returns only the edits of settings and holds, and with false only the others.
        """
        rows = self.read(_SQL["executions"], limit, dagster_run_id, operation_name, edits, list(_EDIT_MODES))
        return [ExecutionRecord(*row) for row in rows]

    def completions(self, mode: str, operation_name: str) -> list[tuple[list[int] | None, datetime]]:
        """Returns when the named operation last completed each selection of shards. None is all shards."""
        return self.read(_SQL["completions"], mode, operation_name) if self.exists() else []

    def is_beating(self, modes: Collection[str], sleep: Callable[[float], None]) -> bool:
        """Returns whether an execution of these modes is alive now. Finding out can take a few seconds."""
        return bool(self._beating(lambda each: each.mode in modes, sleep, any))

    def beating_among(self, execution_ids: Collection[int], sleep: Callable[[float], None]) -> set[int]:
        """Returns the ids of those executions that are alive now. Finding out can take a few seconds."""
        if not execution_ids:
            return set()
        return self._beating(lambda each: each.job_execution_id in execution_ids, sleep, all)

    def _beating(
        self,
        wanted: Callable[[ExecutionRecord], bool],
        sleep: Callable[[float], None],
        enough: Callable[[Iterable[bool]], bool],
    ) -> set[int]:
        """Returns the `wanted` executions that beat while we wait for `any` or `all` (`enough`) of them.

        An execution that was just killed is still STARTED, so only a new beat shows life.
        """

        def last_beats() -> dict[int, datetime]:
            running = (each for each in self.executions(100) if each.status == Status.STARTED)
            return {each.job_execution_id: each.last_updated for each in running if wanted(each)}

        first, give_up_at, alive = last_beats(), time.monotonic() + _NEXT_BEAT_WITHIN_SECONDS, set[int]()
        while first and time.monotonic() < give_up_at and not (alive and enough(id in alive for id in first)):
            sleep(0.1)
            alive |= {id for id, beat in last_beats().items() if first.get(id) != beat}
        return alive

    def shards_ever_archived(self, kind: Kind) -> set[int]:
        """Returns the shards from which a pass has archived revisions, even if their table is gone since."""
        return {shard for (shard,) in self.read(_SQL["moved"], kind.value)} if self.exists() else set()

    def last_incomplete_erasure(self) -> int | None:
        """Returns the id of the latest purge or expire that has not completed."""
        return self.read(_SQL["last_incomplete_erasure"])[0][0] if self.exists() else None

    def adopted_folders(self) -> set[str]:
        """Returns the cold tier's folders that an `adopt` has found to be ours, or has taken over."""
        return {name for (name,) in self.read(_SQL["adopted_folders"])} if self.exists() else set()

    def former_shard_counts(self) -> set[int]:
        """Returns the numbers of shards that the store had before it was resharded."""
        return {count for (count,) in self.read(_SQL["former_shard_counts"])} if self.exists() else set()

    def has_unfinished_restore_since_resharding(self) -> bool:
        """Returns whether a restore since the last resharding is running, or ended early with no repeat."""
        return bool(self.read(_SQL["unfinished_restore_since_resharding"]))

    def reserve_pace(self, execution_id: int, seconds: float) -> float:
        """Reserves `seconds` of the rate that the execution's hosts share. Returns how long to wait."""
        rows = self.write(_SQL["reserve_pace"], execution_id, seconds)
        return float(rows[0][0]) if rows else seconds

    def live_columns(self, kind: Kind) -> dict[str, str]:
        """Returns the types of the live columns, by name, as they were last accepted."""
        return dict(self.read(_SQL["live_columns"], kind.value))

    def accept_live_columns(self, kind: Kind, columns: Columns) -> None:
        names, types = [column.name for column in columns], [column.archive_type for column in columns]
        self.write(_SQL["accept_live_columns"], kind.value, names, types)

    def read(self, statement: sql.SQL, *parameters: object) -> list[Row]:
        with self.home.reading(stoppable=False) as transaction:
            return transaction.rows(self.compose(statement), *parameters)

    def write(self, statement: sql.SQL, *parameters: object) -> list[Row]:
        """Runs and commits one statement, which must return rows."""
        with self.writing() as transaction:
            return transaction.rows(self.compose(statement), *parameters)

    @contextmanager
    def writing(self) -> Iterator[Transaction]:
        """Begins a transaction that commits at the end of the block."""
        with self.home.writing(_BRIEF_IDLE, stoppable=False) as transaction:
            fail_on_any(own_table_problems(transaction, self.tables))
            yield transaction
            self._own_writes.append(transaction.rows(_EPOCH_AND_XID)[0])
            transaction.commit()

    def wrote_all_of(self, server_epoch: str, xids: range) -> bool:
        """Returns whether each of these transactions of that server was our own write to the journal."""
        ours = set(self._own_writes.copy())
        return all((server_epoch, xid) in ours for xid in xids)

    def compose(self, statement: sql.SQL) -> sql.Composed:
        return statement.format(
            schema=sql.Identifier(self.schema), execution=_EXECUTION, operation_name=_OPERATION_NAME
        )
