"""Creating and editing the table of holds, on live node 0."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from psycopg import sql
from psycopg.types.json import Jsonb

from archive_pipeline.errors import Failure
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.locks import lock_class
from archive_pipeline.postgres.schemas import create_schema
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.tables import table_exists
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.store.catalog import DATA_SCHEMA
from archive_pipeline.store.holds import FORMAT_VERSION, HOLDS, format_problems

_SQL = statements_beside(__file__)
_NAMES = {"holds": HOLDS.identifier, "schema": sql.Identifier(HOLDS.schema)}


class NewHold(NamedTuple):
    etalon_id: UUID
    kind: Kind
    name: str
    origin_ids: Sequence[UUID]


@dataclass(frozen=True)
class Hold:
    etalon_id: UUID
    kind: str
    name: str
    origin_ids: list[UUID]
    held_by: str
    held_at: datetime
    reason: str | None

    def as_new(self) -> NewHold:
        return NewHold(self.etalon_id, Kind(self.kind), self.name, self.origin_ids)


def create_table(home: Transaction) -> list[str] | None:
    """Lets those who may delete revisions read it, and returns them. None if the table was there."""
    home.execute("SELECT pg_advisory_xact_lock($1::int, 0)", lock_class("holds"))
    if table_exists(home, HOLDS):
        return None
    create_schema(home, HOLDS.schema)
    home.execute(_SQL["create"].format(**_NAMES))
    users = [user for (user,) in home.rows(_SQL["archiving_users"], DATA_SCHEMA)]
    for user in users:
        home.execute(_SQL["share"].format(user=sql.Identifier(user), **_NAMES))
    # Only the schema's owner can open it to others. Anyone else's GRANT just warns.
    opened = "SELECT has_schema_privilege($1::name, $2::text, 'USAGE')"
    return [user for user in users if home.value(opened, user, HOLDS.schema)]


def add(home: Transaction, holds: Sequence[NewHold], held_by: str, reason: str | None) -> int:
    """A hold that exists gains the origins. Returns how many are new."""
    records = [
        hold._asdict() | {"etalon_id": str(hold.etalon_id), "origin_ids": list(map(str, hold.origin_ids))}
        for hold in holds
    ]
    rows = home.rows(_SQL["add"].format(**_NAMES), Jsonb(records), held_by, reason, FORMAT_VERSION)
    return sum(is_new for (is_new,) in rows)


def remove(home: Transaction, etalon_ids: Sequence[UUID]) -> None:
    home.execute(_SQL["remove"].format(**_NAMES), list(etalon_ids))


def listed(home: Transaction, etalon_ids: Sequence[UUID] | None = None) -> list[Hold]:
    if not table_exists(home, HOLDS):
        return []
    for problem in format_problems(home):
        raise Failure(problem)
    chosen = None if etalon_ids is None else list(etalon_ids)
    return [Hold(*row) for row in home.rows(_SQL["list"].format(**_NAMES), chosen)]
