"""Creates an archive schema in the present stored format, or migrates one from an earlier version.

`<version>_schema.sql` has what each node gains in that version, and `<version>_journal.sql` what only the
journal's node gains. A new schema is created by applying them all, so it equals a migrated one.

A node is migrated in one transaction, so a kill leaves it wholly at one version or the other. A migration
only changes definitions. Work on the archived rows comes afterwards: see `tiers/backfill.py`.
"""

import re
from pathlib import Path

from psycopg import sql

from archive_pipeline.errors import NOTHING_CHANGED, Refusal
from archive_pipeline.postgres.catalog import Table
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction

FORMAT_VERSION = 6
# No release wrote the versions in between.
_RELEASED_VERSIONS = (1, 5, FORMAT_VERSION)
JOURNAL_TABLE = "batch_job_execution"
_SQL = statements_beside(__file__)


def refuse_unknown_version(transaction: Transaction, schema: str, version: int) -> None:
    """Raises a `Refusal` unless this release can open a schema of that format version."""
    found = f"The archive {schema} on {transaction.node} has format version {version}"
    if version > FORMAT_VERSION:
        raise Refusal(
            f"{found}, and this release reads up to version {FORMAT_VERSION}.\n"
            f"{NOTHING_CHANGED} Upgrade archive-pipeline."
        )
    if version not in _RELEASED_VERSIONS:
        raise Refusal(
            f"{found}, which only a development build wrote. This release can't open it.\n"
            f"{NOTHING_CHANGED} To migrate it, run any command that writes once with release 0.2.0."
        )


def tables_in(transaction: Transaction, schema: str) -> set[str]:
    return {name for (name,) in transaction.rows(_SQL["tables"], schema)}


def journal_tables(schema: str) -> list[Table]:
    """Returns the journal's tables, each after the tables that it refers to."""
    texts = (path.read_text(encoding="utf-8") for path in sorted(Path(__file__).parent.glob("*_journal.sql")))
    return [Table(schema, name) for name in re.findall(r"CREATE TABLE \{schema\}\.(\w+)", "".join(texts))]


def apply_migrations(transaction: Transaction, schema: str, part: str, after_version: int = 0) -> None:
    """Runs the files of one `part`, "schema" or "journal", for the versions after `after_version`."""
    for version in range(after_version + 1, FORMAT_VERSION + 1):
        path = Path(__file__).parent / f"{version:03}_{part}.sql"
        if path.exists():
            statements = sql.SQL(path.read_text(encoding="utf-8"))
            transaction.execute(statements.format(schema=sql.Identifier(schema)))


def migrate(transaction: Transaction, schema: str, from_version: int) -> None:
    """Migrates one node's schema to the present version.

    The caller holds the lock on definitions, and has read `from_version` under it.
    """
    name, before = sql.Identifier(schema), tables_in(transaction, schema)
    apply_migrations(transaction, schema, "schema", from_version)
    if JOURNAL_TABLE in before:
        apply_migrations(transaction, schema, "journal", from_version)
    # Whoever could read or write the archive still can, whichever user migrates it.
    new = sorted(tables_in(transaction, schema) - before)
    for (statement,) in transaction.rows(_SQL["same_access"], schema, new):
        transaction.execute(statement)
    transaction.execute(_SQL["set_version"].format(schema=name), FORMAT_VERSION)


def migration_problems(transaction: Transaction, schema: str, from_version: int) -> list[str]:
    """Returns a problem for each other role that owns tables which the migration would alter."""
    return [
        f"The archive {schema} on {transaction.node} has format version {from_version}, and writing to it "
        f"requires version {FORMAT_VERSION}. Only the owner of its tables can migrate it: run any command "
        f"that writes once as {owner}."
        for (owner,) in transaction.rows(_SQL["other_owners"], schema)
    ]
