"""Finds what would make a named operation useless, although operations.yaml loads.

These mistakes depend on the store or on the calendar. So they never stop the file from loading: the jobs
that edit an operation refuse them, and `check` reports them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cache, partial

from archive_pipeline.errors import Refusal, cause_of
from archive_pipeline.execution.operations_file import NamedOperation
from archive_pipeline.execution.registry import operations
from archive_pipeline.journal.executions import Mode
from archive_pipeline.kinds import Kind
from archive_pipeline.selection.scopes import select, unknown_shards
from archive_pipeline.session.session import Session
from archive_pipeline.settings.system import Key
from archive_pipeline.settings.window import Window
from archive_pipeline.store.scopes import names_of

_DAY = timedelta(days=1)
# In a year the clocks of every zone make all their changes.
_YEAR = timedelta(days=366)
# A cron that also fires inside its window misses it at most twice in a row, or four times around a change of
# the clocks. More misses mean that it is outside the window for a whole season.
_MOST_MISSES_IN_A_ROW = 4


@dataclass
class Review:
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Reviewer:
    """Reviews operations. It scans the live store for its names at most once, however many there are."""

    def __init__(self, session: Session) -> None:
        self._session, self._known_names = session, cache(partial(names_of, session.store))

    def review(self, operation: NamedOperation, *, with_store: bool = True) -> Review:
        """Reviews the operation's schedule and, `with_store`, what it selects. Each sentence names it."""
        review = review_schedule(operation, datetime.now(UTC))
        if with_store:
            review.problems += self._selection_problems(operation)
        subject = f"operation {operation.name!r}: "
        return Review(
            [subject + problem for problem in review.problems],
            [subject + note for note in review.notes] + operation.unmet_needs(self._session.settings),
        )

    def _selection_problems(self, operation: NamedOperation) -> list[str]:
        """Returns the refusals that a run would get for the shards and scopes that it names."""
        shards, registries, classifiers = map(operation.values.get, ("shards", "registries", "classifiers"))
        in_archive = operation.job != Mode.ARCHIVE and Key.ARCHIVE_NODES in operations()[operation.job].needs
        problems = unknown_shards(self._session, shards or (), in_archive=in_archive)
        if registries or classifiers:
            try:
                # With no shard to visit, this only looks up the names.
                kinds = [Kind.CLASSIFIER if classifiers else Kind.RECORD]
                select(self._session, kinds, (), registries, classifiers, known_names=self._known_names)
            except Refusal as refusal:
                problems += cause_of(refusal).splitlines()
        return problems


def review_schedule(operation: NamedOperation, now: datetime) -> Review:
    """Compares the cron with the window. A run that starts outside its window does nothing, and succeeds."""
    if not (window := operation.options.window):
        return Review()
    has_hit, first_miss, misses = False, None, list[datetime]()
    for firing, is_inside in _firings(operation, Window.parse(window), now):
        has_hit |= is_inside
        misses = [] if is_inside else [*misses, firing]
        first_miss = first_miss or next(iter(misses), None)
        if has_hit and len(misses) > _MOST_MISSES_IN_A_ROW:
            break
    cron = f'cron: "{operation.cron}" in {operation.timezone or "UTC"}'
    if misses and not has_hit:
        return Review(
            [
                f"{cron} never fires inside the window {window}, so every run would do nothing. Make it fire "
                "when the window opens, or change the window."
            ]
        )
    if len(misses) > _MOST_MISSES_IN_A_ROW:
        return Review(
            [
                f"{cron} fires outside the window {window} for a part of the year, as from "
                f"{misses[0]:%Y-%m-%d}, because the clocks change. Give both the same time zone."
            ]
        )
    note = f"{cron} sometimes fires outside the window {window}, and such a run does nothing."
    return Review(notes=[f"{note} The next is on {first_miss:%Y-%m-%d at %H:%M}."] if first_miss else [])


def _firings(operation: NamedOperation, window: Window, now: datetime) -> Iterator[tuple[datetime, bool]]:
    """Yields the first firing of each stretch in which the window is open or closed, and which it is.

    It covers two years, so that one whole season is among them.
    """
    opens = window.end % _DAY
    closed = Window(opens, opens + _DAY - (window.end - window.start), window.zone)
    firing = first = operation.next_firing(now)
    while firing and first and firing < first + 2 * _YEAR:
        moment = firing.astimezone(UTC)
        closes = window.closes_at(moment)
        yield firing, closes is not None
        firing = operation.next_firing(closes or closed.closes_at(moment) or moment + timedelta(minutes=1))
