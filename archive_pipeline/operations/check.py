"""The command `check`: finds all that a run would refuse, and what a DBA should know.

It commits nothing. Its only writes are the probes of the cold tier, which it deletes.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from archive_pipeline.advice import Advice
from archive_pipeline.archive.partition import ArchivePartition
from archive_pipeline.checks import preflight
from archive_pipeline.checks.disk import disk_needs
from archive_pipeline.checks.preflight import LIVE_PRIVILEGES, mode_of
from archive_pipeline.errors import NOTHING_CHANGED, Refusal
from archive_pipeline.execution.operation_review import Reviewer
from archive_pipeline.execution.operations_file import NamedOperation, load_operations
from archive_pipeline.gate.pause import current_pause
from archive_pipeline.gate.throttle import unseen_replicas_notes
from archive_pipeline.gate.wal import WalWatch
from archive_pipeline.journal.executions import Mode
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.catalog import privilege_problems
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.errors import DatabaseFailure
from archive_pipeline.postgres.publications import published
from archive_pipeline.postgres.server import by_server, lost_slot_notes, read_only_problems, server_version
from archive_pipeline.reports.report import truncate_warning
from archive_pipeline.selection.holds import merge_recording_problems
from archive_pipeline.selection.scopes import NO_CLASSIFIERS
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline.settings.system import Key
from archive_pipeline.store import hold_access, holds
from archive_pipeline.store.layout import missing_indexes
from archive_pipeline.store.space import vacuum_privilege_note
from archive_pipeline.tiers import cold_access as tiers

READY = "Ready: no problem found."


@dataclass
class Checkup:
    """What `check` found. Only the `problems` would stop an operation."""

    facts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Records a refusal or a database's error in the block as a problem, so that other checks go on."""
        try:
            yield
        except (Refusal, DatabaseFailure) as error:
            self.problems.append(" ".join(part.strip() for part in str(error).split(NOTHING_CHANGED)).strip())


def check_installation(session: Session) -> Checkup:
    findings = Checkup(notes=list(session.settings.warnings))
    mode, retained_mb = None, Parameters().max_retained_wal_mb
    operations: dict[str, NamedOperation] = {}
    with findings.collecting():
        mode = mode_of(session.settings, Parameters())
        findings.facts.append("Mode: archive" if mode is Mode.ARCHIVE else truncate_warning(dry_run=False))
    with findings.collecting():
        if operations := load_operations(session.settings.path):
            findings.facts.append(f"Operations: {', '.join(map(str, operations.values()))}")
            retained_mb = max(
                retained_mb, *(each.parameters.max_retained_wal_mb for each in operations.values())
            )

    archive_databases = session.archive.data.databases if session.settings.archive_nodes else []
    live_reached = _check_nodes(findings, session, "Live", session.store.databases)
    archive_reached = _check_nodes(findings, session, "Archive", archive_databases)
    store_known, partitions = False, None
    if live_reached:
        with findings.collecting():
            if pause := current_pause(session):
                findings.notes.append(f"All operations are {pause}")
        with findings.collecting():
            _check_store(findings, session)
            store_known = True
    if mode and archive_reached and live_reached:
        with findings.collecting():
            if problems := preflight.journal_problems(session):
                findings.problems += problems
            else:
                findings.notes += _placement_notes(session) if archive_databases else []
                findings.notes += session.hold_copies.find_gaps().notes
            findings.problems += session.standbys.missing_problems()
        if store_known:
            with findings.collecting():
                partitions = _check_archive(findings, session) if mode is Mode.ARCHIVE else []
                _check_columns_and_servers(findings, session, in_archive=mode is Mode.ARCHIVE)
                shards = [shard for of_kind in session.store.catalog.shards.values() for shard in of_kind]
                findings.facts += disk_needs(session, shards, retained_mb, archiving=mode is Mode.ARCHIVE)
        with findings.collecting():
            _check_wal(findings, session, [*session.store.databases, *archive_databases], retained_mb)
    # The operations and the tier come last, because some checks above are skipped once there is a problem.
    reviewer = Reviewer(session)
    for operation in operations.values():
        with findings.collecting():
            review = reviewer.review(operation, with_store=store_known and archive_reached)
            findings.problems += review.problems
            findings.notes += review.notes
    _check_tier(findings, session, partitions)
    return Checkup(*(list(dict.fromkeys(found)) for found in vars(findings).values()))


