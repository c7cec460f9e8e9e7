"""The time by a database's clock.

Several hosts share ages and deadlines, and any host's own clock may be wrong. So no age or deadline may
compare the clocks of two hosts: all go by one server's.
"""

import time
from datetime import UTC, datetime, timedelta

from archive_pipeline.postgres.database import Database


class Clock:
    """Asks the server once, and then counts the seconds itself. So only the first reading can fail."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._set: tuple[datetime, float] | None = None

    def now(self) -> datetime:
        if self._set is None:
            with self._database.reading(stoppable=False) as transaction:
                self._set = transaction.value("SELECT clock_timestamp()").astimezone(UTC), time.monotonic()
        reading, read_at = self._set
        return reading + timedelta(seconds=time.monotonic() - read_at)
