"""A job for each command.

Failing the code location would instead take down everything else, the webhook's sensor included.
"""

from base64 import b64encode
from collections.abc import Callable, Mapping
from functools import partial
from inspect import getdoc
from pathlib import Path
from typing import Any

from dagster import (
    AssetMaterialization,
    DagsterInstance,
    Field,
    GraphDefinition,
    JobDefinition,
    MetadataValue,
    Noneable,
    Nothing,
    OpExecutionContext,
    Out,
    graph,
    in_process_executor,
    op,
)

from archive_pipeline.defs.config import (
    REASON_FIELD,
    flat_config,
    launch_with_reason,
    option_fields,
    override_fields,
    parameter_fields,
    plan_config,
)
from archive_pipeline.defs.confirmation import Confirmation
from archive_pipeline.defs.names import OPERATION_TAG, POOL, RUN_TAGS, SYSTEM_PARAMETERS
from archive_pipeline.defs.ops import archiving, plan
from archive_pipeline.defs.resources import RUN_STATE, Step, run_state_resource, working
from archive_pipeline.engine.report import TextTable, size
from archive_pipeline.engine.selection import etalons_among
from archive_pipeline.errors import NOTHING_CHANGED, Failure, Refusal
from archive_pipeline.journal.executions import Status
from archive_pipeline.operations import system_parameters as editing
from archive_pipeline.operations.forecast.figures import Forecast
from archive_pipeline.operations.forecast.report import (
    heaviest_table,
    keeps_chart,
    keeps_table,
    spread_table,
    staying_table,
)
from archive_pipeline.operations.forecast.survey import (
    FORECAST_OPTIONS,
    parse_sample,
    survey,
)
from archive_pipeline.operations.purge.purge import PURGE_OPTIONS, purge
from archive_pipeline.operations.purge.receipt import Receipt
from archive_pipeline.operations.restore.plan import RESTORE_OPTIONS, SELECTORS, parse_request
from archive_pipeline.operations.restore.restore import restore
from archive_pipeline.operations.run.plan import addresses_of
from archive_pipeline.operations.verify import VERIFY_OPTIONS, verify
from archive_pipeline.settings.editing import Change
from archive_pipeline.settings.operations_file import FILE_NAME, NamedOperation, load_operations
from archive_pipeline.settings.options import REASON, Option, parameters_among
from archive_pipeline.settings.system import Key, Settings, load_settings, properties_path, shown_parameters

Work = Callable[[Step, dict[str, Any]], None]


_FIELDS = option_fields(
    [
        *PURGE_OPTIONS,
        Option(
            "confirm",
            "Leave it empty to list. To erase, type the text that the listing ends with.",
            str,
            None,
        ),
        REASON,
    ]
)


@graph(name="archiving")
def archiving_graph() -> None:
    archiving()


archive_revisions = archiving_graph.to_job(
    name="archive_revisions",
    description=(
        "Moves obsolete revisions to the archive or, while `data.truncate` is on, deletes them for good. "
        "The run config is the operation parameters."
    ),
    config=flat_config(plan.name, parameter_fields(), plan_config),
    tags=RUN_TAGS,
)


def job_name(operation: NamedOperation) -> str:
    return f"operation_{operation.name.replace('-', '_')}"


def operation_job(operation: NamedOperation) -> JobDefinition:
    return archiving_graph.to_job(
        name=job_name(operation),
        description=(
            f"`archive_revisions` with the parameters that `{operation.name}` has in {FILE_NAME} when the "
            "run starts. Run config overrides them."
        ),
        config=flat_config(plan.name, override_fields(), partial(plan_config, operation=operation.name)),
        tags={**RUN_TAGS, OPERATION_TAG: operation.name},
    )


def session_job(fields: Mapping[str, Field]) -> Callable[[Work], JobDefinition]:
    """`fields` are the whole run config. The function's name and docstring become the job's."""

    def decorate(work: Work) -> JobDefinition:
        name, description = work.__name__, getdoc(work)

        @op(
            name=f"{name}_step",
            description=description,
            config_schema=dict(fields),
            required_resource_keys={RUN_STATE},
            out=Out(Nothing),
        )
        def only_op(context: OpExecutionContext) -> None:
            with working(context) as step:
                work(step, context.op_config)

        return GraphDefinition(name, node_defs=[only_op]).to_job(
            description=description,
            config=flat_config(only_op.name, fields),
            resource_defs={RUN_STATE: run_state_resource()},
            executor_def=in_process_executor,
            tags=RUN_TAGS,
        )

    return decorate


