"""Planning an archive operation: every refusal, then the first write. A plan holds no password."""

import hashlib
import json
import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import accumulate

from archive_pipeline.engine import preflight
from archive_pipeline.engine.holds import remember_merges
from archive_pipeline.engine.preflight import LIVE_PRIVILEGES, mode_of
from archive_pipeline.engine.selection import Partitions, Rule, Selection, scope_of, select
from archive_pipeline.engine.session import Site, begin_execution, ending_on_error, new_operation_id
from archive_pipeline.engine.throttle import unseen_replicas_notes
from archive_pipeline.errors import Refusal, refuse_any
from archive_pipeline.journal.executions import Journal, Launch, Mode
from archive_pipeline.journal.progress import (
    BEFORE_ANY_LSN,
    PassProgress,
    ResumePoint,
    forget_progress,
    record_progress,
    resume_points,
)
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.settings.parameters import RESUME_PARAMETERS, Parameters, parse_parameters
from archive_pipeline.settings.system import Settings
from archive_pipeline.settings.window import Window
from archive_pipeline.store.blocks import Span, extent
from archive_pipeline.store.scopes import names_on
from archive_pipeline.store.space import inserted_revisions
from archive_pipeline.store.store import LiveShard

BEGINNING = ResumePoint(BEFORE_ANY_LSN, finished=False, lost_rows=False)


@dataclass(frozen=True)
class Deadline:
    at: datetime
    reason: str


@dataclass(frozen=True)
class Operation:
    """What all the passes of an operation share."""

    operation_id: str
    # None in a dry run, which is not journalled.
    execution_id: int | None
    mode: Mode
    parameters: Parameters
    rule: Rule
    deadline: Deadline | None
    resume_key: str
    # Where the live store and the archive were at the start.
    addresses: tuple[str, ...]
    relation_scopes: Mapping[str, str | None]


@dataclass(frozen=True)
class Pass:
    operation: Operation
    shard: LiveShard
    # None for all.
    names: tuple[str, ...] | None
    # The scopes that the shard has besides.
    skipped_scopes: tuple[str, ...]
    span: Span
    # Whether an earlier execution did the etalons before the span.
    resumed: bool
    # Whether the execution that this one goes on from left the partition in need of a vacuum.
    lost_rows: bool
    inserted_revisions: int
    # The part of the operation's progress, from 0 to 1, that this pass stands for.
    share: tuple[float, float]


@dataclass(frozen=True)
class Plan:
    operation: Operation
    passes: tuple[Pass, ...]
    notes: tuple[str, ...]
    # Set when the operation began outside its window, and so has no passes.
    stopped: str | None = None


def deadline_of(parameters: Parameters, now: datetime, clock_started: datetime) -> Deadline | None:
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


@dataclass(frozen=True)
class _Measure:
    # None when the shard has nothing to take.
    span: Span | None
    size: int
    inserted_revisions: int
    skipped_scopes: tuple[str, ...] = ()


def addresses_of(settings: Settings) -> tuple[str, ...]:
    nodes = (node.address for node in (*settings.live_nodes, *settings.archive_nodes))
    return (*nodes, settings.data_schema, settings.classifiers_schema)


def start_operation(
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
    recorded = parameters.model_dump(mode="json")
    try:
        mode = mode_of(site.settings, parameters)
        selection, kinds, notes = site.planning(
            lambda: _checked_selection(site, parameters, mode, partitions)
        )
        measures = site.planning(lambda: _measure(site, parameters, kinds, selection))
    except Refusal as refusal:
        journal_refusal(site, launch, recorded, refusal)
        raise

    operation_id = parameters.operation_id or new_operation_id()
    resume_key = resume_key_of(parameters, mode, partitions)
    execution_id, points = None, {}
    if mode is not Mode.DRY_RUN:
        preflight.create_journal(site)
        preflight.follow_live_columns(site, kinds, in_archive=mode is Mode.ARCHIVE)
        points = site.retrying(lambda: points_reached(site.archive.journal, resume_key, measures))
        measures = {s: measure for s, measure in measures.items() if not points.get(s, BEGINNING).finished}
        if points:
            notes.append(f"Going on from an earlier execution: {len(measures)} passes were left.")
        execution_id = begin_execution(
            site, operation_id, mode, launch, recorded, passes=len(measures), resume_key=resume_key
        )

    with ending_on_error(site, execution_id):
        now = datetime.now(UTC)
        operation = Operation(
            operation_id=operation_id,
            execution_id=execution_id,
            mode=mode,
            parameters=parameters,
            rule=Rule.of(parameters, now),
            deadline=deadline_of(parameters, now, clock_started or now),
            resume_key=resume_key,
            addresses=addresses_of(site.settings),
            relation_scopes=selection.relation_scopes,
        )
        if operation.deadline and operation.deadline.at <= now:
            return Plan(operation, (), tuple(notes), stopped=operation.deadline.reason)
        if execution_id is not None:
            site.retrying(lambda: remember_merges(site))
        _complete_empty_passes(site, execution_id, measures)
        return Plan(operation, _passes(operation, selection, measures, points), tuple(notes))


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
            preflight.journal_problems(site)
            + (preflight.archive_problems(site, kinds, ["INSERT"]) if archiving else [])
        )
        refuse_any(preflight.column_change_problems(site, kinds, in_archive=archiving))
        notes += unseen_replicas_notes(
            [*site.store.databases, *(site.archive.data.databases if archiving else ())]
        )
    return selection, kinds, notes


