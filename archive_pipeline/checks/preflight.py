"""Finds the reasons to refuse an operation, and lists the archive's partitions for it.

Each `*_problems` function returns one message for each reason, and commits nothing. An operation asks them
all before it opens its execution, so every refusal comes before the first write. Only `follow_live_columns`
writes. `requirements.py` has the checks of a server's own settings.

Two refusals keep a missing table from passing for an empty one: `hold_problems` refuses if another live node
than node 0 has the holds, and `take_inventory` refuses if a partition that should have rows is lost.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from archive_pipeline.advice import Advice
from archive_pipeline.archive.archive import ArchiveSchema
from archive_pipeline.archive.columns import ColumnChange, column_changes, name_problems, partition_of
from archive_pipeline.archive.lost_partitions import LostPartition
from archive_pipeline.archive.partition import BOOKKEEPING, ArchivePartition
from archive_pipeline.archive.table import ArchiveTable
from archive_pipeline.checks import requirements
from archive_pipeline.errors import NOTHING_CHANGED, Refusal, refuse_any
from archive_pipeline.journal.executions import Mode
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.catalog import Table, creation_problems, privilege_problems, table_exists
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.publications import delete_problems, new_table_problems, reinsert_problems
from archive_pipeline.postgres.server import read_only_problems
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline.settings.system import Key, Settings
from archive_pipeline.store import holds
from archive_pipeline.store.holds import HOLDS, format_problems
from archive_pipeline.store.layout import column_problems, delete_hazards
from archive_pipeline.store.store import LiveShard

LIVE_PRIVILEGES = ("UPDATE", "DELETE")
ADDING_PRIVILEGES = ("INSERT", "UPDATE")


def hold_problems(session: Session, writes: Sequence[str] = ()) -> list[str]:
    """Checks that we can use the table of holds, with the privileges `writes` beyond reading."""
    home = session.store.home
    if problems := privilege_problems(home, [HOLDS], ["SELECT", *writes]):
        return problems
    with home.reading() as transaction:
        exists = table_exists(transaction, HOLDS)
        problems = format_problems(transaction) + (holds.publication_problems(transaction) if writes else [])
        if "INSERT" in writes:
            problems += holds.migration_problems(transaction)
            problems += [] if exists else creation_problems(transaction, HOLDS.schema)
    problems += [] if exists else _holds_on_another_node(session)
    return problems + (read_only_problems(home) if writes else [])


def _holds_on_another_node(session: Session) -> list[str]:
    """Finds holds that a renumbering of the live nodes has hidden. We would archive and erase their rows."""
    home, *others = session.store.databases
    problems = []
    for database in others:
        with database.reading() as transaction:
            if table_exists(transaction, HOLDS):
                problems.append(
                    f"The holds are on {database.node}, but live node 0 is {home.node}. Give the number 0 "
                    f"in {Key.NODES} to the node with the holds, or move the schema {HOLDS.schema} to "
                    "node 0 with pg_dump."
                )
    return problems


def live_problems(session: Session, shards: Sequence[LiveShard], writes: Sequence[str] = ()) -> list[str]:
    """Checks the holds and these live shards. `writes` are the privileges needed on their revisions."""
    problems = hold_problems(session)
    for database, groups in _kinds_by_node(session, shards).items():
        here = [shard for group in groups for shard in group]
        problems += [problem for group in groups for problem in column_problems(group[0])]
        read = [table for shard in here for table in (shard.etalons, shard.origins, shard.vistory)]
        problems += privilege_problems(database, read, ["SELECT"])
        if writes:
            problems += read_only_problems(database)
            problems += privilege_problems(database, [shard.vistory for shard in here], writes)
            with database.reading() as transaction:
                problems += [problem for group in groups for problem in delete_hazards(transaction, group)]
    return problems + live_publication_problems(session, shards, writes)


def live_publication_problems(
    session: Session, shards: Sequence[LiveShard], writes: Sequence[str]
) -> list[str]:
    """Checks that deleting or inserting live revisions, as `writes` says, would halt no subscriber."""
    problems = []
    for database, groups in _kinds_by_node(session, shards).items() if writes else ():
        with database.reading() as transaction:
            for group in groups:
                tables = [shard.vistory for shard in group]
                problems += delete_problems(transaction, tables) if "DELETE" in writes else []
                problems += reinsert_problems(transaction, tables) if "INSERT" in writes else []
    return problems


def _kinds_by_node(session: Session, shards: Sequence[LiveShard]) -> dict[Database, list[list[LiveShard]]]:
    """Returns each live node's shards, in one group for each kind."""
    groups = defaultdict(list)
    for database, group in session.store.by_node(shards):
        groups[database].append(group)
    return groups


def journal_problems(session: Session) -> list[str]:
    """Checks that the archive is this store's, and that we may open an execution in its journal."""
    return (
        session.archive.data.ownership_problems()
        or session.addresses.problems() + session.identity.problems()
        or journal_access_problems(session)
    )


