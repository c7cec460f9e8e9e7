"""Revisions' keys, and a table of them that any statement can read, even COPY, which takes no parameters."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple
from uuid import UUID

from psycopg import sql


class RevisionKey(NamedTuple):
    origin_id: UUID
    revision: int
    id: UUID

    def __str__(self) -> str:
        return f"origin {self.origin_id}, revision {self.revision}, id {self.id}"


def uuids(ids: Iterable[UUID]) -> str:
    """The text of a uuid[]."""
    return "{" + ",".join(id.hex for id in ids) + "}"


def wanted(keys: Sequence[RevisionKey]) -> sql.Composed:
    """The table `wanted(origin_id, revision, id, n)`, in which `n` counts from 1."""
    return sql.SQL(
        "unnest({}::uuid[], {}::int[], {}::uuid[]) WITH ORDINALITY AS wanted(origin_id, revision, id, n)"
    ).format(
        uuids(key.origin_id for key in keys),
        "{" + ",".join(str(key.revision) for key in keys) + "}",
        uuids(key.id for key in keys),
    )
