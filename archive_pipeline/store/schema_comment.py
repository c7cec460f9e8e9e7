"""Reads and writes our lines in the comment on our schema, on live node 0.

Each kind of line has its own prefix. We use no table, because a publication of all tables would send
that to subscribers that lack it. Any user may read a comment, on a standby too.
"""

from psycopg import sql

from archive_pipeline.postgres.catalog import create_schema, creation_problems
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.store import holds

SCHEMA = holds.HOLDS.schema
_SQL = statements_beside(__file__)
# The name is a literal, because a bind parameter would pin the snapshot of a slot's transaction.
# This is read before every batch, and obj_description() would take several times as long.
COMMENT = sql.SQL(
    "(SELECT description FROM pg_description WHERE classoid = 'pg_namespace'::regclass"
    " AND objoid = (SELECT oid FROM pg_namespace WHERE nspname = {}))"
).format(SCHEMA)


def read_comment(home: Transaction) -> str | None:
    comment: str | None = home.value(sql.SQL("SELECT {}").format(COMMENT))
    return comment


def line_of(comment: str | None, prefix: str) -> str | None:
    """Returns the rest of the comment's line that begins with `prefix`, if there is one."""
    lines = (comment or "").splitlines()
    return next((line.removeprefix(prefix) for line in lines if line.startswith(prefix)), None)


def lock_comment(home: Transaction) -> None:
    """Makes writers take turns until the transaction ends, since each rewrites the whole comment."""
    holds.lock(home)


def write_line(home: Transaction, prefix: str, text: str | None) -> None:
    """Replaces the line that has the prefix, or removes it if `text` is None.

    The caller must have taken `lock_comment`. All other lines stay, a DBA's too.
    """
    create_schema(home, SCHEMA)
    others = [line for line in (read_comment(home) or "").splitlines() if not line.startswith(prefix)]
    comment = "\n".join(others + ([prefix + text] if text else []))
    home.execute(sql.SQL("COMMENT ON SCHEMA {} IS {}").format(sql.Identifier(SCHEMA), comment))


def commenting_problems(home: Transaction, what: str) -> list[str]:
    """Checks that our user may write the comment. `what` names the line's content, for the message."""
    owners = home.rows(_SQL["owner"], SCHEMA)
    if not owners:
        return creation_problems(home, SCHEMA)
    return [
        f"{home.node} must record {what} in the comment on the schema {SCHEMA}, and only "
        f"its owner or a member of that role may. As a superuser, run:\n  {remedy}"
        for may_comment, remedy in owners
        if not may_comment
    ]
