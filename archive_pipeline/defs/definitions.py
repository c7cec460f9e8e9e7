"""The code location. It loads with no database and no configuration file."""

from dagster import Definitions, in_process_executor, mem_io_manager

from archive_pipeline.defs.jobs import archive_revisions
from archive_pipeline.defs.resources import SITES, sites_resource

defs = Definitions(
    jobs=[archive_revisions],
    resources={SITES: sites_resource(), "io_manager": mem_io_manager},
    executor=in_process_executor,
)
