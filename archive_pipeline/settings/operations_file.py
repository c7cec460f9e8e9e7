"""operations.yaml: named operations, each with its parameters and what launches it."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from archive_pipeline.errors import Refusal, nearest
from archive_pipeline.settings.cron import parse_cron
from archive_pipeline.settings.parameters import Parameters, parse_parameters
from archive_pipeline.settings.window import Window, parse_zone
from archive_pipeline.settings.yaml_file import read_yaml

FILE_NAME = "operations.yaml"

_OWN_KEYS = ("cron", "timezone", "growth_revisions", "parameters")
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,99}")

T = TypeVar("T")


@dataclass(frozen=True)
class NamedOperation:
    name: str
    parameters: Parameters
    cron: str | None
    timezone: str | None
    growth_revisions: int | None


def load_operations(properties: Path) -> dict[str, NamedOperation]:
    """The operations in the file beside backend.properties. One refusal lists those with mistakes."""
    path = properties.parent / FILE_NAME
    operations: dict[str, NamedOperation] = {}
    problems = []
    for name, body in _bodies(path).items():
        try:
            _check_name(name, operations)
            operations[name] = _operation(name, body)
        except Refusal as refusal:
            problems += [f"operation {name!r}: {line}" for line in str(refusal).splitlines()]
    if problems:
        raise Refusal("\n  ".join([f"{path} can't be used:", *problems]))
    return operations


def find_operation(properties: Path, name: str) -> NamedOperation:
    operations = load_operations(properties)
    if name not in operations:
        raise Refusal(
            f"No operation {name!r} in {properties.parent / FILE_NAME}. {nearest(name, operations)}"
        )
    return operations[name]


def _bodies(path: Path) -> dict[str, object]:
    if not os.path.lexists(path):
        if os.path.lexists(misnamed := path.with_suffix(".yml")):
            raise Refusal(f"{misnamed} would not be read. Rename it to {FILE_NAME}.")
        return {}
    document = _mapping(read_yaml(path), str(path))
    if strays := [key for key in document if key != "operations"]:
        raise Refusal(
            f"{path} has {strays[0]!r} at the top, where only operations: belongs. "
            "Indent each operation under it, with plain spaces."
        )
    return _mapping(document.get("operations"), f"{path}: operations")


def _mapping(value: object, what: str) -> dict[str, object]:
    if value in (None, ""):
        return {}
    if not isinstance(value, dict):
        raise Refusal(f"{what} must hold indented lines of `key: value`, with a space after the colon.")
    return value


def _check_name(name: str, earlier: dict[str, NamedOperation]) -> None:
    # Taken as a name, a `parameters:` too far left would leave the operation above it selecting everything.
    if name in _OWN_KEYS:
        raise Refusal("this is a key of an operation, not a name. Indent it under one.")
    if not _NAME.fullmatch(name):
        raise Refusal("a name is up to 100 Latin letters, digits, _ and -, and doesn't start with -.")
    for other in earlier:
        if other.replace("-", "_") == name.replace("-", "_"):
            raise Refusal(f"Dagster can't tell it from {other}, as - becomes _ there. Rename one.")


def _operation(name: str, value: object) -> NamedOperation:
    body = _mapping(value, "it")
    timezone = _optional(body, "timezone", lambda text: parse_zone(text).key)
    parameters = parse_parameters(_parameter_values(body))
    cron = _optional(body, "cron", parse_cron)
    # The window follows the schedule's clock. By that of whichever host runs it, ticks could all miss it.
    zone = timezone or (cron and "UTC")
    if zone and parameters.window and not Window.parse(parameters.window).zone:
        parameters = parameters.model_copy(update={"window": f"{parameters.window} {zone}"})
    return NamedOperation(name, parameters, cron, timezone, _optional(body, "growth_revisions", _threshold))


def _parameter_values(body: dict[str, object]) -> dict[str, object]:
    nested = _mapping(body.get("parameters"), "parameters")
    direct = {key: value for key, value in body.items() if key not in _OWN_KEYS}
    for key in direct:
        if key not in Parameters.model_fields:
            advice = nearest(key, [*_OWN_KEYS, *Parameters.model_fields])
            raise Refusal(f"{key!r} is not a key of an operation. {advice}")
        if key in nested:
            raise Refusal(f"{key} is given both under parameters and beside it. Keep one.")
    for key in nested:
        if key in _OWN_KEYS:
            raise Refusal(f"{key} belongs beside parameters, not under it. Indent it less.")
    return nested | direct


def _optional(body: dict[str, object], key: str, parse: Callable[[str], T]) -> T | None:
    value = body.get(key)
    if value is None:
        return None
    if not isinstance(value, str) or not value.strip():
        raise Refusal(f"{key}: give it one value, or leave it out.")
    try:
        return parse(value.strip())
    except Refusal as refusal:
        raise Refusal(f"{key}: {refusal}") from None


def _threshold(text: str) -> int:
    digits = text.replace("_", "")
    if not re.fullmatch("[0-9]{1,18}", digits) or int(digits) == 0:
        raise Refusal(f"it must be a whole number above 0 in plain digits, not {text!r}.")
    return int(digits)
