"""Finds the journal that remains on live node 0 from the time when no archive was configured."""

from archive_pipeline.journal.executions import Journal
from archive_pipeline.postgres.catalog import Table, table_exists
from archive_pipeline.postgres.database import Database
from archive_pipeline.session.session import Session


class _FixedNode:
    """The `JournalNode` of a journal that no rebalance moves."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.reading, self.writing = database.reading, database.writing


def earlier_journal(session: Session) -> Journal | None:
    """Returns the journal on live node 0, if an archive is configured and that node has one.

    That journal has the earlier runs with truncate, which the archive's own journal lacks. If live node 0 is
    an archive node too, the result may be the present journal, or a copy of it.
    """
    if not session.settings.archive_nodes:
        return None
    journal = Journal(_FixedNode(session.store.home), session.archive.data.name)
    # The platform's own job has a schema and a journal of the same names, but no marker.
    with journal.home.reading() as live:
        is_ours = table_exists(live, Table(journal.schema, "archive_marker"))
    return journal if is_ours and journal.exists() else None
