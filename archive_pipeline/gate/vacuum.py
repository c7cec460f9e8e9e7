"""Runs a VACUUM at full speed on an idle server, and at autovacuum's pace on any other.

No session can slow down another's vacuum. So the watchdog cancels a vacuum at full speed when a load begins
or a replica falls behind, as it does for retained WAL, and the gate then repeats it at the slow pace.
"""

from contextlib import nullcontext

from psycopg import sql

from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.errors import GaveWay
from archive_pipeline.postgres.libpq import run_maintenance
from archive_pipeline.postgres.transaction import ServerSettings

_FULL_SPEED: ServerSettings = {"vacuum_cost_delay": 0}
_AUTOVACUUM_PACE: ServerSettings = {"vacuum_cost_delay": "2ms", "vacuum_cost_limit": 200}
_CANCELLED = "we cancelled a vacuum, to finish it at autovacuum's pace"


class Vacuum:
    """One VACUUM statement. Run `attempt` at the gate, with the node among `writes_to`."""

    def __init__(self, throttle: Throttle, statement: sql.Composed, lock_timeout: str = "0") -> None:
        self._throttle, self._statement, self._lock_timeout = throttle, statement, lock_timeout
        self._has_given_way = False

    def attempt(self, database: Database) -> list[str]:
        """Runs the statement, and returns the server's warnings."""
        with database.reading() as transaction:
            is_slow = self._has_given_way or bool(self._throttle.reason_to_slow_down(database, transaction))
        settings = {**(_AUTOVACUUM_PACE if is_slow else _FULL_SPEED), "lock_timeout": self._lock_timeout}
        try:
            with nullcontext() if is_slow else self._throttle.only_while_idle(database, _CANCELLED):
                return run_maintenance(database, self._statement, settings)
        except GaveWay:
            self._has_given_way = True
            raise
