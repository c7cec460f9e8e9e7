"""Finds out from the journal when each kind, shard and scope was last archived completely.

Several operations may have shared that work, each going on where an earlier one stopped.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum
from typing import Any

from archive_pipeline.journal.executions import Journal
from archive_pipeline.journal.progress import BEFORE_ANY_LSN
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.settings.parameters import KIND_SWITCHES, RESUME_PARAMETERS, Parameters

# Returns the scopes that the store now has of a kind on a shard, or None if they can't be read.
ScopesOn = Callable[[Kind, int], Collection[str] | None]

# Stands for the scopes that a pass of version 1 left out, when the store has not named them.
_UNKNOWN_SCOPES = "unknown scopes"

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
    """A journalled pass: which etalons of its shard it went through, and when."""

    kind: Kind
    shard: int
    # When it reached the shard's end, or stopped short of it.
    time: datetime
    after_lsn: int
    # None if it reached the shard's end.
    stopped_at_lsn: int | None
    inserted_revisions: int
    periods: tuple[Periods, ...]
    # The scopes that the shard had and the pass left out. None if format version 1 did not record them.
    skipped_scopes: Sequence[str] | None
    # The scopes that the pass is known to have taken, where `skipped_scopes` is None.
    named_scopes: Sequence[str] = ()

    def took(self, scope: str) -> bool:
        """Returns whether the pass covered the scope. One that the shard lacked counts as covered."""
        return scope in self.named_scopes if self.skipped_scopes is None else scope not in self.skipped_scopes


@dataclass(frozen=True)
class Coverage:
    """When the etalons of one kind, shard and class of periods were last all examined."""

    kind: Kind
    shard: int
    periods: Periods
    # None for all selected scopes. A scope that the latest passes skipped has its own, older `Coverage`.
    scope: str | None
    # The oldest of the passes that together last reached every etalon. None if none have.
    as_of: PastPass | None


def selected_scopes(parameters: Parameters, kind: Kind) -> tuple[str, ...] | None:
    """Returns the kind's scopes that the parameters select, or None for all."""
    return parameters.classifiers if kind is Kind.CLASSIFIER else parameters.registries


def read_coverage(
    journal: Journal, parameters: Parameters, places: Iterable[tuple[Kind, int]], scopes_on: ScopesOn
) -> list[Coverage]:
    """Returns the coverage of the scopes and periods that `parameters` select, on those kinds and shards.

    `scopes_on` is called only for a pass that version 1 journalled, and that took some of the scopes.
    """
    passes = defaultdict(list)
    for each in _past_passes(journal) if journal.exists() else ():
        for periods in each.periods:
            passes[each.kind, each.shard, periods].append(each)
    selected_periods = _periods_of(parameters.model_dump())
    return [
        Coverage(kind, shard, periods, scope, as_of)
        for kind, shard in places
        for periods in selected_periods
        for scope, as_of in _last_covered(
            passes[kind, shard, periods], selected_scopes(parameters, kind), scopes_on
        )
    ]


def _last_covered(
    passes: Sequence[PastPass], wanted: Sequence[str] | None, scopes_on: ScopesOn
) -> Iterator[tuple[str | None, PastPass | None]]:
    """Yields the oldest of the latest passes that span the shard: first for all scopes, under None.

    Each scope that one of those passes skipped follows, with its own, older answer.
    """
    latest = _spanning(passes)
    yield None, latest[-1] if latest else None
    for scope in sorted({scope for each in latest for scope in _skipped(each, wanted, scopes_on)}):
        earlier = _spanning(each for each in passes if each.took(scope))
        yield scope, earlier[-1] if earlier else None


def _spanning(newest_first: Iterable[PastPass]) -> list[PastPass]:
    """Returns the fewest newest passes that together went through the whole shard, or none if none did."""
    taken = []
    for older in newest_first:
        taken.append(older)
        reached = BEFORE_ANY_LSN
        for each in sorted(taken, key=lambda each: each.after_lsn):
            if each.after_lsn > reached:
                break
            if each.stopped_at_lsn is None:
                return taken
            reached = max(reached, each.stopped_at_lsn)
    return []


def _skipped(past: PastPass, wanted: Sequence[str] | None, scopes_on: ScopesOn) -> list[str]:
    """Returns the `wanted` scopes that the pass left out. None stands for all scopes."""
    suspects: Collection[str] | None = past.skipped_scopes
    if suspects is None and not (wanted and all(map(past.took, wanted))):
        suspects = scopes_on(past.kind, past.shard)
    if suspects is None:
        suspects = wanted or [_UNKNOWN_SCOPES]
    return [scope for scope in suspects if not past.took(scope) and (wanted is None or scope in wanted)]


def _periods_of(parameters: dict[str, Any]) -> tuple[Periods, ...]:
    return tuple(periods for periods in Periods if not parameters[f"skip_{periods}"])


def _past_passes(journal: Journal) -> Iterator[PastPass]:
    """Yields the journalled passes, the newest first, without those that a later one repeated."""
    with journal.home.reading(_WHOLE_TABLES, stoppable=False) as transaction:
        query = journal.compose(_SQL["past_passes"])
        rows = transaction.rows(query, _SELECTION, list(RESUME_PARAMETERS), BEFORE_ANY_LSN)
    for row in rows:
        kind, shard, time, after, stopped_at, inserted, skipped, selection, maybe_partitions, was_empty = row
        found = PastPass(
            Kind(kind), shard, time, after, stopped_at, inserted, _periods_of(selection), skipped
        )
        if skipped is None:
            yield from _of_version_1(found, selection, maybe_partitions=maybe_partitions, was_empty=was_empty)
        else:
            yield found


def _of_version_1(
    found: PastPass, parameters: dict[str, Any], *, maybe_partitions: bool, was_empty: bool
) -> Iterator[PastPass]:
    """Infers a pass's scopes from its execution's parameters, since version 1 did not record them."""
    named = parameters["classifiers" if found.kind is Kind.CLASSIFIER else "registries"]
    # A run of Dagster partitions was journalled as one kind on a list of shards, without its scopes.
    one_kind = sum(parameters[switch] for switch in KIND_SWITCHES.values()) == 1
    if named is None and one_kind and maybe_partitions:
        named = ()
    if named is None or was_empty:
        yield replace(found, skipped_scopes=())
    else:
        yield replace(found, named_scopes=named)
    # If the named registries had no relations, no relation pass was journalled. So we add one with no scope.
    # It covers only the registries that have no relations.
    if named and found.kind is Kind.RECORD and parameters[KIND_SWITCHES[Kind.RELATION]]:
        yield replace(found, kind=Kind.RELATION, inserted_revisions=0)