def _check_nodes(findings: Checkup, session: Session, side: str, databases: Sequence[Database]) -> bool:
    """Records each node's version and standbys. Returns whether all nodes answered."""
    reached = 0
    for database in databases:
        with findings.collecting():
            findings.facts.append(f"{side}: {database.node}, PostgreSQL {server_version(database)}")
            reached += 1
            findings.notes += unseen_replicas_notes([database])
            if standbys := ", ".join(map(str, session.standbys.of(database).standbys)):
                receives = "archived" if side == "Archive" else "restored"
                findings.notes.append(
                    f"When revisions are {receives} to {database.node} from another server, each batch waits "
                    f"for a flush by {standbys}."
                )
    return reached == len(databases)


def _check_store(findings: Checkup, session: Session) -> None:
    catalog = session.store.catalog
    findings.facts.append(f"Store: {session.settings.shards} shards; kinds: {', '.join(catalog.kinds)}")
    if Kind.CLASSIFIER not in catalog.kinds:
        findings.notes.append(NO_CLASSIFIERS)
    shards = [shard for of_kind in catalog.shards.values() for shard in of_kind]
    findings.problems += preflight.live_problems(session, shards, LIVE_PRIVILEGES)
    for database, group in session.store.by_node(shards):
        with database.reading() as transaction:
            findings.notes += [
                f"The publication {each.publication.name} on {database.node} replicates our deletes to its "
                "subscribers."
                for each in published(transaction, [shard.vistory for shard in group])
                if each.deletes
            ]
            if missing := missing_indexes(transaction, group):
                findings.notes.append(
                    f"{database.node} does not have {len(missing)} of the indexes that we count on, such as "
                    f"on {missing[0]}. Without them an operation is very slow."
                )
        findings.notes += filter(None, [vacuum_privilege_note(database, group[0])])
    findings.notes += [
        f"A restore would be refused. {problem}"
        for problem in preflight.live_publication_problems(session, shards, ["INSERT"])
    ]
    _check_holds(findings, session)


def _check_holds(findings: Checkup, session: Session) -> None:
    if not session.settings.archive_nodes:
        findings.notes.append(
            "With no archive there is only one copy of each hold, on live node 0. A recovery of that node "
            "from a backup loses the holds that were added since."
        )
    if not findings.problems:
        findings.problems += merge_recording_problems(session)
    if not findings.problems:
        findings.notes += [
            f"A run would be refused once it has a merge to record in a hold, or a hold to copy back. {each}"
            for each in privilege_problems(session.store.home, [holds.HOLDS], preflight.ADDING_PRIVILEGES)
        ]
    with session.store.home.reading() as home:
        findings.notes += hold_access.backup_notes(home)
        findings.notes += [
            f"Adding or removing a hold would be refused. {problem}"
            for problem in holds.publication_problems(home)
        ]


def _check_archive(findings: Checkup, session: Session) -> list[ArchivePartition]:
    """Checks the archive's tables, and returns its partitions."""
    kinds = session.store.catalog.kinds
    findings.problems += preflight.archive_problems(session, kinds, ["INSERT"], but_losses=True)
    try:
        inventory = preflight.take_inventory(session, despite_losses=True)
    except Refusal:
        # There may be no archive yet. Any other refusal is among the problems already.
        ours = [kind for kind in kinds if not session.archive.schema(kind).ownership_problems()]
        findings.problems += preflight.loss_problems(session, ours)
        return []
    findings.problems += inventory.notes
    return inventory.partitions


