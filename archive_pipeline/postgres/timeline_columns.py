"""What the rule reads of some revisions, live or archived, as one NumPy record for each."""

from collections.abc import Sequence
from typing import Any
from uuid import UUID

import numpy as np
from numpy.typing import NDArray
from psycopg import sql

from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.revision_keys import Key
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.timeline import Revisions

Records = NDArray[np.void]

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
NO_RECORDS: Records = np.empty(0, _FIELDS)


def packed(state: sql.Composable) -> sql.Composed:
    """Aggregates over the rows `v`, for `unpacked`."""
    return _SQL["packed"].format(state=state)


def unpacked(sent: Sequence[bytes | None]) -> Records:
    columns = {
        name: arrays.unpack(each, element) for (name, element), each in zip(_FIELDS, sent, strict=True)
    }
    records = np.empty(len(columns["id"]), _FIELDS)
    for name, column in columns.items():
        records[name] = column
    return records


def as_revisions(records: Records) -> Revisions:
    """Each origin stands alone, as if it were an etalon."""
    origin = np.unique(records["origin_id"], return_inverse=True)[1].astype(np.int64)
    numbers = {name: records[name].astype(np.int64) for name, _ in _FIELDS[2:6]}
    return Revisions(etalon=origin, origin=origin, state=records["state"].astype(np.uint8), **numbers)


def origins_in(records: Records) -> set[UUID]:
    return {UUID(bytes=id.tobytes()) for id in np.unique(records["origin_id"])}


def of_origins(records: Records, origin_ids: set[UUID]) -> NDArray[np.bool_]:
    return np.isin(records["origin_id"], np.frombuffer(b"".join(id.bytes for id in origin_ids), arrays.UUID))


def key_of(record: np.void) -> Key:
    return (
        UUID(bytes=record["origin_id"].tobytes()),
        int(record["revision"]),
        UUID(bytes=record["id"].tobytes()),
    )
