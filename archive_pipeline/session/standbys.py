"""Checks that every standby has flushed a commit of ours, so that a failover can't lose it.

The side that gives up rows commits only after the receiving side's standbys have flushed them. Otherwise a
standby that is promoted could lack rows which the other side has deleted already.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from archive_pipeline.advice import Advice
from archive_pipeline.errors import Failure
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.errors import DatabaseFailure
from archive_pipeline.postgres.server import Replication, Standby, flush_soon, replication, server_epoch
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.session.standby_rosters import Roster, Rosters
from archive_pipeline.settings.system import Key, Settings

# The longest wait for a standby while we hold locks.
BRIEF_WAIT_SECONDS = 1.0
# The longest wait with no locks. After it, the operation fails.
PATIENCE_SECONDS = 600
_IF_NEVER_PROMOTED = f"If it will never be promoted, list its name or its slot in {Key.IGNORED_STANDBYS}."
_ABOUT_AN_INACTIVE_SLOT = (
    "That standby is down, or it is a cascaded replica whose slot a tool such as Patroni advances now and "
    f"then. If it will never be promoted, list the slot in {Key.IGNORED_STANDBYS}."
)


@dataclass(frozen=True)
class WaitSubject:
    """What a wait for standbys protects, in the words of its messages."""

    what: str
    # What it means if a standby never flushes that.
    consequence: str


_REVISIONS = WaitSubject(
    "the revisions that we wrote there", "A failover to it would lose them, so they were kept on both sides."
)


@dataclass(frozen=True)
class Commit:
    """A commit that the node's standbys must flush."""

    database: Database
    server_epoch: str
    position: int
    made_at: float


class ServerRestarted(Exception):
    """The node has restarted or failed over since our commit, so we must read its rows again."""


