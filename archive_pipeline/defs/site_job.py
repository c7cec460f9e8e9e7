"""A job of one op that works on the site."""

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
from archive_pipeline.defs.names import RUN_TAGS
from archive_pipeline.defs.run_state import RUN_STATE, run_state_resource
from archive_pipeline.defs.step import Step, working

Work = Callable[[Step, dict[str, Any]], None]


def site_job(fields: Mapping[str, Field]) -> Callable[[Work], JobDefinition]:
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
