"""Reads the revisions of origins from the live store and both tiers, each once, while others move them.

A page is read while we have the live shard's lock alone. So no run deletes a live row meanwhile, and no
restore inserts one. A revision that is not live then is in the archive, and stays there while we read,
since the side that receives a row commits first. One that is on both sides is taken from the live one. The
platform never asks for that lock. The files are read after it is released, as they are never edited.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate, groupby
from operator import attrgetter
from uuid import UUID

from archive_pipeline.archive.lineage import partitions_with
from archive_pipeline.archive.partition import ArchivePartition
from archive_pipeline.fault_points import FaultPoint
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.export.origins import Origin, live_origins
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.postgres.locks import Side, queue_for_shard
from archive_pipeline.store.lookup import origins_on
from archive_pipeline.store.store import LiveShard
from archive_pipeline.tiers.cold_access import Outdated
from archive_pipeline.tiers.reader import PageSource, PartitionReader
from archive_pipeline.vistory import Content, ContentPage, KeyRange, RevisionTable, TextKey

# The most that one table or file gives at a time.
PAGE_ROWS = 8000
PAGE_BYTES = 12 * 2**20
# We ask for origins that fill this much of a page, since the rows past a full page are read again.
_FILL = 0.7
# A merge between two nodes can leave an origin on neither for a moment. So long after that, it is wiped.
_MERGE_SECONDS = 1.0


class RevisionReader:
    """Reads the revisions of one kind."""

    def __init__(self, throttle: Throttle, kind: Kind, partitions: Sequence[ArchivePartition]) -> None:
        self._throttle, self._session, self._kind = throttle, throttle.session, kind
        self._partitions = list(partitions)
        # What the last page had. The next is sized by that, and counts those rows against the rate.
        self._last_rows = 0
        self._rows_per_origin, self._bytes_per_origin = 20.0, 20_000.0

    def read(self, origins: Sequence[Origin]) -> Iterator[tuple[Origin, list[Content]]]:
        """Yields each origin's revisions in order, and before those of the next. They may come in pieces."""
        by_shard = defaultdict(list)
        for origin in sorted(origins, key=attrgetter("id")):
            by_shard[origin.shard].append(origin)
        for its_origins in by_shard.values():
            yield from self._of_one_shard(its_origins, None)

    def _of_one_shard(
        self, origins: list[Origin], after: TextKey | None
    ) -> Iterator[tuple[Origin, list[Content]]]:
        """Does `read` for sorted origins. `after` is the last revision of the first one that was yielded."""
        while origins:
            most_rows = self._throttle.step(PAGE_ROWS)
            fitting = min(most_rows / self._rows_per_origin, PAGE_BYTES / self._bytes_per_origin)
            asked = {str(each.id): each for each in origins[: max(1, int(_FILL * fitting))]}
            wanted = KeyRange([each.id for each in asked.values()], after, most_rows, PAGE_BYTES)
            (rows, is_cut), moved = self._page(origins[0].shard, wanted)
            # An origin's revisions come before those of the next, even if they are on another shard now.
            if origins[0].id in moved:
                yield from self._of_one_shard(self._found_again(origins[0].id), after)
                origins, after = origins[1:], None
                continue
            after = rows[-1][:3] if is_cut else None
            self._remember(rows)
            done = [id for id in asked if after is None or id < after[0]]
            if moved and (first_moved := str(min(moved))) <= (after[0] if after else done[-1]):
                # The page ends before an origin that has left, so that the next page begins with it.
                rows, after = [row for row in rows if row.origin_id < first_moved], None
                done = [id for id in asked if id < first_moved]
            origins = origins[len(done) :]
            for id, its_rows in groupby(rows, attrgetter("origin_id")):
                yield asked[id], list(its_rows)

    def _page(self, number: int | None, wanted: KeyRange) -> tuple[ContentPage, set[UUID]]:
        """Returns a page of all places together, and the origins that have left the shard."""
        shard = None if number is None else self._session.store.catalog.shards[self._kind][number]
        while True:
            FaultPoint.EXPORT_PAGE_BEGINS.reach()
            sources, moved = self._throttle.run(
                partial(self._begin, shard, wanted), revisions=self._last_rows
            )
            with suppress(Outdated):
                return _joined(sources), moved

    def _begin(self, shard: LiveShard | None, wanted: KeyRange) -> tuple[list[PageSource], set[UUID]]:
        if shard is None:
            # Nothing brings back the revisions of a wiped origin, so they need no lock.
            return self._begin_in_archive(wanted), set()
        with self._session.store.database(shard).reading(BY_INDEX) as live:
            queue_for_shard(live, Side.LIVE, shard.kind, shard.number)
            archived = self._begin_in_archive(wanted)
            FaultPoint.EXPORT_BETWEEN_SIDES.reach()
            page = RevisionTable(shard.vistory, shard.columns).page(live, wanted)
            # This comes last, so it also proves that the transaction and its lock have lasted.
            still_here = origins_on(live, shard, wanted.origin_ids)
        return [*archived, lambda _: page], set(wanted.origin_ids) - still_here

    def _begin_in_archive(self, wanted: KeyRange) -> list[PageSource]:
        session = self._session
        if session.settings.archive_nodes and len(self._partitions) < session.archive.shards:
            # A first run may be creating the archive just now. A partition that we knew stays on the list.
            found = session.archive.partitions(self._kind)
            known = {each.number for each in self._partitions}
            self._partitions += (each for each in found if found[each] and each.number not in known)
        partitions = partitions_with(self._partitions, wanted.origin_ids)
        return [source for each in partitions for source in PartitionReader(session, each).begin_page(wanted)]

    def _found_again(self, origin_id: UUID) -> list[Origin]:
        """Returns the origin on the shard to which a merge has taken it, or nothing if it was wiped."""
        find = partial(
            self._throttle.run, partial(live_origins, self._session.store, self._kind, [origin_id])
        )
        if not (found := find()) and len(self._session.store.databases) > 1:
            self._session.stop.sleep(_MERGE_SECONDS)
            return find()
        return found

    def _remember(self, rows: Sequence[Content]) -> None:
        self._last_rows = len(rows)
        if origins := len({row.origin_id for row in rows}):
            self._rows_per_origin = len(rows) / origins
            self._bytes_per_origin = 1 + sum(len(row.data_b or b"") for row in rows) / origins


def _joined(sources: Sequence[PageSource]) -> ContentPage:
    """Merges the sources' pages, as far as all are whole. Of two copies of a key, the later source's stays.

    It cuts the result after each source, so any number of files needs only the memory of a few pages.
    """
    by_key: dict[TextKey, Content] = {}
    last = None
    for source in sources:
        rows, is_cut = source(last)
        if not rows:
            continue
        by_key |= {row[:3]: row for row in rows}
        if is_cut:
            last = min(rows[-1][:3], last or rows[-1][:3])
        keys = [key for key in sorted(by_key) if last is None or key <= last]
        sizes = list(accumulate(len(by_key[key].data_b or b"") for key in keys))
        if (fitting := bisect_left(sizes, 2 * PAGE_BYTES) + 1) < len(keys):
            keys, last = keys[:fitting], keys[fitting - 1]
        by_key = {key: by_key[key] for key in keys}
    return ContentPage(list(by_key.values()), last is not None)
