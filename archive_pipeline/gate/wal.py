"""Finds WAL that a server can't recycle, because its archiver or a replication slot still needs it.

The gate writes no revision while that WAL exceeds `max_retained_wal_mb`, or while the archiver fails.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from archive_pipeline.gate.looks import RecentLooks
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction

MEGABYTE = 2**20

_SQL = statements_beside(__file__)
_LOOK_EVERY_SECONDS = 0.25


@dataclass(frozen=True)
class WalRetainer:
    """The WAL archiver or a replication slot, with the WAL that it keeps on the server."""

    name: str
    bytes: int
    # A logical slot also retains what its consumer has had, back to the start of the oldest open transaction.
    unconsumed_bytes: int
    # Why it is not consuming WAL at all, if it isn't, and what to do about that.
    trouble: str | None = None
    remedy: str = ""
    # False for a failing archiver, which we wait for at once. An inactive slot may be a restarting standby.
    may_retain: bool = True

    def reason_to_wait(self, most_mb: int) -> str | None:
        if self.may_retain and self.bytes <= most_mb * MEGABYTE:
            return None
        return self.described(f", and max_retained_wal_mb is {most_mb:,}" if self.may_retain else "")

    def described(self, limit: str = "") -> str:
        trouble = f"{self.trouble}. It " if self.trouble else ""
        retains = f"retains {self.bytes / MEGABYTE:,.0f} MB of WAL{limit}"
        return f"{self.name} {trouble}{retains}. {self.remedy}".strip()


class WalWatch:
    """Compares the retained WAL with `max_retained_wal_mb`. An operation's threads share it."""

    def __init__(self, most_mb: int) -> None:
        self._most_mb = most_mb
        self._looks = RecentLooks(lambda each: self._first_reason(self.retainers(each)), _LOOK_EVERY_SECONDS)
        # By the node's address: its WAL position at our first look, and whether reading writes WAL there.
        self._first_positions: dict[str, int] = {}
        self._reads_write: dict[str, bool] = {}

    def reason_to_wait(self, writes_to: Sequence[Database], reads_from: Sequence[Database]) -> str | None:
        """Checks the nodes that we write to, and those that we read if reading writes WAL there."""
        return self._looks.first_reason([*writes_to, *filter(self._reading_writes_wal, reads_from)])

    def reason_to_interrupt(self, database: Database) -> str | None:
        """Returns why the watchdog should end a long statement.

        Only unconsumed WAL counts, because the statement's own transaction makes a logical slot retain more.
        """
        with database.watchdog_reading() as transaction:
            found = self._retainers(transaction)
        return self._first_reason([replace(each, bytes=each.unconsumed_bytes) for each in found])

    def retainers(self, database: Database) -> list[WalRetainer]:
        with database.reading() as transaction:
            return self._retainers(transaction)

    def _reading_writes_wal(self, database: Database) -> bool:
        address = database.node.address
        if address not in self._reads_write:
            with database.reading() as transaction:
                self._reads_write[address] = transaction.value(_SQL["logs_hints"])
        return self._reads_write[address]

    def _first_reason(self, retainers: Sequence[WalRetainer]) -> str | None:
        return next(filter(None, (each.reason_to_wait(self._most_mb) for each in retainers)), None)

    def _retainers(self, transaction: Transaction) -> list[WalRetainer]:
        """Lists the node's retainers. For a standby the query returns no row, since we add no WAL there."""
        found = []
        for written, archiver, slots in transaction.rows(_SQL["wal"]):
            found += [self._archiver(transaction, written, **archiver)] if archiver else []
            found += [
                WalRetainer(
                    f"the {kind} replication slot {name!r} of {transaction.node}",
                    written - needed_from,
                    written - consumed,
                    None if active else "is inactive",
                    "" if active else "Start its consumer, or drop it with pg_drop_replication_slot().",
                )
                for name, kind, active, needed_from, consumed in slots or ()
            ]
        return found

    def _archiver(
        self,
        transaction: Transaction,
        written: int,
        *,
        segment: int,
        failure: str | None,
        has_archived: bool,
        is_named: bool | None,
        archived_to: int,
        may_list: bool,
    ) -> WalRetainer:
        """Measures the archiver's backlog.

        The statistics show no failure if archive_command hangs or is not found, so we count the files too.
        """
        node, remedy = transaction.node, "See archive_command, and the server's log."
        if has_archived and is_named:
            files = (written - archived_to) // segment
        elif may_list:
            files = transaction.value(_SQL["unarchived_files"])
        else:
            since = min(archived_to, self._first_positions.setdefault(node.address, written))
            files = written // segment - since // segment
            remedy += " Without pg_monitor, this size is an estimate."
        trouble = "has archived nothing since the server started" if files > 0 and not has_archived else None
        backlog = max(0, files) * segment
        return WalRetainer(
            f"the WAL archiver of {node}",
            backlog,
            backlog,
            f"is failing: {failure}" if failure else trouble,
            remedy,
            may_retain=not failure,
        )
