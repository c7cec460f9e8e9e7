"""Makes Dagster's run config from options. Its keys are the options' names, with no `ops:` above them."""

from collections.abc import Iterable
from typing import Any, get_args

import dagster as dg
from pydantic import Field, create_model

from archive_pipeline.settings.model import OptionField
from archive_pipeline.settings.parameters import Parameters, RuleOptions

# The run's log holds every event already. The console would repeat them, on the operator's terminal too.
_QUIET_CONSOLE = {"console": {"config": {"log_level": "CRITICAL"}}}


class OptionsConfig(dg.Config):
    def given(self) -> dict[str, Any]:
        """Returns the options that were typed or have a default. Only their names and types are checked."""
        fields, typed = type(self).model_fields, self.model_fields_set
        return {name: value for name, value in self if name in typed or not fields[name].default_factory}


def config_class(name: str, options: Iterable[OptionField], *, defaults: bool = True) -> type[OptionsConfig]:
    """Makes the run config of these options. With `defaults`, the Launchpad fills in their defaults."""
    fields: dict[str, Any] = {}
    for option in options:
        description = f"{option.label}. {option.description}" if option.label else option.description
        # A selection is text, a number or a list. It has no default, so that null can't come to mean "all".
        untyped = option.type in (list, object)
        annotation = Any if untyped else option.type | None if option.default is None else option.type
        if defaults and not untyped:
            fields[option.name] = annotation, Field(option.default, description=description)
        else:
            # Dagster takes a field with a factory for one that is optional and has no default.
            fields[option.name] = annotation, Field(default_factory=lambda: None, description=description)
    return create_model(name, __base__=OptionsConfig, **fields)


ParametersConfig = config_class("ParametersConfig", Parameters.declared())
# The Launchpad would fill in defaults and remember them, and they would then override operations.yaml.
OverridesConfig = config_class("OverridesConfig", Parameters.declared(), defaults=False)
_RuleWithoutDefaults = config_class("RuleWithoutDefaults", RuleOptions.declared(), defaults=False)


class BackfillConfig(_RuleWithoutDefaults, ParametersConfig):  # type: ignore[misc, valid-type]
    """The config of an asset. The rule has no defaults, which would look like a rule that someone chose."""


class PlanConfig(OverridesConfig):  # type: ignore[misc, valid-type]
    """The config of the op `plan`. The job or the asset around it fills it in."""

    # The name in operations.yaml, if the job is that of a named operation.
    operation: str | None = None


def job_config(op: dg.OpDefinition, config: type[OptionsConfig], **fixed: object) -> dg.ConfigMapping:
    """Makes `config` the whole run config of a job. `op` gets its values, and the `fixed` ones."""
    return dg.ConfigMapping(
        lambda values: {"ops": {op.name: {"config": values | fixed}}, "loggers": _QUIET_CONSOLE},
        _launchpad_schema(config),
    )


def asset_config(op: dg.OpDefinition, config: type[OptionsConfig]) -> dg.ConfigMapping:
    """Makes `config` the config of a graph asset. `op` gets its values."""
    return dg.ConfigMapping(lambda values: {op.name: {"config": values}}, _launchpad_schema(config))


def _launchpad_schema(config: type[OptionsConfig]) -> dict[str, dg.Field]:
    """Makes the schema by hand, since the one that Dagster infers takes null and `{env: NAME}` anywhere.

    With the latter, a refusal that quotes a bad value would store any password in the run's environment.
    """
    schema = {}
    for name, field in config.model_fields.items():
        kind, *nullable = get_args(field.annotation) or [field.annotation]
        default = {} if field.default_factory else {"default_value": field.default}
        schema[name] = dg.Field(
            dg.Noneable(kind) if nullable else kind,
            is_required=False,
            description=field.description,
            **default,
        )
    return schema


def run_config(parameters: Parameters) -> dict[str, Any]:
    """Returns a run config with every value, so that the run's page stays true if a default changes."""
    values = parameters.model_dump(mode="json")
    selectors = {each.name for each in Parameters.declared() if each.type is list}
    return {name: value for name, value in values.items() if value is not None or name not in selectors}
