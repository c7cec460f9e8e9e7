"""Planning an archive operation: every check that can refuse it, and only then the first write.

A plan is pickled and sent to the workers, so it holds no password.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from itertools import groupby

from archive_pipeline.checks import preflight
from archive_pipeline.checks.disk import disk_needs
from archive_pipeline.checks.preflight import LIVE_PRIVILEGES, mode_of
from archive_pipeline.errors import Refusal, refuse_any
from archive_pipeline.execution.unbegun import journal_unbegun
from archive_pipeline.gate.pause import current_pause, wait_out
from archive_pipeline.gate.throttle import unseen_replicas_notes
from archive_pipeline.journal.executions import REFUSED, Journal, Launch, Mode, Status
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
from archive_pipeline.postgres.errors import DatabaseFailure, NeverReached, retry
from archive_pipeline.selection.holds import merge_recording_problems, record_merges
from archive_pipeline.selection.scopes import Partitions, Selection, classification_notes, rule_of, select
from archive_pipeline.session.deadline import Deadline, deadline_of
from archive_pipeline.session.execution import new_operation_id
from archive_pipeline.session.observer import Observer, OutageLog
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import RESUME_PARAMETERS, Parameters, ResolvedParameters
from archive_pipeline.settings.system import Settings
from archive_pipeline.store.blocks import Block, whole_block_and_size
from archive_pipeline.store.scopes import names_on, scope_of
from archive_pipeline.store.space import inserted_revisions
from archive_pipeline.store.store import LiveShard
from archive_pipeline.timeline import Rule

_BEGINNING = ResumePoint(BEFORE_ANY_LSN, finished=False, lost_rows=False)
# How long a run waits at its start for every address to lead to a primary.
SWITCHOVER_SECONDS = 20


@dataclass(frozen=True)
class ArchiveOperation:
    """What all the passes of an operation share."""

    operation_id: str
    # None in a dry run, which is not journalled, and if a pause outlasted the deadline.
    execution_id: int | None
    mode: Mode
    parameters: ResolvedParameters
    rule: Rule
    deadline: Deadline | None
    resume_key: str
    # Where the live store and the archive were at the start.
    addresses: tuple[str, ...]
    relation_scopes: Mapping[str, str | None]


@dataclass(frozen=True)
class Pass:
    """The work on one kind and one shard."""

    operation: ArchiveOperation
    shard: LiveShard
    # The names of the etalons to take, or None for all.
    names: tuple[str, ...] | None
    # The scopes that the shard has and the selection leaves out.
    skipped_scopes: tuple[str, ...]
    # The etalons to go through, and whether an earlier execution did those before them.
    to_do: Block
    resumed: bool
    # Whether the execution that this one resumes left the partition in need of a vacuum.
    lost_rows: bool
    inserted_revisions: int
    # The part of the operation's progress, from 0 to 1, that this pass stands for.
    share: tuple[float, float]


@dataclass(frozen=True)
class ArchivePlan:
    operation: ArchiveOperation
    passes: tuple[Pass, ...]
    notes: tuple[str, ...]
    # Set when the operation began outside its window, or never got past a pause, and so has no passes.
    stopped: str | None = None
    # Whether an earlier execution did a part of the work.
    resumed: bool = False


@dataclass(frozen=True)
class _ShardMeasure:
    # None when the shard has nothing to take.
    block: Block | None
    size: int
    inserted_revisions: int
    skipped_scopes: tuple[str, ...] = ()


def addresses_of(settings: Settings) -> tuple[str, ...]:
    nodes = (node.address for node in (*settings.live_nodes, *settings.archive_nodes))
    return (*nodes, settings.data_schema, settings.classifiers_schema)


def start_operation(
    session: Session,
    parameters: Parameters,
    launch: Launch,
    *,
    partitions: Partitions | None = None,
    clock_started: datetime | None = None,
    observer: Observer | None = None,
    last_check: Callable[[], None] = lambda: None,
) -> ArchivePlan:
    """Waits for the end of any pause, plans the operation, and opens it in the journal.

    `partitions` narrows it to exact pairs of scope and shard. `clock_started` is when max_minutes
    began to count, for a run that is one of a backfill's several. `last_check` may refuse too: it is
    called after the operation's own checks, before the first write, and never during a pause.
    """
    parameters = parameters.resolved(session.settings)
    recorded, observer = _recorded(parameters, partitions), observer or Observer()
    session.on_transient = OutageLog(observer)
    try:
        mode = mode_of(session.settings, parameters)
        if mode is not Mode.DRY_RUN:
            _wait_for_primaries(session)
        read_pause = partial(session.retry_or_refuse, partial(current_pause, session))
        pause = read_pause()
        while True:
            if pause:
                now = session.retry_or_refuse(session.now)
                clock_started = clock_started or now
                deadline = deadline_of(parameters, now, clock_started)
                if not wait_out(pause, session, observer, deadline):
                    assert deadline
                    return _outlasted_by_pause(session, parameters, recorded, launch, mode, deadline)
            selection, kinds, notes = session.retry_or_refuse(
                partial(_checked_selection, session, parameters, mode, partitions)
            )
            measures = session.retry_or_refuse(partial(_measure, session, parameters, kinds, selection))
            last_check()
            # If a pause began during the checks, we must wait for it too, and then check again.
            if not (pause := read_pause()):
                break
    except Refusal as refusal:
        journal_refusal(session, launch, recorded, refusal)
        raise

    resume_key, points = resume_key_of(parameters, mode, partitions), {}
    if mode is not Mode.DRY_RUN:
        session.create_journal()
        preflight.follow_live_columns(session, kinds, in_archive=mode is Mode.ARCHIVE)
        points = session.retry(lambda: _points_reached(session.archive.journal, resume_key, measures))
        measures = {s: measure for s, measure in measures.items() if not points.get(s, _BEGINNING).finished}
        if points:
            notes.append(f"Continuing from an earlier execution: {len(measures)} passes remain.")
    execution = session.open_execution(
        mode,
        launch,
        recorded,
        operation_id=parameters.operation_id,
        passes=len(measures),
        resume_key=resume_key,
    )
    with execution.closing_on_error():
        now = session.retry(session.now)
        operation = ArchiveOperation(
            operation_id=execution.operation_id,
            execution_id=execution.id,
            mode=mode,
            parameters=parameters,
            rule=rule_of(parameters, now),
            deadline=deadline_of(parameters, now, clock_started or now),
            resume_key=resume_key,
            addresses=addresses_of(session.settings),
            relation_scopes=selection.relation_scopes,
        )
        if operation.deadline and operation.deadline.at <= now:
            return ArchivePlan(operation, (), tuple(notes), stopped=operation.deadline.reason)
        if execution.id is not None:
            if scopes := selection.relation_scopes:
                session.retry(partial(session.archive.journal.set_relation_scopes, execution.id, scopes))
            shards = [shard for shard, measure in measures.items() if measure.block]
            most_wal, archiving = parameters.max_retained_wal_mb, mode is Mode.ARCHIVE
            for line in session.retry(partial(disk_needs, session, shards, most_wal, archiving=archiving)):
                observer.notice(line)
            session.retry(partial(record_merges, session))
            _complete_empty_passes(session, execution.id, measures)
        passes = tuple(_passes(operation, selection, measures, points))
        return ArchivePlan(operation, passes, tuple(notes), resumed=bool(points))


def check_operation(session: Session, parameters: Parameters, partitions: Partitions | None) -> None:
    """Refuses whatever the checks of `start_operation` would refuse. It only reads."""
    mode = mode_of(session.settings, parameters)
    session.retry_or_refuse(partial(_checked_selection, session, parameters, mode, partitions))


def _wait_for_primaries(session: Session) -> None:
    """Waits for a switchover to end, so that a scheduled run is not lost. The checks refuse a standby."""

    def find_primaries() -> None:
        # We don't wait for a node that has never answered. The checks refuse it.
        with suppress(NeverReached):
            for database in (*session.store.databases, *session.archive.data.databases):
                with database.writing():
                    pass

    with suppress(DatabaseFailure):
        retry(find_primaries, session.stop.sleep, SWITCHOVER_SECONDS, on_transient=session.on_transient)


def _recorded(parameters: Parameters, partitions: Partitions | None) -> dict[str, object]:
    """Returns the journal's `parameters`. A backfill's also have each selected scope, with its shards."""
    recorded = parameters.model_dump(mode="json")
    if partitions:
        by_scope = groupby(sorted(partitions), lambda each: each[0])
        recorded["partitions"] = [[scope, [shard for _, shard in pairs]] for scope, pairs in by_scope]
    return recorded


def _outlasted_by_pause(
    session: Session,
    parameters: ResolvedParameters,
    recorded: Mapping[str, object],
    launch: Launch,
    mode: Mode,
    deadline: Deadline,
) -> ArchivePlan:
    """Journals an operation whose time was up before it could begin, and returns its empty plan."""
    operation = ArchiveOperation(
        operation_id=parameters.operation_id or new_operation_id(),
        execution_id=None,
        mode=mode,
        parameters=parameters,
        rule=rule_of(parameters, deadline.at),
        deadline=deadline,
        resume_key="",
        addresses=addresses_of(session.settings),
        relation_scopes={},
    )
    message = f"All operations are paused, so this one did not begin. {deadline.reason}"
    journal_unbegun(session, mode, launch, recorded, Status.STOPPED, message, operation.operation_id)
    return ArchivePlan(operation, (), (), stopped=message)


def _checked_selection(
    session: Session, parameters: Parameters, mode: Mode, partitions: Partitions | None
) -> tuple[Selection, list[Kind], list[str]]:
    selection = select(
        session,
        parameters.kinds,
        parameters.shards,
        parameters.registries,
        parameters.classifiers,
        partitions=partitions,
        writes=() if mode is Mode.DRY_RUN else LIVE_PRIVILEGES,
    )
    kinds = [kind for kind in parameters.kinds if kind in session.store.catalog.kinds]
    notes = [*session.settings.warnings, *selection.notes, *classification_notes(parameters, selection)]
    if mode is not Mode.DRY_RUN:
        archiving = mode is Mode.ARCHIVE
        refuse_any(
            preflight.journal_problems(session)
            + (preflight.archive_problems(session, kinds, ["INSERT"]) if archiving else [])
        )
        refuse_any(merge_recording_problems(session))
        refuse_any(preflight.column_change_problems(session, kinds, in_archive=archiving))
        refuse_any(preflight.server_problems(session, kinds, in_archive=archiving))
        notes += unseen_replicas_notes(
            [*session.store.databases, *(session.archive.data.databases if archiving else ())]
        )
    return selection, kinds, notes


def _measure(
    session: Session, parameters: Parameters, kinds: list[Kind], selection: Selection
) -> dict[LiveShard, _ShardMeasure]:
    """Measures every chosen shard, also one that the selection leaves out: the journal must have it."""
    numbers = parameters.shards or range(session.settings.shards)
    chosen = [
        shard for kind in kinds for shard in session.store.catalog.shards[kind] if shard.number in numbers
    ]
    measures = {}
    for database, shards in session.store.by_node(chosen):
        with database.reading(BY_INDEX) as transaction:
            for shard, inserted in zip(shards, inserted_revisions(transaction, shards), strict=True):
                block, size = (shard in selection.names and whole_block_and_size(transaction, shard)) or (
                    None,
                    0,
                )
                measures[shard] = _ShardMeasure(block, size, inserted)
    if parameters.dry_run:
        return {shard: measures[shard] for shard in chosen}
    return {
        shard: replace(measures[shard], skipped_scopes=_skipped_scopes(session, selection, shard))
        for shard in chosen
    }


def _skipped_scopes(session: Session, selection: Selection, shard: LiveShard) -> tuple[str, ...]:
    """Returns the shard's unselected scopes. They are journalled, so that monitoring needs no scan."""
    if (taken := selection.names.get(shard, ())) is None:
        return ()
    others = names_on(session.store.database(shard), shard).difference(taken)
    return tuple(sorted({scope_of(shard.kind, name, selection.relation_scopes) for name in others}))


