"""Runs a query on every frozen revision of a table, for `adopt`, whose locks must not wait for the tier."""

from contextlib import suppress
from functools import partial

from psycopg import sql

from archive_pipeline.archive.frozen import ColdFile
from archive_pipeline.archive.partition import ArchivePartition
from archive_pipeline.archive.table import FileQuery
from archive_pipeline.cold.errors import BadFile
from archive_pipeline.gate.slotless import without_slot
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.postgres.errors import DatabaseFailure, Transient
from archive_pipeline.postgres.transaction import Row
from archive_pipeline.tiers.cold_access import Outdated, frozen_rows, outdated_if_replaced

# A query's distinct rows, or the error with which the server rejected it.
_Answer = set[Row] | DatabaseFailure


def query_files(throttle: Throttle, query: FileQuery, *, but_missing: bool = False) -> set[Row]:
    """Returns the distinct rows that the query gives for the files' row groups. Call it within a step.

    A file is never edited, so what it gave between two attempts of the step is true under the step's locks.
    `but_missing` skips the files that the tier does not have.
    """

    def in_file(partition: ArchivePartition, file: ColdFile) -> _Answer | None:
        try:
            return _in_file(throttle, query, partition, file)
        except BadFile as fault:
            if but_missing and fault.is_missing:
                return set()
            raise

    answers = without_slot(
        (query.statement(rows=sql.SQL("v")).as_string(), query.columns),
        {(file.id, file.columns): partial(in_file, partition, file) for partition, file in query.files},
    )
    found: set[Row] = set()
    for answer in answers:
        assert answer is not None, "This was called outside a step."
        if isinstance(answer, DatabaseFailure):
            raise answer
        found |= answer
    return found


def _in_file(
    throttle: Throttle, query: FileQuery, partition: ArchivePartition, file: ColdFile
) -> _Answer | None:
    """Returns None if the file has been replaced."""
    from archive_pipeline.archive.frozen_rows import as_table, stored_names

    def ask(rows: sql.Composable, parameters: list[object]) -> _Answer:
        with partition.database.reading() as transaction:
            try:
                return set(transaction.rows(query.statement(rows=rows), *parameters))
            except Transient:
                raise
            except DatabaseFailure as rejection:
                return rejection

    frozen, found = frozen_rows(throttle.session, partition), set[Row]()
    with suppress(Outdated), outdated_if_replaced(throttle.session, frozen, file):
        for group in frozen.row_groups(file, stored_names(file, [each.name for each in query.columns])):
            rows, parameters = as_table(file.columns, group, query.columns)
            if isinstance(answer := throttle.run(partial(ask, rows, [*parameters])), DatabaseFailure):
                return answer
            found |= answer
        return found
    return None
