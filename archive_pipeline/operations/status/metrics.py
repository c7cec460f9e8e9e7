"""Renders an overview as Prometheus metrics. What could not be read has no sample, and never a zero."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from archive_pipeline.archive.holdings import Holdings, Tier
from archive_pipeline.execution.operations_file import NamedOperation
from archive_pipeline.journal.executions import Mode
from archive_pipeline.journal.summaries import OperationResults, RunningExecution
from archive_pipeline.journal.waiting import Wait
from archive_pipeline.journal.wiped_records import WipedLook, WipedState
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.status import VerificationSummary
from archive_pipeline.operations.status.overview import Activity, Overview, Section

# These modes have a sample even while none is running, so that a graph of them has no gaps.
_LONG_MODES = [mode for mode in Mode if mode not in (Mode.DRY_RUN, Mode.PURGE_LISTING)]


def exposition(overview: Overview) -> bytes:
    """Returns the metrics in Prometheus's text format."""
    return generate_latest(_Metrics(overview))


@dataclass
class _Metrics(Collector):
    overview: Overview

    def collect(self) -> Iterable[Metric]:
        return [each for each in _metrics(self.overview) if each.samples]


def _metrics(found: Overview) -> Iterator[Metric]:
    yield _gauge("collected_timestamp_seconds", "When these metrics were collected.", time.time())
    readable: dict[tuple[str, ...], bool] = {(each,): each not in found.problems for each in found.sections}
    yield _labelled(
        "up", "1 if the source could be read. With 0, its metrics are absent.", ["source"], readable
    )
    if found.activity:
        yield from _executions(found.activity.running)
        yield from _operations(found.operations or [], found.activity)
        if found.activity.last_look:
            yield from _wiped(found.activity.last_look)
    if Section.PAUSE not in found.problems:
        yield _gauge("paused", "1 while all operations are paused.", found.pause is not None)
    if pause := found.pause:
        yield _gauge("paused_since_timestamp_seconds", "When the pause began.", _seconds(pause.since))
        yield _gauge(
            "paused_until_timestamp_seconds", "When the pause ends by itself.", _seconds(pause.until)
        )
    yield _gauge("holds", "The etalons on hold.", found.holds)
    if found.holdings:
        yield from _tiers(found.holdings)
    if found.assurance:
        yield from _verification(found.assurance)


def _executions(running: list[RunningExecution]) -> Iterator[Metric]:
    modes = Counter(each.mode for each in running)
    yield _labelled(
        "executions_running",
        "The executions that are alive, on any host. Those that wait count too.",
        ["mode"],
        {(mode,): modes[mode] for mode in (*_LONG_MODES, *modes)},
    )
    waits = Counter(cause for each in running for cause in each.waits)
    yield _labelled(
        "executions_waiting",
        "The running executions that wait, or slow down, for this reason.",
        ["reason"],
        {(cause,): waits[cause] for cause in Wait},
    )


def _operations(operations: list[NamedOperation], activity: Activity) -> Iterator[Metric]:
    labels, running = ["operation", "mode"], {each.operation_name for each in activity.running}
    # A dry run is not journalled, so it would seem never to succeed.
    named = {(each.name, each.job): each for each in operations if not each.parameters.dry_run}
    outcomes = {key: activity.outcomes.get(key, OperationResults()) for key in named}
    yield _labelled(
        "operation_last_success_timestamp_seconds",
        "When the named operation last completed. 0 if it never did.",
        labels,
        {key: _seconds(each.last_success) or 0 for key, each in outcomes.items()},
    )
    yield _labelled(
        "operation_due_timestamp_seconds",
        "The first time of its cron after its last success. 0 if it never completed.",
        labels,
        {
            key: _seconds(named[key].next_firing(each.last_success)) if each.last_success else 0
            for key, each in outcomes.items()
            if named[key].cron
        },
    )
    yield _labelled(
        "operation_last_failed",
        "1 if the named operation's last finished execution failed, died or was refused.",
        labels,
        {key: each.last_failed for key, each in outcomes.items()},
    )
    yield _labelled(
        "operation_running",
        "1 while an execution of the named operation is alive.",
        labels,
        {key: each.name in running for key, each in named.items()},
    )


def _wiped(look: WipedLook) -> Iterator[Metric]:
    yield _labelled(
        "wiped_records",
        "The wiped etalons that the last purge or its listing found in the archive, by what became of them.",
        ["kind", "state"],
        {(kind, state): look.counts.etalons[kind, state] for kind in Kind for state in WipedState},
    )
    yield _gauge("wiped_look_timestamp_seconds", "When they were found.", _seconds(look.time))


def _tiers(holdings: Holdings) -> Iterator[Metric]:
    places = [(kind, tier) for kind in Kind for tier in Tier]
    yield _labelled(
        "archive_revisions",
        "The revisions that the archive contains.",
        ["kind", "tier"],
        {place: holdings.revisions[place] for place in places},
    )
    yield _labelled(
        "archive_bytes",
        "The size of the archive's partitions with their indexes, or of the cold tier's files.",
        ["kind", "tier"],
        {place: holdings.bytes[place] for place in places},
    )


def _verification(found: VerificationSummary) -> Iterator[Metric]:
    faulty, never = len(found.faulty), len(found.never_verified)
    yield _labelled(
        "verify_partitions",
        "The archive's partitions, by the result of their last verification.",
        ["state"],
        {("sound",): len(found.states) - faulty - never, ("faulty",): faulty, ("never_verified",): never},
    )
    ages = [(found.now - each.verified_at).total_seconds() for each in found.states if each.verified_at]
    yield _gauge(
        "verify_last_age_seconds",
        "The time since any partition was last verified with no fault.",
        min(ages, default=None),
    )
    yield _gauge(
        "verify_oldest_age_seconds",
        "The longest such time, among the partitions that were ever verified.",
        max(ages, default=None),
    )


def _gauge(name: str, meaning: str, value: float | None) -> Metric:
    return _labelled(name, meaning, [], {(): value})


def _labelled(
    name: str, meaning: str, labels: Sequence[str], values: Mapping[tuple[str, ...], float | None]
) -> Metric:
    """Returns a gauge with a sample for each value that is not None."""
    family = GaugeMetricFamily(f"archive_pipeline_{name}", meaning, labels=labels)
    for key, value in values.items():
        if value is not None:
            family.add_metric(list(map(str, key)), value)
    return family


def _seconds(moment: datetime | None) -> float | None:
    return moment.timestamp() if moment else None
