"""How many revisions go into one write: few enough that its row locks are brief."""

import numpy as np
from numpy.typing import NDArray

MOST_BYTES = 16 * 2**20
_FIRST_ROWS = 1000
_TOO_LONG_SECONDS = 1.0
_ROOM_TO_GROW_SECONDS = 0.75
_QUICK_SECONDS = 0.25
_STEPS_PER_SECOND = 10


class BatchSize:
    """Starts small, shrinks when a batch takes over a second, and grows back."""

    def __init__(self, most_rows: int, revisions_per_second: float | None = None) -> None:
        if revisions_per_second is not None:
            most_rows = min(most_rows, max(1, int(revisions_per_second / _STEPS_PER_SECOND)))
        self._most_rows = most_rows
        self.rows = min(_FIRST_ROWS, most_rows)

    def next(self, sizes: NDArray[np.int64]) -> int:
        """How many of the rows of these sizes the next batch takes. A very large row goes alone."""
        return max(1, int(np.searchsorted(np.cumsum(sizes[: self.rows]), MOST_BYTES, side="right")))

    def took(self, rows: int, seconds: float) -> None:
        if seconds > _TOO_LONG_SECONDS:
            self.rows = min(self.rows, max(1, int(rows * _TOO_LONG_SECONDS / seconds / 2)))
        elif seconds < _ROOM_TO_GROW_SECONDS:
            # Over a slow link even one row is not quick, and the size must still recover.
            grown = rows * 2 if seconds < _QUICK_SECONDS else rows + rows // 4 + 1
            self.rows = min(self._most_rows, max(self.rows, grown))
