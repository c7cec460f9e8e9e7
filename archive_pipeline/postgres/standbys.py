"""Which standbys a server has, and how much of its WAL each has on disk."""

from dataclasses import dataclass

from archive_pipeline.postgres.server import SERVER_LIFE
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction

_SQL = statements_beside(__file__)


@dataclass(frozen=True)
class Standby:
    # Its application_name and its address. A slot that nothing is connected to has neither.
    name: str | None
    address: str | None
    # Only a permanent one, which outlasts the connection.
    slot: str | None
    # The WAL position that it has flushed. None when we may not see it.
    flushed: int | None

    def __str__(self) -> str:
        if self.name is None:
            return f"the standby of the inactive slot {self.slot!r}"
        return f"the standby {self.name!r}" + (f" at {self.address}" if self.address else "")


@dataclass(frozen=True)
class Replication:
    server_life: str
    # A failover begins a new timeline. A restart does not.
    timeline: str
    flushed: int
    standbys: list[Standby]
    # The connections that only store WAL, and can't be promoted.
    others: list[Standby]


def replication(transaction: Transaction) -> Replication:
    """One statement, which may also follow a COMMIT on the same connection."""
    [(life, timeline, flushed, found)] = transaction.rows(_SQL["replication"].format(life=SERVER_LIFE))
    standbys = [Standby(*each) for *each, is_standby in found or () if is_standby]
    others = [Standby(*each) for *each, is_standby in found or () if not is_standby]
    return Replication(life, timeline, flushed, standbys, others)
