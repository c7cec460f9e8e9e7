"""What purge and expire share: the waits for standbys, a receipt's list of etalons, and the vacuum."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from uuid import UUID

from archive_pipeline.archive.partition import ArchivePartition, OpenPartition
from archive_pipeline.errors import Failure
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.gate.waits import explaining_a_slow_commit, wait_while
from archive_pipeline.journal.waiting import Wait
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.errors import DatabaseFailure, Unwatched
from archive_pipeline.postgres.stop import Stopped
from archive_pipeline.reports.report import TextTable
from archive_pipeline.session.session import Session
from archive_pipeline.session.standbys import ServerRestarted, Stake, epochs_of
from archive_pipeline.tiers.copies import discard_copies

MOST_LISTED = 10_000

NOT_VACUUMED = "Erased rows that were not vacuumed stay whole in the data files until autovacuum runs."
_VACUUMED = (
    "The tables were vacuumed, which removes the erased rows and their index entries, unless an older "
    "transaction can still see them."
)
_GROUNDS = Stake(
    "the changes that this erasure relies on", "A failover to it could undo them, so nothing was erased."
)
_ERASURE = Stake("the erasure", "A failover to it could bring erased revisions back.")
# No standby is known to have a commit at this position.
_UNKNOWN_POSITION = math.inf


def erasure_problems(session: Session) -> list[str]:
    """The standbys of either side that an erasure could not wait for. Call it before the survey."""
    return session.standbys.problems(session.standbys.rosters.nodes, [])


class Erasure:
    """The steps around the erasing, which make its receipt hold after any failover.

    1. `begin` waits until the live standbys have what the survey saw, such as a wipe or a newer revision.
    2. The caller erases. The wait held no lock, so each batch and each file must look at the store and the
       holds again, under the shard's lock. A batch ends with `commit`. A file outlasts a failover by itself.
    3. `confirm` waits until the standbys have the deletions. It does so even if we found nothing to erase,
       since an earlier command may have erased it and then given up in this very wait.
    """

    def __init__(self, throttle: Throttle, notes: list[str]) -> None:
        """`notes` are the receipt's, and are extended."""
        self._throttle, self._session, self._notes = throttle, throttle.session, notes
        self._standbys = throttle.session.standbys
        # By a node's address and timeline, the WAL position that the receipt relies on.
        self._relied_on: dict[str, dict[str, float]] = defaultdict(dict)

    def begin(self, look_again: Callable[[], None] = lambda: None) -> None:
        """Waits for the live standbys, and again if a live node restarts meanwhile.

        `look_again` comes before each wait. It drops whatever the store no longer gives us reason to erase.
        """
        session, live = self._session, self._session.store.databases
        for database in self._archive_nodes():
            # The survey may have missed rows whose deletion by an earlier command is on no standby yet.
            now, address = session.retry(partial(self._standbys.of, database)), database.node.address
            surveyed = dict.fromkeys(self._standbys.flushed_by_all(address), _UNKNOWN_POSITION)
            self._relied_on[address] = surveyed | {now.timeline: now.flushed}
        self._discard_copies()
        while any(session.retry(partial(self._standbys.of, each)).standbys for each in live):
            if self._do_and_wait(look_again, live, _GROUNDS):
                return

    def deleting_on(self, live: Database) -> None:
        """Call it before deleting rows of a live node."""
        self._relied_on[live.node.address][self._standbys.of(live).timeline] = _UNKNOWN_POSITION

    def commit(self, archived: OpenPartition) -> None:
        """Commits a batch's deletions, and notes where they are in the WAL."""
        transaction = archived.transaction
        positions, timeline = (
            self._relied_on[transaction.node.address],
            self._standbys.look(transaction).timeline,
        )
        positions[timeline] = _UNKNOWN_POSITION
        with explaining_a_slow_commit(archived.partition.database, self._throttle.observer):
            archived.commit()
        with suppress(DatabaseFailure):
            positions[timeline] = self._standbys.look(transaction).flushed

    def confirm(self) -> None:
        """Fails if a standby stays behind, or if a failover may already have undone a deletion."""
        session = self._session
        live = [each for each in session.store.databases if each.node.address in self._relied_on]
        nodes = list(dict.fromkeys([*self._archive_nodes(), *live]))
        try:
            while not self._do_and_wait(self._discard_copies, nodes, _ERASURE):
                pass
        except Stopped as stop:
            raise Stopped(
                f"{stop} We have not confirmed that the standbys have the erasure. Run again."
            ) from None
        # The wait has covered each node's present timeline, which is its highest.
        for node in (each.node for each in nodes):
            flushed = self._standbys.flushed_by_all(node.address)
            *earlier, _ = sorted(flushed)
            if any(flushed[each] < self._relied_on[node.address].get(each, 0) for each in earlier):
                raise Failure(
                    f"{node} has failed over during the erasure, so erased revisions may be back. Run again."
                )

    def _do_and_wait(self, work: Callable[[], None], nodes: Sequence[Database], stake: Stake) -> bool:
        """Waits until the standbys have all that `work` saw or wrote. False if a node has restarted."""
        session = self._session
        epochs = session.retry(partial(epochs_of, nodes))
        work()
        with suppress(ServerRestarted):
            commits = [session.retry(partial(self._standbys.visible_commits, each)) for each in nodes]
            for commit in commits:
                late = partial(session.retry, partial(self._standbys.reason_to_wait, commit, stake))
                wait_while(late, session, self._throttle.observer, Wait.STANDBYS)
            return {commit.server_epoch for commit in commits} == epochs
        return False

    def _archive_nodes(self) -> list[Database]:
        schemas = self._session.archive.schemas
        return list({each.node.address: each for schema in schemas for each in schema.databases}.values())

    def _discard_copies(self) -> None:
        self._notes += [note for note in discard_copies(self._throttle) if note not in self._notes]


