"""The platform's four reads of one etalon, in SQL."""

from datetime import datetime
from typing import Any
from uuid import UUID

from psycopg import sql
from psycopg.rows import TupleRow

from archive_pipeline.demo.database import Connection
from archive_pipeline.demo.platform_store import PlatformStore
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.statements import statements_beside

_SQL = statements_beside(__file__)


def read_parts(store: PlatformStore, kind: Kind, shard: int) -> dict[str, sql.Composable]:
    """What the reads are made of, so that one etalon's and the fingerprint's are the same SQL."""
    tables = store.tables(kind, shard)
    approval = sql.SQL("approval" if store.has_drafts else "'APPROVED'::text")
    revisions = _SQL["revisions"].format(approval=approval, **tables)
    visible = _SQL["visible"].format(revisions=revisions)
    picked = _SQL["origin_picked"].format(visible=visible)
    return {
        **tables,
        "revisions": revisions,
        "origin_as_of": _SQL["origin_as_of"].format(visible=visible),
        "origin_picked": picked,
        "origin_timeline": _SQL["origin_timeline"].format(picked=picked),
    }


class ShardReader:
    """Reads a shard's etalons over a connection to its node, as a user who may be an author or approver."""

    def __init__(
        self,
        connection: Connection,
        store: PlatformStore,
        kind: Kind,
        shard: int,
        *,
        user: str = "",
        approver: bool = False,
    ) -> None:
        self._connection = connection
        self._viewer = {"user": user, "approver": approver}
        parts = read_parts(store, kind, shard)
        self._statements = {
            name: _SQL[f"read_{name}"].format(**parts).as_bytes(connection)
            for name in ("as_of", "timeline", "next_revisions", "last_update")
        }

    def as_of(self, etalon_id: UUID, date: datetime | str) -> list[TupleRow]:
        """(origin_id, revision, status, payload) for each origin that has an answer on that date."""
        return self._read("as_of", etalon_id, date=date)

    def timeline(self, etalon_id: UUID) -> list[TupleRow]:
        """(origin_id, start, revision, status): who answers from each start on, or None where nobody does.

        Starts are text, as they may be infinite.
        """
        return self._read("timeline", etalon_id)

    def next_revisions(self, etalon_id: UUID) -> dict[UUID, int]:
        return dict(self._read("next_revisions", etalon_id))

    def last_update(self, etalon_id: UUID) -> datetime | None:
        latest: datetime | None = self._read("last_update", etalon_id)[0][0]
        return latest

    def _read(self, name: str, etalon_id: UUID, **values: Any) -> list[TupleRow]:
        values |= {"etalon_id": etalon_id, **self._viewer}
        return self._connection.execute(self._statements[name], values).fetchall()
