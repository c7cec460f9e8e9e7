"""A job of one op that works on the site.

@site_job(parameter_fields(["shards"]))
def count_revisions(step: Step, config: dict[str, Any]) -> None:
    '''The job's description.'''
    report = count(step.site, parse_parameters(config).shards, step.launch, step.observer)
    step.show(report.headline, {"summary": table(report.summary())})
"""

from collections.abc import Callable, Mapping
from inspect import getdoc
from typing import Any

from dagster import (
    Field,
    GraphDefinition,
    JobDefinition,
    Nothing,
    OpExecutionContext,
    Out,
    in_process_executor,
    op,
)

from archive_pipeline.defs.config import flat_config
from archive_pipeline.defs.names import POOL, RUN_TAGS
from archive_pipeline.defs.resources import SITES, sites_resource
from archive_pipeline.defs.step import Step, working

Work = Callable[[Step, dict[str, Any]], None]


def site_job(fields: Mapping[str, Field], *, queued: bool = False) -> Callable[[Work], JobDefinition]:
    """`fields` are the whole run config. A `queued` job waits its turn with the archiving runs.

    A `Refusal` or `Failure` of ours fails the run with its message.
    """

    def decorate(work: Work) -> JobDefinition:
        name, description = work.__name__, getdoc(work)

        @op(
            name=f"{name}_step",
            description=description,
            config_schema=dict(fields),
            required_resource_keys={SITES},
            pool=POOL if queued else None,
            out=Out(Nothing),
        )
        def only_op(context: OpExecutionContext) -> None:
            with working(context) as step:
                work(step, context.op_config)

        return GraphDefinition(name, node_defs=[only_op]).to_job(
            description=description,
            config=flat_config(only_op.name, fields),
            resource_defs={SITES: sites_resource()},
            executor_def=in_process_executor,
            run_tags=RUN_TAGS,
        )

    return decorate
