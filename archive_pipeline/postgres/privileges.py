"""Finding missing privileges before they fail an operation halfway."""

from collections import defaultdict
from collections.abc import Sequence

from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.tables import Table

_SQL = statements_beside(__file__)


def privilege_problems(database: Database, tables: Sequence[Table], privileges: Sequence[str]) -> list[str]:
    with database.reading() as transaction:
        rows = transaction.rows(
            _SQL["missing"], [t.schema for t in tables], [t.name for t in tables], list(privileges)
        )
    lacking: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for user, schema, table, missing in rows:
        lacking[user, schema, missing].append(table)
    return [
        f"{database.node} lacks the privilege {missing} on {schema}.{names[0]}"
        f"{f' and {len(names) - 1} more tables' if len(names) > 1 else ''}. "
        f"A grant on a parent table does not cover its partitions. As their owner, run:\n"
        f"  GRANT USAGE ON SCHEMA {schema} TO {user};\n"
        f"  GRANT {missing} ON ALL TABLES IN SCHEMA {schema} TO {user};"
        for (user, schema, missing), names in lacking.items()
    ]
