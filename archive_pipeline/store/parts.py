"""Defines a `Part`: whole etalons in memory, with their origins and the narrow columns of their revisions.

The narrow columns are all that we need to judge a revision and to find its row again. No payload is read.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from psycopg import sql

from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.ids import IdIndex, Ids
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.store.store import LiveShard
from archive_pipeline.timeline import Revisions
from archive_pipeline.vistory import row_size, state_of

Rows = NDArray[np.intp]

# A revision in memory. `origin` is a position in an `Origins`, and `place` is the ctid as one number.
NARROW = np.dtype(
    [
        *((name, "i8") for name in ("valid_from", "valid_to", "create_date", "place", "xmin")),
        *((name, "i4") for name in ("origin", "revision")),
        # A row's room on the disk, and its size once decompressed.
        *((name, "u4") for name in ("stored_bytes", "sent_bytes")),
        ("state", "u1"),
    ]
)
_SQL = statements_beside(__file__)
_AS_SENT = [
    ("origin_id", arrays.UUID),
    ("revision", ">i4"),
    ("state", ">i4"),
    *((name, ">i8") for name in ("valid_from", "valid_to", "create_date")),
    *((name, ">u4") for name in ("stored_bytes", "sent_bytes")),
    ("ctid", arrays.TID),
]


@dataclass(frozen=True)
class Etalons:
    """Etalons as parallel arrays. `name` is a position in `names`, and `revisions` is a count."""

    id: Ids
    name: NDArray[np.int64]
    revisions: NDArray[np.int64]
    names: tuple[str, ...]

    def where(self, chosen: NDArray[np.bool_] | Rows | slice) -> "Etalons":
        return Etalons(self.id[chosen], self.name[chosen], self.revisions[chosen], self.names)


@dataclass(frozen=True)
class Origins:
    """Origins as parallel arrays. `etalon` is a position in an `Etalons`, and `place` is the row's ctid."""

    id: Ids
    etalon: NDArray[np.int32]
    place: NDArray[np.int64]
    enrichment: NDArray[np.bool_]

    @cached_property
    def index(self) -> IdIndex:
        return IdIndex(self.id)

    def where(self, chosen: NDArray[np.bool_] | Rows | slice) -> "Origins":
        return Origins(self.id[chosen], self.etalon[chosen], self.place[chosen], self.enrichment[chosen])


@dataclass(frozen=True)
class Part:
    """Some whole etalons of one shard, loaded at one time.

    `revisions.etalon` is a position in `etalons`, and `revisions.origin` one in `origins`.
    """

    etalons: Etalons
    origins: Origins
    revisions: Revisions
    # The same revisions as `NARROW` records.
    narrow: NDArray[np.void]
    # `server_epoch` at the time of the load.
    server_epoch: str

    @property
    def stored_bytes(self) -> NDArray[np.int64]:
        return self.narrow["stored_bytes"].astype(np.int64)

    @property
    def owners(self) -> tuple[Ids, Ids]:
        """Each origin's id, and its etalon's."""
        return self.origins.id, self.etalons.id[self.origins.etalon]

    def origin_id_of(self, rows: Rows) -> Ids:
        return self.origins.id[self.revisions.origin[rows]]


def narrow_columns(shard: LiveShard) -> sql.Composed:
    """Returns SQL for the two values that `narrow_rows` decodes: the packed rows `v`, and an xid's size."""
    return _SQL["narrow"].format(
        state=state_of(shard.columns),
        stored_bytes=row_size(shard.columns, stored=True),
        sent_bytes=row_size(shard.columns, stored=False),
    )


def narrow_rows(sent: bytes | None, xid_bytes: int, origins: Origins) -> NDArray[np.void]:
    """Decodes the result of `narrow_columns` into `NARROW` records, and drops rows of other origins."""
    # Postgres Pro Enterprise has transaction ids of 64 bits.
    found = np.frombuffer(sent or b"", [*_AS_SENT, ("xmin", f">u{xid_bytes}")])
    origin = origins.index.find(found["origin_id"])
    if not (known := origin >= 0).all():
        found, origin = arrays.take(found, np.flatnonzero(known)), origin[known]
    rows = np.empty(len(found), NARROW)
    computed = {"origin": origin, "place": arrays.places(found["ctid"])}
    for name in NARROW.names or ():
        rows[name] = computed[name] if name in computed else found[name]
    return rows


def part_of(etalons: Etalons, origins: Origins, narrow: NDArray[np.void], server_epoch: str) -> Part:
    """Builds the rule's input from loaded rows. It renumbers the origins, in `narrow` too."""
    # An etalon's origins are numbered in the order of their ids, which breaks the ties of `keep`.
    order = np.lexsort((origins.id.view("S16"), origins.etalon))
    number = np.empty_like(order)
    number[order] = np.arange(len(order))
    origins, origin = origins.where(order), number[narrow["origin"]]
    narrow["origin"] = origin
    numbers = ("revision", "valid_from", "valid_to", "create_date")
    revisions = Revisions(
        etalon=origins.etalon[origin].astype(np.int64),
        origin=origin,
        state=narrow["state"].copy(),
        enrichment=origins.enrichment[origin],
        **{name: narrow[name].astype(np.int64) for name in numbers},
    )
    return Part(etalons, origins, revisions, narrow, server_epoch)
