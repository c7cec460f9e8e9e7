"""Writes the tags by which Dagster's Runs list shows what a run did: its mode, its outcome and its count.

One more tag shows what the run is waiting for.
"""

import threading
from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

import dagster as dg

from archive_pipeline.defs import internals
from archive_pipeline.defs.assets.partitions import GRIDS, grid_of
from archive_pipeline.defs.names import COUNT_TAG, FATE_TAG, MODE_TAG, OUTCOME_TAG, WAITING_TAG
from archive_pipeline.journal.executions import Status
from archive_pipeline.reports.outcome import RunSummary
from archive_pipeline.reports.report import size

# Dagster can't remove a tag, so this replaces the value that a run has inherited.
NOT_YET = "-"
# Dagster rewrites all of a run's tags to add one, so two threads at once would lose a tag.
_writing = threading.RLock()


class Ending(StrEnum):
    """The value of the outcome tag. Members are in order from the worst to the best."""

    FAILED = "failed"
    REFUSED = "refused"
    STOPPED = "stopped"
    NOT_BEGUN = "not begun"
    COMPLETED = "completed"

    @classmethod
    def of(cls, status: Status) -> "Ending":
        return cls(status.lower())


class _Contribution(NamedTuple):
    """What a run's job, or one of its assets, has done. Each field is empty until it is known."""

    mode: str = ""
    ending: str = ""
    amount: int = 0
    verb: str = ""
    in_bytes: bool = False


def tag_run(
    context: dg.OpExecutionContext,
    summary: RunSummary | None = None,
    ending: Ending | None = None,
    *,
    mode: str = "",
) -> None:
    """Stores what the step's job or asset has done, and rewrites the run's tags from all contributions.

    What is not given stays as it was stored before. The counts of a run's assets are summed.
    """
    instance, run = context.instance, context.run
    if not internals.is_persistent(instance):
        return
    # The steps may be on several hosts, so their contributions are kept in Dagster's storage.
    grid = grid_of(context)
    asset = grid.asset if grid else _asset_of(context.op.name)
    own, contributions = _name(run.run_id, asset), _stored_contributions(instance, run.run_id)
    latest = contributions.get(own, _Contribution())
    if summary:
        latest = _Contribution(
            summary.mode, Ending.of(summary.status), summary.amount, summary.verb, summary.in_bytes
        )
    contributions[own] = latest._replace(mode=mode or latest.mode, ending=ending or latest.ending)
    internals.store(instance, own, contributions[own])
    expected = len(set(map(_asset_of, internals.assets_of_run(context))))
    _write(instance, run, _tags(list(contributions.values()), expected))


def blank_inherited_tags(instance: dg.DagsterInstance, run: dg.DagsterRun) -> None:
    """Blanks the tags that a run has copied from another, so that it never shows that one's outcome.

    A re-execution copies them, and so does a run from a Launchpad that was opened from another run. A run
    that has ended or has not begun waits for nothing either, even if its process died during a wait.
    """
    if run.tags.get(WAITING_TAG, NOT_YET) != NOT_YET:
        _write(instance, run, {WAITING_TAG: ""})
    has_some = any(run.tags.get(tag, NOT_YET) != NOT_YET for tag in (MODE_TAG, OUTCOME_TAG, COUNT_TAG))
    if has_some and not _stored_contributions(instance, run.run_id):
        _write(instance, run, _tags([], 1))


class WaitingTag:
    """Keeps the cause of this process's wait in the run's tag."""

    def __init__(self, instance: dg.DagsterInstance, cause: Callable[[], str]) -> None:
        self._instance, self._cause = instance, cause
        # The run, while its tag shows a wait of ours. Another Celery worker's wait is not ours to clear.
        self._tagged: dg.DagsterRun | None = None

    def update(self, run: dg.DagsterRun) -> None:
        """Writes the tag if `run`, which has just been read, does not show the present cause."""
        with _writing:
            cause = self._cause()
            if (cause or self._tagged) and run.tags.get(WAITING_TAG) != (cause or NOT_YET):
                self._instance.add_run_tags(run.run_id, {WAITING_TAG: cause or NOT_YET})
            self._tagged = run if cause else None

    def close(self) -> None:
        with _writing:
            self._cause = lambda: ""
            if self._tagged:
                self._instance.add_run_tags(self._tagged.run_id, {WAITING_TAG: NOT_YET})
                self._tagged = None


def _asset_of(node: str) -> str:
    """Returns the asset that an op or a check belongs to, by its name's prefix, or "" for a job's op."""
    return next((grid.asset for grid in GRIDS.values() if node.startswith(grid.asset)), "")


def _write(instance: dg.DagsterInstance, run: dg.DagsterRun, tags: dict[str, str]) -> None:
    with _writing:
        instance.add_run_tags(
            run.run_id, {tag: value or NOT_YET for tag, value in tags.items() if value or tag in run.tags}
        )


def _tags(contributions: list[_Contribution], expected: int) -> dict[str, str]:
    """Combines the contributions into tags. A run has completed only when `expected` of them say so."""
    endings = [each.ending for each in contributions if each.ending]
    worst = next((ending.value for ending in Ending if ending in endings), "")
    if worst == Ending.COMPLETED and len(endings) < expected:
        worst = ""
    if worst == Ending.NOT_BEGUN and Ending.COMPLETED in endings:
        worst = Ending.STOPPED
    count = fate = ""
    if counted := [each for each in contributions if each.verb]:
        amount = sum(each.amount for each in counted)
        count, fate = size(amount) if counted[0].in_bytes else f"{amount:,}", counted[0].verb
    mode = next((each.mode for each in contributions if each.mode), "")
    return {MODE_TAG: str(mode), OUTCOME_TAG: str(worst), COUNT_TAG: count, FATE_TAG: fate}


def _stored_contributions(instance: dg.DagsterInstance, run_id: str) -> dict[str, _Contribution]:
    names = [_name(run_id, asset) for asset in ("", *(grid.asset for grid in GRIDS.values()))]
    return {name: _Contribution(*fields) for name, fields in internals.stored(instance, names).items()}


def _name(run_id: str, asset: str) -> str:
    return f"did/{run_id}/{asset}"
