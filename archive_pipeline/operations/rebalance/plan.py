"""Plans a rebalance: which shards, and perhaps the journal, go to which nodes, and what prevents that."""

from dataclasses import dataclass, field
from itertools import product

from archive_pipeline.archive.access import tables_of_others
from archive_pipeline.archive.archive import ArchiveSchema
from archive_pipeline.archive.columns import partition_of
from archive_pipeline.archive.placement import JOURNAL, MoveState, part_name
from archive_pipeline.checks import preflight, requirements
from archive_pipeline.errors import NOTHING_CHANGED, Refusal, refuse_any
from archive_pipeline.migrations import journal_tables
from archive_pipeline.postgres.catalog import Table, creation_problems, table_exists
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.publications import drop_problems, new_partition_problems, new_table_problems
from archive_pipeline.postgres.server import read_only_problems
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.session.session import Session
from archive_pipeline.settings.system import Key
from archive_pipeline.tiers import cold_access as tiers

_SQL = statements_beside(__file__)


@dataclass(frozen=True)
class PlannedMove:
    """A part, which is a shard or the journal, and the two nodes between which it is to move."""

    schema: ArchiveSchema
    part: int
    giver: Database
    receiver: Database
    # What the part had in PostgreSQL when it was planned. Frozen files stay where they are.
    revisions: int = field(compare=False)
    bytes: int = field(compare=False)

    def __str__(self) -> str:
        return f"{part_name(self.part)} of {self.schema.name}"


def drained_node(session: Session, number: int | None) -> Database | None:
    """Returns the archive node that `drain` names, if any. Refuses an unknown node, and the only one."""
    if number is None or not session.settings.archive_nodes:
        return None
    nodes = {str(database.node.number): database for database in session.archive.data.databases}
    if (text := str(number)) not in nodes:
        raise Refusal(
            f"drain: {Key.ARCHIVE_NODES} has no node {text[:40]!r}. Give the number that a node's entry "
            f"begins with: {', '.join(nodes)}.\n{NOTHING_CHANGED}"
        )
    if len(nodes) == 1:
        raise Refusal(
            f"drain: node {text} is the only one in {Key.ARCHIVE_NODES}. Add the node that is to receive "
            f"its shards.\n{NOTHING_CHANGED}"
        )
    return nodes[text]


def plan_moves(session: Session, drained: Database | None) -> list[PlannedMove]:
    """Returns the fewest moves that empty the drained node, or else spread the shards evenly."""
    archive, moves = session.archive, []
    archive.refresh()
    inventory = preflight.take_inventory(session)
    refuse_any(inventory.notes)
    for schema in archive.distinct_schemas:
        if not (schema.is_placed or set(archive.kinds_in(schema)) & set(session.store.catalog.kinds)):
            continue
        shards_on = {database: schema.shards_by_node.get(database, []) for database in schema.databases}
        # Each schema has its own connections to a node.
        leaving = next((each for each in shards_on if drained and each.node == drained.node), None)
        staying = [database for database in shards_on if database is not leaving]
        while True:
            giver = leaving or max(staying, key=lambda database: len(shards_on[database]))
            fewest = min(len(shards_on[database]) for database in staying)
            if len(shards_on[giver]) <= (0 if leaving else fewest + 1):
                break
            emptiest = [node for node in staying if len(shards_on[node]) == fewest]
            receiver, shard = max(
                product(emptiest, shards_on[giver]), key=lambda pair: _preference(schema, staying, *pair)
            )
            shards_on[giver].remove(shard)
            shards_on[receiver].append(shard)
            moves.append(_measured_move(session, schema, shard, giver, receiver))
        if schema is archive.data and schema.home is leaving:
            receiver = min(staying, key=lambda database: _has_another_journal(session, database))
            moves.append(_measured_move(session, schema, JOURNAL, schema.home, receiver))
    return moves


def _preference(
    schema: ArchiveSchema, nodes: list[Database], receiver: Database, shard: int
) -> tuple[bool, bool]:
    """Ranks a possible move. The best is one whose copy was begun, so that this work is not wasted.

    The next best keeps the shards alternating between the nodes, so that those still growing alternate too.
    """
    is_begun = _state(schema, receiver, shard) in (MoveState.COPYING, MoveState.READY)
    return is_begun, nodes[(shard + 1) % len(nodes)] is receiver


