"""The NumPy record in which expire keeps an archived revision, and the spill in which it sorts them."""

from contextlib import ExitStack

import numpy as np
from numpy.typing import NDArray

from archive_pipeline.postgres import arrays
from archive_pipeline.spill import MIXER, Records, SpillById
from archive_pipeline.vistory import TIMELINE_ROW, TimelineRows, id_halves

Hashes = NDArray[np.uint64]

RECORD = np.dtype(
    [
        *TIMELINE_ROW.descr,
        # The number of the revision's archive partition, and what we saw there.
        ("source", "i2"),
        ("frozen", "?"),
        ("damaged", "?"),
        ("place", "i8"),
        ("stored_bytes", "i4"),
        # Where the revision's origin is now. `name` is a position in the survey's list of names.
        ("shard", "i2"),
        ("etalon_id", arrays.UUID),
        ("name", "i4"),
        # The survey sets these when it judges the etalon: see `Expiry` and `live.digests`.
        ("unconditional", "?"),
        ("in_backdated_origin", "?"),
        ("live_digest", "u8"),
    ]
)

# How many records are in memory at a time.
GROUP_ROWS = 25_000
# An etalon or an origin that fills more groups than this is read in parts.
MOST_GROUPS_OF_ONE_ID = 6


def as_records(rows: TimelineRows) -> Records:
    """Returns the rows as `RECORD`s, with zero in every other field."""
    records = np.zeros(len(rows), RECORD)
    for name in TIMELINE_ROW.names or ():
        records[name] = rows[name]
    return records


def hashes(records: Records, *fields: str) -> Hashes:
    """Returns a 64-bit hash of these fields for each record."""
    mixed = np.full(len(records), MIXER)
    for name in fields:
        column = records[name]
        words = id_halves(column) if column.dtype == arrays.UUID else [column.astype(np.uint64)]
        for word in words:
            mixed = (mixed ^ word) * MIXER
            mixed = (mixed ^ mixed >> 32) * MIXER
            mixed ^= mixed >> 29
    return mixed


def spill_by(cleanup: ExitStack, shard_field: str, id_field: str) -> SpillById:
    """Returns an empty spill of `RECORD`s, which `cleanup` closes."""
    spill = SpillById(
        RECORD, id_field, GROUP_ROWS, shard_field=shard_field, whole_up_to=MOST_GROUPS_OF_ONE_ID
    )
    return cleanup.enter_context(spill)
