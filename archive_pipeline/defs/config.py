"""Run config: the operation parameters under their own names, with nothing around them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from dagster import ConfigMapping, Field, Noneable

from archive_pipeline.defs.resources import Step
from archive_pipeline.journal.executions import Launch
from archive_pipeline.settings.options import REASON, Option
from archive_pipeline.settings.parameters import SELECTIONS, Parameters

_TYPES = {"boolean": bool, "integer": int, "number": float, "string": str}
_SCHEMAS = Parameters.model_json_schema()["properties"]
# The run's log holds every event already. The console would repeat them, on the operator's terminal too.
_QUIET_CONSOLE = {"console": {"config": {"log_level": "CRITICAL"}}}
# The config of the op `plan`. The job or asset around it has checked the parameters' names and types.
PLAN_FIELDS = {"parameters": Field(dict), "operation": Field(Noneable(str), default_value=None)}

REASON_FIELD = Field(Noneable(str), default_value=None, description=REASON.meaning)


def parameter_fields(names: Iterable[str] = tuple(Parameters.model_fields)) -> dict[str, Field]:
    """Dagster checks names and types. Give the values to `parse_parameters`, which checks the rest."""
    return {name: _field(name, with_default=True) for name in names}


def override_fields() -> dict[str, Field]:
    """The parameters with no defaults, which the Launchpad would fill in, and then remember."""
    return {name: _field(name, with_default=False) for name in Parameters.model_fields}


def plan_config(parameters: Mapping[str, Any], operation: str | None = None) -> dict[str, Any]:
    return {"parameters": parameters, "operation": operation}


def run_config(parameters: Parameters) -> dict[str, Any]:
    """Every value is spelled out, so the run's page shows what the run did whatever the defaults become."""
    values = parameters.model_dump(mode="json")
    return {name: value for name, value in values.items() if value is not None or name not in SELECTIONS}


def flat_config(
    op_name: str, fields: Mapping[str, Field], op_config: Callable[[dict[str, Any]], dict[str, Any]] = dict
) -> ConfigMapping:
    """Makes `fields` the whole run config of a job. Its one op with config gets their values."""
    return ConfigMapping(
        config_fn=lambda values: {"ops": {op_name: {"config": op_config(values)}}, "loggers": _QUIET_CONSOLE},
        config_schema=dict(fields),
    )


def _field(name: str, *, with_default: bool) -> Field:
    field = Parameters.model_fields[name]
    description = f"{field.title}. {field.description}" if field.title else field.description
    if name in SELECTIONS:
        # Text, a number or a list. "All" has no spelling, so that an emptied line can't widen the selection.
        return Field(Any, is_required=False, description=description)
    schema, *nullable = _SCHEMAS[name].get("anyOf", [_SCHEMAS[name]])
    scalar = _TYPES[schema["type"]]
    kind = Noneable(scalar) if nullable else scalar
    if with_default:
        return Field(kind, default_value=field.default, description=description)
    return Field(kind, is_required=False, description=description)


def launch_with_reason(step: Step, config: Mapping[str, Any]) -> Launch:
    return replace(step.launch, reason=config["reason"] or step.launch.reason)


def option_fields(options: Iterable[Option]) -> dict[str, Field]:
    def field(option: Option) -> Field:
        if option.type in (list, object):
            return Field(Any, is_required=False, description=option.meaning)
        kind = Noneable(option.type) if option.default is None else option.type
        return Field(kind, default_value=option.default, description=option.meaning)

    return {option.name: field(option) for option in options}
