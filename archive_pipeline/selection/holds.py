"""Builds, lists and places legal holds, and keeps them up to date with merges."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from uuid import UUID

from archive_pipeline.archive.lineage import ArchivedOrigin, lineage, of_records
from archive_pipeline.checks import preflight
from archive_pipeline.errors import Refusal, refuse_any
from archive_pipeline.gate.failover import write_on_standbys_too
from archive_pipeline.gate.waits import wait_while
from archive_pipeline.journal.executions import Launch
from archive_pipeline.journal.waiting import Wait
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.catalog import privilege_problems
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.errors import DatabaseFailure, before_any_write
from archive_pipeline.postgres.locks import LockHolders, OpenTransactionWait, Side, shard_lock_class
from archive_pipeline.selection.scopes import unknown_etalons
from archive_pipeline.selection.unknown_survivors import with_unknown_survivor
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session
from archive_pipeline.store import hold_access
from archive_pipeline.store import holds as hold_table
from archive_pipeline.store.held import holds_with_unrecorded_merges
from archive_pipeline.store.hold_rows import Hold, NewHold
from archive_pipeline.store.holds import HOLDS
from archive_pipeline.store.lookup import find_etalons

NOT_COPIED_YET = "The hold is in force, but has no copy in the archive until the next command that writes."


def list_holds(session: Session, etalon_ids: Sequence[UUID] | None = None) -> list[Hold]:
    """Returns the holds in force, including those that only the archive's copy has."""
    with before_any_write():
        refuse_any(preflight.hold_problems(session))
        missing = session.hold_copies.known_gaps().in_live
        with session.store.home.reading() as home:
            return hold_table.in_force(home, missing, etalon_ids)


def place_holds(
    session: Session, holds: Sequence[NewHold], launch: Launch, observer: Observer, notes: list[str]
) -> int:
    """Records the holds, and waits until no failover or batch can miss them. Returns how many are new."""
    added = 0

    def record() -> None:
        nonlocal added
        added = max(added, record_holds(session, holds, launch, notes))

    # A failover that lost a hold would let the next purge erase what it keeps.
    notes += write_on_standbys_too(session, record, observer, what="the hold", shown_by="hold list")
    session.retry(lambda: _wait_for_batches(session, session.store.databases, Side.LIVE, observer))
    try:
        if session.settings.archive_nodes:
            _wait_for_batches(session, session.archive.data.databases, Side.ARCHIVE, observer)
    except DatabaseFailure as error:
        notes.append(f"If a purge is running, its batch in flight may not have seen the hold: {error}")
    # The holds are in place, so an error in this check must not look like a failure to place them.
    with suppress(Refusal, DatabaseFailure):
        notes += [
            f"The etalon {id} was merged into one that was then wiped, and we can't identify that one. So a "
            "purge keeps every wiped etalon that could be it, unless that etalon is named. Add a hold on the "
            "survivor, so that a purge by name can't erase it either."
            for id in with_unknown_survivor(session, holds)
        ]
    return added


def record_holds(session: Session, holds: Sequence[NewHold], launch: Launch, notes: list[str]) -> int:
    """Writes the holds to the live table, and then to the archive. Returns how many are new."""

    def record() -> int:
        with session.store.home.writing(receives_rows=True) as home:
            is_new = hold_table.create_table(home)
            granted = hold_access.grant_to_archiving_users(home)
            added = hold_table.add(home, holds, launch.launched_by, launch.reason)
            home.commit()
        users = ", ".join([home.node.user, *granted] if is_new else granted)
        if is_new:
            notes.append(
                f"The table {HOLDS} was created, and {users} may read it and add to it. Our commands need "
                "that, so for any other user of ours, run:\n"
                f"  {hold_access.grant_statement('the_user', hold_access.PRIVILEGES_OF_A_RUN)}"
            )
        elif granted:
            notes.append(f"{users} may now read {HOLDS} and add to it, as a run needs to.")
        return added

    if not holds:
        return 0
    added = session.retry(record)
    try:
        session.retry(partial(session.hold_copies.copy_changed, [hold.etalon_id for hold in holds]))
    except DatabaseFailure as error:
        # The holds are in force, and `place_holds` must still wait for the batches in flight.
        notes.append(f"{NOT_COPIED_YET} The archive could not be written: {error}")
    return added


def build_live_holds(session: Session, etalon_ids: Sequence[UUID]) -> list[NewHold]:
    """Builds a hold for each of the etalons that is live and has origins. It writes nothing."""
    etalons = find_etalons(session.store, etalon_ids).values()
    return [
        NewHold(e.id, e.shard.kind, e.name, e.origin_ids, list({*e.initial_owners} - {e.id}))
        for e in etalons
        if e.origin_ids
    ]


