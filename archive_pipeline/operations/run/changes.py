"""Looking through a shard for the etalons that were written to, in steps that the gate paces."""

from collections.abc import Iterator
from functools import partial

from archive_pipeline.gate.throttle import Permit, Throttle
from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.store.changes import TABLES, Stamp, Written, read_stamp, written_since
from archive_pipeline.store.store import LiveShard

_PAGES = 8000
_GENTLE_PAGES = 1000


class HistoryBroken(Exception):
    """The server has restarted, or a table was rewritten, so we can't tell what has changed."""


class Changes:
    """What was written from the transaction `xid` on. `stamp` is where the next look may begin.

    Each step has its own snapshot. A row that an update takes past us has a newer `xmin`, for that next look.
    """

    def __init__(self, throttle: Throttle, permit: Permit, shard: LiveShard) -> None:
        self._throttle, self._permit, self._shard = throttle, permit, shard
        self._live = throttle.session.store.database(shard)
        self.stamp = permit.run(self._read_stamp)
        # The share of the pages that has been looked at.
        self.done = 0.0

    def since(self, history: str, xid: int, created: tuple[int, int] | None = None) -> Iterator[Written]:
        """An etalon may come many times. See `written_since`."""
        if not self.stamp.follows(history, xid):
            raise HistoryBroken
        for table in TABLES:
            page = 0
            while page < self.stamp.pages[table]:
                pages = _GENTLE_PAGES if self._throttle.pacer.gentle else _PAGES
                yield self._permit.run(
                    partial(self._look, table, arrays.page_range(range(page, page + pages)), xid, created)
                )
                self.done += min(pages, self.stamp.pages[table] - page) / sum(self.stamp.pages.values())
                page += pages
        if not self._permit.run(self._read_stamp).follows(history, xid):
            raise HistoryBroken

    def _look(self, table: str, pages: tuple[str, str], xid: int, created: tuple[int, int] | None) -> Written:
        with self._live.reading(BY_INDEX) as live:
            return written_since(live, self._shard, table, pages, xid, created)

    def _read_stamp(self) -> Stamp:
        with self._live.reading() as live:
            return read_stamp(live, self._shard)