def _check_columns_and_servers(findings: Checkup, session: Session, *, in_archive: bool) -> None:
    kinds = session.store.catalog.kinds
    findings.problems += preflight.column_change_problems(session, kinds, in_archive=in_archive)
    if not findings.problems:
        findings.problems += preflight.server_problems(session, kinds, in_archive=in_archive)


def _check_tier(findings: Checkup, session: Session, partitions: Sequence[ArchivePartition] | None) -> None:
    """Checks the cold tier's files and owner, and probes it. `partitions` is None if they are unknown."""
    location, is_proven = session.settings.cold, False
    if location:
        findings.facts.append(f"Cold tier: {location}")
    if partitions is not None and session.settings.archive_nodes:
        with findings.collecting():
            findings.problems += tiers.foreign_folder_problems(session)
            if problems := tiers.incomplete_tier_problems(session, partitions):
                findings.problems += problems
            elif location:
                is_proven = _probe_tier(findings, session)
    if location and not is_proven:
        findings.notes.append(
            "This check has not proven that this user can write, read back and delete files in the cold tier."
        )


def _probe_tier(findings: Checkup, session: Session) -> bool:
    """Records what the probes show, and returns whether all of them passed."""
    from archive_pipeline.tiers.cold_probe import probe_tier

    result = probe_tier(session)
    count = len(result.folders)
    if not result.denials:
        where = {0: "its root", 1: "the archive's folder"}.get(count, f"all {count:,} folders of the archive")
        findings.facts.append(f"Cold tier: this user wrote, read back and deleted a probe in {where}")
        return True
    denial = str(result.denials[0])
    if count > 1:
        denial += f" This user was denied in {len(result.denials):,} of the archive's {count:,} folders."
    if _is_read_only_login(session):
        findings.notes.append(f"A login that only reads does not need to write to the cold tier. {denial}")
    else:
        findings.problems.append(f"This user can't freeze, or restore or erase frozen revisions. {denial}")
    return False


def _is_read_only_login(session: Session) -> bool:
    """Tells whether the login can't open an execution, without which no command changes the tier."""
    journal = session.archive.journal
    return bool(
        read_only_problems(journal.database)
        or privilege_problems(journal.database, journal.tables, ["INSERT"])
    )


def _placement_notes(session: Session) -> list[str]:
    """Describes the archive nodes that are empty, or that have an unfinished rebalance."""
    schemas, notes = [schema for schema in session.archive.distinct_schemas if schema.is_placed], []
    for nodes in zip(*(schema.databases for schema in schemas), strict=True):
        node, places = nodes[0].node, list(zip(schemas, nodes, strict=True))
        markers = [schema.marked[database] for schema, database in places if database in schema.marked]
        has_parts = any(database in schema.placed_on for schema, database in places)
        is_unfinished = any(record.state for marker in markers for record in marker.parts.values())
        if is_unfinished or (not has_parts and any(session.identity.remembers(m.node_id) for m in markers)):
            notes.append(
                f"A rebalance is unfinished on {node}. {Advice.REBALANCE_AGAIN} Until "
                f"then the node must stay in {Key.ARCHIVE_NODES}."
            )
        elif not has_parts:
            notes.append(
                f"Archive node {node.number}, {node}, is empty. {Advice.REBALANCE_FILLS} Or you can remove "
                f"it from {Key.ARCHIVE_NODES}."
            )
    return notes


def _check_wal(findings: Checkup, session: Session, databases: Sequence[Database], retained_mb: int) -> None:
    for database, *_ in by_server(databases):
        findings.notes += lost_slot_notes(database) + session.standbys.inactive_slot_notes(database)
        for retainer in WalWatch(retained_mb).retainers(database):
            if reason := retainer.reason_to_wait(retained_mb):
                findings.problems.append(f"A run would wait, because {reason}")
            elif retainer.trouble:
                findings.notes.append(f"A run may have to wait, because {retainer.described()}")
