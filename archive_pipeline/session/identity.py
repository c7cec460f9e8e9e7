"""Checks that the archive is the one that we wrote, and has all that we wrote.

Every writing command adds steps to each archive node's history, and the store remembers the last one. The
archive is written first, so it may be ahead. An archive whose history lacks that step is an older copy, or a
copy that has diverged. The store does not remember a node that holds nothing, so that node may be unlisted.

While `adopt` recovers the archive, the record has a write that no node has. So every other command is refused
until the recovery is complete, even one of an earlier release, and even if `adopt` is killed.
"""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from uuid import UUID

from pydantic import TypeAdapter, ValidationError

from archive_pipeline.advice import Advice
from archive_pipeline.archive.archive import Archive, ArchiveSchema
from archive_pipeline.archive.frozen import prefixes_in
from archive_pipeline.archive.history import HistoryRow, NodeHistory
from archive_pipeline.errors import Failure
from archive_pipeline.postgres.catalog import Table
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.errors import Transient
from archive_pipeline.postgres.publications import fail_on_any, own_table_problems
from archive_pipeline.postgres.server import read_only_problems, running_database_id, server_epoch
from archive_pipeline.session.standbys import ServerRestarted, Standbys, epochs_of
from archive_pipeline.settings.system import Key, Settings
from archive_pipeline.store import archive_record
from archive_pipeline.store.store import Store

# While an operation writes, each node gets a step this often.
ADVANCE_EVERY_SECONDS = 60
_UNFINISHED = "An adopt has begun to recover the archive, and has not finished"
_REMEDY = (
    f"Point {Key.ARCHIVE_NODES} at the archive that has them. If that is lost, or if this store is a copy "
    "that needs an archive of its own,"
)


@dataclass(frozen=True)
class LastWrite:
    """What the store remembers of one archive node."""

    schema: str
    address: str
    step: HistoryRow
    # The `running_database_id` at that step. Releases before 0.3.0 did not record it.
    database_id: str | None = None
    # The node's folders in the cold tier. They did not record these either.
    folders: tuple[str, ...] = ()


# The store's record: the last write to each node, by the node's id.
_RECORD = TypeAdapter(dict[str, LastWrite])
# The id under which the record says that a recovery is unfinished.
RECOVERY = UUID(int=0)


