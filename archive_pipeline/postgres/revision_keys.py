"""Revisions' keys as a table that any statement can read, even COPY, which takes no parameters."""

from collections.abc import Iterable, Sequence
from uuid import UUID

from psycopg import sql

# origin_id, revision, id
Key = tuple[UUID, int, UUID]


def uuids(ids: Iterable[UUID]) -> str:
    """The text of a uuid[]."""
    return "{" + ",".join(id.hex for id in ids) + "}"


def wanted(keys: Sequence[Key]) -> sql.Composed:
    """The table `wanted(origin_id, revision, id, n)`, in which `n` counts from 1."""
    return sql.SQL(
        "unnest({}::uuid[], {}::int[], {}::uuid[]) WITH ORDINALITY AS wanted(origin_id, revision, id, n)"
    ).format(
        uuids(key[0] for key in keys),
        "{" + ",".join(str(key[1]) for key in keys) + "}",
        uuids(key[2] for key in keys),
    )


def spelled(key: Key) -> str:
    return f"origin {key[0]}, revision {key[1]}, id {key[2]}"
