"""What the rule needs to know about revisions, as one array per column."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from archive_pipeline.timeline.arrays import Integers, Mask

MILLISECOND = 1000

_EPOCH = datetime(2000, 1, 1, tzinfo=UTC)


def to_microseconds(moment: datetime) -> int:
    """An aware moment as PostgreSQL stores it: microseconds since 2000-01-01 UTC."""
    return (moment - _EPOCH) // timedelta(microseconds=1)


class State(IntEnum):
    """A revision's approval and status in one. `DECLINED` wins over any status."""

    APPROVED = 0  # and ACTIVE or INACTIVE
    DECLINED = 1
    PENDING = 2
    MERGED = 3
    UNKNOWN = 4


@dataclass(frozen=True, eq=False)
class Revisions:
    """All the revisions of some etalons, in any order.

    `etalon` and `origin` are labels. No two origins share one, and within an etalon they are ordered like
    the origins' ids. Dates are in the unit of `to_microseconds`; the least int64 stands for `-infinity` or
    a null start, and the greatest for `infinity` or a null end.
    """

    etalon: Integers
    origin: Integers
    revision: Integers
    valid_from: Integers
    valid_to: Integers
    create_date: Integers
    state: NDArray[np.uint8]

    def __len__(self) -> int:
        return len(self.revision)

    def take(self, rows: Integers) -> "Revisions":
        return Revisions(**{name: column[rows] for name, column in vars(self).items()})

    @property
    def inverted(self) -> Mask:
        return self.valid_from > self.valid_to

    @property
    def settled(self) -> Mask:
        return self.in_state(State.APPROVED) & ~self.inverted

    def in_state(self, state: State) -> Mask:
        return np.equal(self.state, np.uint8(state))
