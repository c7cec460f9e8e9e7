"""When each part of a selection was last gone through, by whichever operations did it between them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from archive_pipeline.archive.journal import Journal
from archive_pipeline.archive.past_passes import PastPass, Periods, past_passes, periods_of
from archive_pipeline.archive.progress import BEFORE_ANY_LSN
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.archiving.resuming import RESUME_PARAMETERS
from archive_pipeline.settings.parameters import Parameters

# The scopes that the store now has of a kind on a shard, or None if they are not to be had.
ScopesOn = Callable[[Kind, int], Collection[str] | None]

# Stands for the scopes that a pass of version 1 left out, when the store has not named them.
_UNKNOWN_SCOPES = "unknown scopes"


@dataclass(frozen=True)
class Coverage:
    """The etalons of one kind, shard and class of periods."""

    kind: Kind
    shard: int
    periods: Periods
    # None for all the selected scopes. One that the latest passes skipped has its own, older `Coverage` too.
    scope: str | None
    # The oldest of the passes that together last reached every etalon. None if none have.
    as_of: PastPass | None


def selected_scopes(parameters: Parameters, kind: Kind) -> tuple[str, ...] | None:
    """None for all."""
    return parameters.classifiers if kind is Kind.CLASSIFIER else parameters.registries


def read_coverage(
    journal: Journal, parameters: Parameters, places: Iterable[tuple[Kind, int]], scopes_on: ScopesOn
) -> list[Coverage]:
    """Of the scopes and periods that `parameters` select, on those kinds and shards.

    `scopes_on` is called only for a pass that version 1 journalled, and that took some of the scopes.
    """
    passes = defaultdict(list)
    for each in past_passes(journal, RESUME_PARAMETERS) if journal.exists() else ():
        for periods in each.periods:
            passes[each.kind, each.shard, periods].append(each)
    selected_periods = periods_of(parameters.model_dump())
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
    """The latest passes that span the shard answer for every scope but those that one of them skipped."""
    latest = _spanning(passes)
    yield None, latest[-1] if latest else None
    for scope in sorted({scope for each in latest for scope in _skipped(each, wanted, scopes_on)}):
        earlier = _spanning(each for each in passes if each.took(scope))
        yield scope, earlier[-1] if earlier else None


def _spanning(newest_first: Iterable[PastPass]) -> list[PastPass]:
    """The first few that between them went through the whole shard. Empty if all of them did not."""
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
    """Those of the wanted scopes, or with None of all, that the pass left out."""
    suspects: Collection[str] | None = past.skipped_scopes
    if suspects is None and not (wanted and all(map(past.took, wanted))):
        suspects = scopes_on(past.kind, past.shard)
    if suspects is None:
        suspects = wanted or [_UNKNOWN_SCOPES]
    return [scope for scope in suspects if not past.took(scope) and (wanted is None or scope in wanted)]
