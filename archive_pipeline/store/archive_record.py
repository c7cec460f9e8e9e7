"""What the store remembers of its archive: a line in the comment on our schema, on live node 0.

It is not a table, because a publication of all tables would carry that to subscribers that lack it.
"""

from psycopg import sql

from archive_pipeline.postgres.catalog import create_schema, creation_problems
from archive_pipeline.postgres.locks import lock_class
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.store.holds import HOLDS

SCHEMA = HOLDS.schema
_PREFIX = "archive-pipeline keeps its archive's identity here. Do not edit: "
_SQL = statements_beside(__file__)


def read_record(home: Transaction) -> str | None:
    return next((line.removeprefix(_PREFIX) for line in _lines(home) if line.startswith(_PREFIX)), None)


def replace_record(home: Transaction, expected: str | None, new: str | None) -> bool:
    """False if another writer came first. Whatever a DBA wrote into the comment stays."""
    home.execute("SELECT pg_advisory_xact_lock($1::int, 0)", lock_class("holds"))
    if read_record(home) != expected:
        return False
    create_schema(home, SCHEMA)
    lines = [line for line in _lines(home) if not line.startswith(_PREFIX)] + ([_PREFIX + new] if new else [])
    home.execute(sql.SQL("COMMENT ON SCHEMA {} IS {}").format(sql.Identifier(SCHEMA), "\n".join(lines)))
    return True


def writing_problems(home: Transaction) -> list[str]:
    owners = home.rows(_SQL["owner"], SCHEMA)
    if not owners:
        return creation_problems(home, SCHEMA)
    return [
        f"{home.node} must record the archive's identity in the comment on the schema {SCHEMA}, and only "
        f"its owner or a member of that role may. As a superuser, run:\n  {remedy}"
        for may_comment, remedy in owners
        if not may_comment
    ]


def _lines(home: Transaction) -> list[str]:
    return str(home.value(_SQL["comment"], SCHEMA) or "").splitlines()
