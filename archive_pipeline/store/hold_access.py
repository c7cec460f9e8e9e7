"""Grants the table of holds to the other roles that run our commands, and finds backups that lack it."""

from psycopg import sql

from archive_pipeline.postgres.catalog import table_exists
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.store.holds import HOLDS
from archive_pipeline.store.store import DATA_SCHEMA

# A run records merges in the holds, and any command that writes may have to copy a hold back.
PRIVILEGES_OF_A_RUN = ("SELECT", "INSERT", "UPDATE")
_SQL = statements_beside(__file__)


def grant_to_archiving_users(home: Transaction) -> list[str]:
    """Grants `PRIVILEGES_OF_A_RUN` to each role that may delete revisions. Returns those that gained them.

    Only the table's owner can do that, so for any other user nothing changes.
    """
    [(owns, _)] = home.rows(_SQL["owner_of_holds"], HOLDS.regclass)
    users = _users_without_access(home) if owns else []
    for user in users:
        home.execute(grant_statement(sql.Identifier(user).as_string(home.connection), PRIVILEGES_OF_A_RUN))
    # Only the schema's owner can open it to others. Anyone else's GRANT just warns.
    return sorted(set(users) - set(_users_without_access(home)))


def grant_statement(user: str, privileges: tuple[str, ...]) -> str:
    """Returns the SQL that grants these privileges on the holds. `user` must be quoted already."""
    return (
        f"GRANT USAGE ON SCHEMA {HOLDS.schema} TO {user}; GRANT {', '.join(privileges)} ON {HOLDS} TO {user};"
    )


def backup_notes(home: Transaction) -> list[str]:
    """Names each login that could dump the platform's tables, and whose dump fails at the table of holds."""
    if not table_exists(home, HOLDS):
        return []
    return [
        f"The login {login} may read the platform's tables but not {HOLDS}, so its pg_dump of the database "
        f"on {home.node} fails. If that login takes backups, run as a superuser:\n"
        f"  {grant_statement(login, ('SELECT',))}"
        for (login,) in home.rows(_SQL["dumping_logins"], DATA_SCHEMA, HOLDS.schema, HOLDS.name)
    ]


def _users_without_access(home: Transaction) -> list[str]:
    return [user for (user,) in home.rows(_SQL["archiving_users"], DATA_SCHEMA, HOLDS.regclass)]
