"""Opens the execution of an operation that only inspects. It goes on if the journal can't be written.

Such an operation migrates nothing and leaves the archive's identity alone, so a read-only user can run it.
"""

from collections.abc import Mapping
from functools import partial

from archive_pipeline.journal.executions import VERIFIED_TABLE, Journal, Launch
from archive_pipeline.journal.verifications import records_verifications
from archive_pipeline.migrations import JOURNAL_TABLE
from archive_pipeline.postgres.catalog import Table, privilege_problems
from archive_pipeline.postgres.errors import DatabaseFailure
from archive_pipeline.postgres.publications import own_table_problems
from archive_pipeline.postgres.server import read_only_problems
from archive_pipeline.session.execution import Execution
from archive_pipeline.session.session import Session


def open_if_possible(
    session: Session,
    mode: str,
    launch: Launch,
    parameters: Mapping[str, object],
    passes: int,
    notes: list[str],
) -> Execution:
    """Opens an execution. If the journal can't be written, it has no `id`, and a note says why."""
    try:
        if obstacle := session.retry(partial(_obstacle, session.archive.journal)):
            raise DatabaseFailure(obstacle)
        return session.open_execution(mode, launch, parameters, passes=passes, only_reads=True)
    except DatabaseFailure as error:
        consequence = f"This {mode} was not journalled, so monitoring and the next one know nothing of it"
        notes.append(not_journalled(consequence, error))
        return session.unjournalled_execution()


def not_journalled(consequence: str, error: DatabaseFailure) -> str:
    """Returns the note that tells users of a failed write to the journal."""
    return f"{consequence}: {str(error).rstrip('.')}."


def _obstacle(journal: Journal) -> str | None:
    """Returns why we can't write to the journal, or None if we can."""
    if not records_verifications(journal):
        return "the archive has an older format, which only an operation that writes migrates"
    if read_only_problems(journal.database):
        return f"{journal.database.node} is a standby, or is read-only"
    tables = [Table(journal.schema, name) for name in (JOURNAL_TABLE, VERIFIED_TABLE)]
    problems = privilege_problems(journal.database, tables, ["SELECT", "INSERT", "UPDATE"])
    if problems:
        names = " and ".join(map(str, tables))
        return f"{journal.database.node} needs SELECT, INSERT and UPDATE on {names} for that"
    with journal.home.reading(stoppable=False) as transaction:
        return next(iter(own_table_problems(transaction, journal.tables)), None)
