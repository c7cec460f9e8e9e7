"""Reading a block part by part, so that one part can be read while the one before it is moved."""

from collections import deque

from archive_pipeline.operations.archiving.ledger import Ledger
from archive_pipeline.operations.archiving.plan import Pass
from archive_pipeline.postgres.database import Database
from archive_pipeline.store.part import Part, load
from archive_pipeline.store.shard import BY_INDEX
from archive_pipeline.store.walk import Etalons, Span, census, first_span

_FIRST_ETALONS = 1000
_REVISIONS_WANTED = 20_000
_MOST_GROWTH = 4


class PartSize:
    """The etalons that it takes to fill about one batch: few on a first night, and many on a quiet one."""

    def __init__(self) -> None:
        self.etalons = _FIRST_ETALONS

    def found(self, revisions: int, among_etalons: int, *, cut_short: bool) -> None:
        growth = min(_REVISIONS_WANTED / max(revisions, 1), 1 if cut_short else _MOST_GROWTH)
        self.etalons = max(1, int(among_etalons * growth))


class Parts:
    def __init__(self, live: Database, work: Pass, span: Span, size: PartSize, ledger: Ledger) -> None:
        self._live, self._work, self._size, self._ledger = live, work, size, ledger
        self._rest = span
        self._counted: deque[Etalons] = deque()

    def next(self) -> Part | None:
        """None after the last. After an error it may be called again."""
        while not self._counted and self._rest.after < self._rest.last:
            self._count_more()
        if not self._counted:
            return None
        with self._live.reading(BY_INDEX) as live:
            part = load(live, self._work.shard, self._counted[0])
        self._counted.popleft()
        return part

    def _count_more(self) -> None:
        work, etalons = self._work, self._size.etalons
        with self._live.reading(BY_INDEX) as live:
            span = first_span(live, work.shard, self._rest, etalons)
            counted = census(live, work.shard, span, work.names, work.operation.rule.always_kept)
        self._ledger.examined(counted)
        self._counted.extend(counted.loads())
        self._rest = Span(span.last, self._rest.last)
        revisions = int(counted.candidates.revisions.sum())
        self._size.found(revisions, etalons, cut_short=self._rest.after == self._rest.last)
