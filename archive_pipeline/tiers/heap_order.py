"""Going through a large archive partition in the order of its heap, to move or erase its revisions.

A `HeapListing` reads the narrow columns once, and sorts them by origin on disk. `Rounds` gives the keys back
as neighbours in the heap. Batches are still addressed by key, so a row that has moved is found all the same.

To see whether a deleted revision was its origin's last, the server would visit the origin's other revisions,
at random. So each origin's lowest revision waits for a round of its own, and the rounds before it need not
look. A vacuum comes between, or the last round would visit each deleted revision through its index entry.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from enum import IntEnum
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from archive_pipeline.archive.partition import ArchivedRow, ArchivePartition, RowFilter
from archive_pipeline.archive.version import WriteWatch
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.errors import Unwatched
from archive_pipeline.spill import Records, Spill
from archive_pipeline.vistory import RevisionKey, TimelineRows, id_halves, key_of

Mask = NDArray[np.bool_]

_SCAN_ROWS = 20_000
_USUAL_ROWS_PER_PAGE = 10
_ROWS_IN_MEMORY = 100_000
# Several statements read a batch's pages, and all but the first should find them in the server's cache.
_SHARE_OF_CACHE = 1 / 8

_KEY: list[tuple[str, Any]] = [("origin_id", arrays.UUID), ("revision", ">i4"), ("id", arrays.UUID)]
_QUEUED = np.dtype([("order", "i8"), *_KEY])
_LISTED = np.dtype(
    [
        *_QUEUED.descr,
        *((name, ">i8") for name in ("valid_from", "valid_to", "create_date")),
        ("state", "u1"),
        ("chosen", "?"),
        ("place", "i8"),
        ("etalon_id", arrays.UUID),
        ("name", "i4"),
    ]
)


def pieces(throttle: Throttle, pages: int) -> Iterator[range]:
    """A heap's pages, as many at a time as the pace allows."""
    piece = range(0)
    while piece.stop < pages:
        piece = range(piece.stop, piece.stop + max(1, throttle.step(_SCAN_ROWS) // _USUAL_ROWS_PER_PAGE))
        yield piece


class HeapListing:
    """A partition's revisions, by origin. Delete through `source`, so that it knows our own writes."""

    def __init__(self, throttle: Throttle, source: ArchivePartition) -> None:
        version = throttle.run(source.count_version)
        self.throttle, self.watch = throttle, WriteWatch(version)
        self.source = replace(source, watch=self.watch)
        # A record's `name` is a position in this list.
        self.names: list[str] = []
        self.chosen = 0
        self._counted = version.revisions
        self._distinct: int | None = None
        self._spill = Spill(_LISTED, "order")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._spill.close()

    def scan(self, chosen: RowFilter, after: RevisionKey | None = None) -> None:
        """It lists every row, and marks those after `after` that the filter chooses."""
        throttle, source = self.throttle, self.source
        for pages in pieces(throttle, throttle.run(source.heap).pages):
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
        """Whole origins, in the order of their keys. A row that the scan met twice is given once."""
        distinct = 0
        for bounds in self._spill.ranges(_ROWS_IN_MEMORY):
            rows = self._spill.between(*bounds)
            origin, id = id_halves(rows["origin_id"]), id_halves(rows["id"])
            identity = [id[1], id[0], rows["revision"], origin[1], origin[0]]
            order = np.lexsort(identity)
            rows = rows[order[_starts(*(column[order] for column in identity))]]
            distinct += len(rows)
            yield rows
        self._distinct = distinct

    def is_complete(self) -> bool:
        """The scan's pieces had snapshots of their own, so it can miss a row that moves.

        It has missed none if it found as many as were counted, and nobody has added or deleted any since.
        """
        if self._distinct is None:
            for _ in self.by_origin():
                pass
        version = self.throttle.run(self.source.count_version)
        return self._distinct == self._counted and self.watch.is_undisturbed(version)


class Round(IntEnum):
    EARLY = 0
    MAIN = 1
    LOWEST = 2


class Rounds:
    """The listed revisions that are to leave the archive, in the order of their leaving."""

    def __init__(self, listing: HeapListing) -> None:
        self._listing, self._throttle, self._source = listing, listing.throttle, listing.source
        self._cleanup = ExitStack()
        self._queues = {each: self._cleanup.enter_context(Spill(_QUEUED, "order")) for each in Round}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def __len__(self) -> int:
        return sum(map(len, self._queues.values()))

    def add(self, rows: Records, early: Mask | bool = False) -> None:
        """Whole origins, in the order of their keys."""
        rounds = np.select([_starts(rows["origin_id"]), early], [Round.LOWEST, Round.EARLY], Round.MAIN)
        queued = rows[["order", "origin_id", "revision", "id"]].astype(_QUEUED)
        queued["order"] = rows["place"]
        for each, queue in self._queues.items():
            queue.add(queued[rounds == each])

    def pages(
        self, most_rows: Callable[[], int], finish: Callable[[], None], *, deleting: bool
    ) -> Iterator[tuple[Round, list[ArchivedRow]]]:
        """Those that are still archived. After `finish`, no revision given so far may be deleted any more."""
        throttle, source = self._throttle, self._source
        live = throttle.session.store.catalog.columns(source.kind)
        most_pages = max(1, int(throttle.run(source.heap).cache_pages * _SHARE_OF_CACHE))
        for each, queue in self._queues.items():
            if each is Round.LOWEST and len(queue):
                finish()
                if deleting:
                    self._vacuum()
            self._listing.watch.origins_stay = each < Round.LOWEST
            for bounds in queue.ranges(_ROWS_IN_MEMORY):
                waiting = queue.between(*bounds)
                while len(waiting):
                    keys = waiting[: most_rows()]
                    keys = keys[np.cumsum(_starts(keys["order"] >> arrays.ITEM_BITS)) <= most_pages]
                    waiting = waiting[len(keys) :]
                    if rows := throttle.run(partial(source.rows_with, live, list(map(key_of, keys)))):
                        yield each, rows

    def _vacuum(self) -> None:
        throttle, source = self._throttle, self._source
        try:
            warnings = throttle.run(partial(source.vacuum, source.vistory), writes_to=[source.database])
        except Unwatched as error:
            warnings = [str(error)]
        if warnings:
            throttle.observer.notice(
                f"{source.vistory} could not be vacuumed ({warnings[0]}), so its last revisions take longer."
            )


class KeySet:
    """A set of keys that need not fit in memory."""

    def __init__(self) -> None:
        self._spill = Spill(_QUEUED, "order")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._spill.close()

    def add(self, rows: Sequence[ArchivedRow]) -> None:
        self._spill.add(_as_queued(rows))

    def lacking(self, rows: Sequence[ArchivedRow]) -> list[ArchivedRow]:
        """The rows must be in the order of their keys."""
        asked, plain = _as_queued(rows), np.dtype((np.void, _QUEUED.itemsize))
        found = np.zeros(len(rows), np.bool_)
        for first, stop in self._spill.ranges(_ROWS_IN_MEMORY):
            start, end = np.searchsorted(asked["order"], [first, stop])
            if start < end:
                near = self._spill.between(int(asked["order"][start]), int(asked["order"][end - 1]) + 1)
                found[start:end] = np.isin(asked[start:end].view(plain), near.view(plain))
        return [row for row, is_found in zip(rows, found, strict=True) if not is_found]


def _as_queued(rows: Sequence[ArchivedRow]) -> Records:
    keys = (row.key for row in rows)
    records = np.array([(0, key.origin_id.bytes, key.revision, key.id.bytes) for key in keys], _QUEUED)
    records["order"] = _order_of(records["origin_id"])
    return records


def _as_listed(rows: TimelineRows) -> Records:
    records = np.zeros(len(rows), _LISTED)
    for name in rows.dtype.names or ():
        records[name] = rows[name]
    records["order"] = _order_of(rows["origin_id"])
    return records


def _order_of(ids: NDArray[np.void]) -> NDArray[np.int64]:
    """Their first bits, which sort as the ids do."""
    return np.asarray(id_halves(ids)[0] >> 2, np.int64)


def _starts(*columns: NDArray[Any]) -> Mask:
    """The rows that differ from the one before."""
    starts = np.ones(len(columns[0]), np.bool_)
    starts[1:] = np.any([column[1:] != column[:-1] for column in columns], axis=0)
    return starts
