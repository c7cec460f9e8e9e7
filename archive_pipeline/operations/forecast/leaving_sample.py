"""Chooses the keys of a small sample of the revisions that would leave, to measure their compression.

These are the only revisions whose payloads a forecast reads, and it keeps them only in memory.
"""

import numpy as np
from numpy.typing import NDArray

from archive_pipeline.postgres import arrays
from archive_pipeline.store.parts import Part
from archive_pipeline.store.store import LiveShard
from archive_pipeline.vistory import id_halves

# The limits of one kind's sample.
MOST_REVISIONS, MOST_BYTES = 4000, 8 * 2**20
# A longer history compresses no differently, and would leave no room for other origins.
_MOST_OF_AN_ORIGIN, _MOST_BYTES_OF_AN_ORIGIN = 100, MOST_BYTES // 4
_LARGEST_REVISION = MOST_BYTES // 2
# Multiplying by it spreads even consecutive ids evenly.
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_ROW = np.dtype(
    [
        ("rank", "f8"),
        ("origin_id", arrays.UUID),
        ("revision", "i4"),
        ("sent_bytes", "i8"),
        ("shard", object),
        ("etalon_id", arrays.UUID),
        ("etalon_name", object),
    ]
)


class LeavingSample:
    """The sample of one kind: the origins whose ids have the lowest hashes (ranks), in any order offered."""

    def __init__(self) -> None:
        self.rows = np.empty(0, _ROW)
        self._highest_rank = np.inf

    def offer(self, shard: LiveShard, part: Part, leaves: NDArray[np.bool_], chance: float) -> None:
        """Considers the part's leaving rows for the sample.

        `chance` is the probability that the part was read. The ranks allow for it, so no scope is favoured.
        """
        high, low = id_halves(part.origins.id)
        ranks = ((high * _GOLDEN_RATIO + low) * _GOLDEN_RATIO).astype(np.float64) * chance
        origin, revision, sizes = part.revisions.origin, part.revisions.revision, part.narrow["sent_bytes"]
        rows = np.flatnonzero(leaves & (ranks <= self._highest_rank)[origin] & (sizes <= _LARGEST_REVISION))
        if not len(rows):
            return
        rows = rows[np.lexsort((revision[rows], ranks[origin[rows]]))]
        rows = rows[_earliest(origin[rows], sizes[rows])][:MOST_REVISIONS]

        offered, etalon = np.empty(len(rows), _ROW), part.revisions.etalon[rows]
        offered["rank"], offered["origin_id"] = ranks[origin[rows]], part.origin_id_of(rows)
        offered["revision"], offered["sent_bytes"] = revision[rows], sizes[rows]
        offered["shard"], offered["etalon_id"] = shard, part.etalons.id[etalon]
        offered["etalon_name"] = np.array(part.etalons.names, object)[part.etalons.name[etalon]]
        # A sampled forecast may read an etalon twice.
        kept = self.rows[~np.isin(self.rows["origin_id"], offered["origin_id"])]
        joined = np.concatenate([kept, offered])
        joined = joined[np.argsort(joined["rank"], kind="stable")]
        self.rows = joined[_sums_before(joined["sent_bytes"]) < MOST_BYTES][:MOST_REVISIONS]
        if len(self.rows) < len(joined) or len(self.rows) == MOST_REVISIONS:
            self._highest_rank = self.rows["rank"][-1]


def _earliest(origin: NDArray[np.int64], sizes: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Marks each origin's first rows, up to its limits. The rows must be grouped by origin."""
    place, before = np.arange(len(origin)), _sums_before(sizes)
    first = np.maximum.accumulate(np.where(np.diff(origin, prepend=-1) != 0, place, 0))
    return np.asarray(
        (place - first < _MOST_OF_AN_ORIGIN) & (before - before[first] < _MOST_BYTES_OF_AN_ORIGIN)
    )


def _sums_before(sizes: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.cumsum(sizes, dtype=np.int64) - sizes