class Standbys:
    """Follows the standbys of the nodes that one operation uses.

    A standby with no slot leaves no trace when its connection breaks. So we remember it, and wait for it
    until it is back or the node has failed over. The rosters pass that knowledge on to later operations.
    """

    def __init__(self, settings: Settings, reread: Callable[[], Settings | None], rosters: Rosters) -> None:
        self.rosters = rosters
        self._ignored = settings.ignored_standbys
        self._reread = reread
        self._lock = threading.Lock()
        # The standbys with no slot that we have seen: by node and timeline, and then by name and address,
        # which several standbys may share.
        self._seen: dict[tuple[str, str], dict[tuple[str | None, str | None], list[Standby]]] = {}
        # The last look at each primary, by its address.
        self._latest: dict[str, Replication] = {}
        self._flushed_by_all: dict[str, dict[str, int]] = defaultdict(dict)

    def problems(
        self, receivers: Iterable[Database], givers: Sequence[Database], *, despite_missing: bool = False
    ) -> list[str]:
        """Describes the receivers' standbys that are missing, or whose position we may not see.

        A receiver has no such problem if all `givers` are on its own server.
        """
        problems = []
        self.rosters.read()
        for database in receivers:
            now = self.of(database)
            found = [] if despite_missing else list(map(_explained, self._missing_from(database)))
            if any(each.flushed is None for each in now.standbys):
                found.append(_describe_hidden(database, now))
            if found and epochs_of(givers) != {now.server_epoch}:
                problems += found
        return problems

    def differences(self) -> list[str]:
        """Describes the standbys with no slot that any node had, and lacks now."""
        self.rosters.read()
        return list(dict.fromkeys(line for each in self.rosters.nodes for line in self._missing_from(each)))

    def missing_problems(self) -> list[str]:
        return [_explained(line) for line in self.differences()]

    def inactive_slot_notes(self, database: Database) -> list[str]:
        """Describes the node's inactive slots that we wait for."""
        return [
            f"We wait for {each} of {database.node}, so commands may be slow, or fail. "
            + _ABOUT_AN_INACTIVE_SLOT
            for each in self.of(database).standbys
            if each.is_inactive_slot
        ]

    def _missing_from(self, database: Database) -> list[str]:
        if self.rosters.damage:
            return [self.rosters.damage]
        if not (roster := self.rosters.of(database.node.address)).slotless:
            return []
        with database.reading() as transaction:
            now = replication(transaction)
        # An address that leads to a standby has a refusal of its own.
        missing = roster.missing(now, self._ignored) if now.timeline else {}
        return [
            f"{database.node} had {had} standby{'s' if had > 1 else ''} named {name!r} with no slot, and "
            f"{missing[name]} {'are' if missing[name] > 1 else 'is'} not connected now"
            for name, had in sorted(roster.slotless.items())
            if name in missing
        ]

    def look_and_remember(self) -> None:
        """Records the standbys of every node that this command has used, even if it never waits for them."""
        self.rosters.read()
        for database in self.rosters.nodes if self.rosters.are_kept else ():
            # A command that can do without this node must not fail here.
            with suppress(DatabaseFailure):
                if database.used_at:
                    self.of(database)
        self.remember()

    def remember(self) -> None:
        """Adds the standbys that we have seen to the stored rosters. It writes only if one changes."""
        changes = {
            address: partial(Roster.extended, now=now, ignored=self._ignored)
            for address, now in self._latest.copy().items()
        }
        changes = {at: extend for at, extend in changes.items() if extend(old := self.rosters.of(at)) != old}
        if changes and self.rosters.are_kept:
            self.rosters.change(changes)

    def accept(self) -> None:
        """Replaces the stored rosters by the standbys that are connected now."""
        with self._lock:
            self._seen.clear()
        changes = {
            each.node.address: partial(Roster.extended, now=self.of(each), ignored=self._ignored)
            for each in self.rosters.nodes
        }
        self.rosters.change(changes, from_scratch=True)

    def flushed_by_all(self, address: str) -> dict[str, int]:
        """Returns, for each timeline that we saw the node on, the position that all its standbys had."""
        with self._lock:
            return dict(self._flushed_by_all[address])

    def of(self, database: Database) -> Replication:
        """Returns `look` at the node, in a transaction of its own."""
        with database.reading() as transaction:
            return self.look(transaction)

    def look(self, transaction: Transaction) -> Replication:
        """Returns the node's state, with the standbys that we must wait for.

        The ignored ones are left out. Those that we remember and that are down count as having flushed
        nothing.
        """
        now = replication(transaction)
        slotless = defaultdict(list)
        for each in now.standbys:
            if each.slot is None and each.flushed is not None:
                slotless[each.name, each.address].append(each)
        with self._lock:
            seen = self._seen.setdefault((transaction.node.address, now.timeline), {})
            for each in now.others:
                # Before its first report, we may have taken this connection for a standby.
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
        now = replace(now, standbys=counted)
        if not now.timeline:
            # The address leads to a standby.
            return now
        address = transaction.node.address
        self._latest[address] = now
        if (roster := self.rosters.of(address)).timeline == now.timeline:
            # The roster may have standbys that went down before this process, such as a Celery worker, began.
            unseen = [Standby(name, None, None, 0) for name in roster.missing(now, self._ignored).elements()]
            now = replace(now, standbys=counted + unseen)
        with self._lock:
            positions = (each.flushed or 0 for each in now.standbys)
            self._flushed_by_all[address][now.timeline] = min(positions, default=now.flushed)
        return now

    def wait_briefly(self, committed: Transaction, database: Database, epoch: str) -> Commit | None:
        """Waits a moment for the standbys to flush a transaction that has just committed.

        Returns the commit if a standby still lacks it. An inactive slot is unlikely to move within a moment,
        so the caller does not keep its locks for one.
        """
        now = self.look(committed)
        commit, pause = Commit(database, epoch, now.flushed, time.monotonic()), 0.001
        while late := _standbys_behind(now, commit):
            if _is_long_wait(late, time.monotonic() + pause - commit.made_at):
                return commit
            time.sleep(pause)
            pause = min(pause * 2, 0.02)
            now = self.look(committed)
        return None

    def commits_so_far(self, database: Database) -> Commit:
        """Returns a `Commit` that stands for all that the node has flushed."""
        now = self.of(database)
        return Commit(database, now.server_epoch, now.flushed, time.monotonic())

    def visible_commits(self, database: Database) -> Commit:
        """Returns a `Commit` that also covers the asynchronous commits that the node has yet to flush."""
        with database.writing() as transaction:
            now = self.look(transaction)
            position = flush_soon(transaction) if now.standbys else now.flushed
            transaction.commit()
        return Commit(database, now.server_epoch, position, time.monotonic())

    def reason_to_wait(self, commit: Commit, subject: WaitSubject = _REVISIONS) -> str | None:
        """Names a standby that lacks the commit, if there is one. Fails if it has been late for too long."""
        late = _standbys_behind(self.of(commit.database), commit)
        if late and _is_long_wait(late, time.monotonic() - commit.made_at) and self._reread_ignored():
            late = _standbys_behind(self.of(commit.database), commit)
        if not late:
            return None
        # A connected standby is usually only milliseconds behind, so an inactive slot is the likelier cause.
        standby = max(late, key=lambda each: each.is_inactive_slot)
        reason = f"{standby} of {commit.database.node} has not flushed {subject.what}"
        if time.monotonic() < commit.made_at + PATIENCE_SECONDS:
            return f"Waiting: {reason}." + (f" {_ABOUT_AN_INACTIVE_SLOT}" if standby.is_inactive_slot else "")
        raise Failure(
            f"After {PATIENCE_SECONDS / 60:g} minutes, {reason}. {subject.consequence}\n"
            f"Bring the standby back, or drop its slot if it is gone, and run again. {_IF_NEVER_PROMOTED}"
        )

    def _reread_ignored(self) -> bool:
        """Reads the ignored standbys from the settings' file again. Returns whether they have changed."""
        before = self._ignored
        if settings := self._reread():
            self._ignored = settings.ignored_standbys
        return self._ignored != before


