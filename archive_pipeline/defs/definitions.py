"""The code location. It loads with no database and no configuration file."""

from dagster import Definitions

from archive_pipeline.defs.assets import archive_assets
from archive_pipeline.defs.executor import executor_and_resources
from archive_pipeline.defs.forecast import forecast_archive
from archive_pipeline.defs.jobs import archive_revisions
from archive_pipeline.defs.named_operations import operation_job, operation_schedule
from archive_pipeline.defs.operations_file import (
    archive_operations_file,
    check_operations_file,
    usable_operations,
)
from archive_pipeline.defs.purge import purge_archive
from archive_pipeline.defs.restore import restore_revisions
from archive_pipeline.defs.sensors.abandoned_runs import archive_abandoned_runs
from archive_pipeline.defs.sensors.failure_webhook import archive_failure_webhook
from archive_pipeline.defs.sensors.growth import growth_sensor
from archive_pipeline.defs.sensors.new_partitions import archive_partitions
from archive_pipeline.defs.system_parameters import (
    archive_limits,
    change_system_parameters,
    system_parameters,
)
from archive_pipeline.defs.verify import archive_checks, verify_archive


def definitions() -> Definitions:
    operations, _ = usable_operations()
    named = [(operation, operation_job(operation)) for operation in operations]
    ours = Definitions(
        assets=[*archive_assets, system_parameters],
        asset_checks=archive_checks,
        jobs=[
            archive_revisions,
            forecast_archive,
            restore_revisions,
            verify_archive,
            purge_archive,
            change_system_parameters,
            check_operations_file,
            *(job for _, job in named),
        ],
        schedules=[operation_schedule(operation, job) for operation, job in named if operation.cron],
        sensors=[
            archive_limits,
            archive_abandoned_runs,
            archive_partitions,
            archive_failure_webhook,
            archive_operations_file,
            growth_sensor([job for operation, job in named if operation.growth_revisions]),
        ],
    )
    return Definitions.merge(ours, executor_and_resources())


defs = definitions()