def _state(schema: ArchiveSchema, database: Database, part: int) -> MoveState | None:
    marker = schema.marked.get(database)
    return marker.parts[part].state if marker and part in marker.parts else None


def _tables(session: Session, schema: ArchiveSchema, part: int) -> list[Table]:
    if part == JOURNAL:
        return journal_tables(schema.name)
    return [partition_of(schema.name, kind, part) for kind in session.archive.kinds_in(schema)]


def _measured_move(
    session: Session, schema: ArchiveSchema, part: int, giver: Database, receiver: Database
) -> PlannedMove:
    revisions = 0
    with giver.reading() as transaction:
        present = [each for each in _tables(session, schema, part) if table_exists(transaction, each)]
        size = transaction.value(_SQL["total_size"], [table.regclass for table in present])
    for kind in session.archive.kinds_in(schema) if present and part != JOURNAL else ():
        revisions += sum(session.archive.partition(kind, part).counts().values())
    return PlannedMove(schema, part, giver, receiver, revisions, size)


def _has_another_journal(session: Session, database: Database) -> bool:
    """Returns whether the node has its own journal, as from a time with no archive. We never replace that."""
    with database.reading() as transaction:
        exists = table_exists(transaction, session.archive.journal.tables[0])
    return exists and _state(session.archive.data, database, JOURNAL) is None


def _publication_problems(
    session: Session, schema: ArchiveSchema, giver: Database, receiver: Database, moves: list[PlannedMove]
) -> list[str]:
    shards = [each.part for each in moves if (each.giver, each.receiver) == (giver, receiver)]
    problems = []
    for kind in session.archive.kinds_in(schema):
        partitions = [partition_of(schema.name, kind, shard) for shard in shards if shard != JOURNAL]
        with giver.reading() as transaction:
            problems += drop_problems(transaction, partitions)
        with receiver.reading() as transaction:
            problems += new_partition_problems(transaction, Table(schema.name, kind.vistory), partitions)
    return problems


def moving_problems(session: Session, moves: list[PlannedMove]) -> list[str]:
    kinds = session.store.catalog.kinds
    problems = preflight.journal_problems(session)
    problems += preflight.archive_problems(session, kinds, ["INSERT", "DELETE"])
    problems += preflight.column_change_problems(session, kinds, in_archive=True)
    # A move records the receiving node as an owner of the cold tier.
    partitions = preflight.take_inventory(session).partitions
    problems += tiers.tier_problems(session, partitions) or tiers.foreign_folder_problems(session)
    for schema, giver, receiver in dict.fromkeys((each.schema, each.giver, each.receiver) for each in moves):
        parts = [each.part for each in moves if (each.schema, each.giver) == (schema, giver)]
        ours = [Table(schema.name, kind.vistory) for kind in session.archive.kinds_in(schema)]
        ours += [Table(schema.name, "archive_marker")]
        ours += [table for part in parts for table in _tables(session, schema, part)]
        problems += _publication_problems(session, schema, giver, receiver, moves)
        encodings = []
        for database in (giver, receiver):
            problems += read_only_problems(database) + requirements.access_problems([database])
            problems += session.standbys.problems([database], [])
            with database.reading() as transaction:
                encodings.append(transaction.value("SELECT current_setting('server_encoding')"))
                problems += [
                    f"{database.node} does not own the tables of {schema.name}, and a move has to create and "
                    f"drop some. Connect as {owner}, or as a member of that role."
                    for owner in tables_of_others(transaction, ours).values()
                ]
                if database is receiver:
                    problems += creation_problems(transaction, schema.name)
                    problems += new_table_problems(transaction, schema.name)
        if encodings[1] not in ("UTF8", encodings[0]):
            problems.append(
                f"{receiver.node} has the encoding {encodings[1]}, which might not be able to store all the "
                f"text of {giver.node}, in {encodings[0]}. Use a database made with TEMPLATE template0 "
                "ENCODING 'UTF8'."
            )
    journal = ", ".join(map(str, journal_tables(session.archive.data.name)))
    return problems + [
        f"{each.receiver.node} has a journal of its own in {each.schema.name}. To free that schema for the "
        f"archive's journal, move these tables to another schema: {journal}."
        for each in moves
        if each.part == JOURNAL and _has_another_journal(session, each.receiver)
    ]
