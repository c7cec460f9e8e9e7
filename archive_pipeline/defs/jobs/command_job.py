"""Makes a job of one step from a function."""

from collections.abc import Callable, Mapping
from inspect import getdoc
from typing import Any

import dagster as dg

from archive_pipeline.defs.config import OptionsConfig, config_class, job_config
from archive_pipeline.defs.jobs.purposes import Purpose
from archive_pipeline.defs.resources import Installation
from archive_pipeline.settings.model import OptionField

Command = Callable[[dg.OpExecutionContext, Installation, dict[str, Any]], None]


def command_job(
    purpose: Purpose, *options: OptionField, defaults: bool = True
) -> Callable[[Command], dg.JobDefinition]:
    """Turns a function into a job with its name and docstring, and with `options` as its run config."""

    def build(command: Command) -> dg.JobDefinition:
        name = command.__name__
        config = config_class(f"{name}_config", options, defaults=defaults)
        return one_step_job(name, f"{name}_step", purpose, getdoc(command), config, command)

    return build


def one_step_job(
    name: str,
    step_name: str,
    purpose: Purpose,
    description: str | None,
    config_type: type[OptionsConfig],
    command: Command,
    tags: Mapping[str, str] | None = None,
) -> dg.JobDefinition:
    """Makes a job whose one step calls `command` with the run config. That step never goes to Celery."""

    @dg.op(name=step_name, description=description, out=dg.Out(dg.Nothing))
    def step(
        context: dg.OpExecutionContext,
        config: config_type,  # type: ignore[valid-type]
        installation: Installation,
    ) -> None:
        with installation.working(context):
            command(context, installation, OptionsConfig.given(config))

    return dg.GraphDefinition(name, node_defs=[step]).to_job(
        description=purpose.describe(description),
        config=job_config(step, config_type),
        resource_defs={"installation": Installation()},
        executor_def=dg.in_process_executor,
        tags={**purpose.job_tags, **(tags or {})},
    )
