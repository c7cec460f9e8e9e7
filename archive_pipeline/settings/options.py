"""What a user can give an operation. The command line makes flags of these, and Dagster run config."""

from collections.abc import Mapping
from dataclasses import dataclass

from archive_pipeline.settings.parameters import SELECTIONS, Parameters, parse_parameters

_TYPES = {"boolean": bool, "integer": int, "number": float, "string": str}
_SCHEMAS = Parameters.model_json_schema()["properties"]


@dataclass(frozen=True)
class Option:
    name: str
    meaning: str
    # `list` stands for a list, or for its items in one text with commas between. It has no default.
    type: type = bool
    default: object = False
    # Where it is not the name with dashes. A switch that names its flag gets no --no-… flag.
    flag: str | None = None
    metavar: str | None = None
    # What the platform's own job calls it.
    label: str | None = None


REASON = Option("reason", "Why, for the journal.", str, None, metavar="TEXT")


def parameter_options(*names: str) -> tuple[Option, ...]:
    """Those operation parameters as options, or with no name all of them."""
    options = []
    for name in names or _SCHEMAS:
        field, schema = Parameters.model_fields[name], _SCHEMAS[name].get("anyOf", [_SCHEMAS[name]])[0]
        kind = list if name in SELECTIONS else _TYPES[schema["type"]]
        options.append(Option(name, str(field.description), kind, field.default, label=field.title))
    return tuple(options)


def etalons_option(meaning: str) -> Option:
    return Option("etalons", meaning, list, None, "--etalon", "ID")


def parameters_among(values: Mapping[str, object]) -> Parameters:
    """The operation parameters among the values of an operation's options."""
    return parse_parameters({name: values[name] for name in values if name in Parameters.model_fields})
