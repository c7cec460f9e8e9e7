"""Planning an archive operation: every refusal, then the first write."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import accumulate

from archive_pipeline.archive.execution import Launch
from archive_pipeline.archive.progress import (
    PassProgress,
    ResumePoint,
    record_progress,
)
from archive_pipeline.errors import NOTHING_CHANGED, Refusal, refuse_any
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.archiving.deadline import deadline_of
from archive_pipeline.operations.archiving.plan import Mode, Operation, Pass, Plan
from archive_pipeline.operations.archiving.resuming import BEGINNING, points_reached, resume_key_of
from archive_pipeline.operations.holding import remember_merges
from archive_pipeline.operations.journalled import begin_execution, ending_on_error, new_operation_id
from archive_pipeline.operations.pacing.replica_lag import unseen_replicas_notes
from archive_pipeline.operations.planning import preparation
from archive_pipeline.operations.planning.rule import Rule
from archive_pipeline.operations.planning.selection import Partitions, Selection, scope_of, select
from archive_pipeline.operations.refusals import journal_refusal
from archive_pipeline.operations.site import Site
from archive_pipeline.settings.keys import Key
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline.settings.system import Settings
from archive_pipeline.store.growth import inserted_revisions
from archive_pipeline.store.shard import BY_INDEX, LiveShard
from archive_pipeline.store.shard_names import names_on
from archive_pipeline.store.walk import Span, extent

LIVE_PRIVILEGES = ("UPDATE", "DELETE")


@dataclass(frozen=True)
class _Measure:
    # None when the shard has nothing to take.
    span: Span | None
    size: int
    inserted_revisions: int
    skipped_scopes: tuple[str, ...] = ()


def mode_of(settings: Settings, parameters: Parameters) -> Mode:
    if parameters.dry_run:
        return Mode.DRY_RUN
    if settings.truncate:
        return Mode.TRUNCATE
    if settings.archive_nodes:
        return Mode.ARCHIVE
    raise Refusal(
        f"There is nowhere to put the revisions. Set {Key.ARCHIVE_NODES} to archive them, or "
        f"{Key.TRUNCATE}=true to delete them for good.\n{NOTHING_CHANGED} A dry run needs neither."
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
        preparation.create_journal(site)
        preparation.follow_live_columns(site, kinds, in_archive=mode is Mode.ARCHIVE)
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
            preparation.journal_problems(site)
            + (preparation.archive_problems(site, kinds, ["INSERT"]) if archiving else [])
        )
        refuse_any(preparation.column_change_problems(site, kinds, in_archive=archiving))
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
