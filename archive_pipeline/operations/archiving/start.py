"""Planning an archive operation: every refusal, then the first write."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import accumulate

from archive_pipeline.archive.execution import Launch
from archive_pipeline.archive.progress import (
    PassProgress,
    ResumePoint,
    forget_progress,
    record_progress,
    resume_points,
)
from archive_pipeline.errors import Refusal, refuse_any
from archive_pipeline.kinds import Kind
from archive_pipeline.operations import preparation
from archive_pipeline.operations.archiving.plan import Deadline, Mode, Operation, Pass, Plan, Rule
from archive_pipeline.operations.journalled import begin_execution, ending_on_error, new_operation_id
from archive_pipeline.operations.replica_lag import unseen_replicas_notes
from archive_pipeline.operations.selection import Partitions, Selection, select
from archive_pipeline.operations.site import Site
from archive_pipeline.settings.keys import Key
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline.settings.system import Settings
from archive_pipeline.settings.window import Window
from archive_pipeline.store.growth import inserted_revisions
from archive_pipeline.store.shard import BY_INDEX, LiveShard
from archive_pipeline.store.walk import Span, extent

LIVE_PRIVILEGES = ("UPDATE", "DELETE")
# What an operation must share with a stopped one to go on from it.
_SELECTION_AND_RULE = {
    *(
        "shards",
        "registries",
        "classifiers",
        "archive_records",
        "archive_relations",
        "archive_classifications",
    ),
    *("keep_single_period", "keep_multi_period", "skip_single_period", "skip_multi_period", "keep_days"),
}


@dataclass(frozen=True)
class _Survey:
    span: Span | None
    size: int
    inserted_revisions: int


def mode_of(settings: Settings, parameters: Parameters) -> Mode:
    if parameters.dry_run:
        return Mode.DRY_RUN
    if settings.truncate:
        return Mode.TRUNCATE
    if settings.archive_nodes:
        return Mode.ARCHIVE
    raise Refusal(
        f"There is nowhere to put the revisions. Set {Key.ARCHIVE_NODES} to archive them, or "
        f"{Key.TRUNCATE}=true to delete them for good.\nNothing was changed. A dry run needs neither."
    )


def addresses_of(settings: Settings) -> tuple[str, ...]:
    nodes = (node.address for node in (*settings.live_nodes, *settings.archive_nodes))
    return (*nodes, settings.data_schema, settings.classifiers_schema)


def start(
    site: Site,
    parameters: Parameters,
    launch: Launch,
    *,
    partitions: Partitions | None = None,
    clock_started: datetime | None = None,
) -> Plan:
    """Plans the operation and opens it in the journal.

    `partitions` narrows it to exact pairs of scope and shard. `clock_started` is when max_minutes
    began to count, for a run that is one of a backfill's several.
    """
    mode = mode_of(site.settings, parameters)
    selection, kinds, notes = site.planning(lambda: _checked_selection(site, parameters, mode, partitions))
    surveys = site.planning(lambda: _survey(site, selection))

    operation_id = parameters.operation_id or new_operation_id()
    resume_key = _resume_key(parameters, mode, partitions)
    execution_id, points = None, {}
    if mode is not Mode.DRY_RUN:
        preparation.create_journal(site)
        preparation.follow_live_columns(site, kinds, in_archive=mode is Mode.ARCHIVE)
        points = site.retrying(lambda: _resume_points(site, resume_key, surveys))
        surveys = {s: survey for s, survey in surveys.items() if not _point(points, s).finished}
        if points:
            notes.append(f"Going on from an earlier execution: {len(surveys)} passes were left.")
        recorded = parameters.model_dump(mode="json")
        execution_id = begin_execution(
            site, operation_id, mode, launch, recorded, passes=len(surveys), resume_key=resume_key
        )

    with ending_on_error(site, execution_id):
        now = datetime.now(UTC)
        operation = Operation(
            operation_id=operation_id,
            execution_id=execution_id,
            mode=mode,
            parameters=parameters,
            rule=Rule.of(parameters, now),
            deadline=_deadline(parameters, now, clock_started or now),
            resume_key=resume_key,
            addresses=addresses_of(site.settings),
            relation_scopes=selection.relation_scopes,
        )
        if operation.deadline and operation.deadline.at <= now:
            return Plan(operation, (), tuple(notes), stopped=operation.deadline.reason)
        _complete_empty_passes(site, execution_id, surveys)
        return Plan(operation, _passes(operation, selection, surveys, points), tuple(notes))


def _checked_selection(
    site: Site, parameters: Parameters, mode: Mode, partitions: Partitions | None
) -> tuple[Selection, list[Kind], list[str]]:
    selection = select(
        site,
        parameters.kinds,
        parameters.shards,
        parameters.registries,
        parameters.classifiers,
        partitions=partitions,
        writes=() if mode is Mode.DRY_RUN else LIVE_PRIVILEGES,
    )
    kinds = [kind for kind in parameters.kinds if kind in site.store.catalog.kinds]
    notes = [*site.settings.warnings, *selection.notes]
    if mode is not Mode.DRY_RUN:
        archiving = mode is Mode.ARCHIVE
        refuse_any(
            preparation.journal_problems(site)
            + (preparation.archive_problems(site, kinds, ["INSERT"]) if archiving else [])
        )
        refuse_any(preparation.column_change_problems(site, kinds, in_archive=archiving))
        notes += unseen_replicas_notes(
            [*site.store.databases, *(site.archive.data.databases if archiving else ())]
        )
    return selection, kinds, notes


def _survey(site: Site, selection: Selection) -> dict[LiveShard, _Survey]:
    surveys = {}
    for database, shards in preparation.by_node(site, selection.names):
        with database.reading(BY_INDEX) as transaction:
            for shard, inserted in zip(shards, inserted_revisions(transaction, shards), strict=True):
                span, size = extent(transaction, shard) or (None, 0)
                surveys[shard] = _Survey(span, size, inserted)
    return {shard: surveys[shard] for shard in selection.names}


def _resume_key(parameters: Parameters, mode: Mode, partitions: Partitions | None) -> str:
    shared = parameters.model_dump(mode="json", include=_SELECTION_AND_RULE)
    described = json.dumps([mode, shared, partitions and sorted(partitions)], sort_keys=True)
    return hashlib.sha256(described.encode()).hexdigest()[:32]


def _deadline(parameters: Parameters, now: datetime, clock_started: datetime) -> Deadline | None:
    deadlines = []
    if (minutes := parameters.max_minutes) is not None:
        reason = f"max_minutes ({minutes:g}) ran out. The next operation goes on from here."
        deadlines.append(Deadline(clock_started + timedelta(minutes=minutes), reason))
    if window := parameters.window:
        closes = Window.parse(window).closes_at(now)
        deadlines.append(
            Deadline(closes, f"The window {window} ended. The next operation goes on from here.")
            if closes
            else Deadline(now, f"It is outside the window {window}, so nothing was done.")
        )
    return min(deadlines, key=lambda deadline: deadline.at, default=None)


def _resume_points(
    site: Site, resume_key: str, shards: Iterable[LiveShard]
) -> dict[tuple[Kind, int], ResumePoint]:
    points = resume_points(site.archive.journal, resume_key)
    if points and all(_point(points, shard).finished for shard in shards):
        # It ended after its last pass, as in the vacuum. Going on from there would waste this window.
        forget_progress(site.archive.journal, resume_key)
        return {}
    return points


def _point(points: dict[tuple[Kind, int], ResumePoint], shard: LiveShard) -> ResumePoint:
    return points.get((shard.kind, shard.number), ResumePoint(-(2**63), finished=False, lost_rows=False))


def _complete_empty_passes(site: Site, execution_id: int | None, surveys: dict[LiveShard, _Survey]) -> None:
    """A shard with no etalons needs no step of its own, but monitoring must see that it was visited."""
    empty = [
        PassProgress(shard.kind, shard.number, 0, True, survey.inserted_revisions)
        for shard, survey in surveys.items()
        if survey.span is None
    ]
    if empty and execution_id is not None:
        site.retrying(lambda: record_progress(site.archive.journal, execution_id, empty))


def _passes(
    operation: Operation,
    selection: Selection,
    surveys: dict[LiveShard, _Survey],
    points: dict[tuple[Kind, int], ResumePoint],
) -> tuple[Pass, ...]:
    total = sum(survey.size for survey in surveys.values())
    ends = accumulate(survey.size for survey in surveys.values())
    return tuple(
        Pass(
            operation=operation,
            shard=shard,
            names=selection.names[shard],
            span=replace(survey.span, after=max(survey.span.after, _point(points, shard).done_lsn)),
            lost_rows=_point(points, shard).lost_rows,
            inserted_revisions=survey.inserted_revisions,
            share=((end - survey.size) / total, end / total),
        )
        for (shard, survey), end in zip(surveys.items(), ends, strict=True)
        if survey.span is not None
    )
