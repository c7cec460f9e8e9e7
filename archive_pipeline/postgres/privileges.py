"""Finding missing privileges before they fail an operation halfway."""

from collections import defaultdict
from collections.abc import Sequence

from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.tables import Table
from archive_pipeline.postgres.transaction import Row

_SQL = statements_beside(__file__)


def privilege_problems(database: Database, tables: Sequence[Table], privileges: Sequence[str]) -> list[str]:
    """SELECT means of every row."""
    schemas, names = [table.schema for table in tables], [table.name for table in tables]
    with database.reading() as transaction:
        missing = transaction.rows(_SQL["missing"], schemas, names, list(privileges))
        hidden = (
            transaction.rows(_SQL["under_row_security"], schemas, names) if "SELECT" in privileges else []
        )
    return _missing_grants(database, missing) + _row_security(database, hidden)


def _missing_grants(database: Database, rows: Sequence[Row]) -> list[str]:
    lacking: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for user, schema, table, missing in rows:
        lacking[user, schema, missing].append(f"{schema}.{table}")
    return [
        f"{database.node} lacks the privilege {missing} on {_first_of(tables)}. "
        f"A grant on a parent table does not cover its partitions. As their owner, run:\n"
        f"  GRANT USAGE ON SCHEMA {schema} TO {user};\n"
        f"  GRANT {missing} ON ALL TABLES IN SCHEMA {schema} TO {user};"
        for (user, schema, missing), tables in lacking.items()
    ]


def _row_security(database: Database, rows: Sequence[Row]) -> list[str]:
    if not rows:
        return []
    users, tables = zip(*rows, strict=True)
    return [
        f"Row security on {_first_of(tables)} could hide rows from {database.node}, and we must see "
        f"them all. As a superuser, run:\n  ALTER ROLE {users[0]} BYPASSRLS;"
    ]


def _first_of(tables: Sequence[str]) -> str:
    return tables[0] + (f" and {len(tables) - 1} more tables" if len(tables) > 1 else "")
