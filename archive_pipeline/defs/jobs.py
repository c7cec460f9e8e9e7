"""The job that archives, which the UI, the schedules and the command line all run."""

from dagster import graph

from archive_pipeline.defs.config import flat_config, parameter_fields, plan_config
from archive_pipeline.defs.names import RUN_TAGS
from archive_pipeline.defs.ops import archiving, plan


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
