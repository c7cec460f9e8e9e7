"""Gives every part of the archive a node, after nodes were lost or recovered to different moments.

An empty database in the list replaces a node that is not in it, and gets that node's id. So if a backup of
the lost node turns up, it is an older copy like any other.

A node that was recovered may not have a part that a rebalance gave it later. The part then goes to the node
with the best copy of it, even an unfinished one. A node may also still have a part that it gave away later.
That copy is made void, since no erasure would reach it. Before it is deleted, the recovery salvages from it.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import NamedTuple
from uuid import UUID

from psycopg import sql

from archive_pipeline.archive.archive import Archive, ArchiveSchema, Assumptions
from archive_pipeline.archive.columns import partition_of
from archive_pipeline.archive.partition import ArchivePartition
from archive_pipeline.archive.placement import JOURNAL, Location, MoveState, PartRecord, part_name
from archive_pipeline.archive.table import add_partition
from archive_pipeline.archive.transfer import Transfer
from archive_pipeline.errors import NOTHING_CHANGED, Failure, Refusal
from archive_pipeline.migrations import journal_tables
from archive_pipeline.postgres.catalog import Table, has_column, read_columns, table_exists
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.locks import lock_definitions
from archive_pipeline.postgres.publications import fail_on_any, new_partition_problems
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.session.session import Session
from archive_pipeline.settings.system import Key

_SQL = statements_beside(__file__)


class _Has(IntEnum):
    """What a node has of a part, from the worst to the best."""

    NOTHING = auto()
    UNFINISHED_COPY = auto()
    WHOLE_COPY = auto()
    # By its own records, the node has the part in use.
    PART = auto()


_REMEDIES = {
    _Has.NOTHING: "It gets an empty place on {}",
    _Has.UNFINISHED_COPY: "The unfinished copy on {} is used",
    _Has.WHOLE_COPY: "The copy on {} is used",
    _Has.PART: "The older copy on {} is used",
}


class _Copy(NamedTuple):
    has: _Has
    generation: int
    database: Database
    record: PartRecord | None


@dataclass(frozen=True)
class _Relocation:
    part: int
    location: Location
    # The copy to put into use. It is None if the part's node has it in use already.
    chosen: _Copy | None
    outdated: list[_Copy]


class NodeRepairs:
    """The changes to one schema's nodes. Until `carry_out`, the schema reads as if they were made."""

    def __init__(self, archive: Archive, schema: ArchiveSchema, remembered: Mapping[UUID, str]) -> None:
        """`remembered` has the address of each node of this schema that the store remembers, by its id."""
        self._archive, self._schema = archive, schema
        # Each step reads the markers in the light of the one before it.
        self._assume(Assumptions())
        self._lost = schema.unlisted_nodes if schema.can_move else {}
        self._stand_ins = _stand_ins(schema, self._lost)
        self._assume(Assumptions(self._stand_ins))
        self._refuse_omitted(remembered)
        parts = schema.locations if schema.can_move else ()
        self._relocations = list(filter(None, map(self._relocation_of, parts)))
        moved = {each.part: each.location for each in self._relocations if each.chosen}
        self._assume(Assumptions(self._stand_ins, moved))

    def _refuse_omitted(self, remembered: Mapping[UUID, str]) -> None:
        """Refuses unless an empty database is listed for each absent node, if any other node has survived."""
        schema = self._schema
        # This refuses for the nodes that the markers know of. A recovered node may have forgotten one.
        _ = schema.placed_on
        present = {marker.node_id for marker in schema.marked.values()}
        absent = [address for id, address in remembered.items() if id not in {*present, *self._stand_ins}]
        empty = len(schema.databases) - len(schema.marked) - len(self._stand_ins)
        if not present.isdisjoint(remembered) and len(absent) > empty:
            raise Refusal(
                f"The archive {schema.name} had a node at {absent[-1]}, which is not in "
                f"{Key.ARCHIVE_NODES}.\n{NOTHING_CHANGED} Put that node back in the list. If it is lost for "
                "good, list an empty database in its place."
            )

    def lines(self) -> Iterator[str]:
        schema = self._schema
        for node_id, database in self._stand_ins.items():
            parts = [part for part, at in sorted(schema.locations.items()) if at.node_id == node_id]
            yield (
                f"The node of {schema.name} that was at {self._lost[node_id]} is lost, since {database.node} "
                "is listed in its place and is empty"
                + (f". It becomes an empty place for: {', '.join(map(part_name, parts))}" if parts else "")
            )
        for each in self._relocations:
            part = f"{part_name(each.part)} of {schema.name}"
            if copy := each.chosen:
                remedy = _REMEDIES[copy.has].format(copy.database.node)
                yield f"The node that should have {part} does not have it. {remedy}"
            for copy in each.outdated:
                yield (
                    f"{copy.database.node} has an outdated copy of {part}, which is now at "
                    f"{each.location.address}. That copy is deleted"
                    + (", after any revisions that only it has are saved" if each.part != JOURNAL else "")
                )

    def carry_out(self) -> None:
        """Records the changes. After a crash, a new `NodeRepairs` has those that are left."""
        schema = self._schema
        for each in self._relocations:
            if each.chosen:
                self._change(each, each.chosen, None)
            for copy in each.outdated:
                self._change(each, copy, MoveState.VOID)
        for node_id, database in self._stand_ins.items():
            with database.writing(receives_rows=True) as transaction:
                schema.create_on(transaction, node_id)
                for part, location in schema.locations.items():
                    if location.generation:
                        Transfer(transaction, schema.name, part).locate(location)
                transaction.commit()
        self._assume(Assumptions())

    def _assume(self, assumed: Assumptions) -> None:
        # Records and classifications may share a schema, and then each has its own object for it.
        for schema in self._archive.schemas:
            if schema.name == self._schema.name:
                by_address = {each.node.address: each for each in schema.databases}
                stand_ins = {id: by_address[each.node.address] for id, each in assumed.stand_ins.items()}
                schema.assume(Assumptions(stand_ins, assumed.locations))

    def _relocation_of(self, part: int) -> _Relocation | None:
        schema, location = self._schema, self._schema.locations[part]
        holder = schema.database(part)
        copies = [self._copy_on(database, part) for database in schema.marked]
        best = max(copies, key=lambda each: (each.has, each.generation, each.database is holder))
        if best.has is _Has.NOTHING:
            if holder not in schema.marked:
                return None
            best = self._copy_on(holder, part)
        outdated = [each for each in copies if each.has is _Has.PART and each.database is not best.database]
        if best.has is _Has.PART and best.database is holder and best.generation == location.generation:
            # A copy that is leaving belongs to a handover, which any writer finishes.
            outdated = [each for each in outdated if not (each.record and each.record.state)]
            return _Relocation(part, location, None, outdated) if outdated else None
        node_id = schema.marked[best.database].node_id
        return _Relocation(
            part, Location(location.generation + 1, node_id, best.database.node.address), best, outdated
        )

    def _copy_on(self, database: Database, part: int) -> _Copy:
        marker, placement = self._schema.marked[database], self._schema.placement
        assert placement
        record = marker.parts.get(part)
        location = record.location if record else placement.locations().get(part)
        if location and location.node_id == marker.node_id:
            return _Copy(_Has.PART, location.generation, database, record)
        if record and record.state and self._has_tables(database, part):
            has = _Has.UNFINISHED_COPY if record.state is MoveState.COPYING else _Has.WHOLE_COPY
            return _Copy(has, record.location.generation, database, record)
        return _Copy(_Has.NOTHING, 0, database, record)

    def _has_tables(self, database: Database, part: int) -> bool:
        name, kinds = self._schema.name, self._archive.kinds_in(self._schema)
        tables = (
            journal_tables(name) if part == JOURNAL else [partition_of(name, kind, part) for kind in kinds]
        )
        with database.reading() as transaction:
            return any(table_exists(transaction, table) for table in tables)

    def _change(self, relocation: _Relocation, copy: _Copy, state: MoveState | None) -> None:
        """Records the part's location on the copy's node, and puts the copy into use or makes it void."""
        schema, part = self._schema, relocation.part
        with copy.database.writing(receives_rows=True) as transaction:
            lock_definitions(transaction)
            transfer = Transfer(transaction, schema.name, part)
            if transfer.lock() != copy.record:
                raise Failure(
                    f"Another command has just moved {part_name(part)} of {schema.name}. Adopt again."
                )
            transfer.locate(relocation.location)
            transfer.set_state(state)
            for kind in self._archive.kinds_in(schema) if state is None and part != JOURNAL else ():
                _put_into_use(transaction, self._archive.partition(kind, part))
            transfer.commit()


