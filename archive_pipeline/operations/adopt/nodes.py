"""Gives every part of the archive a node, after nodes were lost or recovered to different moments.

An empty database in the list replaces a node that is not in it, and gets that node's id. So if a backup of
the lost node turns up, it is an older copy like any other.

A node that was recovered may not have a part that a rebalance gave it later. The part then goes to the node
with the best copy of it, even an unfinished one. A node may also still have a part that it gave away later.
That copy is made void, since no erasure would reach it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from uuid import UUID

from psycopg import sql

from archive_pipeline.archive.archive import Archive, ArchiveSchema, Assumptions
from archive_pipeline.archive.partition import ArchivePartition
from archive_pipeline.archive.placement import JOURNAL, Location, MoveState, PartRecord, part_name
from archive_pipeline.archive.table import add_partition
from archive_pipeline.archive.transfer import Transfer
from archive_pipeline.errors import Failure
from archive_pipeline.postgres.catalog import Table, has_column, read_columns, table_exists
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.locks import lock_definitions
from archive_pipeline.postgres.publications import fail_on_any, new_partition_problems
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction

_SQL = statements_beside(__file__)
_IN_USE = 3
# How complete a copy is in each state. A void one is complete until its tables are dropped.
_COMPLETENESS = {MoveState.READY: 2, MoveState.VOID: 2, MoveState.COPYING: 1}


class _Copy(NamedTuple):
    """What one node has of a part, by its own records. The completeness is 0 if it has nothing."""

    completeness: int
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

    def __init__(self, archive: Archive, schema: ArchiveSchema) -> None:
        self._archive, self._schema = archive, schema
        self._assume(Assumptions())
        self._lost = schema.unlisted_nodes if schema.can_move else {}
        self.stand_ins = _stand_ins(schema, self._lost)
        self._assume(Assumptions(self.stand_ins))
        # This refuses if a node is omitted, and no empty database stands in for it.
        _ = schema.placed_on
        parts = schema.locations if schema.can_move else ()
        self._relocations = list(filter(None, map(self._relocation_of, parts)))
        moved = {each.part: each.location for each in self._relocations if each.chosen}
        self._assume(Assumptions(self.stand_ins, moved))

    def lines(self) -> Iterator[str]:
        schema = self._schema
        for node_id, database in self.stand_ins.items():
            parts = [part for part, at in sorted(schema.locations.items()) if at.node_id == node_id]
            yield (
                f"The node of {schema.name} that was at {self._lost[node_id]} is lost: {database.node} is "
                "listed in its place, and is empty"
                + (f". It becomes an empty place for {', '.join(map(part_name, parts))}" if parts else "")
            )
        for each in self._relocations:
            part = f"{part_name(each.part)} of {schema.name}"
            if copy := each.chosen:
                remedy = ("An empty place", "The unfinished copy", "The copy", "The older copy")
                yield (
                    f"The node that a rebalance gave {part} to does not have it. "
                    f"{remedy[copy.completeness]} on {copy.database.node} is used"
                )
            for copy in each.outdated:
                yield (
                    f"{copy.database.node} has an outdated copy of {part}, which is now at "
                    f"{each.location.address}. That copy is deleted"
                )

    def carry_out(self) -> None:
        """Records the changes. After a crash, a new `NodeRepairs` has those that are left."""
        schema = self._schema
        for each in self._relocations:
            if each.chosen:
                self._change(each, each.chosen, None)
            for copy in each.outdated:
                self._change(each, copy, MoveState.VOID)
        for node_id, database in self.stand_ins.items():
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
        # The part's own node wins a tie, so an empty place is there.
        best = max(copies, key=lambda each: (each.completeness, each.generation, each.database is holder))
        if not best.completeness and holder not in schema.marked:
            return None
        best = best if best.completeness else self._copy_on(holder, part)
        in_use = [
            each for each in copies if each.completeness == _IN_USE and each.database is not best.database
        ]
        if best[:3] == (_IN_USE, location.generation, holder):
            # A copy that is leaving belongs to a handover, which any writer finishes.
            outdated = [each for each in in_use if not (each.record and each.record.state)]
            return _Relocation(part, location, None, outdated) if outdated else None
        new = Location(
            location.generation + 1, schema.marked[best.database].node_id, best.database.node.address
        )
        return _Relocation(part, new, best, in_use)

    def _copy_on(self, database: Database, part: int) -> _Copy:
        marker, placement = self._schema.marked[database], self._schema.placement
        assert placement
        record = marker.parts.get(part)
        location = record.location if record else placement.locations().get(part)
        if record and record.state in _COMPLETENESS:
            return _Copy(_COMPLETENESS[record.state], record.location.generation, database, record)
        if location and location.node_id == marker.node_id:
            return _Copy(_IN_USE, location.generation, database, record)
        return _Copy(0, 0, database, record)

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


def plan_repairs(archive: Archive) -> Sequence[NodeRepairs]:
    return [NodeRepairs(archive, schema) for schema in archive.distinct_schemas]
