"""Goes through a large archive partition in the order of its heap, so that each page is used a few times.

A `HeapListing` reads the narrow columns once, and sorts them by origin on disk. The caller chooses among
them, and `HeapOrderQueue` gives the chosen rows back in the order of the heap.

To see whether a deleted revision was its origin's last, the server would visit the origin's other revisions,
at random. So each origin's lowest revision leaves in a last round, and the rounds before it skip that check.
The last round skips it too if we know what the table has left. Otherwise a vacuum precedes it, so that the
check does not visit each deleted revision through its index entry.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from enum import IntEnum
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from psycopg import sql

from archive_pipeline.archive.listed import LISTED, list_pages
from archive_pipeline.archive.partition import ArchivePartition
from archive_pipeline.archive.version import WriteWatch
from archive_pipeline.fault_points import FaultPoint
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.catalog import Columns, Table
from archive_pipeline.postgres.ids import IdSet
from archive_pipeline.spill import Records, Spill
from archive_pipeline.tiers.vacuum import vacuum
from archive_pipeline.timeline.arrays import Mask
from archive_pipeline.vistory import KEY, RevisionKey, id_halves

# The most rows that one piece of a scan should read.
SCAN_ROWS = 20_000
# How many records of a spill are in memory at a time.
GROUP_ROWS = 50_000

_USUAL_ROWS_PER_PAGE = 10
_ALL = sql.SQL("true")
# Several statements read a batch's pages, and all but the first should find them in the server's cache.
_SHARE_OF_CACHE = 1 / 8

# A revision's key, after the number by which a spill sorts it.
SORTED_KEY = np.dtype([("order", "i8"), *KEY.descr])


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
    """The keys and places of a partition's revisions, sorted by origin or by etalon on disk.

    Delete rows through `source`, so that `is_complete` can tell our own writes from those of others.
    """

    def __init__(
        self,
        throttle: Throttle,
        source: ArchivePartition,
        sorted_by: Literal["origin_id", "etalon_id"] = "origin_id",
    ) -> None:
        version = throttle.run(source.version)
        self.throttle, self._watch, self._sorted_by = throttle, WriteWatch(version), sorted_by
        self.source = replace(source, watch=self._watch)
        # A record's `name` is a position in this list.
        self.names: list[str] = []
        self._counted = version.revisions
        self._distinct: int | None = None
        self._spill = Spill(LISTED, "order")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._spill.close()

    def scan(
        self,
        chosen: sql.Composable = _ALL,
        stored_as: Columns = (),
        show: Callable[[float], None] = lambda _: None,
    ) -> None:
        """Lists every row. `show` gets the share that is done. For the other arguments, see `list_pages`."""
        throttle, source = self.throttle, self.source
        length = throttle.run(source.heap).pages
        for pages in heap_pieces(throttle, source.vistory, length, SCAN_ROWS, _USUAL_ROWS_PER_PAGE):
            for name, records in throttle.run(partial(list_pages, source, pages, chosen, stored_as)):
                if name not in self.names:
                    self.names.append(name)
                records["name"] = self.names.index(name)
                records["order"] = _id_prefixes(records[self._sorted_by])
                self._spill.add(records)
            show(pages.stop / length)

    def groups(self) -> Iterator[Records]:
        """Yields groups of whole origins or etalons, sorted by key. A row that was met twice comes once."""
        distinct = 0
        for rows in self._spill.groups(GROUP_ROWS):
            origin, id = id_halves(rows["origin_id"]), id_halves(rows["id"])
            identity = [id[1], id[0], rows["revision"], origin[1], origin[0]]
            order = np.lexsort(identity)
            rows = arrays.take(rows, order[_differs_from_previous(*(column[order] for column in identity))])
            distinct += len(rows)
            yield rows
        self._distinct = distinct

    def is_complete(self) -> bool:
        """Tells whether the scan found every row. Its pieces can miss one that moves between them.

        It missed none if it found as many as were counted, and nobody else has added or deleted any since.
        """
        if self._distinct is None:
            for _ in self.groups():
                pass
        version = self.throttle.run(self.source.version)
        return self._distinct == self._counted and self._watch.is_undisturbed(version)


class Round(IntEnum):
    # The revisions that the caller wants to go before the others.
    EARLY = 0
    MAIN = 1
    # The lowest revision of each origin.
    LOWEST = 2


class HeapOrderQueue:
    """A queue of the revisions that are to leave the archive: by round, then in heap order."""

    def __init__(self, throttle: Throttle, source: ArchivePartition, record: np.dtype[Any]) -> None:
        """`source` must have a watch, and rows must be deleted through it. A record has a key and a place."""
        assert source.watch
        self._throttle, self._source, self._watch = throttle, source, source.watch
        self._most_pages = max(1, int(throttle.run(source.heap).cache_pages * _SHARE_OF_CACHE))
        self._revisions_before, self._cleanup = throttle.run(source.version).revisions, ExitStack()
        self._queues = {each: self._cleanup.enter_context(Spill(record, "place")) for each in Round}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def __len__(self) -> int:
        return sum(map(len, self._queues.values()))

    def add(self, rows: Records, early: Mask | bool = False) -> None:
        """Queues rows, each origin's side by side. Its first goes last. `early` marks the first round's."""
        rounds = np.select(
            [_differs_from_previous(rows["origin_id"]), early], [Round.LOWEST, Round.EARLY], Round.MAIN
        )
        for each, queue in self._queues.items():
            queue.add(arrays.where(rows, rounds == each))

    def groups(
        self,
        finish: Callable[[], None] = lambda: None,
        *,
        deleting: bool = True,
        left_out: IdSet | None = None,
        with_other_rows: IdSet | None = None,
    ) -> Iterator[Records]:
        """Yields the queued rows, in groups of one round, except those of the origins `left_out`.

        When `finish` returns, every row given so far must have been deleted, or must stay. A caller that has
        a complete listing names the origins `with_other_rows`, which it has not queued.
        """
        watch, given = self._watch, 0
        watch.keeps_rows = lambda ids: np.ones(len(ids), np.bool_)
        for each, queue in self._queues.items():
            if each is Round.LOWEST and len(queue):
                finish()
                watch.keeps_rows = None
                if with_other_rows is not None and self._have_all_left(given):
                    watch.keeps_rows = with_other_rows.has
                elif deleting:
                    self._vacuum()
            for group in queue.groups(GROUP_ROWS):
                rows = arrays.where(group, ~left_out.has(group["origin_id"])) if left_out else group
                given += len(rows)
                yield rows
        finish()
        watch.keeps_rows = None

    def within_cache(self, rows: Records) -> Records:
        """Returns as many of the first rows as one batch should take, at most."""
        pages_so_far = np.cumsum(_differs_from_previous(rows["place"] >> arrays.ITEM_BITS))
        return rows[: np.searchsorted(pages_so_far, self._most_pages, side="right")]

    def _have_all_left(self, given: int) -> bool:
        """Returns whether the table has lost just so many rows, and all through our watch."""
        version = self._throttle.run(self._source.version)
        return self._watch.is_undisturbed(version) and version.revisions == self._revisions_before - given

    def _vacuum(self) -> None:
        throttle, source = self._throttle, self._source
        if obstacle := vacuum(throttle, source, source.vistory):
            throttle.observer.notice(
                f"{source.vistory} could not be vacuumed ({obstacle}), so its last revisions take longer."
            )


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
