"""Creates, reads and changes the table of holds on live node 0.

`held.py` caches the holds, and notices a change to a large table by its first row. So every function here
that adds or widens a hold first rewrites that row.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from uuid import UUID

from psycopg import sql

from archive_pipeline.errors import Failure
from archive_pipeline.postgres.catalog import Table, create_schema, table_exists
from archive_pipeline.postgres.ids import Ids, as_ids, as_uuids
from archive_pipeline.postgres.locks import lock_class
from archive_pipeline.postgres.publications import (
    fail_on_any,
    missing_table_problems,
    own_table_problems,
    publications_of_new_tables,
)
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.store.hold_rows import (
    HOLDS_FORMAT_VERSION,
    MERGED_IDS,
    Digests,
    Hold,
    HoldRows,
    NewHold,
    as_json,
)
from archive_pipeline.store.lookup import origins_of_survivors
from archive_pipeline.store.store import Store

HOLDS = Table("archive_pipeline", "hold")
_SQL = statements_beside(__file__)
_HOLDS_AT_ONCE = 10_000


def format_problems(home: Transaction) -> list[str]:
    """Checks that no later release wrote the holds, since those may protect more than we would see."""
    version = table_exists(home, HOLDS) and home.value(_statement("version"))
    if not version or version <= HOLDS_FORMAT_VERSION:
        return []
    return [
        f"The holds on {home.node} have format version {version}, and this release reads up to version "
        f"{HOLDS_FORMAT_VERSION}. Upgrade archive-pipeline."
    ]


def confirm_format(home: Transaction) -> None:
    for problem in format_problems(home):
        raise Failure(problem)


def lock(home: Transaction) -> None:
    """Takes the lock for writing to our schema, whether to this table or to the schema's comment."""
    home.execute("SELECT pg_advisory_xact_lock($1::int, 0)", lock_class("holds"))


def create_table(home: Transaction) -> bool:
    """Takes the lock, and creates the table or migrates it from version 1. Returns whether it is new."""
    lock(home)
    fail_on_any(publication_problems(home))
    if is_new := not table_exists(home, HOLDS):
        create_schema(home, HOLDS.schema)
        home.execute(_statement("create"))
    if _is_of_version_1(home):
        home.execute(_statement("add_merged_ids"))
    return is_new


def add(home: Transaction, holds: Sequence[NewHold], held_by: str, reason: str | None) -> int:
    """Adds the holds, and returns how many are new. A hold that exists already is widened by the ids."""
    _touch_first_row(home)
    rows = home.rows(_statement("add"), as_json(holds), held_by, reason, HOLDS_FORMAT_VERSION)
    return sum(is_new for (is_new,) in rows)


def overwrite(home: Transaction, holds: Sequence[Hold]) -> None:
    """Writes holds back from the archive's copy, and keeps their authors and times."""
    _touch_first_row(home)
    HoldRows(home, HOLDS).overwrite(holds)


def widened_to_store(store: Store, holds: Sequence[NewHold]) -> tuple[list[NewHold], set[UUID]]:
    """Adds to each hold the origins and merged etalons that it covers in the store now. It writes nothing.

    Returns the widened holds, and the ids of those that cover something live.
    """
    # `etalon_of` maps each origin to its etalon, and each etalon to itself.
    etalon_of: dict[UUID, UUID] = {}
    origins_of: dict[UUID, list[tuple[UUID, UUID]]] = defaultdict(list)
    for kind in {hold.kind for hold in holds} & set(store.catalog.kinds):
        of_kind = [hold for hold in holds if hold.kind is kind]
        found = origins_of_survivors(
            store,
            kind,
            as_ids(id for hold in of_kind for id in (hold.etalon_id, *hold.merged_ids)),
            as_ids(id for hold in of_kind for id in hold.origin_ids),
        )
        for origin_id, etalon_id, initial_owner in zip(*map(as_uuids, found), strict=True):
            etalon_of[origin_id] = etalon_of[etalon_id] = etalon_id
            origins_of[etalon_id].append((origin_id, initial_owner))
    widened, live = [], set()
    for hold in holds:
        origin_ids, etalon_ids = set(hold.origin_ids), set(hold.merged_ids)
        for id in {etalon_of[id] for id in (hold.etalon_id, *etalon_ids, *origin_ids) if id in etalon_of}:
            live.add(hold.etalon_id)
            for origin_id, initial_owner in origins_of[id]:
                origin_ids.add(origin_id)
                etalon_ids.update([id, initial_owner])
        widened.append(
            hold._replace(origin_ids=sorted(origin_ids), merged_ids=sorted(etalon_ids - {hold.etalon_id}))
        )
    return widened, live


