"""Stores the mark that a pass leaves for the next one with the same selection and rule.

With a mark, the next pass examines only the etalons that have changed or fallen due. Without one it examines
all, so no mark is returned if there is any doubt about it.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import NamedTuple

from psycopg.types.json import Jsonb

from archive_pipeline.journal.executions import Journal
from archive_pipeline.journal.progress import lock_execution
from archive_pipeline.postgres.statements import statements_beside

_SQL = statements_beside(__file__)


class MarkKey(NamedTuple):
    kind: str
    shard: int
    selection_and_rule: str


@dataclass(frozen=True)
class Mark:
    """What a pass has established about its shard.

    No etalon up to `last_lsn` has a revision to lose, unless it is among the `due` ones, was written to by
    the transaction `xid` or a later one, or has a revision that is no longer recent.
    """

    history: str
    xid: int
    # The statistics' count of writes, from before `xid` was read.
    writes: int | None
    # The rule's `recent_since`, and a time until which no revision was created from then on.
    recent_since: int | None
    next_created: int
    last_lsn: int
    # The ids of the due etalons, one after another.
    due: bytes


def read_mark(journal: Journal, execution_id: int, key: MarkKey, scopes: Sequence[str] | None) -> Mark | None:
    """Returns the latest mark, or None if there is none, or another pass may have moved rows since.

    `scopes` are those of the selection, or None for all.
    """
    for fields, due in journal.read(_SQL["read_mark"], *key, execution_id, scopes and list(scopes)):
        return Mark(**fields, due=due)
    return None


def replace_mark(journal: Journal, execution_id: int, key: MarkKey, mark: Mark) -> None:
    fields = asdict(mark)
    due = fields.pop("due")
    with journal.writing() as transaction:
        lock_execution(journal, transaction, execution_id)
        transaction.execute(journal.compose(_SQL["forget_mark"]), *key)
        transaction.execute(journal.compose(_SQL["write_mark"]), *key, execution_id, Jsonb(fields), due)


def forget_marks(journal: Journal) -> None:
    """Deletes all marks, so that the next pass over each shard examines all its etalons."""
    journal.write(_SQL["forget_marks"])