@session_job(option_fields(FORECAST_OPTIONS))
def forecast_archive(step: Step, config: dict[str, Any]) -> None:
    """Shows what each keep would free, per scope, in one read-only pass."""
    parameters = parameters_among(config)
    sample = parse_sample(config.get("sample"))
    found = survey(step.session, parameters, step.observer, sample)
    # The chart is the only Markdown, and it holds no name from the store.
    chart = b64encode(keeps_chart(found).encode()).decode()
    step.show(
        found.headline,
        # A long title takes its room from the table beside it.
        keeps_table(found)._replace(title="By keep"),
        _scopes_by_keep(found),
        spread_table(found),
        heaviest_table(found),
        staying_table(found),
        notes=found.notes,
        chart=MetadataValue.md(f"![What each keep would free](data:image/svg+xml;base64,{chart})"),
        figures=MetadataValue.json(found.as_json()),
    )


def _scopes_by_keep(found: Forecast) -> TextTable:
    """A row for each keep: with a column for each, the run's page breaks numbers in two."""
    rows = [
        [kind, scope, keep, f"{moved:,}", size(figures.freed_by_keep[keep])]
        for (kind, scope), figures in found.scopes.items()
        for keep, moved in figures.moved_by_keep.items()
    ]
    leaving = ">would delete for good" if found.deletes_for_good else ">revisions that leave"
    return TextTable("By scope", ["kind", "scope", ">keep", leaving, ">frees"], rows)


@session_job(option_fields([*RESTORE_OPTIONS, REASON]))
def restore_revisions(step: Step, config: dict[str, Any]) -> None:
    """Moves archived revisions back to the live store. Several selectors narrow one another."""
    selectors = [option.name for option in SELECTORS]
    if not (config["all"] or config.keys() & selectors):
        raise Refusal(f"Say what to restore: {', '.join(selectors)} or all.\n{NOTHING_CHANGED}")
    request = parse_request(config)
    report = restore(step.session, request, launch_with_reason(step, config), step.observer)
    step.show(report.headline, report.table(), notes=report.notes)
    if report.status is not Status.COMPLETED:
        raise Failure(report.message)


@session_job(option_fields(VERIFY_OPTIONS))
def verify_archive(step: Step, config: dict[str, Any]) -> None:
    """Proves that no archived revision would answer a read, or is damaged, missing or in both places."""
    findings = verify(step.session, parameters_among(config), step.observer)
    step.show(findings.headline, findings.table(), notes=findings.notes)
    if findings.faults:
        raise Failure(findings.headline)


@session_job(_FIELDS)
def purge_archive(step: Step, config: dict[str, Any]) -> None:
    """Lists the archived revisions of wiped etalons and, once that listing is confirmed, erases them."""
    etalon_ids, launch = etalons_among(config), launch_with_reason(step, config)
    mass_wipe, typed = config["confirm_mass_wipe"], (config["confirm"] or "").strip()
    run_purge = partial(purge, step.session, etalon_ids, parameters_among(config), launch, step.observer)

    # Without mass_wipe, so that a flag that the Launchpad remembers can't hide the guard's warning.
    listing = run_purge(erase=False)
    revisions = listing.wiped.revisions
    confirmation = Confirmation(
        step,
        "confirm",
        f"erase {revisions} revisions {'of a mass wipe ' if listing.guarded else ''}for good",
        [listing.fingerprint, sorted(etalon_ids), mass_wipe, addresses_of(step.session.settings)],
    )
    if confirmation.is_given(typed):
        receipt = run_purge(erase=True, mass_wipe=mass_wipe and listing.guarded, only=listing.fingerprint)
        _show(step, receipt)
        if receipt.status is not Status.COMPLETED:
            raise Failure(receipt.message)
        return

    _show(step, listing)
    offer = f"Erasing these {revisions:,} revisions can't be undone. {confirmation.instruction}"
    if listing.guarded and not mass_wipe:
        offer = "This looks like a mass wipe. If it really was one, list again with confirm_mass_wipe: true."
    # Whoever typed something may believe that it has erased, so the run must not be green.
    if typed:
        raise Refusal(f"{confirmation.rejection} {NOTHING_CHANGED}\n{offer}")
    step.show(offer)


