"""Searching a shard's heaps for the etalons that were written to, in steps that the gate paces."""

from collections.abc import Iterator
from functools import partial

from archive_pipeline.gate.throttle import Permit, Throttle
from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.store.changes import (
    TABLES,
    ChangeBaseline,
    WrittenEtalons,
    baseline_of,
    written_since,
)
from archive_pipeline.store.store import LiveShard

# The heap pages that one transaction reads on a quiet server, and on a busy one.
PAGES_PER_STEP = 8000
GENTLE_PAGES_PER_STEP = 1000


class ChangesUnknown(Exception):
    """The server has restarted, or a table was rewritten, so we can't tell what has changed."""


class ChangeSearch:
    """Finds the etalons that were written to between an earlier baseline and `baseline`.

    Each step has its own snapshot, so an update can move a row to a page that we have passed. That row is
    newer than `baseline`, so the next search, which starts from there, finds it.
    """

    def __init__(
        self, throttle: Throttle, permit: Permit, shard: LiveShard, baseline: ChangeBaseline | None = None
    ) -> None:
        """Reads the present baseline, unless the caller just has."""
        self._throttle, self._permit, self._shard = throttle, permit, shard
        self._live = throttle.session.store.database(shard)
        self.baseline = baseline or permit.run(self._read_baseline)
        # The share of the pages that has been read.
        self.done = 0.0

    def since(
        self, history: str, xid: int, created: tuple[int, int] | None = None
    ) -> Iterator[WrittenEtalons]:
        """Yields, step by step, the etalons that were written to since `xid`. One may come many times."""
        if not self.baseline.follows(history, xid):
            raise ChangesUnknown
        for table in TABLES:
            page = 0
            while page < self.baseline.pages[table]:
                pages = GENTLE_PAGES_PER_STEP if self._throttle.pacer.gentle else PAGES_PER_STEP
                ctids = arrays.page_range(range(page, page + pages))
                yield self._permit.run(partial(self._search_pages, table, ctids, xid, created))
                self.done += min(pages, self.baseline.pages[table] - page) / sum(self.baseline.pages.values())
                page += pages
        if not self._permit.run(self._read_baseline).follows(history, xid):
            raise ChangesUnknown

    def _search_pages(
        self, table: str, pages: tuple[str, str], xid: int, created: tuple[int, int] | None
    ) -> WrittenEtalons:
        with self._live.reading(BY_INDEX) as live:
            return written_since(live, self._shard, table, pages, xid, created)

    def _read_baseline(self) -> ChangeBaseline:
        return baseline_of(self._throttle.session.store, self._shard)