def _complete_empty_passes(
    session: Session, execution_id: int, measures: dict[LiveShard, _ShardMeasure]
) -> None:
    """Journals the shards with nothing to take as finished. They need no step, but monitoring needs them."""
    empty = [
        PassProgress(s.kind, s.number, 0, True, each.inserted_revisions, skipped_scopes=each.skipped_scopes)
        for s, each in measures.items()
        if each.block is None
    ]
    if empty:
        session.retry(lambda: record_progress(session.archive.journal, execution_id, empty))


def _passes(
    operation: ArchiveOperation,
    selection: Selection,
    measures: dict[LiveShard, _ShardMeasure],
    points: dict[LiveShard, ResumePoint],
) -> Iterator[Pass]:
    total, done = sum(measure.size for measure in measures.values()), 0
    for shard, measure in measures.items():
        if measure.block is None:
            continue
        point = points.get(shard, _BEGINNING)
        yield Pass(
            operation=operation,
            shard=shard,
            names=selection.names[shard],
            skipped_scopes=measure.skipped_scopes,
            to_do=replace(measure.block, after=max(measure.block.after, point.done_lsn)),
            resumed=point.done_lsn > measure.block.after,
            lost_rows=point.lost_rows,
            inserted_revisions=measure.inserted_revisions,
            share=(done / total, (done + measure.size) / total),
        )
        done += measure.size


