"""Creating a schema of our own, or saying which grant that lacks."""

from psycopg import sql

from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction

_SQL = statements_beside(__file__)


def create_schema(transaction: Transaction, schema: str) -> None:
    # IF NOT EXISTS would ask for the privilege on the database even where a DBA made the schema.
    if not transaction.value(_SQL["exists"], schema):
        transaction.execute(sql.SQL("CREATE SCHEMA {}").format(sql.Identifier(schema)))


def creation_problems(transaction: Transaction, schema: str) -> list[str]:
    return [
        f"{transaction.node} may not create tables in {schema}. As the database's owner, run:\n  {grant}"
        for (grant,) in transaction.rows(_SQL["missing_grant"], schema)
    ]
