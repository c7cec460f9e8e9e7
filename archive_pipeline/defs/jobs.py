"""A job for each command, and one for each operation in operations.yaml."""

from base64 import b64encode
from collections.abc import Callable
from functools import cache, partial
from inspect import getdoc
from pathlib import Path
from typing import Any

import dagster as dg

from archive_pipeline.defs import internals
from archive_pipeline.defs.config import (
    OptionsConfig,
    OverridesConfig,
    ParametersConfig,
    config_class,
    job_config,
)
from archive_pipeline.defs.confirmation import Confirmation
from archive_pipeline.defs.names import OPERATION_TAG, OURS_TAG, POOL, SYSTEM_PARAMETERS
from archive_pipeline.defs.ops import archiving, plan
from archive_pipeline.defs.resources import Installation
from archive_pipeline.engine.report import TextTable, size
from archive_pipeline.engine.selection import etalons_among
from archive_pipeline.errors import NOTHING_CHANGED, Failure, Refusal
from archive_pipeline.journal.executions import Status
from archive_pipeline.operations import pause as pausing
from archive_pipeline.operations import system_parameters as editing
from archive_pipeline.operations.forecast.figures import Forecast
from archive_pipeline.operations.forecast.page import keeps_chart
from archive_pipeline.operations.forecast.report import (
    frozen_table,
    heaviest_table,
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

Command = Callable[[dg.OpExecutionContext, Installation, dict[str, Any]], None]

# These are a job's `tags`, because a run that is launched from the UI doesn't get the job's `run_tags`.
# A deployment's automatic retry must plan anew: the failed run's execution is closed in the journal.
_TAGS = {OURS_TAG: "true", "dagster/retry_strategy": "ALL_STEPS"}


@dg.graph(name="archiving")
def archiving_graph() -> None:
    archiving()


archive_revisions = archiving_graph.to_job(
    name="archive_revisions",
    description=(
        "Moves obsolete revisions to the archive or, while `data.truncate` is on, deletes them for good. "
        "The run config is the operation parameters."
    ),
    config=job_config(plan, ParametersConfig),
    tags=_TAGS,
)


def job_name(operation: NamedOperation) -> str:
    return f"operation_{operation.name.replace('-', '_')}"


def operation_job(operation: NamedOperation) -> dg.JobDefinition:
    return archiving_graph.to_job(
        name=job_name(operation),
        description=(
            f"`archive_revisions` with the parameters that `{operation.name}` has in {FILE_NAME} when the "
            "run starts. Run config overrides them."
        ),
        config=job_config(plan, OverridesConfig, operation=operation.name),
        tags={**_TAGS, OPERATION_TAG: operation.name},
    )


def _command_job(*options: Option) -> Callable[[Command], Callable[[], dg.JobDefinition]]:
    """Turns a function into a factory of a job with its name and docstring, and `options` as its run config.

    The job has one step, which never goes to Celery. It is built only when it is asked for, so that
    `archive-pipeline run`, which imports this module, does not pay for it.
    """

    def build(command: Command) -> dg.JobDefinition:
        name, description = command.__name__, getdoc(command)
        config_type = config_class(f"{name}_config", options)

        @dg.op(name=f"{name}_step", description=description, out=dg.Out(dg.Nothing))
        def step(
            context: dg.OpExecutionContext,
            config: config_type,  # type: ignore[valid-type]
            installation: Installation,
        ) -> None:
            with installation.working(context):
                command(context, installation, OptionsConfig.given(config))

        return dg.GraphDefinition(name, node_defs=[step]).to_job(
            description=description,
            config=job_config(step, config_type),
            resource_defs={"installation": Installation()},
            executor_def=dg.in_process_executor,
            tags=_TAGS,
        )

    return lambda command: cache(partial(build, command))


@_command_job(*FORECAST_OPTIONS)
def forecast_archive(
    context: dg.OpExecutionContext, installation: Installation, config: dict[str, Any]
) -> None:
    """Shows what each keep would free, per scope, in one read-only pass."""
    parameters = parameters_among(config)
    sample = parse_sample(config.get("sample"))
    found = survey(installation.session(context), parameters, installation.observer(context), sample)
    # The chart is the only Markdown, and it holds no name from the store.
    chart = b64encode(keeps_chart(found).encode()).decode()
    installation.show(
        context,
        found.headline,
        # A long title takes its room from the table beside it.
        keeps_table(found)._replace(title="By keep"),
        frozen_table(found)._replace(title="Once frozen"),
        _scopes_by_keep(found),
        spread_table(found),
        heaviest_table(found),
        staying_table(found),
        notes=found.notes,
        chart=dg.MetadataValue.md(f"![What each keep would free](data:image/svg+xml;base64,{chart})"),
        figures=dg.MetadataValue.json(found.as_json()),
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


@_command_job(*RESTORE_OPTIONS, REASON)
def restore_revisions(
    context: dg.OpExecutionContext, installation: Installation, config: dict[str, Any]
) -> None:
    """Moves archived revisions back to the live store. Several selectors narrow one another."""
    selectors = [option.name for option in SELECTORS]
    if not (config["all"] or config.keys() & selectors):
        raise Refusal(f"Say what to restore: {', '.join(selectors)} or all.\n{NOTHING_CHANGED}")
    request = parse_request(config)
    report = restore(
        installation.session(context),
        request,
        installation.launch(context, config["reason"]),
        installation.observer(context),
    )
    installation.show(context, report.headline, report.table(), notes=report.notes)
    if report.status is not Status.COMPLETED:
        raise Failure(report.message)


@_command_job(*VERIFY_OPTIONS)
def verify_archive(
    context: dg.OpExecutionContext, installation: Installation, config: dict[str, Any]
) -> None:
    """Proves that no archived revision would answer a read, or is damaged, missing or in both places."""
    findings = verify(installation.session(context), parameters_among(config), installation.observer(context))
    installation.show(context, findings.headline, findings.table(), notes=findings.notes)
    if findings.faults:
        raise Failure(findings.headline)


@_command_job(
    *PURGE_OPTIONS,
    Option(
        "confirm", "Leave it empty to list. To erase, type the text that the listing ends with.", str, None
    ),
    REASON,
)
def purge_archive(context: dg.OpExecutionContext, installation: Installation, config: dict[str, Any]) -> None:
    """Lists the archived revisions of wiped etalons and, once that listing is confirmed, erases them."""
    etalon_ids, launch = etalons_among(config), installation.launch(context, config["reason"])
    mass_wipe, typed = config["confirm_mass_wipe"], (config["confirm"] or "").strip()
    session, observer = installation.session(context), installation.observer(context)
    run_purge = partial(purge, session, etalon_ids, parameters_among(config), launch, observer)

    # The listing ignores confirm_mass_wipe, so a flag that the Launchpad remembers can't hide the warning.
    listing = run_purge(erase=False)
    revisions = listing.wiped.revisions
    confirmation = Confirmation(
        context,
        "confirm",
        f"erase {revisions} revisions {'of a mass wipe ' if listing.guarded else ''}for good",
        [listing.fingerprint, sorted(etalon_ids), mass_wipe, addresses_of(session.settings)],
    )
    if confirmation.is_given(typed):
        receipt = run_purge(erase=True, mass_wipe=mass_wipe and listing.guarded, only=listing.fingerprint)
        _show(context, installation, receipt)
        if receipt.status is not Status.COMPLETED:
            raise Failure(receipt.message)
        return

    _show(context, installation, listing)
    offer = f"Erasing these {revisions:,} revisions can't be undone. {confirmation.instruction}"
    if listing.guarded and not mass_wipe:
        offer = "This looks like a mass wipe. If it really was one, list again with confirm_mass_wipe: true."
    # Whoever typed something may believe that it has erased, so the run must not be green.
    if typed:
        raise Refusal(f"{confirmation.rejection} {NOTHING_CHANGED}\n{offer}")
    # A deployment may drop log lines of the level INFO, so the line to type is in the metadata too.
    installation.show(context, offer, next_step=offer)


def _show(context: dg.OpExecutionContext, installation: Installation, receipt: Receipt) -> None:
    totals = dg.MetadataValue.json(receipt.as_json()["totals"])
    installation.show(context, receipt.headline, *receipt.tables(), notes=receipt.notes, totals=totals)


@_command_job(pausing.UNTIL, REASON)
def pause(context: dg.OpExecutionContext, installation: Installation, config: dict[str, Any]) -> None:
    """Makes every operation on every host wait, and ends once the batches in flight have.

    Put `until` in quotes, since YAML reads 23:00 as a number.
    """
    session, launch = (
        installation.session(context, despite_limits=True),
        installation.launch(context, config["reason"]),
    )
    report = pausing.pause(session, config["until"], launch, installation.observer(context))
    installation.show(context, report.headline, notes=report.notes, result=report.headline)


@_command_job()
def resume(context: dg.OpExecutionContext, installation: Installation, _: dict[str, Any]) -> None:
    """Ends the pause, so that waiting operations go on."""
    session = installation.session(context, despite_limits=True)
    report = pausing.resume(session, installation.observer(context))
    installation.show(context, report.headline, notes=report.notes, result=report.headline)


@_command_job(
    Option("threads", Key.THREADS.meaning, int, None),
    Option("threads.cluster", Key.CLUSTER_THREADS.meaning, int, None),
    Option("truncate", Key.TRUNCATE.meaning, bool, None),
    Option(
        "confirm_truncate",
        "To turn truncate on, launch without this first. That run shows the text to type here.",
        str,
        None,
    ),
    REASON,
)
def change_system_parameters(
    context: dg.OpExecutionContext, installation: Installation, config: dict[str, Any]
) -> None:
    """Writes what is given, such as `threads: 2`, to backend.properties. Then shows the values."""
    path = properties_path()
    changes = editing.change_system_parameters(
        path,
        installation.launch(context, config["reason"]),
        threads=config["threads"],
        cluster_threads=config["threads.cluster"],
        truncate=config["truncate"],
        confirm_truncate=partial(_confirm_truncate, context, path, config["confirm_truncate"]),
    )
    settings = load_settings(path)
    follow_settings(context.instance, settings)
    rows = [[key.short_name, value, key.meaning] for key, value in shown_parameters(settings).items()]
    installation.show(
        context,
        f"Changed {', '.join(map(str, changes))}." if changes else NOTHING_CHANGED,
        TextTable("system parameters", ["parameter", "value", "meaning"], rows),
    )


def _confirm_truncate(
    context: dg.OpExecutionContext, path: Path, typed: str | None, changes: list[Change]
) -> None:
    listed = ", ".join(map(str, changes))
    # Any edit of the file changes its ctime and so voids the confirmation, even the edit that it confirms.
    subject = [listed, path, path.stat().st_ctime_ns]
    confirmation = Confirmation(context, "confirm_truncate", "delete revisions for good", subject)
    if not confirmation.is_given(typed):
        rejection = f"{confirmation.rejection} " if typed else ""
        raise Refusal(
            f"{rejection}{NOTHING_CHANGED}\nThis would change {listed}. Every operation, scheduled ones too, "
            f"would then delete for good, and archive nothing. {confirmation.instruction}"
        )


def usable_operations() -> tuple[list[NamedOperation], str | None]:
    """The operations, or none and what is wrong with the file.

    Raising would fail the whole code location, and with it the sensor that reports failures.
    """
    try:
        return list(load_operations(properties_path()).values()), None
    except Refusal as refusal:
        return [], str(refusal)


@_command_job()
def check_operations_file(
    context: dg.OpExecutionContext, installation: Installation, _: dict[str, Any]
) -> None:
    """Lists the operations in operations.yaml, or fails and names each mistake in it."""
    rows = [
        [each.name, each.cron or "", each.timezone or "UTC", each.growth_revisions or ""]
        for each in load_operations(properties_path()).values()
    ]
    headers = ["operation", "cron", "timezone", "growth_revisions"]
    installation.show(context, f"{FILE_NAME} has no mistake.", TextTable("operations", headers, rows))


def follow_settings(instance: dg.DagsterInstance, settings: Settings) -> None:
    """Sets the pool's limit, and materializes the system parameters if they have changed."""
    internals.set_pool_limit(instance, POOL, settings.cluster_threads)
    values = {key.short_name: value for key, value in shown_parameters(settings).items()}
    now = dg.AssetMaterialization(SYSTEM_PARAMETERS, metadata=values)
    latest = instance.get_latest_materialization_event(SYSTEM_PARAMETERS)
    if not (
        latest and latest.asset_materialization and latest.asset_materialization.metadata == now.metadata
    ):
        instance.report_runless_asset_event(now)
