"""The job that archives revisions."""

import dagster as dg

from archive_pipeline.defs.config import ParametersConfig, job_config
from archive_pipeline.defs.jobs.ops import archiving, plan
from archive_pipeline.defs.jobs.purposes import Purpose


@dg.graph(name="archiving")
def archiving_graph() -> None:
    archiving()


archive_revisions = archiving_graph.to_job(
    name="archive_revisions",
    description=Purpose.ARCHIVE.describe(
        "Moves obsolete revisions to the archive or, with that setting, deletes them permanently. "
        "The run config is the operation parameters."
    ),
    config=job_config(plan, ParametersConfig),
    tags=Purpose.ARCHIVE.job_tags,
)
