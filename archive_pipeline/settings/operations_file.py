"""operations.yaml: named operations, each with its parameters and what launches it."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import yaml
from yaml.composer import ComposerError

from archive_pipeline.errors import Refusal, nearest
from archive_pipeline.settings.cron import parse_cron
from archive_pipeline.settings.parameters import Parameters, parse_parameters
from archive_pipeline.settings.properties import read_bytes
from archive_pipeline.settings.window import Window, parse_zone

FILE_NAME = "operations.yaml"

_OWN_KEYS = ("cron", "timezone", "growth_revisions", "parameters")
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,99}")

T = TypeVar("T")

_TEXT = "tag:yaml.org,2002:str"
_NULL = "tag:yaml.org,2002:null"
_MERGE = "tag:yaml.org,2002:merge"
_SPACING = re.compile(r"(?<=\S)[ \t]+|^\s+(?=#|$)")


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


class _Loader(yaml.SafeLoader):
    """YAML 1.1 would make `no` false, `010` eight and `1:30` ninety, whether a name or a number was meant."""

    def compose_scalar_node(self, anchor: Any) -> yaml.ScalarNode:
        node = super().compose_scalar_node(anchor)
        if "\N{REPLACEMENT CHARACTER}" in node.value:
            raise ComposerError(
                problem="this text isn't UTF-8. Save the file so", problem_mark=node.start_mark
            )
        # A value that was left empty is not a deliberate null.
        if not (node.tag in (_NULL, _MERGE) and node.value):
            node.tag = _TEXT
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise ComposerError(problem="a key must be a plain name", problem_mark=key.start_mark)
            if key.value in seen:
                raise ComposerError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(key.value)
            if key.tag == _NULL:
                key.tag = _TEXT
        return node


def read_yaml(path: Path) -> object:
    """The document as dicts with text keys, lists, text, and None for `null`."""
    # No-break spaces come with text that was pasted from a wiki or a mail.
    text = read_bytes(path).decode("utf-8-sig", "replace").replace("\N{NO-BREAK SPACE}", " ")
    # PyYAML takes no tab between tokens, though only one in the indentation is ambiguous.
    lines = [_SPACING.sub(_untab, line) for line in text.splitlines()] + [""]
    try:
        return yaml.load("\n".join(lines), _Loader)
    except yaml.MarkedYAMLError as error:
        number = error.problem_mark.line if error.problem_mark else 0
        cause = ", ".join(filter(None, (error.context, error.problem)))
        raise Refusal(f"{path}, line {number + 1}: {cause}.{_advice(lines[number])}") from None
    except yaml.YAMLError:
        raise Refusal(f"{path} holds control characters. Save it as plain text in UTF-8.") from None
    except RecursionError:
        raise Refusal(f"{path} is nested too deeply.") from None


def _untab(spacing: re.Match[str]) -> str:
    return spacing[0].replace("\t", " ")


def _advice(line: str) -> str:
    if "\t" in line:
        return " Indent with spaces, not tabs."
    if re.search(r"cron: +[*@]", line):
        return " Put the cron expression in quotes."
    return ""
