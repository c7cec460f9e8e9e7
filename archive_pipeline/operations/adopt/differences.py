"""Compares the store, the archive and the tier with their records, and refuses what can't be accepted."""

from collections.abc import Mapping, Sequence
from functools import partial

from archive_pipeline.archive.archive import ArchiveSchema, Marker
from archive_pipeline.archive.columns import OUR_COLUMNS, ColumnChange, Rename, name_problems, partition_of
from archive_pipeline.archive.history import NodeHistory
from archive_pipeline.archive.partition import BOOKKEEPING
from archive_pipeline.archive.table import ArchiveTable
from archive_pipeline.checks import preflight
from archive_pipeline.errors import Refusal, nearest, refuse_any
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.adopt.nodes import plan_repairs
from archive_pipeline.operations.adopt.options import AdoptOptions
from archive_pipeline.operations.adopt.report import Differences, TierDifferences
from archive_pipeline.postgres.catalog import Table, has_column, privilege_problems
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.errors import before_any_write
from archive_pipeline.postgres.server import read_only_problems
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.session.session import Session
from archive_pipeline.settings.system import Key
from archive_pipeline.store.layout import column_problems

_SQL = statements_beside(__file__)


def find_differences(throttle: Throttle, options: AdoptOptions) -> Differences:
    """Returns the differences. Afterwards the session reads the archive as if its nodes were repaired."""
    # The cold tier needs pyarrow, which every other command would pay for.
    from archive_pipeline.operations.adopt.folders import Folders, choose_folders
    from archive_pipeline.operations.adopt.survey import survey_tier

    session, take_over = throttle.session, options.take_over
    has_archive = bool(session.settings.archive_nodes)
    with before_any_write():
        markers, missing = _markers(session), session.identity.differences()
        refuse_any(problem for schema in session.archive.schemas for problem in schema.twin_problems())
        nodes = [line for repairs in plan_repairs(session) for line in repairs.lines()]
        missing += nodes
        catalog, addresses = session.store.catalog, session.store.addresses
        refuse_any(problem for shards in catalog.shards.values() for problem in column_problems(shards[0]))
        recorded = sorted({tuple(marker.store_addresses) for *_, marker in markers} - {tuple(addresses)})
        columns = preflight.changed_columns(session, catalog.kinds, in_archive=has_archive)
        for kind in catalog.kinds if has_archive else ():
            refuse_any(name_problems(kind, catalog.columns(kind)))
        counts = sorted({count for each in session.archive.schemas for count in each.other_shard_counts()})
        address_changes = session.addresses.changes(take_over=take_over)
        facts = {"is_incomplete": bool(missing), "has_moved": any(each.is_new for each in address_changes)}
        choose = partial(choose_folders, session, take_over=take_over, named=options.folder, **facts)
        folders = session.retry(choose) if has_archive else Folders()
        if not (markers or missing or folders.ours):
            raise Refusal(
                f"There is nothing to adopt: {session.archive.data.home.node} has no schema "
                f"{session.archive.data.name}. The first operation creates it."
                + ("" if has_archive else f" {Key.ARCHIVE_NODES} is not set.")
                + "".join(f"\n{note}" for note in folders.left_alone)
            )
        tier = (
            survey_tier(throttle, folders.ours, is_incomplete=bool(missing))
            if folders.ours
            else TierDifferences()
        )
        refuse_any(
            f"The cold tier's file {url} is altered. Put it back from a backup. To give its revisions up, "
            "move it out of the tier."
            for url in tier.altered[:3]
        )
        renamed = [
            each
            for old, new in (options.rename or {}).items()
            for each in _renames(session, old, new, columns, tier.columns)
        ]
        notes = (
            _vanished_in_files(session, tier, [*earlier_renames(session), *renamed]) if tier.columns else []
        )
        has_a_folder = folders.ours or folders.left_alone or folders.problems
        if missing and session.settings.cold and not has_a_folder:
            notes.append(f"The cold tier {session.settings.cold} has no folder of this store's archive.")
        # Once accepted, another address of the same database owns whatever the first one does.
        is_second_address = address_changes and all(each.is_same_database for each in address_changes)
        has_copies = any(record.state for *_, marker in markers for record in marker.parts.values())
        # A rebalance's copy has no counts, and like another archive's folder it may have all that seems lost.
        can_count = missing and not (has_copies or folders.left_alone or folders.problems)
        return Differences(
            recorded_addresses=[list(each) for each in recorded],
            live_addresses=addresses,
            columns=columns,
            renames=renamed,
            missing=missing + tier.missing_lines,
            nodes_differ=bool(nodes) or has_copies,
            recorded_shards=counts,
            live_shards=session.settings.shards,
            archive_addresses=address_changes,
            take_over=take_over,
            folders=folders.ours,
            foreign_folders=folders.taken_over,
            tier=tier,
            lost_revisions=_lost_revisions(session, tier) if can_count else 0,
            tier_problems=[] if is_second_address else folders.problems,
            standbys=session.standbys.differences(),
            left_alone=folders.left_alone,
            may_be_another_stores=bool((missing or tier.partitions) and recorded and not take_over),
            tier_notes=notes,
        )