def _show(step: Step, receipt: Receipt) -> None:
    totals = MetadataValue.json(receipt.as_json()["totals"])
    step.show(receipt.headline, *receipt.tables(), notes=receipt.notes, totals=totals)


def _optional(kind: type, description: str) -> Field:
    return Field(Noneable(kind), default_value=None, description=description)


@session_job(
    {
        "threads": _optional(int, Key.THREADS.meaning),
        "threads.cluster": _optional(int, Key.CLUSTER_THREADS.meaning),
        "truncate": _optional(bool, Key.TRUNCATE.meaning),
        "confirm_truncate": _optional(
            str, "To turn truncate on, launch without this first. That run shows the text to type here."
        ),
        "reason": REASON_FIELD,
    }
)
def change_system_parameters(step: Step, config: dict[str, Any]) -> None:
    """Writes what is given, such as `threads: 2`, to backend.properties. Then shows the values."""
    path = properties_path()
    changes = editing.change_system_parameters(
        path,
        launch_with_reason(step, config),
        threads=config["threads"],
        cluster_threads=config["threads.cluster"],
        truncate=config["truncate"],
        confirm_truncate=partial(_confirm_truncate, step, path, config["confirm_truncate"]),
    )
    settings = load_settings(path)
    follow_settings(step.context.instance, settings)
    rows = [[key.short_name, value, key.meaning] for key, value in shown_parameters(settings).items()]
    step.show(
        f"Changed {', '.join(map(str, changes))}." if changes else NOTHING_CHANGED,
        TextTable("system parameters", ["parameter", "value", "meaning"], rows),
    )


def _confirm_truncate(step: Step, path: Path, typed: str | None, changes: list[Change]) -> None:
    listed = ", ".join(map(str, changes))
    # Any edit of the file voids it, and so does the very edit that it confirms.
    subject = [listed, path, path.stat().st_ctime_ns]
    confirmation = Confirmation(step, "confirm_truncate", "delete revisions for good", subject)
    if not confirmation.is_given(typed):
        rejection = f"{confirmation.rejection} " if typed else ""
        raise Refusal(
            f"{rejection}{NOTHING_CHANGED}\nThis would change {listed}. Every operation, scheduled ones too, "
            f"would then delete for good, and archive nothing. {confirmation.instruction}"
        )


def usable_operations() -> tuple[list[NamedOperation], str | None]:
    """The operations, or none and what is wrong with the file."""
    try:
        return list(load_operations(properties_path()).values()), None
    except Refusal as refusal:
        return [], str(refusal)


@session_job({})
def check_operations_file(step: Step, _: dict[str, Any]) -> None:
    """Lists the operations in operations.yaml, or fails and names each mistake in it."""
    rows = [
        [each.name, each.cron or "", each.timezone or "UTC", each.growth_revisions or ""]
        for each in load_operations(properties_path()).values()
    ]
    headers = ["operation", "cron", "timezone", "growth_revisions"]
    step.show(f"{FILE_NAME} has no mistake.", TextTable("operations", headers, rows))


def follow_settings(instance: DagsterInstance, settings: Settings) -> None:
    events = instance.event_log_storage
    if events.supports_global_concurrency_limits:
        limits = {pool.name: pool.limit for pool in events.get_pool_limits() if not pool.from_default}
        if limits.get(POOL) != settings.cluster_threads:
            events.set_concurrency_slots(POOL, settings.cluster_threads)

    values = {key.short_name: value for key, value in shown_parameters(settings).items()}
    now = AssetMaterialization(SYSTEM_PARAMETERS, metadata=values)
    latest = instance.get_latest_materialization_event(SYSTEM_PARAMETERS)
    if not (
        latest and latest.asset_materialization and latest.asset_materialization.metadata == now.metadata
    ):
        instance.report_runless_asset_event(now)
