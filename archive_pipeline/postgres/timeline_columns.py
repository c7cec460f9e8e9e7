"""What the rule reads of some revisions, live or archived, as a structured array."""

from collections.abc import Sequence
from typing import Any
from uuid import UUID

import numpy as np
from numpy.typing import NDArray
from psycopg import sql

from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.revision_keys import RevisionKey
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.timeline import Revisions

TimelineRows = NDArray[np.void]

_SQL = statements_beside(__file__)
_FIELDS: list[tuple[str, Any]] = [
    ("origin_id", arrays.UUID),
    ("id", arrays.UUID),
    ("revision", ">i4"),
    ("valid_from", ">i8"),
    ("valid_to", ">i8"),
    ("create_date", ">i8"),
    ("state", ">i4"),
]


def packed(state: sql.Composable) -> sql.Composed:
    """Aggregates over the rows `v`, for `unpacked`."""
    return _SQL["packed"].format(state=state)


def unpacked(sent: Sequence[bytes | None]) -> TimelineRows:
    columns = {
        name: arrays.unpack(each, element) for (name, element), each in zip(_FIELDS, sent, strict=True)
    }
    rows = np.empty(len(columns["id"]), _FIELDS)
    for name, column in columns.items():
        rows[name] = column
    return rows


def as_revisions(rows: TimelineRows) -> Revisions:
    """Each origin stands alone, as if it were an etalon."""
    origin = np.unique(rows["origin_id"], return_inverse=True)[1].astype(np.int64)
    numbers = {name: rows[name].astype(np.int64) for name, _ in _FIELDS[2:6]}
    return Revisions(etalon=origin, origin=origin, state=rows["state"].astype(np.uint8), **numbers)


def origins_in(rows: TimelineRows) -> set[UUID]:
    return {UUID(bytes=id.tobytes()) for id in np.unique(rows["origin_id"])}


def of_origins(rows: TimelineRows, origin_ids: set[UUID]) -> NDArray[np.bool_]:
    return np.isin(rows["origin_id"], np.frombuffer(b"".join(id.bytes for id in origin_ids), arrays.UUID))


def key_of(row: np.void) -> RevisionKey:
    return RevisionKey(
        UUID(bytes=row["origin_id"].tobytes()),
        int(row["revision"]),
        UUID(bytes=row["id"].tobytes()),
    )
