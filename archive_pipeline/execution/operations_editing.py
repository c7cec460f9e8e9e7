"""Creates, changes and removes one operation in operations.yaml, by replacing the file in one step."""

from codecs import BOM_UTF8
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

import yaml

from archive_pipeline.errors import NOTHING_CHANGED, Refusal, nearest
from archive_pipeline.execution.operations_file import (
    FILE_NAME,
    OWN_KEYS,
    NamedOperation,
    operation_bodies,
    option_names,
    parse_operation,
    parse_operations,
    read_operations_file,
)
from archive_pipeline.settings.editing import real_path, require_writable, rewrite, sole_writer
from archive_pipeline.settings.yaml_text import YamlText, as_read

_PARAMETERS = "parameters"


class Action(StrEnum):
    CREATE = "Created"
    CHANGE = "Changed"
    REMOVE = "Removed"


@dataclass(frozen=True)
class EditRequest:
    action: Action
    name: str
    # The operation's own keys and its parameters, side by side.
    values: Mapping[str, Any] = field(default_factory=dict)
    unset: Collection[str] = ()


@dataclass(frozen=True)
class OperationEdit:
    request: EditRequest
    # The operation's keys as the file spells them. They are empty if it has no such operation.
    old: dict[str, Any]
    new: dict[str, Any]
    # None if there is no such operation. `before` is also None if the file had a mistake.
    before: NamedOperation | None
    after: NamedOperation | None
    content: bytes = field(compare=False, repr=False)

    @property
    def changes(self) -> dict[str, tuple[Any, Any]]:
        """The old and the new value of each key that differs. None stands for a key that is not set."""
        pairs = {key: (self.old.get(key), self.new.get(key)) for key in self.old | self.new}
        return {key: pair for key, pair in pairs.items() if _differs(key, self.old, self.new)}

    @property
    def is_empty(self) -> bool:
        return self.request.action is Action.CHANGE and not self.changes

    def __str__(self) -> str:
        action, name = self.request.action, self.request.name
        changes = {key: f"{spell(old)} -> {spell(new)}" for key, (old, new) in self.changes.items()}
        keys = changes if action is Action.CHANGE else self.old | self.new
        return f"{action} the operation {described(name, keys)}."


def described(name: str, keys: Mapping[str, object]) -> str:
    listed = "; ".join(f"{key}: {spell(value)}" for key, value in keys.items())
    return f"{name} ({listed})" if listed else name


def spell(value: object) -> str:
    return (
        "not set" if value is None else ",".join(map(str, value)) if isinstance(value, list) else str(value)
    )


def preview_edit(properties: Path, request: EditRequest) -> OperationEdit:
    """Returns what `write_edit` would write. It refuses unless the whole file would then be valid."""
    path = properties.parent / FILE_NAME
    try:
        edit = _edit(path, read_operations_file(path), request)
    except Refusal as refusal:
        raise Refusal(f"{refusal}\n{NOTHING_CHANGED}") from None
    if not edit.is_empty:
        require_writable(real_path(path))
    return edit


def write_edit(properties: Path, previewed: OperationEdit) -> None:
    """Writes the edit. Others' edits since the preview are kept, unless they changed the same operation."""
    target = real_path(properties.parent / FILE_NAME)
    with sole_writer(target):
        edit = preview_edit(properties, previewed.request)
        if edit != previewed:
            raise Refusal(f"Someone else has just changed {edit.request.name}. Try again.\n{NOTHING_CHANGED}")
        rewrite(target, edit.content)


def _edit(path: Path, content: bytes, request: EditRequest) -> OperationEdit:
    name, bodies = request.name, operation_bodies(path, content)
    if request.action is Action.CREATE and name in bodies:
        raise Refusal(f"{FILE_NAME} has an operation {name!r} already. Change it, or choose another name.")
    if request.action is not Action.CREATE and name not in bodies:
        raise Refusal(f"No operation {name!r} in {path}. {nearest(name, bodies)}")
    old, before = _flat(bodies.get(name)), None
    with suppress(Refusal):
        before = parse_operations(path, bodies).get(name)

    expected = {other: _flat(body) for other, body in bodies.items() if other != name}
    if request.action is not Action.REMOVE:
        expected[name] = _wanted(old, request)
    bom = BOM_UTF8 if content.startswith(BOM_UTF8) else b""
    text = YamlText(content.removeprefix(bom).decode(errors="surrogateescape"))
    found: dict[str, object] | None = None
    with suppress(Refusal, yaml.YAMLError):
        text = _edited(text, name, old, expected.get(name), request)
        content = bom + text.text.encode(errors="surrogateescape")
        found = operation_bodies(path, content)
    if found is None or {other: _flat(body) for other, body in found.items()} != expected:
        raise Refusal(
            f"{name} can't be edited separately. It shares lines with another operation through a YAML "
            f"anchor (&, * or <<), or is written in an unusual form. An administrator must edit {path} on "
            "the host."
        )
    return OperationEdit(
        request, old, expected.get(name, {}), before, parse_operations(path, found).get(name), content
    )


def _wanted(old: dict[str, Any], request: EditRequest) -> dict[str, Any]:
    known = [*OWN_KEYS, *option_names(), *old]
    for key in request.unset:
        if key not in known:
            raise Refusal(f"unset: {key!r} is not a key of an operation. {nearest(key, known)}")
        if key in request.values:
            raise Refusal(f"{key} is both given and named in unset. Keep one.")
    for key, value in request.values.items():
        if value is None:
            raise Refusal(f"{key}: it is empty. Give it a value, or omit it.")
    kept = {key: value for key, value in old.items() if key not in request.unset}
    # The values are checked with their types, while a `no` or a `007` that YAML has misread still shows.
    parse_operation(request.name, kept | dict(request.values))
    return kept | {key: as_read(value) for key, value in request.values.items()}


def _edited(
    text: YamlText, name: str, old: dict[str, Any], new: dict[str, Any] | None, request: EditRequest
) -> YamlText:
    own = ["operations", name]
    nested = [*own, _PARAMETERS]
    if new is None:
        return text.without(own)
    if request.action is Action.CREATE:
        body = {key: request.values[key] for key in OWN_KEYS if key in new}
        parameters = {key: value for key, value in request.values.items() if key not in body}
        return text.with_value(own, body | ({_PARAMETERS: parameters} if parameters else {}))
    for key in (key for key in request.values if _differs(key, old, new)):
        beside = text.keys(own)
        # A `parameters` of its own would hide the one that a merge brings.
        is_flat = _PARAMETERS not in beside and any(each in option_names() or each == "<<" for each in beside)
        place = own if key in OWN_KEYS or key in beside or is_flat else nested
        text = text.with_value([*place, key], request.values[key], before=_PARAMETERS)
    for key in request.unset:
        text = text.without([*own, key]).without([*nested, key])
    return text


def _differs(key: str, old: Mapping[str, object], new: Mapping[str, object]) -> bool:
    return (key in old, old.get(key)) != (key in new, new.get(key))


def _flat(body: object) -> dict[str, Any]:
    """Returns an operation's own keys and its parameters in one mapping."""
    keys = dict(body) if isinstance(body, dict) else {}
    nested = keys.pop(_PARAMETERS, None)
    return keys | (nested if isinstance(nested, dict) else {})
