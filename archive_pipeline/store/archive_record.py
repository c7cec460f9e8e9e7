"""Stores the archive's identity in the live store, as a line in the comment on our schema on node 0."""

from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.store import schema_comment

SCHEMA = schema_comment.SCHEMA
_PREFIX = "archive-pipeline keeps its archive's identity here. Do not edit: "


def read_record(home: Transaction) -> str | None:
    return schema_comment.line_of(schema_comment.read_comment(home), _PREFIX)


def replace_record(home: Transaction, expected: str | None, new: str | None) -> bool:
    """Replaces the line if it is still `expected`. Returns False if another writer has changed it."""
    schema_comment.lock_comment(home)
    if read_record(home) != expected:
        return False
    schema_comment.write_line(home, _PREFIX, new)
    return True


def writing_problems(home: Transaction) -> list[str]:
    return schema_comment.commenting_problems(home, "the archive's identity")
