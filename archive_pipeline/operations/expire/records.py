"""Archived revisions as NumPy records, and keeping more of them than fit in memory."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from archive_pipeline.postgres import arrays
from archive_pipeline.spill import Records, Spill
from archive_pipeline.timeline.arrays import Integers, Mask
from archive_pipeline.vistory import TIMELINE_ROW, TimelineRows, id_halves

Hashes = NDArray[np.uint64]

RECORD = np.dtype(
    [
        ("order", "i8"),
        *TIMELINE_ROW.descr,
        # The number of its archive partition, and what we saw there.
        ("source", "i2"),
        ("frozen", "?"),
        ("damaged", "?"),
        # Where its origin is now. `name` is a position in the survey's list of names.
        ("shard", "i2"),
        ("etalon_id", arrays.UUID),
        ("name", "i4"),
        # From its judgement: see `Expiry`, and `LiveSide.digests`.
        ("unconditional", "?"),
        ("in_backdated_origin", "?"),
        ("live_digest", "u8"),
    ]
)

_GROUP_ROWS = 25_000
# An id that fills so many groups is given in parts.
_MOST_GROUPS_OF_ONE = 6
# The bits of `order` below the shard's number: the start of the id, its hash, and the end of the revision.
_START_BITS, _HASH_BITS, _REVISION_BITS = 20, 16, 12
_ID_BITS = _START_BITS + _HASH_BITS
_MIXER = np.uint64(0x9E37_79B9_7F4A_7C15)


def as_records(rows: TimelineRows) -> Records:
    records = np.zeros(len(rows), RECORD)
    for name in TIMELINE_ROW.names or ():
        records[name] = rows[name]
    return records


def as_timeline(records: Records) -> TimelineRows:
    return records[list(TIMELINE_ROW.names or ())].astype(TIMELINE_ROW)


def where(records: Records, chosen: Mask) -> Records:
    return arrays.take(records, np.flatnonzero(chosen))


def hashes(records: Records, *fields: str) -> Hashes:
    mixed = np.full(len(records), _MIXER)
    for name in fields:
        column = records[name]
        words = id_halves(column) if column.dtype == arrays.UUID else [column.astype(np.uint64)]
        for word in words:
            mixed = (mixed ^ word) * _MIXER
            mixed = (mixed ^ mixed >> 32) * _MIXER
            mixed ^= mixed >> 29
    return mixed


class Grouped:
    """Records on disk, by a field with a shard's number, and then nearly in the order of a field with an id.

    Add all of them before reading any.
    """

    def __init__(self, cleanup: ExitStack, shard_field: str, id_field: str) -> None:
        self._shard_field, self._id_field = shard_field, id_field
        self._spill = cleanup.enter_context(Spill(RECORD, "order"))
        self.shards: set[int] = set()

    def add(self, records: Records) -> None:
        """It keeps the array itself, and overwrites its `order`."""
        if len(records):
            shards = records[self._shard_field].astype(np.int64)
            order = (shards << _ID_BITS | self._order_of_ids(records)) << _REVISION_BITS
            records["order"] = order + records["revision"] % 2**_REVISION_BITS
            self.shards.update(np.unique(shards).tolist())
            self._spill.add(records)

    def groups(self, shard: int, near: Records | None = None) -> Iterator[tuple[Records, bool]]:
        """Each with whether it has all records of its ids. With `near`, at least the records of those ids."""
        cuts, divided = self._cuts
        span = np.array([0, 2**_ID_BITS - 1]) if near is None else self._order_of_ids(near)
        low, high = (((shard << _ID_BITS) + int(at)) << _REVISION_BITS for at in (span.min(), span.max() + 1))
        for first, stop in pairwise([low, *cuts[(low < cuts) & (cuts < high)].tolist(), high]):
            if len(records := self._spill.between(first, stop)):
                yield records, first >> _REVISION_BITS not in divided

    @cached_property
    def _cuts(self) -> tuple[Integers, set[int]]:
        """Where groups begin, and the ids that are divided among several."""
        starts = [first for first, _ in self._spill.ranges(_GROUP_ROWS)]
        filled = Counter(start >> _REVISION_BITS for start in starts)
        divided = {id for id, groups in filled.items() if groups > _MOST_GROUPS_OF_ONE}
        cuts = {id << _REVISION_BITS for id in (*filled, *(id + 1 for id in divided))}
        cuts.update(start for start in starts if start >> _REVISION_BITS in divided)
        return np.array(sorted(cuts), np.int64), divided

    def _order_of_ids(self, records: Records) -> Integers:
        """The hash keeps the groups small where many ids begin alike."""
        start = id_halves(records[self._id_field])[0] >> 64 - _START_BITS
        return np.asarray(start << _HASH_BITS | hashes(records, self._id_field) >> 64 - _HASH_BITS, np.int64)
