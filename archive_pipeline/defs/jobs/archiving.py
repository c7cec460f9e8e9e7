"""The job that archives revisions."""

import dagster as dg

from archive_pipeline.defs.config import ParametersConfig, job_config
from archive_pipeline.defs.jobs.command_job import JOB_TAGS
from archive_pipeline.defs.jobs.ops import archiving, plan


@dg.graph(name="archiving")
def archiving_graph() -> None:
    archiving()


archive_revisions = archiving_graph.to_job(
    name="archive_revisions",
    description=(
        "Moves obsolete revisions to the archive or, while `data.truncate` is on, deletes them "
        "permanently. The run config is the operation parameters."
    ),
    config=job_config(plan, ParametersConfig),
    tags=JOB_TAGS,
)
