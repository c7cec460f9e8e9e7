"""Goes through a large archive partition in the order of its heap, for a restore or a purge.

A `HeapListing` reads the narrow columns once, and sorts them by origin on disk. The caller chooses among
them, and `HeapOrderQueue` gives the chosen rows back in the order of the heap. A batch is still addressed
by key, so it also finds a row that has moved since the listing.

To see whether a deleted revision was its origin's last, the server would visit the origin's other revisions,
at random. So each origin's lowest revision leaves in a last round, and the rounds before it skip that check.
A vacuum precedes the last round, which would otherwise visit each deleted revision through its index entry.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from enum import IntEnum
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from archive_pipeline.archive.partition import ArchivedRow, ArchivePartition, RowFilter
from archive_pipeline.archive.version import WriteWatch
from archive_pipeline.fault_points import FaultPoint
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.catalog import Table
from archive_pipeline.spill import Records, Spill
from archive_pipeline.tiers.vacuum import vacuum
from archive_pipeline.timeline.arrays import Mask
from archive_pipeline.vistory import RevisionKey, TimelineRows, id_halves, key_of

# The most rows that one piece of a scan should read.
SCAN_ROWS = 20_000
# How many records of a spill are in memory at a time.
GROUP_ROWS = 100_000

_USUAL_ROWS_PER_PAGE = 10
# Several statements read a batch's pages, and all but the first should find them in the server's cache.
_SHARE_OF_CACHE = 1 / 8

# A revision's key, after the number by which a spill sorts it.
SORTED_KEY = np.dtype([("order", "i8"), ("origin_id", arrays.UUID), ("revision", ">i4"), ("id", arrays.UUID)])
_LISTED = np.dtype(
    [
        *SORTED_KEY.descr,
        *((name, ">i8") for name in ("valid_from", "valid_to", "create_date")),
        ("state", "u1"),
        ("chosen", "?"),
        ("place", "i8"),
        ("etalon_id", arrays.UUID),
        ("name", "i4"),
    ]
)


def heap_pieces(
    throttle: Throttle, table: Table, pages: int, most_rows: int, rows_per_page: int
) -> Iterator[range]:
    """Yields the table's first `pages` pages in ranges, each as long as the pace allows at that moment."""
    done = 0
    FaultPoint.PAGES_SCANNED.reach(table, done)
    while done < pages:
        start, done = done, min(pages, done + max(1, throttle.step(most_rows) // rows_per_page))
        yield range(start, done)
        FaultPoint.PAGES_SCANNED.reach(table, done)


class HeapListing:
    """The keys and places of a partition's revisions, sorted by origin on disk.

    Delete rows through `source`, so that `is_complete` can tell our own writes from those of others.
    """

    def __init__(self, throttle: Throttle, source: ArchivePartition) -> None:
        version = throttle.run(source.version)
        self.throttle, self.watch = throttle, WriteWatch(version)
        self.source = replace(source, watch=self.watch)
        # A record's `name` is a position in this list.
        self.names: list[str] = []
        # How many of the listed rows the filter chose.
        self.chosen = 0
        self._counted = version.revisions
        self._distinct: int | None = None
        self._spill = Spill(_LISTED, "order")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._spill.close()

    def scan(self, chosen: RowFilter, after: RevisionKey | None = None) -> None:
        """Lists every row, and marks as chosen those whose key is above `after` and passes the filter."""
        throttle, source = self.throttle, self.source
        length = throttle.run(source.heap).pages
        for pages in heap_pieces(throttle, source.vistory, length, SCAN_ROWS, _USUAL_ROWS_PER_PAGE):
            for rows in throttle.run(partial(source.on_pages, chosen, after, pages)):
                if rows.etalon_name not in self.names:
                    self.names.append(rows.etalon_name)
                records = _as_listed(rows.timeline)
                records["chosen"] = rows.chosen
                records["place"] = arrays.places(rows.ctids)
                records["etalon_id"], records["name"] = rows.etalon_ids, self.names.index(rows.etalon_name)
                self.chosen += len(records) * rows.chosen
                self._spill.add(records)

    def by_origin(self) -> Iterator[Records]:
        """Yields groups of whole origins, sorted by key. A row that the scan met twice is given once."""
        distinct = 0
        for rows in self._spill.groups(GROUP_ROWS):
            origin, id = id_halves(rows["origin_id"]), id_halves(rows["id"])
            identity = [id[1], id[0], rows["revision"], origin[1], origin[0]]
            order = np.lexsort(identity)
            rows = rows[order[_differs_from_previous(*(column[order] for column in identity))]]
            distinct += len(rows)
            yield rows
        self._distinct = distinct

    def is_complete(self) -> bool:
        """Tells whether the scan found every row. Its pieces can miss one that moves between them.

        It missed none if it found as many as were counted, and nobody else has added or deleted any since.
        """
        if self._distinct is None:
            for _ in self.by_origin():
                pass
        version = self.throttle.run(self.source.version)
        return self._distinct == self._counted and self.watch.is_undisturbed(version)


class Round(IntEnum):
    # The revisions that the caller wants to go before the others.
    EARLY = 0
    MAIN = 1
    # The lowest revision of each origin.
    LOWEST = 2


class HeapOrderQueue:
    """A queue of the listed revisions that are to leave the archive: by round, then in heap order."""

    def __init__(self, listing: HeapListing) -> None:
        self._listing, self._throttle, self._source = listing, listing.throttle, listing.source
        self._cleanup = ExitStack()
        self._queues = {each: self._cleanup.enter_context(Spill(SORTED_KEY, "order")) for each in Round}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def __len__(self) -> int:
        return sum(map(len, self._queues.values()))

    def add(self, rows: Records, early: Mask | bool = False) -> None:
        """Queues rows, which must be whole origins, sorted by key. `early` marks the first round's."""
        rounds = np.select(
            [_differs_from_previous(rows["origin_id"]), early], [Round.LOWEST, Round.EARLY], Round.MAIN
        )
        queued = rows[["order", "origin_id", "revision", "id"]].astype(SORTED_KEY)
        queued["order"] = rows["place"]
        for each, queue in self._queues.items():
            queue.add(queued[rounds == each])

    def pages(
        self, most_rows: Callable[[], int], finish: Callable[[], None], *, deleting: bool
    ) -> Iterator[tuple[Round, list[ArchivedRow]]]:
        """Yields, in pages, the queued rows that are still archived.

        It calls `finish` before the last round. When that returns, every row given so far must have been
        deleted, or must stay.
        """
        throttle, source = self._throttle, self._source
        live = throttle.session.store.catalog.columns(source.kind)
        most_pages = max(1, int(throttle.run(source.heap).cache_pages * _SHARE_OF_CACHE))
        for each, queue in self._queues.items():
            if each is Round.LOWEST and len(queue):
                finish()
                if deleting:
                    self._vacuum()
            self._listing.watch.origins_stay = each < Round.LOWEST
            for waiting in queue.groups(GROUP_ROWS):
                while len(waiting):
                    keys = waiting[: most_rows()]
                    pages_so_far = np.cumsum(_differs_from_previous(keys["order"] >> arrays.ITEM_BITS))
                    keys = keys[pages_so_far <= most_pages]
                    waiting = waiting[len(keys) :]
                    if rows := throttle.run(partial(source.rows_with, live, list(map(key_of, keys)))):
                        yield each, rows

    def _vacuum(self) -> None:
        throttle, source = self._throttle, self._source
        if obstacle := vacuum(throttle, source, source.vistory):
            throttle.observer.notice(
                f"{source.vistory} could not be vacuumed ({obstacle}), so its last revisions take longer."
            )


def _as_listed(rows: TimelineRows) -> Records:
    records = np.zeros(len(rows), _LISTED)
    for name in rows.dtype.names or ():
        records[name] = rows[name]
    records["order"] = _id_prefixes(rows["origin_id"])
    return records


def keys_by_origin(rows: Records) -> Records:
    """Returns the rows' keys as records of `SORTED_KEY`, which a `Spill` orders by their origins."""
    keys = np.empty(len(rows), SORTED_KEY)
    keys["order"] = _id_prefixes(rows["origin_id"])
    for name in RevisionKey._fields:
        keys[name] = rows[name]
    return keys


def is_among(spilled: Spill, asked: Records) -> Mask:
    """Marks the `asked` keys that the spill has. Both are results of `keys_by_origin`."""
    found, as_bytes = np.zeros(len(asked), np.bool_), np.dtype((np.void, SORTED_KEY.itemsize))
    for group in spilled.groups(GROUP_ROWS, int(asked["order"].min()), int(asked["order"].max()) + 1):
        found |= np.isin(asked.view(as_bytes), group.view(as_bytes))
    return found


def _id_prefixes(ids: NDArray[np.void]) -> NDArray[np.int64]:
    """Returns the first 62 bits of each uuid, which sort as the uuids do."""
    return np.asarray(id_halves(ids)[0] >> 2, np.int64)


def _differs_from_previous(*columns: NDArray[Any]) -> Mask:
    """Marks the first row, and each row that differs in some column from the row before it."""
    starts = np.ones(len(columns[0]), np.bool_)
    starts[1:] = np.any([column[1:] != column[:-1] for column in columns], axis=0)
    return starts