def _measure(
    site: Site, parameters: Parameters, kinds: list[Kind], selection: Selection
) -> dict[LiveShard, _Measure]:
    """The selection leaves out the relations of registries that have none, but the journal must have them."""
    numbers = parameters.shards or range(site.settings.shards)
    chosen = [site.store.catalog.shards[kind][number] for kind in kinds for number in numbers]
    measures = {}
    for database, shards in site.store.by_node(chosen):
        with database.reading(BY_INDEX) as transaction:
            for shard, inserted in zip(shards, inserted_revisions(transaction, shards), strict=True):
                span, size = (shard in selection.names and extent(transaction, shard)) or (None, 0)
                measures[shard] = _Measure(span, size, inserted)
    if parameters.dry_run:
        return {shard: measures[shard] for shard in chosen}
    return {
        shard: replace(measures[shard], skipped_scopes=_skipped(site, selection, shard)) for shard in chosen
    }


def _skipped(site: Site, selection: Selection, shard: LiveShard) -> tuple[str, ...]:
    """Journalled with the pass, so that monitoring knows what is left without a scan of its own."""
    if (taken := selection.names.get(shard, ())) is None:
        return ()
    others = names_on(site.store.database(shard), shard).difference(taken)
    return tuple(sorted({scope_of(shard.kind, name, selection.relation_scopes) for name in others}))


def _complete_empty_passes(site: Site, execution_id: int | None, measures: dict[LiveShard, _Measure]) -> None:
    """A shard with nothing to take needs no step of its own, but monitoring must see that it was visited."""
    empty = [
        PassProgress(
            shard.kind,
            shard.number,
            0,
            True,
            measure.inserted_revisions,
            skipped_scopes=measure.skipped_scopes,
        )
        for shard, measure in measures.items()
        if measure.span is None
    ]
    if empty and execution_id is not None:
        site.retrying(lambda: record_progress(site.archive.journal, execution_id, empty))


def _passes(
    operation: Operation,
    selection: Selection,
    measures: dict[LiveShard, _Measure],
    points: dict[LiveShard, ResumePoint],
) -> tuple[Pass, ...]:
    total = sum(measure.size for measure in measures.values())
    ends = accumulate(measure.size for measure in measures.values())
    return tuple(
        Pass(
            operation=operation,
            shard=shard,
            names=selection.names[shard],
            skipped_scopes=measure.skipped_scopes,
            span=replace(measure.span, after=max(measure.span.after, points.get(shard, BEGINNING).done_lsn)),
            resumed=points.get(shard, BEGINNING).done_lsn > measure.span.after,
            lost_rows=points.get(shard, BEGINNING).lost_rows,
            inserted_revisions=measure.inserted_revisions,
            share=((end - measure.size) / total, end / total),
        )
        for (shard, measure), end in zip(measures.items(), ends, strict=True)
        if measure.span is not None
    )


def resume_key_of(parameters: Parameters, mode: Mode, partitions: Partitions | None) -> str:
    """What an operation must share with a stopped one to go on from it."""
    shared = parameters.model_dump(mode="json", include={*RESUME_PARAMETERS})
    described = json.dumps([mode, shared, partitions and sorted(partitions)], sort_keys=True)
    return hashlib.sha256(described.encode()).hexdigest()[:32]


def points_reached(
    journal: Journal, resume_key: str, shards: Iterable[LiveShard]
) -> dict[LiveShard, ResumePoint]:
    """Empty when there is nothing to go on from."""
    if not (recorded := resume_points(journal, resume_key)):
        return {}
    points = {shard: recorded.get((shard.kind, shard.number), BEGINNING) for shard in shards}
    if all(point.finished for point in points.values()):
        # It ended after its last pass, as in the vacuum. Going on from there would waste this window.
        forget_progress(journal, resume_key)
        return {}
    return points


def journal_refusal(site: Site, launch: Launch, parameters: Mapping[str, object], refusal: Refusal) -> None:
    """Adds one row to this store's journal, if it has one. It creates nothing and migrates nothing.

    `parameters` are as they were given, so they may be the very cause of the refusal.
    """
    # The caller is about to report the refusal, and no trouble with the journal may take its place.
    with suppress(Exception):
        if _valid(parameters, "dry_run") or site.archive.data.ownership_problems():
            return
        if site.archive.journal.exists():
            site.archive.journal.add_refusal(
                str(_valid(parameters, "operation_id") or new_operation_id()),
                Mode.TRUNCATE if site.settings.truncate else Mode.ARCHIVE,
                launch,
                {_storable_text(name): _storable(value) for name, value in parameters.items()},
                _storable_text(refusal),
            )


def _valid(parameters: Mapping[str, object], name: str) -> object:
    """One parameter's value, whatever is wrong with the others. None if it is absent or wrong itself."""
    try:
        return getattr(parse_parameters({name: parameters.get(name)}), name)
    except Refusal:
        return None


def _storable(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_storable(item) for item in value]
    if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return _storable_text(value)


def _storable_text(value: object) -> str:
    """PostgreSQL stores neither a zero byte nor half of a surrogate pair."""
    return str(value).replace("\0", "\\x00").encode(errors="backslashreplace").decode()