def journal_access_problems(session: Session) -> list[str]:
    """Checks that we may migrate, open an execution, and record the archive's identity."""
    data, journal = session.archive.data, session.archive.journal
    problems = read_only_problems(journal.database) + data.creation_problems()
    problems += privilege_problems(journal.database, journal.tables, ["SELECT", "INSERT", "UPDATE", "DELETE"])
    problems += session.identity.writing_problems()
    for schema in session.archive.schemas:
        problems += schema.migration_problems() + schema.publication_problems()
        for database in schema.marked if session.settings.archive_nodes else ():
            problems += privilege_problems(
                database, [Table(schema.name, "archive_history")], ["SELECT", "INSERT"]
            )
    if not journal.exists():
        with journal.database.reading() as transaction:
            problems += creation_problems(transaction, data.name) + new_table_problems(transaction, data.name)
    return problems or _hold_copy_problems(session)


def _hold_copy_problems(session: Session) -> list[str]:
    """Checks that opening an execution may compare the holds with their copies, and put back lost ones."""
    if not session.settings.archive_nodes:
        return []
    if problems := privilege_problems(session.store.home, [HOLDS], ["SELECT"]):
        return problems
    with session.store.home.reading() as home:
        if problems := format_problems(home):
            return problems
    gaps = session.hold_copies.find_gaps()
    problems = hold_problems(session, ADDING_PRIVILEGES) if gaps.in_live else []
    return [f"{gaps.live_notes[0]} It can't now: {problem}" for problem in problems]


def archive_problems(
    session: Session, kinds: Iterable[Kind], writes: Sequence[str], *, but_losses: bool = False
) -> list[str]:
    """Checks that we may use the kinds' tables in the archive, with the privileges `writes` beyond reading.

    `but_losses` leaves out `loss_problems`, for a caller that finds the lost partitions in an `Inventory`.
    """
    by_schema: dict[ArchiveSchema, list[Kind]] = defaultdict(list)
    for kind in kinds:
        by_schema[session.archive.schema(kind)].append(kind)
    problems = []
    for schema, its_kinds in by_schema.items():
        if foreign := schema.ownership_problems():
            problems += foreign
            continue
        for kind in its_kinds:
            problems += name_problems(kind, session.store.catalog.columns(kind))
        if "INSERT" in writes:
            problems += schema.creation_problems() + ([] if but_losses else loss_problems(session, its_kinds))
        for tables in _tables_by_node(session, its_kinds):
            problems += _table_access_problems(tables, writes)
            problems += _insert_problems(session, tables) if "INSERT" in writes else []
    return problems


def loss_problems(session: Session, kinds: Iterable[Kind]) -> list[str]:
    """Describes the lost partitions that must be mended before we archive more."""
    lost = (each for kind in kinds for each in session.archive.lost_partitions(kind))
    return [str(each) for each in lost if each.stops_archiving]


def _tables_by_node(session: Session, kinds: Iterable[Kind]) -> list[list[ArchiveTable]]:
    """Returns the kinds' archive tables, in one group for each schema on each node."""
    groups = defaultdict(list)
    for kind in kinds:
        for table in session.archive.tables(kind):
            groups[table.database].append(table)
    return list(groups.values())


def _table_access_problems(tables: Sequence[ArchiveTable], writes: Sequence[str]) -> list[str]:
    database, schema = tables[0].database, tables[0].schema
    partitions = [partition_of(schema, table.kind, shard) for table in tables for shard in table.shards]
    books = [Table(schema, name) for name in BOOKKEEPING]
    problems = privilege_problems(database, [*partitions, *books], ["SELECT", *writes])
    if writes:
        problems += read_only_problems(database)
        problems += privilege_problems(database, books, ["INSERT", "UPDATE"])
        problems += [problem for table in tables for problem in table.creation_problems()]
    return problems


def _insert_problems(session: Session, tables: Sequence[ArchiveTable]) -> list[str]:
    """Checks the subscribers and the standbys of one node that is to receive revisions."""
    store, problems = session.store, []
    for table in tables:
        columns = store.catalog.columns(table.kind)
        found = table.publication_problems(columns)
        # An unsafe change of columns is left to `adopt`, which has its own remedy.
        if found and all(change.safe for change in table.pending_changes(columns)):
            problems += found
    givers = {
        store.database(shard)
        for table in tables
        for shard in store.catalog.shards[table.kind]
        if shard.number in table.shards
    }
    return problems + (session.standbys.problems([tables[0].database], list(givers)) if givers else [])


def server_problems(session: Session, kinds: Sequence[Kind], *, in_archive: bool) -> list[str]:
    """Checks what a run needs of the servers. Call it last: its trials also fail on any other problem."""
    archived = kinds if in_archive else []
    problems = requirements.access_problems([*session.store.databases, *session.archive.data.placed_on])
    for tables in _tables_by_node(session, archived):
        problems += requirements.receiving_problems(session, tables)
    if problems:
        return problems
    return requirements.definition_problems(session, archived) + requirements.connection_problems(session)


