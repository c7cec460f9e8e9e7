"""Run config: the operation parameters under their own names, with nothing around them."""

from collections.abc import Iterable, Mapping
from typing import Any

from dagster import ConfigMapping, Field, Noneable

from archive_pipeline.settings.parameters import SELECTIONS, Parameters

_TYPES = {"boolean": bool, "integer": int, "number": float, "string": str}
_SCHEMAS = Parameters.model_json_schema()["properties"]
# The run's log holds every event already. The console would repeat them, on the operator's terminal too.
_QUIET_CONSOLE = {"console": {"config": {"log_level": "CRITICAL"}}}


def parameter_fields(
    names: Iterable[str] = tuple(Parameters.model_fields), defaults: Parameters | None = None
) -> dict[str, Field]:
    """Dagster checks names and types. Give the values to `parse_parameters`, which checks the rest."""
    values = (defaults or Parameters()).model_dump(mode="json")
    return {name: _field(name, values[name]) for name in names}


def run_config(parameters: Parameters) -> dict[str, Any]:
    """Every value is spelled out, so the run's page shows what the run did whatever the defaults become."""
    values = parameters.model_dump(mode="json")
    return {name: value for name, value in values.items() if value is not None or name not in SELECTIONS}


def flat_config(op_name: str, fields: Mapping[str, Field]) -> ConfigMapping:
    """Makes one op's config the whole run config of its job."""
    return ConfigMapping(
        config_fn=lambda values: {"ops": {op_name: {"config": values}}, "loggers": _QUIET_CONSOLE},
        config_schema=dict(fields),
    )


def _field(name: str, default: object) -> Field:
    field = Parameters.model_fields[name]
    description = f"{field.title}. {field.description}" if field.title else field.description
    if name in SELECTIONS:
        # Text, a number or a list. "All" has no spelling, so that an emptied line can't widen the selection.
        if default is None:
            return Field(Any, is_required=False, description=description)
        return Field(Any, default_value=default, description=description)
    schema, *nullable = _SCHEMAS[name].get("anyOf", [_SCHEMAS[name]])
    scalar = _TYPES[schema["type"]]
    return Field(Noneable(scalar) if nullable else scalar, default_value=default, description=description)