def widen(home: Transaction, holds: Sequence[NewHold]) -> None:
    """Stores the new ids of widened holds. A hold that was removed meanwhile stays removed."""
    create_table(home)
    _touch_first_row(home)
    home.execute(_statement("widen"), as_json(holds), HOLDS_FORMAT_VERSION)


def migration_problems(home: Transaction) -> list[str]:
    """Checks that we may migrate the table, if it is of format version 1."""
    if not table_exists(home, HOLDS) or not _is_of_version_1(home):
        return []
    [(owns, owner)] = home.rows(_SQL["owner_of_holds"], HOLDS.regclass)
    problem = (
        f"The holds on {home.node} have format version 1, and only their owner can migrate them. "
        f"Add a hold once as {owner}."
    )
    return [] if owns else [problem]


def publication_problems(home: Transaction) -> list[str]:
    """Checks that writing to the table, or creating it, would halt no subscriber."""
    create, add_column = (
        " ".join(re.sub("--.*", "", _statement(name).as_string()).split())
        for name in ("create", "add_merged_ids")
    )
    how_to_copy = (
        f"run this on every subscriber:\n  CREATE SCHEMA IF NOT EXISTS {HOLDS.schema};\n"
        f"  {create.replace('TABLE', 'TABLE IF NOT EXISTS', 1)};\n"
        f"  {add_column.replace('COLUMN', 'COLUMN IF NOT EXISTS', 1)};"
    )
    if table_exists(home, HOLDS):
        return own_table_problems(home, [HOLDS], how_to_copy)
    return [
        problem
        for publication in publications_of_new_tables(home, HOLDS.schema)
        for problem in missing_table_problems(home, publication, HOLDS.schema, how_to_copy)
    ]


def remove(home: Transaction, etalon_ids: Sequence[UUID]) -> None:
    fail_on_any(publication_problems(home))
    HoldRows(home, HOLDS).delete(etalon_ids)


def stored_holds(home: Transaction, etalon_ids: Sequence[UUID] | None = None) -> list[Hold]:
    """Returns the table's holds with these ids, or all. Fails if a later release wrote the table."""
    confirm_format(home)
    return HoldRows(home, HOLDS).read(etalon_ids)


def in_force(
    home: Transaction, missing: Mapping[UUID, Hold], etalon_ids: Sequence[UUID] | None = None
) -> list[Hold]:
    """Returns the table's holds and the `missing` ones, which only the archive has, oldest first."""
    found = {hold.etalon_id: hold for hold in stored_holds(home, etalon_ids)}
    for id in missing.keys() if etalon_ids is None else missing.keys() & etalon_ids:
        found[id] = found.get(id, missing[id]).united_with(missing[id])
    return sorted(found.values(), key=lambda hold: (hold.held_at, hold.etalon_id))


def digests(home: Transaction) -> Digests:
    confirm_format(home)
    return HoldRows(home, HOLDS).digests()


def count(home: Transaction) -> int:
    return int(home.value(_statement("count_holds"))) if table_exists(home, HOLDS) else 0


def in_pieces(store: Store, etalon_ids: Ids) -> Iterator[list[NewHold]]:
    """Yields the holds with these ids that still exist, in lists small enough for memory."""
    for start in range(0, len(etalon_ids), _HOLDS_AT_ONCE):
        missing = store.missing_holds()
        with store.home.reading() as home:
            holds = in_force(home, missing, as_uuids(etalon_ids[start : start + _HOLDS_AT_ONCE]))
        yield [hold.as_new() for hold in holds]


def _touch_first_row(home: Transaction) -> None:
    """Gives the first row a new `xmin`, which is all that a batch looks at in a large table.

    This precedes any insert: a new first row could be removed again, and uncover the old one unchanged.
    The caller must hold the lock from `create_table`, which makes the writers take turns.
    """
    home.execute(_statement("touch_first_row"))


def _is_of_version_1(home: Transaction) -> bool:
    return HoldRows(home, HOLDS).merged_ids_column is not MERGED_IDS


def _statement(name: str) -> sql.Composed:
    return _SQL[name].format(holds=HOLDS.identifier)
