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
from archive_pipeline.operations.adopt.report import Differences, TierDifferences
from archive_pipeline.postgres.catalog import Table, has_column, privilege_problems
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.errors import before_any_write
from archive_pipeline.postgres.server import read_only_problems
from archive_pipeline.session.session import Session
from archive_pipeline.settings.system import Key
from archive_pipeline.store.layout import column_problems


def find_differences(
    throttle: Throttle, renames: Mapping[str, str] | None = None, *, take_over: bool = False
) -> Differences:
    """Returns the differences. Afterwards the session reads the archive as if its nodes were repaired."""
    # The cold tier needs pyarrow, which every other command would pay for.
    from archive_pipeline.operations.adopt.folders import Folders, choose_folders
    from archive_pipeline.operations.adopt.survey import survey_tier

    session = throttle.session
    with before_any_write():
        markers, missing = _markers(session), session.identity.differences()
        refuse_any(problem for schema in session.archive.schemas for problem in schema.twin_problems())
        missing += [line for repairs in plan_repairs(session.archive) for line in repairs.lines()]
        catalog, addresses = session.store.catalog, session.store.addresses
        refuse_any(problem for shards in catalog.shards.values() for problem in column_problems(shards[0]))
        recorded = sorted({tuple(marker.store_addresses) for *_, marker in markers} - {tuple(addresses)})
        columns = preflight.changed_columns(
            session, catalog.kinds, in_archive=bool(session.settings.archive_nodes)
        )
        for kind in catalog.kinds if session.settings.archive_nodes else ():
            refuse_any(name_problems(kind, catalog.columns(kind)))
        counts = sorted({count for each in session.archive.schemas for count in each.other_shard_counts()})
        address_changes = session.addresses.changes(take_over=take_over)
        folders, tier = Folders(), TierDifferences()
        if session.settings.archive_nodes:
            has_moved = any(each.is_new for each in address_changes)
            folders = session.retry(
                partial(
                    choose_folders,
                    session,
                    take_over=take_over,
                    is_incomplete=bool(missing),
                    has_moved=has_moved,
                )
            )
        if not (markers or missing or folders.ours):
            raise Refusal(
                f"There is nothing to adopt: {session.archive.data.home.node} has no schema "
                f"{session.archive.data.name}. The first operation creates it."
                + ("" if session.settings.archive_nodes else f" {Key.ARCHIVE_NODES} is not set.")
                + "".join(f"\n{note}" for note in folders.notes)
            )
        if folders.ours:
            tier = survey_tier(throttle, folders.ours, is_incomplete=bool(missing))
        refuse_any(
            f"The cold tier's file {url} is altered. Put it back from a backup. To give its revisions up, "
            "move it out of the tier."
            for url in tier.altered[:3]
        )
        renamed = [
            each
            for old, new in (renames or {}).items()
            for each in _renames(session, old, new, columns, tier.columns)
        ]
        # Once accepted, another address of the same database owns whatever the first one does.
        is_second_address = address_changes and all(each.is_same_database for each in address_changes)
        lost = (
            _revisions_lacking(session) + tier.total("missing_revisions") - tier.total("recoverable")
            if missing
            else 0
        )
        standbys = session.standbys.differences()
    return Differences(
        recorded_addresses=[list(each) for each in recorded],
        live_addresses=addresses,
        columns=columns,
        renames=renamed,
        missing=missing + tier.missing_lines,
        recorded_shards=counts,
        live_shards=session.settings.shards,
        archive_addresses=address_changes,
        take_over=take_over,
        folders=folders.ours,
        foreign_folders=folders.taken_over,
        tier=tier,
        lost_revisions=max(0, lost),
        tier_problems=[] if is_second_address else folders.problems,
        standbys=standbys,
        tier_notes=folders.notes + _vanished_in_files(session, tier, renamed),
    )


def _revisions_lacking(session: Session) -> int:
    """Returns how many revisions the store remembers beyond those that the archive counts, in both tiers."""
    lacking = sum(each.step.revisions for each in session.identity.last_writes().values())
    for schema in session.archive.distinct_schemas:
        for database in schema.marked:
            with database.reading() as transaction:
                lacking -= NodeHistory(transaction, schema.name).revisions()
    return lacking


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
    if not found:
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
        if differences.folders or any(schema.assumed.stand_ins for schema in session.archive.schemas):
            # A partition that was dropped or renamed by hand can't take files in, and its rows may come back.
            lost = (each for each in table.lost_partitions() if each.stops_archiving)
            problems += [str(each) for each in lost if not table.directory.is_assumed(each.partition.number)]
    return list(dict.fromkeys(problems))