@dataclass
class Listing:
    """Revisions by kind, name and etalon. Past `MOST_LISTED` they are only counted."""

    revisions: int = 0
    by_etalon: Counter[tuple[Kind, str, UUID]] = field(default_factory=Counter)
    # This is known only for rows that were erased.
    bytes: int = 0

    def table(self, title: str) -> TextTable:
        rows: list[list[object]] = [[*etalon, count] for etalon, count in sorted(self.by_etalon.items())]
        if unlisted := self.revisions - self.by_etalon.total():
            rows.append(["", "", "further etalons", unlisted])
        return TextTable(title, ["kind", "name", "etalon", ">revisions"], rows)

    def as_json(self) -> list[dict[str, object]]:
        return [
            {"kind": kind, "name": name, "etalon_id": id, "revisions": count}
            for (kind, name, id), count in sorted(self.by_etalon.items())
        ]

    def add(self, etalon: tuple[Kind, str, UUID], revisions: int) -> None:
        self.revisions += revisions
        if len(self.by_etalon) < MOST_LISTED or etalon in self.by_etalon:
            self.by_etalon[etalon] += revisions


def vacuum(throttle: Throttle, partitions: Sequence[ArchivePartition]) -> list[str]:
    """Returns the notes for the receipt, which say what a vacuum does and doesn't remove."""
    if not partitions:
        return []
    # Partitions on one node share some of their tables.
    tables = {(each.database, table): each for each in partitions for table in each.tables}
    warnings = []
    for (database, table), partition in tables.items():
        throttle.observer.progress(1, f"vacuum of {table.name}")
        try:
            warnings += throttle.run(partial(partition.vacuum, table), writes_to=[database])
        except Unwatched as error:
            warnings.append(str(error))
    done = _VACUUMED
    if warnings:
        done = f"Not every table could be vacuumed ({warnings[0]}). {NOT_VACUUMED}"
    holding_values = dict.fromkeys(str(table) for _, table in tables if table.name != "backfilled_checksum")
    return [
        f"{done} A vacuum does not overwrite the bytes: they can stay in the data files' free space until "
        "it is reused, and they stay in WAL, WAL archives and backups until those expire. To rewrite the "
        f"data files now, run VACUUM FULL on: {', '.join(holding_values)}."
    ]