def _lost_revisions(session: Session, tier: TierDifferences) -> int:
    """Returns how many revisions fewer than the store remembers the archive will have, at least."""
    lacking = sum(each.step.revisions for each in session.identity.last_writes().values())
    for schema in session.archive.distinct_schemas:
        for database in schema.marked:
            with database.reading() as transaction:
                lacking -= NodeHistory(transaction, schema.name).revisions()
    return max(0, lacking + tier.total("missing_revisions") - tier.total("recoverable"))


def earlier_renames(session: Session) -> list[Rename]:
    """Returns the renames that the journal has, in their order. A file from before one may come back."""
    journal = session.archive.journal
    rows = journal.read(_SQL["renames"]) if journal.exists() else []
    return [Rename(Kind(each["kind"]), each["old"], each["new"]) for (renames,) in rows for each in renames]


def _vanished_in_files(session: Session, tier: TierDifferences, renames: Sequence[Rename]) -> list[str]:
    notes = []
    for kind, names in tier.columns.items():
        known = [
            *session.store.catalog.columns(kind),
            *(c for t in tables_of(session, [kind]) for c in t.columns()),
        ]
        notes += [
            f"Files of the cold tier have {kind.vistory}.{name}, and the live table does not. If the "
            "column was renamed, add --rename OLD=NEW."
            for name in names
            if not (name in OUR_COLUMNS or has_column(tuple(known), name))
            and not any((each.kind, each.old) == (kind, name) for each in renames)
        ]
    return notes


def _renames(
    session: Session,
    old: str,
    new: str,
    changes: Sequence[ColumnChange],
    in_files: Mapping[Kind, Sequence[str]],
) -> list[Rename]:
    """Returns the rename for each kind whose live table has made it, or has given `old` an unsafe type."""
    known = {
        kind: {each.name for each in changes if each.kind is kind and each.old} | {*in_files.get(kind, ())}
        for kind in session.store.catalog.kinds
    }
    for table in tables_of(session, session.store.catalog.kinds):
        known[table.kind] |= {column.name for column in table.columns()}
    found = []
    for kind, names in known.items():
        live = session.store.catalog.columns(kind)
        renamed = has_column(live, new) and not has_column(live, old)
        retyped = any(
            each.kind is kind and each.name == old and each.new and not each.safe for each in changes
        )
        if old in names and (renamed or (retyped and not has_column(live, new))):
            found.append(Rename(kind, old, new))
    # A file may be from before a rename whose old name the platform has used again.
    catalog = session.store.catalog
    if not (
        found
        or any(old in names and has_column(catalog.columns(kind), new) for kind, names in in_files.items())
    ):
        names = {name for each in known.values() for name in each} - set(OUR_COLUMNS)
        refuse_any(
            [
                f"--rename {old}={new}: no live table has {new} in place of {old}."
                if old in names
                else f"--rename {old}={new}: the archive has no column {old}. {nearest(old, names)}"
            ]
        )
    return found


def _markers(session: Session) -> list[tuple[ArchiveSchema, Database, Marker]]:
    return [(schema, *marked) for schema in session.archive.schemas for marked in schema.marked.items()]


def tables_of(session: Session, kinds: Sequence[Kind]) -> list[ArchiveTable]:
    kinds = kinds if session.settings.archive_nodes else []
    return [table for kind in kinds for table in session.archive.tables(kind)]


def access_problems(session: Session, differences: Differences) -> list[str]:
    """Checks that we may make all the changes."""
    problems = preflight.journal_access_problems(session)
    for schema, database, _ in _markers(session):
        problems += read_only_problems(database)
        if differences.recorded_addresses or differences.recorded_shards or differences.archive_addresses:
            problems += privilege_problems(database, [Table(schema.name, "archive_marker")], ["UPDATE"])
    if differences.recorded_shards and session.settings.archive_nodes:
        problems += session.standbys.problems(
            session.store.databases, session.archive.data.placed_on, despite_missing=True
        )
        for table in tables_of(session, session.store.catalog.kinds):
            added = range(table.directory.shards, differences.live_shards)
            problems += table.resharding_problems(
                [n for n in added if table.directory.database(n) is table.database]
            )
    if differences.needs_recovery:
        problems += _recovery_problems(session, differences)
    for table in tables_of(session, differences.kinds):
        problems += privilege_problems(table.database, [table.parent], ["SELECT"])
        problems += table.publication_problems(session.store.catalog.columns(table.kind), differences.renames)
    return problems


def _recovery_problems(session: Session, differences: Differences) -> list[str]:
    """Checks that we may create what is lost, list files, and compare the archive with the live store."""
    catalog = session.store.catalog
    problems = preflight.live_problems(session, [shard for each in catalog.shards.values() for shard in each])
    problems += session.standbys.problems(session.standbys.rosters.nodes, [], despite_missing=True)
    for table in tables_of(session, catalog.kinds):
        tables = [partition_of(table.schema, table.kind, shard) for shard in table.shards]
        tables += [Table(table.schema, name) for name in BOOKKEEPING]
        problems += privilege_problems(table.database, tables, ["SELECT", "INSERT", "UPDATE", "DELETE"])
        problems += read_only_problems(table.database) + table.creation_problems()
        problems += table.publication_problems(catalog.columns(table.kind))
        if differences.folders or differences.nodes_differ:
            # A partition that was dropped or renamed by hand can't take rows in, and its own may come back.
            lost = (each for each in table.lost_partitions() if each.stops_archiving)
            problems += [str(each) for each in lost if not table.directory.is_assumed(each.partition.number)]
    return list(dict.fromkeys(problems))
