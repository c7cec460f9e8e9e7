"""Vacuums a table of an archive partition, on the node that has the partition at that moment."""

from psycopg import sql

from archive_pipeline.archive.partition import ArchivePartition
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.gate.vacuum import Vacuum
from archive_pipeline.postgres.catalog import Table
from archive_pipeline.postgres.errors import DatabaseFailure, Transient, Unwatched

_VACUUM = sql.SQL("VACUUM (ANALYZE, INDEX_CLEANUP ON, PARALLEL 0) {}")


def vacuum(throttle: Throttle, partition: ArchivePartition, table: Table) -> str | None:
    """Vacuums one of the partition's `tables`, with its indexes. Returns why that was not done, if so."""
    statement = Vacuum(throttle, _VACUUM.format(table.identifier))

    def attempt() -> list[str]:
        database = partition.database
        try:
            return statement.attempt(database)
        except DatabaseFailure as error:
            partition.place.schema.refresh()
            if partition.database is database:
                raise
            raise Transient(f"{partition} has moved to {partition.database.node}") from error

    try:
        return next(iter(throttle.run(attempt, writes_to=[partition.database])), None)
    except Unwatched as error:
        return str(error)