def changed_columns(session: Session, kinds: Iterable[Kind], *, in_archive: bool) -> list[ColumnChange]:
    """Returns how the live columns differ from those last accepted and, if asked, from the archive's."""
    journal = session.archive.journal
    has_journal, changes = journal.exists(), []
    for kind in kinds:
        columns = session.store.catalog.columns(kind)
        if recorded := has_journal and journal.live_columns(kind):
            changes += column_changes(kind, recorded, columns)
        for table in session.archive.tables(kind) if in_archive else ():
            changes += table.pending_changes(columns)
    return list(dict.fromkeys(changes))


def column_change_problems(session: Session, kinds: Iterable[Kind], *, in_archive: bool) -> list[str]:
    """Describes the changes of columns that only `adopt` may follow."""
    return [
        f"{change}, which {'could lose data' if change.new else 'may have changed what revisions mean'}. "
        + Advice.ADOPT_CHANGE
        for change in changed_columns(session, kinds, in_archive=in_archive)
        if not change.safe
    ]


def follow_live_columns(session: Session, kinds: Iterable[Kind], *, in_archive: bool) -> None:
    """Records the live columns and, if asked, creates or alters the archive's tables to match."""
    for kind in kinds:
        columns = session.store.catalog.columns(kind)
        if in_archive:
            session.retry(session.archive.schema(kind).create)
            # We ignore a handover that still waits for a standby. It holds up only its own shard.
            session.retry(session.archive.schema(kind).finish_handovers)
            for table in session.retry(partial(session.archive.tables, kind)):
                session.retry(partial(table.create_or_alter, columns))
        session.retry(partial(session.archive.journal.accept_live_columns, kind, columns))


def mode_of(settings: Settings, parameters: Parameters) -> Mode:
    """Returns what a run does with obsolete revisions. Refuses if it has nowhere to put them."""
    if parameters.dry_run:
        return Mode.DRY_RUN
    if settings.truncate:
        return Mode.TRUNCATE
    if settings.archive_nodes:
        return Mode.ARCHIVE
    raise Refusal(
        f"There is nowhere to put the revisions. Set {Key.ARCHIVE_NODES} to archive them, or "
        f"{Key.TRUNCATE}=true to delete them permanently.\n{NOTHING_CHANGED} A dry run needs neither."
    )


class NoArchive(Refusal):
    """No archive is configured, or no operation has created it yet."""


@dataclass(frozen=True)
class Inventory:
    """The archive's partitions: those that exist, and those that are lost."""

    partitions: list[ArchivePartition]
    # Unless the inventory was taken `despite_losses`, none of these should have revisions.
    lost: list[LostPartition]

    @property
    def expected(self) -> list[ArchivePartition]:
        """All partitions, lost ones too. Their rows in `archived_origin` and their files can be read."""
        present = {each.vistory for each in self.partitions}
        return self.partitions + [
            each.partition for each in self.lost if each.partition.vistory not in present
        ]

    @property
    def kinds(self) -> list[Kind]:
        return list(dict.fromkeys(partition.kind for partition in self.partitions))

    def on_shards(self, numbers: Collection[int] | None) -> list[ArchivePartition]:
        """Returns the partitions of these shards, or with None all of them."""
        return [each for each in self.partitions if numbers is None or each.number in numbers]

    def of(self, kind: Kind) -> list[ArchivePartition]:
        return [partition for partition in self.partitions if partition.kind is kind]

    @property
    def notes(self) -> list[str]:
        return list(map(str, self.lost))


def take_inventory(
    session: Session, kinds: Sequence[Kind] | None = None, *, despite_losses: bool = False
) -> Inventory:
    """Lists the archive's partitions, and refuses if one that should have revisions is lost.

    `despite_losses` is for a command that reports the loss itself, or that reads no revision.
    """
    archive = session.archive
    if not session.settings.archive_nodes:
        raise NoArchive(
            f"There is no archive: {Key.ARCHIVE_NODES} is not set in {session.settings.path.name}."
            + (f" What {Key.TRUNCATE} deleted cannot be restored." if session.settings.truncate else "")
        )
    refuse_any(archive.data.ownership_problems() + archive.classifiers.ownership_problems())
    refuse_any(session.identity.problems())
    if not (archive.data.marked or archive.classifiers.marked):
        raise NoArchive(
            f"There is no archive yet: {archive.data.home.node} has no schema {archive.data.name}. "
            f"The first operation creates it. If one has run, check {Key.ARCHIVE_NODES}."
        )
    present: list[ArchivePartition] = []
    lost: list[LostPartition] = []
    for kind in Kind:
        if kind in session.store.catalog.kinds and (kinds is None or kind in kinds):
            # The losses are read last, so that a partition which is renamed meanwhile is among them.
            found = archive.partitions(kind)
            present += sorted(filter(found.__getitem__, found), key=lambda each: each.number)
            lost += archive.lost_partitions(kind)
    refuse_any(str(each) for each in lost if each.hides_revisions and not despite_losses)
    return Inventory(present, lost)


def expected_partitions(session: Session, kinds: Sequence[Kind] | None = None) -> list[ArchivePartition]:
    """Lists the partitions in which to look up origins, lost ones too. With no archive there are none."""
    try:
        return take_inventory(session, kinds, despite_losses=True).expected
    except NoArchive:
        return []