def _stand_ins(schema: ArchiveSchema, lost: dict[UUID, str]) -> dict[UUID, Database]:
    """Pairs the lost nodes with the empty databases: by their addresses, and the rest in their order."""
    empty = {each.node.address: each for each in schema.databases if each not in schema.marked}
    found = {node_id: empty.pop(address) for node_id, address in lost.items() if address in empty}
    return found | dict(zip((id for id in lost if id not in found), empty.values(), strict=False))


def _put_into_use(transaction: Transaction, partition: ArchivePartition) -> None:
    """Makes the node's copy a partition, or creates an empty one. A complete copy is one already."""
    parent, table = Table(partition.schema, partition.kind.vistory), partition.vistory
    if not table_exists(transaction, parent):
        return
    if not (columns := read_columns(transaction, table)):
        add_partition(transaction, partition.schema, partition.kind, partition.number)
    elif transaction.value(_SQL["is_attached"], table.regclass):
        return
    else:
        fail_on_any(new_partition_problems(transaction, parent, [table]))
        for column in read_columns(transaction, parent):
            if not has_column(columns, column.name):
                names = {"column": column.identifier, "type": sql.SQL(column.type)}
                transaction.execute(partition.compose(_SQL["add_column"], **names))
        transaction.execute(partition.compose(_SQL["attach"], parent=parent.identifier))
    transaction.execute(partition.compose(_SQL["recount"]))


def plan_repairs(session: Session) -> list[NodeRepairs]:
    """Plans each schema's repairs. Refuses if the settings omit a node."""
    archive, writes = session.archive, session.identity.last_writes()
    return [
        NodeRepairs(
            archive, schema, {id: each.address for id, each in writes.items() if each.schema == schema.name}
        )
        for schema in archive.distinct_schemas
    ]
