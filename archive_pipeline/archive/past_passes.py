"""What the journal's passes went over, in either format version."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum
from typing import Any

from archive_pipeline.archive.journal import Journal
from archive_pipeline.archive.progress import BEFORE_ANY_LSN
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.settings.parameters import KIND_SWITCHES

_SQL = statements_beside(__file__)
# Just after a migration the new columns have no statistics, and the planner would join row by row.
_WHOLE_TABLES = {"enable_nestloop": "off"}
_SELECTION = ["registries", "classifiers", "skip_single_period", "skip_multi_period", *KIND_SWITCHES.values()]


class Periods(StrEnum):
    """The two classes of etalon, of which an operation may skip one."""

    SINGLE = "single_period"
    MULTI = "multi_period"


@dataclass(frozen=True)
class PastPass:
    kind: Kind
    shard: int
    # When it reached the shard's end, or stopped short of it.
    time: datetime
    after_lsn: int
    # None if it reached the shard's end.
    stopped_at_lsn: int | None
    inserted_revisions: int
    periods: tuple[Periods, ...]
    # The scopes that the shard had and the pass left out. None where version 1 can't tell.
    skipped_scopes: Sequence[str] | None
    # In that case, the scopes that it is known to have taken.
    named_scopes: Sequence[str] = ()

    def took(self, scope: str) -> bool:
        """A scope that the shard didn't have at the time needed no work, and so counts as taken."""
        return scope in self.named_scopes if self.skipped_scopes is None else scope not in self.skipped_scopes


def periods_of(parameters: dict[str, Any]) -> tuple[Periods, ...]:
    return tuple(periods for periods in Periods if not parameters[f"skip_{periods}"])


def past_passes(journal: Journal, resume_parameters: Sequence[str]) -> Iterator[PastPass]:
    """The newest first, without those that a later one repeated.

    `resume_parameters` are those that an execution must share with another to go on from it.
    """
    with journal.database.reading(_WHOLE_TABLES, stoppable=False) as transaction:
        query = journal.compose(_SQL["past_passes"])
        rows = transaction.rows(query, _SELECTION, list(resume_parameters), BEFORE_ANY_LSN)
    for row in rows:
        kind, shard, time, after, stopped_at, inserted, skipped, selection, maybe_partitions, was_empty = row
        found = PastPass(Kind(kind), shard, time, after, stopped_at, inserted, periods_of(selection), skipped)
        if skipped is None:
            yield from _of_version_1(found, selection, maybe_partitions=maybe_partitions, was_empty=was_empty)
        else:
            yield found


def _of_version_1(
    found: PastPass, parameters: dict[str, Any], *, maybe_partitions: bool, was_empty: bool
) -> Iterator[PastPass]:
    named = parameters["classifiers" if found.kind is Kind.CLASSIFIER else "registries"]
    # A run of partitions was journalled as one kind on a list of shards, with no word of its scopes.
    one_kind = sum(parameters[switch] for switch in KIND_SWITCHES.values()) == 1
    if named is None and one_kind and maybe_partitions:
        named = ()
    if named is None or was_empty:
        yield replace(found, skipped_scopes=())
    else:
        yield replace(found, named_scopes=named)
    # Relations had no pass when none left the named registries. This one names no scope, so it vouches only
    # for registries that have no relations.
    if named and found.kind is Kind.RECORD and parameters[KIND_SWITCHES[Kind.RELATION]]:
        yield replace(found, kind=Kind.RELATION, inserted_revisions=0)