def build_holds(session: Session, etalon_ids: Sequence[UUID]) -> list[NewHold]:
    """Builds a hold for each etalon that is live, or wiped but known to the archive. Refuses any other."""
    holds = {hold.etalon_id: hold for hold in build_live_holds(session, etalon_ids)}
    for old in list_holds(session, etalon_ids):
        holds.setdefault(old.etalon_id, old.as_new())
    absent = [id for id in etalon_ids if id not in holds]
    partitions = preflight.expected_partitions(session) if absent else []
    archived = _archived_families(lineage(partitions, absent), absent)
    owners = {each.record_id for each in of_records(partitions, absent)}
    wiped_owners = owners - find_etalons(session.store, absent).keys()
    for id in absent:
        if found := archived.get(id):
            kind, name = min((each.kind, each.name) for each in found)
            merged_ids = {other for each in found for other in each.etalon_ids} - {id}
            holds[id] = NewHold(id, kind, name, list({each.origin_id for each in found}), list(merged_ids))
        elif id in wiped_owners:
            holds[id] = NewHold(id, Kind.RECORD, "", [])
    merged = find_etalons(session.store, [id for id in absent if id not in holds])
    refuse_any(
        [
            f"The etalon {id} has no origins: it was merged into another. Put that one on hold."
            for id in merged
        ]
        + unknown_etalons(id for id in absent if id not in holds and id not in merged)
    )
    return hold_table.widened_to_store(session.store, list(holds.values()))[0]


def merge_recording_problems(session: Session) -> list[str]:
    """Returns a problem if a held etalon was merged, and a run lacks the privilege to record that."""
    problems = privilege_problems(session.store.home, [HOLDS], ["UPDATE"])
    with session.store.home.reading() as home:
        problems += hold_table.migration_problems(home)
    if not (problems and (grown := next(_with_unrecorded_merges(session), None))):
        return []
    return [f"{_unrecorded(grown)} {problem}" for problem in problems]


def record_merges(session: Session) -> None:
    """Adds to each hold the origins and etalons that merges have brought it. A wipe would erase that link."""
    for grown in _with_unrecorded_merges(session):
        with session.store.home.writing() as home:
            # A run needs no other write to this table, so it goes on if a publication forbids this one.
            if problems := hold_table.publication_problems(home):
                session.notice(f"{_unrecorded(grown)} {problems[0]}")
                return
            hold_table.widen(home, grown)
            home.commit()
        session.hold_copies.copy_changed([hold.etalon_id for hold in grown])


def _with_unrecorded_merges(session: Session) -> Iterator[list[NewHold]]:
    """Yields, a piece at a time, the holds that cover more than they record, with what they lack added."""
    for holds in hold_table.in_pieces(session.store, holds_with_unrecorded_merges(session.store)):
        if grown := [
            new
            for old, new in zip(holds, hold_table.widened_to_store(session.store, holds)[0], strict=True)
            if {*new.origin_ids, *new.merged_ids} != {*old.origin_ids, *old.merged_ids}
        ]:
            yield grown


def _unrecorded(grown: Sequence[NewHold]) -> str:
    return (
        f"The held etalon {grown[0].etalon_id} was merged or has a new origin. Its hold must record that, "
        "or a purge after a wipe could not tell what is held."
    )


def _archived_families(
    archived_origins: set[ArchivedOrigin], etalon_ids: Sequence[UUID]
) -> dict[UUID, set[ArchivedOrigin]]:
    """Maps each etalon to the archived origins of all etalons that are linked to it by shared origins."""
    by_id: dict[UUID, list[ArchivedOrigin]] = defaultdict(list)
    for each in archived_origins:
        for id in (each.origin_id, *each.etalon_ids):
            by_id[id].append(each)
    families = {}
    for etalon_id in etalon_ids:
        found: set[ArchivedOrigin] = set()
        ids = {etalon_id}
        while new := {each for id in ids for each in by_id[id]} - found:
            found |= new
            ids = {id for each in new for id in (each.origin_id, *each.etalon_ids)}
        families[etalon_id] = found
    return families


def _wait_for_batches(
    session: Session, databases: Sequence[Database], side: Side, observer: Observer
) -> None:
    """Waits for the transactions that hold a shard's lock now, since they may not have seen the hold."""
    classes = [shard_lock_class(side, kind) for kind in Kind]
    batches = [LockHolders(database, lock_classes=classes) for database in databases]
    wait = OpenTransactionWait("it is a batch that began before the hold", batches)
    wait_while(wait.reason_to_wait, session, observer, Wait.OTHER_OPERATION)
