"""The code location. It loads with no database and no configuration file."""

import os

import dagster as dg

from archive_pipeline.defs.assets.archive import archive_assets, archive_checks, system_parameters
from archive_pipeline.defs.assets.overview import archive_overview, archive_overview_refresh
from archive_pipeline.defs.jobs.archiving import archive_revisions
from archive_pipeline.defs.jobs.check import check_installation
from archive_pipeline.defs.jobs.control import change_system_parameters, pause, resume
from archive_pipeline.defs.jobs.editing import change_operation, create_operation, remove_operation
from archive_pipeline.defs.jobs.forecast import forecast_archive
from archive_pipeline.defs.jobs.history import show_history
from archive_pipeline.defs.jobs.holds import hold_add, hold_list, hold_remove
from archive_pipeline.defs.jobs.named import check_operations_file, named_job, usable_operations
from archive_pipeline.defs.jobs.operation_jobs import job_of
from archive_pipeline.defs.jobs.purposes import directory_of
from archive_pipeline.defs.jobs.report import report_archive
from archive_pipeline.defs.names import CELERY_VARIABLE
from archive_pipeline.defs.resources import Installation, WorkerInstallation
from archive_pipeline.defs.sensors.abandoned_runs import archive_abandoned_runs
from archive_pipeline.defs.sensors.configuration import archive_limits, archive_operations_file
from archive_pipeline.defs.sensors.growth import growth_sensor
from archive_pipeline.defs.sensors.partition_keys import archive_partitions
from archive_pipeline.defs.sensors.refresh import archive_refresh
from archive_pipeline.defs.sensors.schedules import operation_schedule
from archive_pipeline.defs.sensors.webhook import archive_failure_webhook
from archive_pipeline.errors import Refusal
from archive_pipeline.execution import registry


def definitions() -> dg.Definitions:
    operations, _ = usable_operations()
    named = [(operation, named_job(operation)) for operation in operations]
    jobs = [
        archive_revisions,
        forecast_archive,
        report_archive,
        *(job_of(each) for each in registry.operations().values() if each.job),
        show_history,
        hold_add,
        hold_remove,
        hold_list,
        pause,
        resume,
        change_system_parameters,
        check_installation,
        check_operations_file,
        create_operation,
        change_operation,
        remove_operation,
        *(job for _, job in named),
    ]
    ours = dg.Definitions(
        assets=[*archive_assets, archive_overview, system_parameters, directory_of(jobs)],
        asset_checks=archive_checks,
        jobs=jobs,
        schedules=[operation_schedule(operation, job) for operation, job in named if operation.cron],
        sensors=[
            archive_limits,
            archive_abandoned_runs,
            archive_partitions,
            archive_refresh,
            archive_overview_refresh,
            archive_failure_webhook,
            archive_operations_file,
            growth_sensor([job for operation, job in named if operation.growth_revisions]),
        ],
    )
    return dg.Definitions.merge(ours, _executor_and_resources())


def _executor_and_resources() -> dg.Definitions:
    if not os.getenv(CELERY_VARIABLE, "").strip():
        resources = {"installation": Installation(), "io_manager": dg.mem_io_manager}
        return dg.Definitions(executor=dg.in_process_executor, resources=resources)
    try:
        from archive_pipeline.defs.celery.broker import broker_url
        from archive_pipeline.defs.celery.executor import RedisOutputs, celery_executor
    except ModuleNotFoundError as error:
        raise Refusal(
            f"{CELERY_VARIABLE} is set, but {error.name} is not installed. Install archive-pipeline[celery]."
        ) from None
    broker_url()
    return dg.Definitions(
        executor=celery_executor,
        resources={"installation": WorkerInstallation(), "io_manager": RedisOutputs()},
    )


defs = definitions()
