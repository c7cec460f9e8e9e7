"""Creating and editing the table of holds, on live node 0."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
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
from archive_pipeline.store.holds import (
    FORMAT_VERSION,
    HOLDS,
    MERGED_IDS,
    format_problems,
    merged_ids_column,
    survivors,
)
from archive_pipeline.store.store import Store
from archive_pipeline.store.whereabouts import LiveEtalon

_SQL = statements_beside(__file__)
_NAMES = {"holds": HOLDS.identifier, "schema": sql.Identifier(HOLDS.schema)}


class NewHold(NamedTuple):
    etalon_id: UUID
    kind: Kind
    name: str
    origin_ids: Sequence[UUID]
    # The etalons that it was merged into, and those that were merged into it or into them.
    merged_ids: Sequence[UUID] = ()


@dataclass(frozen=True)
class Hold:
    etalon_id: UUID
    kind: str
    name: str
    origin_ids: list[UUID]
    held_by: str
    held_at: datetime
    reason: str | None
    merged_ids: list[UUID]

    def as_new(self) -> NewHold:
        return NewHold(self.etalon_id, Kind(self.kind), self.name, self.origin_ids, self.merged_ids)


def create_table(home: Transaction) -> list[str] | None:
    """Lets those who may delete revisions read it, and returns them. None if the table was there.

    A table of format version 1 is migrated.
    """
    home.execute("SELECT pg_advisory_xact_lock($1::int, 0)", lock_class("holds"))
    if table_exists(home, HOLDS):
        _migrate(home)
        return None
    create_schema(home, HOLDS.schema)
    home.execute(_SQL["create"].format(**_NAMES))
    _migrate(home)
    users = [user for (user,) in home.rows(_SQL["archiving_users"], DATA_SCHEMA)]
    for user in users:
        home.execute(_SQL["share"].format(user=sql.Identifier(user), **_NAMES))
    # Only the schema's owner can open it to others. Anyone else's GRANT just warns.
    opened = "SELECT has_schema_privilege($1::name, $2::text, 'USAGE')"
    return [user for user in users if home.value(opened, user, HOLDS.schema)]


def add(home: Transaction, holds: Sequence[NewHold], held_by: str, reason: str | None) -> int:
    """A hold that exists gains the origins. Returns how many are new."""
    rows = home.rows(_SQL["add"].format(**_NAMES), _as_json(holds), held_by, reason, FORMAT_VERSION)
    return sum(is_new for (is_new,) in rows)


def as_they_reach(store: Store, holds: Sequence[NewHold]) -> tuple[list[NewHold], set[UUID]]:
    """Each hold with all that it covers in the store now, and the ids of those that cover something live."""
    by_id: dict[UUID, LiveEtalon] = {}
    for kind in {hold.kind for hold in holds} & set(store.catalog.kinds):
        etalon_ids = {id for hold in holds if hold.kind is kind for id in (hold.etalon_id, *hold.merged_ids)}
        origin_ids = {id for hold in holds if hold.kind is kind for id in hold.origin_ids}
        for etalon in survivors(store, kind, etalon_ids, origin_ids):
            by_id |= dict.fromkeys([etalon.id, *etalon.origin_ids], etalon)
    widened, live = [], set()
    for hold in holds:
        origin_ids, etalon_ids = set(hold.origin_ids), set(hold.merged_ids)
        reached = {by_id[id].id for id in (hold.etalon_id, *etalon_ids, *origin_ids) if id in by_id}
        for id in reached:
            live.add(hold.etalon_id)
            origin_ids.update(by_id[id].origin_ids)
            etalon_ids.update([id, *by_id[id].initial_owners])
        widened.append(
            hold._replace(origin_ids=sorted(origin_ids), merged_ids=sorted(etalon_ids - {hold.etalon_id}))
        )
    return widened, live


def widen(home: Transaction, holds: Sequence[NewHold]) -> None:
    """Those that still exist gain the ids. A user that may only read the holds changes nothing."""
    [(owns, may_update, _)] = home.rows(_SQL["may_widen"], HOLDS.regclass)
    if may_update and (owns or merged_ids_column(home) is MERGED_IDS):
        create_table(home)
        home.execute(_SQL["widen"].format(**_NAMES), _as_json(holds), FORMAT_VERSION)


def migration_problems(home: Transaction) -> list[str]:
    if not table_exists(home, HOLDS) or merged_ids_column(home) is MERGED_IDS:
        return []
    [(owns, _, owner)] = home.rows(_SQL["may_widen"], HOLDS.regclass)
    problem = (
        f"The holds on {home.node} have format version 1, and only their owner can migrate them. "
        f"Add a hold once as {owner}."
    )
    return [] if owns else [problem]


def remove(home: Transaction, etalon_ids: Sequence[UUID]) -> None:
    home.execute(_SQL["remove"].format(**_NAMES), list(etalon_ids))


def listed(home: Transaction, etalon_ids: Sequence[UUID] | None = None) -> list[Hold]:
    if not table_exists(home, HOLDS):
        return []
    for problem in format_problems(home):
        raise Failure(problem)
    chosen = None if etalon_ids is None else list(etalon_ids)
    return [
        Hold(*row)
        for row in home.rows(_SQL["list"].format(merged_ids=merged_ids_column(home), **_NAMES), chosen)
    ]


def _migrate(home: Transaction) -> None:
    if merged_ids_column(home) is not MERGED_IDS:
        home.execute(_SQL["add_merged_ids"].format(**_NAMES))


def _as_json(holds: Sequence[NewHold]) -> Jsonb:
    return Jsonb([hold._asdict() for hold in holds], dumps=partial(json.dumps, default=str))
