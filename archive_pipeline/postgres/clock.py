"""Tells the time by a database's clock. Ages and deadlines use it, since a host's own clock may be wrong."""

import time
from datetime import UTC, datetime, timedelta

from archive_pipeline.postgres.database import Database


class Clock:
    """Asks the server once, and then counts the seconds itself. So only the first reading can fail."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._first_reading: tuple[datetime, float] | None = None

    def now(self) -> datetime:
        if self._first_reading is None:
            with self._database.reading(stoppable=False) as transaction:
                now = transaction.value("SELECT clock_timestamp()")
                self._first_reading = now.astimezone(UTC), time.monotonic()
        reading, read_at = self._first_reading
        return reading + timedelta(seconds=time.monotonic() - read_at)