def _is_long_wait(late: Sequence[Standby], seconds: float) -> bool:
    """Returns whether a wait of so many seconds for these standbys is no longer brief, or will not be."""
    return seconds > BRIEF_WAIT_SECONDS or any(each.is_inactive_slot for each in late)


def _standbys_behind(now: Replication, commit: Commit) -> list[Standby]:
    if now.server_epoch != commit.server_epoch:
        raise ServerRestarted
    if any(each.flushed is None for each in now.standbys):
        raise Failure(_describe_hidden(commit.database, now))
    return [each for each in now.standbys if (each.flushed or 0) < commit.position]


def _explained(difference: str) -> str:
    return (
        f"{difference}. A failover to a standby that is down could lose revisions, or bring erased ones "
        f"back. Start that standby. If it is gone for good, or was promoted, {Advice.ADOPT_STANDBYS}"
    )


def _describe_hidden(database: Database, now: Replication) -> str:
    standby = next(each for each in now.standbys if each.flushed is None)
    user = '"' + database.node.user.replace('"', '""') + '"'
    return (
        f"{database.node} may not see the position of {standby}, so a failover to it could lose revisions. "
        f"{_IF_NEVER_PROMOTED} Otherwise, as a superuser, run:\n  GRANT pg_monitor TO {user};"
    )


def epochs_of(databases: Iterable[Database]) -> set[str]:
    """Returns the epochs of the databases' servers, which tell whether two sides share a server.

    Such sides share their WAL, so no standby gets the second side's commit without the first's.
    """
    epochs = set()
    for database in databases:
        with database.reading(stoppable=False) as transaction:
            epochs.add(server_epoch(transaction))
    return epochs