class Identity:
    """Compares the archive's history with the store's record of it, and advances both.

    With no archive nodes it does nothing. Its transactions go on after a stop.
    """

    def __init__(self, settings: Settings, store: Store, archive: Archive, standbys: Standbys) -> None:
        self._has_archive = bool(settings.archive_nodes)
        self._store, self._home, self._archive, self._standbys = store, store.home, archive, standbys
        self._advancing = threading.Lock()
        self._due_at = 0.0
        self._is_recovering = False

    def differences(self) -> list[str]:
        """Describes each write that the store remembers and the archive lacks."""
        return self._compare(self._read()) if self._has_archive else []

    def problems(self) -> list[str]:
        differences = self.differences()
        if _UNFINISHED in differences:
            return [f"{_UNFINISHED}. If it is not running, {Advice.ADOPT_RECOVERY}"]
        if differences:
            # If the settings omit a node, `adopt` is the wrong advice. `placed_on` raises the right refusal.
            _ = [schema.placed_on for schema in self._archive.schemas]
        return [_explained(differences)] if differences else []

    def remembers(self, node_id: UUID) -> bool:
        """Returns whether the store's record has the node. There must be no `differences`."""
        return str(node_id) in _RECORD.validate_json(self._read() or "{}")

    def last_writes(self) -> dict[UUID, LastWrite]:
        """Returns what the store remembers of each node, by its id. It is empty if the record is damaged."""
        try:
            return {UUID(id): each for id, each in _RECORD.validate_json(self._read() or "{}").items()}
        except ValueError:
            return {}

    def writing_problems(self) -> list[str]:
        if not self._has_archive:
            return []
        with self._home.reading() as home:
            problems = archive_record.writing_problems(home)
        return read_only_problems(self._home) or problems

    def advance(self) -> None:
        """Adds a step on each node, and records it in the store. Fails if there are `differences`.

        A command that writes does this at its start and at its end.
        """
        if self._has_archive and not self._is_recovering:
            with self._advancing:
                self._advance(0)

    def advance_if_due(self) -> None:
        """Advances each node that no thread or host has advanced lately. The gate does this before writes."""
        is_due = self._has_archive and not self._is_recovering and time.monotonic() >= self._due_at
        if is_due and self._advancing.acquire(blocking=False):
            try:
                self._advance(ADVANCE_EVERY_SECONDS)
            finally:
                self._advancing.release()

    def begin_recovery(self, folders: Sequence[str]) -> None:
        """Keeps other commands out until `end_recovery`. `folders` are those that it is to take in."""
        self._is_recovering = True
        unfinished = LastWrite(
            "(being recovered)", "any address", HistoryRow(0, "", "the start", 0), None, (*folders,)
        )
        while True:
            record, remembered = self._read(), self.last_writes() | {RECOVERY: unfinished}
            new = _RECORD.dump_json({str(id): each for id, each in remembered.items()})
            if self._replace(record, new.decode()):
                return

    def end_recovery(self) -> None:
        """Makes the store remember only the archive that the settings name, as it is now."""
        record = _RECORD.dump_json(self._advance_nodes(0)).decode()
        while not self._replace(self._read(), record):
            pass
        self._is_recovering = False

    def _advance_nodes(self, unless_within_seconds: float) -> dict[str, LastWrite]:
        steps: dict[str, LastWrite] = {}
        for schema, database in self._schemas_on_nodes():
            if schema.uses(database):
                steps |= self._advance_node(schema.name, database, unless_within_seconds)
        return steps

    def _advance(self, unless_within_seconds: float) -> None:
        record = self._read_and_confirm()
        steps = self._advance_nodes(unless_within_seconds)
        while steps:
            remembered = _RECORD.validate_json(record or "{}")
            for node_id, new in steps.items():
                if node_id not in remembered or remembered[node_id].step.counter < new.step.counter:
                    remembered[node_id] = new
            for schema, database in self._schemas_on_nodes():
                if database in schema.marked and not schema.uses(database):
                    remembered.pop(str(schema.marked[database].node_id), None)
            if self._replace(record, _RECORD.dump_json(remembered).decode()):
                break
            record = self._read_and_confirm()
        self._due_at = time.monotonic() + ADVANCE_EVERY_SECONDS

    def _advance_node(self, schema: str, database: Database, unless_within: float) -> dict[str, LastWrite]:
        """Adds a step on one node. Returns what the store should remember, by the node's id."""
        with database.writing(stoppable=False) as transaction:
            history = NodeHistory(transaction, schema)
            if (node_id := history.node_id()) is None or (step := history.advance(unless_within)) is None:
                return {}
            fail_on_any(own_table_problems(transaction, [Table(schema, "archive_history")]))
            epoch, database_id = server_epoch(transaction), running_database_id(transaction)
            folders = tuple(sorted(prefixes_in(transaction, schema)))
            transaction.commit()
            standbys = self._standbys.look(transaction).standbys
            try:
                # We skip standbys that we may not see. Where rows depend on them, the command is refused.
                visible = standbys and all(each.flushed is not None for each in standbys)
                late = visible and self._standbys.wait_briefly(transaction, database, epoch)
            except ServerRestarted:
                raise Transient(f"{database.node} has restarted") from None
        # On a live node's server, batches do not wait for the standbys, so the step must not either.
        if late and epoch not in epochs_of(self._store.databases):
            # We record the last step that all standbys have. Else a failover would make the archive look old.
            with database.reading(stoppable=False) as transaction:
                positions = [each.flushed or 0 for each in self._standbys.look(transaction).standbys]
                step = NodeHistory(transaction, schema).last(min(positions, default=None))
        return (
            {str(node_id): LastWrite(schema, database.node.address, step, database_id, folders)}
            if step
            else {}
        )

    def _read_and_confirm(self) -> str | None:
        """Returns the store's record, or fails if the archive lacks a write that it names."""
        record = self._read()
        if differences := self._compare(record):
            raise Failure(_explained(differences))
        # We read the markers after the record, so they know of every move that the record knows of.
        self._archive.refresh()
        return record

    def _compare(self, record: str | None) -> list[str]:
        """Describes what the archive lacks of the record. The record is written last, so read it first."""
        try:
            remembered = _RECORD.validate_json(record or "{}")
        except ValidationError:
            where = f"The comment on the schema {archive_record.SCHEMA} on {self._home.node}"
            return [f"{where} was edited, and no longer says which archive has this store's revisions"]
        differences, found = [], set()
        for schema, database in self._schemas_on_nodes() if remembered else ():
            with database.reading(stoppable=False) as transaction:
                history = NodeHistory(transaction, schema.name)
                found.add(node_id := str(history.node_id()))
                if node_id in remembered and not history.has(remembered[node_id].step):
                    differences.append(_describe_older_copy(history, remembered[node_id]))
        # A rebalance may have filled a node that was listed after we began.
        if sum(schema.add_nodes(remembered.keys() - found) for schema in self._archive.schemas):
            return self._compare(record)
        if remembered.pop(str(RECOVERY), None):
            differences.append(_UNFINISHED)
        return differences + [
            f"This store's archive {each.schema} was at {each.address}, and contained "
            f"{each.step.revisions:,} revisions there at {each.step.time}. No node that is listed now has it"
            for node_id, each in remembered.items()
            if node_id not in found
        ]

    def _schemas_on_nodes(self) -> list[tuple[ArchiveSchema, Database]]:
        return [
            (schema, database) for schema in self._archive.distinct_schemas for database in schema.databases
        ]

    def _read(self) -> str | None:
        with self._home.reading(stoppable=False) as home:
            return archive_record.read_record(home)

    def _replace(self, expected: str | None, new: str | None) -> bool:
        """Writes the record. Returns False if another writer has changed it from `expected`."""
        with self._home.writing(stoppable=False) as home:
            replaced = archive_record.replace_record(home, expected, new)
            home.commit()
        return replaced


def _describe_older_copy(history: NodeHistory, remembered: LastWrite) -> str:
    last, ours = history.last(), remembered.step
    return (
        f"The archive {history.schema} on {history.transaction.node} is an older copy of this store's. We "
        f"last wrote to the one at {remembered.address} at {ours.time}, when it contained "
        f"{ours.revisions:,} revisions. This copy does not have that "
        f"write{f', was last written at {last.time},' if last else ''} and contains {history.revisions():,}"
    )


def _explained(differences: list[str]) -> str:
    return ".\n".join(
        [*differences, f"So archived revisions may be missing. {_REMEDY} {Advice.ADOPT_ARCHIVE}"]
    )
