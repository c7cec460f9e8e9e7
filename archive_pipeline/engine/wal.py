"""WAL that a server can't recycle, because its archiver or a replication slot still needs it."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass

from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction

MEGABYTE = 2**20

_SQL = statements_beside(__file__)
_LOOK_EVERY_SECONDS = 0.25


@dataclass(frozen=True)
class Retainer:
    """The WAL archiver, or a slot."""

    name: str
    bytes: int
    # Why it is not consuming WAL at all, if it isn't, and what to do about that.
    trouble: str | None = None
    remedy: str = ""
    # An inactive slot may be a standby that is restarting. A failing archiver is never in order.
    may_retain: bool = True

    def reason_to_wait(self, most_mb: int) -> str | None:
        if self.may_retain and self.bytes <= most_mb * MEGABYTE:
            return None
        limit = f", and max_retained_wal_mb is {most_mb:,}" if self.may_retain else ""
        return self.described(limit)

    def described(self, limit: str = "") -> str:
        trouble = f"{self.trouble}. It " if self.trouble else ""
        retains = f"retains {self.bytes / MEGABYTE:,.0f} MB of WAL{limit}"
        return f"{self.name} {trouble}{retains}. {self.remedy}".strip()


class WalWatch:
    """Shared by an operation's threads, so that one look at a node serves them all."""

    def __init__(self, most_mb: int) -> None:
        self._most_mb = most_mb
        self._lock = threading.Lock()
        # By node: when we last looked, and what we found.
        self._looks: dict[str, tuple[float, list[Retainer]]] = {}
        self._first_positions: dict[str, int] = {}

    def reason_to_wait(self, databases: Sequence[Database]) -> str | None:
        with self._lock:
            for database in databases:
                address = database.node.address
                if (
                    address not in self._looks
                    or time.monotonic() > self._looks[address][0] + _LOOK_EVERY_SECONDS
                ):
                    self._looks[address] = time.monotonic(), self.retainers(database)
                if reason := self._first_reason(self._looks[address][1]):
                    return reason
        return None

    def reason_to_interrupt(self, database: Database) -> str | None:
        """For the watchdog, during one long statement. It must not be ended for a consumer that is only slow.

        A logical slot retains all the WAL of an open transaction, so a large one could else never finish.
        """
        with database.looking() as transaction:
            return self._first_reason([each for each in self._retainers(transaction) if each.trouble])

    def retainers(self, database: Database) -> list[Retainer]:
        with database.reading() as transaction:
            return self._retainers(transaction)

    def _first_reason(self, retainers: Sequence[Retainer]) -> str | None:
        return next(filter(None, (each.reason_to_wait(self._most_mb) for each in retainers)), None)

    def _retainers(self, transaction: Transaction) -> list[Retainer]:
        """A standby has none that we could add to."""
        node, found = transaction.node, []
        for written, segment, archiving, failure, archived, may_list, slots in transaction.rows(_SQL["wal"]):
            if archiving:
                if archived is not None:
                    files = (written - archived) // segment
                elif may_list:
                    files = transaction.value(_SQL["unarchived_files"])
                else:
                    # It has archived nothing since the server started, so it has at least all that we saw.
                    files = (
                        written // segment
                        - self._first_positions.setdefault(node.address, written) // segment
                    )
                found.append(
                    Retainer(
                        f"the WAL archiver of {node}",
                        max(0, files) * segment,
                        failure and f"is failing: {failure}",
                        "See archive_command, and the server's log.",
                        may_retain=not failure,
                    )
                )
            found += [
                Retainer(
                    f"the {kind} replication slot {name!r} of {node}",
                    written - needed_from,
                    None if active else "is inactive",
                    "" if active else "Start its consumer, or drop it with pg_drop_replication_slot().",
                )
                for name, kind, active, needed_from in slots or ()
            ]
        return found
