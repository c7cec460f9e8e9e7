"""Waits for the transactions that keep a compaction from going on, and names them if they stay too long.

We hold no lock and no slot while we wait.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

from psycopg import sql

from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.gate.waits import wait_while
from archive_pipeline.journal.waiting import Wait
from archive_pipeline.postgres.errors import Locked
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Row
from archive_pipeline.store.store import LiveShard

# How long we wait for one transaction before we skip the partition.
PATIENCE_SECONDS = 30

Result = TypeVar("Result")
_SQL = statements_beside(__file__)
_FIRST_PAUSE_SECONDS = 0.02
_LONGEST_PAUSE_SECONDS = 2.0


class Obstacle(Exception):
    """The partition has space that we can't give back now. The text says why. Other partitions go on."""


class Busy(Obstacle):
    """Someone holds a lock on the partition."""


class Blocker(NamedTuple):
    """A transaction, standby or slot that holds a lock on the partition, or keeps its dead rows."""

    who: str
    # An id that tells one transaction of a process from the next.
    transaction: str
    # Whether it is a vacuum or an index build. That ends by itself, so we wait for as long as it takes.
    is_maintenance: bool


class Obstacles:
    """Finds and waits for whoever keeps the compaction of one partition from going on."""

    def __init__(self, throttle: Throttle, shard: LiveShard, first_seen: dict[Blocker, float]) -> None:
        """A node's partitions share `first_seen`, so that we wait for one transaction only once."""
        self.throttle, self.shard = throttle, shard
        self.database = throttle.session.store.database(shard)
        self._session, self._first_seen = throttle.session, first_seen

    def run(self, work: Callable[[], Result], *, revisions: int = 0) -> Result:
        """Runs `work` through the gate, and again while it meets a lock. Raises `Busy` if that lock stays."""

        def attempt() -> list[Result]:
            try:
                return [work()]
            except Locked:
                return []

        give_up_at, pause = time.monotonic() + PATIENCE_SECONDS, _FIRST_PAUSE_SECONDS
        while not (done := self.throttle.run(attempt, revisions=revisions, writes_to=[self.database])):
            holders = self._lock_holders()
            if any(holder.is_maintenance for holder in holders):
                self.wait_for_lock_holders()
                give_up_at = time.monotonic() + PATIENCE_SECONDS
            elif time.monotonic() >= give_up_at:
                raise Busy(self._locked_by(holders))
            elif pause == _LONGEST_PAUSE_SECONDS:
                self.throttle.report_wait(Wait.LOCKS, f"{self._locked_by(holders)}.", on=self.shard)
            self._session.stop.sleep(pause)
            revisions, pause = 0, min(pause * 2, _LONGEST_PAUSE_SECONDS)
        return done[0]

    def wait_for_old_snapshots(self) -> None:
        """Waits until a vacuum can remove the row versions that are dead now.

        The row locks that exist now have then ended too.
        """
        self._wait_for(partial(self._older_than, self._next_xid()), self._held_back_by, Obstacle)

    def wait_for_lock_holders(self) -> None:
        """Waits for those that have a lock on the partition now.

        It polls, because if we queued for the lock, the platform would queue behind us.
        """
        listed = self._lock_holders()
        self._wait_for(
            lambda: [each for each in self._lock_holders() if each in listed], self._locked_by, Busy
        )

    def why_dead_rows_stay(self) -> str | None:
        """Returns a message that names whoever keeps dead row versions from being removed now, if anyone."""
        holders = self._older_than(self._next_xid())
        return self._held_back_by(holders) if holders else None

    def why_not_cut(self) -> str | None:
        """Returns what may have kept a vacuum from cutting off empty pages."""
        if self._read(_SQL["never_truncates"])[0][0]:
            return (
                f"old_snapshot_threshold is set on {self.database.node}, and with it a vacuum cannot "
                "truncate a file"
            )
        if holders := self._lock_holders():
            return (
                "truncating the file requires a moment in which nobody uses it, but "
                f"{self._locked_by(holders)}"
            )
        return None

    def _wait_for(
        self, look: Callable[[], list[Blocker]], why: Callable[[list[Blocker]], str], obstacle: type[Obstacle]
    ) -> None:
        began = time.monotonic()

        def reason_to_wait() -> str | None:
            if not (holders := look()):
                return None
            for holder in holders:
                since = self._first_seen.setdefault(holder, began)
                if not holder.is_maintenance and time.monotonic() >= since + PATIENCE_SECONDS:
                    raise obstacle(why(holders))
            return f"Waiting: {why(holders)}."

        wait_while(reason_to_wait, self._session, self.throttle.observer, Wait.TRANSACTIONS)

    def _held_back_by(self, holders: list[Blocker]) -> str:
        return f"{holders[0].who} on {self.database.node} keeps old row versions from being removed"

    def _locked_by(self, holders: list[Blocker]) -> str:
        who = " and ".join(holder.who for holder in holders[:3]) or "one transaction after another"
        return f"{self.shard.vistory.name} on {self.database.node} is in use by {who}"

    def _next_xid(self) -> str:
        return str(self._read(_SQL["next_xid"])[0][0])

    def _older_than(self, xid: str) -> list[Blocker]:
        return [Blocker(*row) for row in self._read(_SQL["older_than"], xid)]

    def _lock_holders(self) -> list[Blocker]:
        return [Blocker(*row) for row in self._read(_SQL["lock_holders"], self.shard.vistory.regclass)]

    def _read(self, query: sql.SQL, *parameters: object) -> list[Row]:
        def attempt() -> list[Row]:
            with self._session.store.database(self.shard).reading() as live:
                return live.rows(query, *parameters)

        return self._session.retry(attempt)
