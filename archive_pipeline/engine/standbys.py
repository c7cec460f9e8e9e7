"""Making sure that a failover can't lose what we committed: every standby must have it on disk.

The side that gives up rows commits only after that. Otherwise a standby that is promoted could lack rows
which the other side has deleted already.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from archive_pipeline.errors import Failure
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.server import Replication, Standby, replication, server_epoch
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.settings.system import Key, Settings

BRIEF_WAIT_SECONDS = 1.0
PATIENCE_SECONDS = 600
_IF_NEVER_PROMOTED = f"If it will never be promoted, list its name or its slot in {Key.IGNORED_STANDBYS}."


@dataclass(frozen=True)
class Commit:
    """A commit that the node's standbys must flush."""

    database: Database
    server_epoch: str
    position: int
    made_at: float


class ServerRestarted(Exception):
    """The node is not the server that we committed on, so only another look at the rows tells what it has."""


class Standbys:
    """One for an operation.

    A standby with no slot leaves no trace when its connection breaks. So it is remembered, and waited for
    until it is back or the node has failed over.
    """

    def __init__(self, settings: Settings, reread: Callable[[], Settings | None]) -> None:
        self._ignored = settings.ignored_standbys
        self._reread = reread
        self._lock = threading.Lock()
        # By node and timeline, and then by name and address, which several standbys may share.
        self._seen: dict[tuple[str, str], dict[tuple[str | None, str | None], list[Standby]]] = {}

    def problems(self, receivers: Iterable[Database], givers: Sequence[Database]) -> list[str]:
        """The standbys that we would have to wait for, and may not see."""
        problems = []
        for database in receivers:
            now = self.of(database)
            if any(each.flushed is None for each in now.standbys) and epochs_of(givers) != {now.server_epoch}:
                problems.append(_hidden(database, now))
        return problems

    def of(self, database: Database) -> Replication:
        with database.reading() as transaction:
            return self.look(transaction)

    def look(self, transaction: Transaction) -> Replication:
        now = replication(transaction)
        slotless = defaultdict(list)
        for each in now.standbys:
            if each.slot is None and each.flushed is not None:
                slotless[each.name, each.address].append(each)
        with self._lock:
            seen = self._seen.setdefault((transaction.node.address, now.timeline), {})
            for each in now.others:
                # Until its first report, it may have passed for a standby.
                seen.pop((each.name, each.address), None)
            with_slots = {(each.name, each.address) for each in now.standbys if each.slot} - slotless.keys()
            missing = [
                key
                for key, known in seen.items()
                if len(known) > len(slotless[key]) and key not in with_slots
            ]
            away = [seen[key][0] for key in missing]
            seen.update(
                (key, [replace(e, flushed=0) for e in group])
                for key, group in slotless.items()
                if key not in missing
            )
        counted = [each for each in (*now.standbys, *away) if not {each.name, each.slot} & self._ignored]
        return replace(now, standbys=counted)

    def wait_briefly(self, committed: Transaction, database: Database, epoch: str) -> Commit | None:
        """Call it right after the COMMIT. Returns the commit if a standby is still without it."""
        now = self.look(committed)
        commit, pause = Commit(database, epoch, now.flushed, time.monotonic()), 0.001
        while _behind(now, commit):
            if time.monotonic() + pause > commit.made_at + BRIEF_WAIT_SECONDS:
                return commit
            time.sleep(pause)
            pause = min(pause * 2, 0.02)
            now = self.look(committed)
        return None

    def commits_so_far(self, database: Database) -> Commit:
        now = self.of(database)
        return Commit(database, now.server_epoch, now.flushed, time.monotonic())

    def reason_to_wait(self, commit: Commit) -> str | None:
        """None once every standby has the commit. It fails when one has been late for too long."""
        if time.monotonic() > commit.made_at + BRIEF_WAIT_SECONDS and (settings := self._reread()):
            self._ignored = settings.ignored_standbys
        if not (late := _behind(self.of(commit.database), commit)):
            return None
        reason = f"{late[0]} of {commit.database.node} has not flushed the revisions that we wrote there"
        if time.monotonic() < commit.made_at + PATIENCE_SECONDS:
            return f"Waiting: {reason}."
        raise Failure(
            f"After {PATIENCE_SECONDS / 60:g} minutes, {reason}. A failover to it would lose them, so they "
            "were kept on both sides.\nBring the standby back, or drop its slot if it is gone, and run "
            f"again. {_IF_NEVER_PROMOTED}"
        )


def _behind(now: Replication, commit: Commit) -> list[Standby]:
    if now.server_epoch != commit.server_epoch:
        raise ServerRestarted
    if any(each.flushed is None for each in now.standbys):
        raise Failure(_hidden(commit.database, now))
    return [each for each in now.standbys if (each.flushed or 0) < commit.position]


def _hidden(database: Database, now: Replication) -> str:
    standby = next(each for each in now.standbys if each.flushed is None)
    user = '"' + database.node.user.replace('"', '""') + '"'
    return (
        f"{database.node} may not see the position of {standby}, so a failover to it could lose revisions. "
        f"{_IF_NEVER_PROMOTED} Otherwise, as a superuser, run:\n  GRANT pg_monitor TO {user};"
    )


def epochs_of(databases: Iterable[Database]) -> set[str]:
    """Two sides on one server share their WAL, so no standby gets the second commit without the first."""
    epochs = set()
    for database in databases:
        with database.reading(stoppable=False) as transaction:
            epochs.add(server_epoch(transaction))
    return epochs