def resume_key_of(parameters: ResolvedParameters, mode: Mode, partitions: Partitions | None) -> str:
    """Returns a digest of what an operation must share with a stopped one to resume it."""
    shared = parameters.model_dump(mode="json", include={*RESUME_PARAMETERS})
    if parameters.keep_days == 0:
        # Up to release 0.2.0 this rule was written as null, and such a stopped operation must still continue.
        shared["keep_days"] = None
    if parameters.full_scan:
        # A full scan must not resume an incremental operation, which skipped etalons.
        shared["full_scan"] = True
    described = json.dumps([mode, shared, partitions and sorted(partitions)], sort_keys=True)
    return hashlib.sha256(described.encode()).hexdigest()[:32]


def _points_reached(
    journal: Journal, resume_key: str, shards: Iterable[LiveShard]
) -> dict[LiveShard, ResumePoint]:
    """Returns how far a stopped operation got on each shard, or nothing if there is none to resume."""
    if not (recorded := resume_points(journal, resume_key)):
        return {}
    points = {shard: recorded.get((shard.kind, shard.number), _BEGINNING) for shard in shards}
    if all(point.finished for point in points.values()):
        # It ended after its last pass, as in the vacuum. Resuming it would waste this window.
        forget_progress(journal, resume_key)
        return {}
    return points


def journal_refusal(
    session: Session, launch: Launch, parameters: Mapping[str, object], refusal: Refusal
) -> None:
    """Journals a refused run. `parameters` are as they were given, and so may be invalid."""
    mode = Mode.TRUNCATE if session.settings.truncate else Mode.ARCHIVE
    journal_unbegun(session, mode, launch, parameters, REFUSED, str(refusal))
