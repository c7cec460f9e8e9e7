"""The base of every command's options. Flags, run config and operations.yaml are all made from such a model.

A field's description is its help. `Flag` and `Selector` in its annotation say how users write it.
"""

import reprlib
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from inspect import get_annotations
from typing import Any, NamedTuple, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from archive_pipeline.errors import Refusal, nearest


@dataclass(frozen=True)
class Flag:
    """How the command line spells an option. Without it, the flag is the name with dashes."""

    # A switch that names its flag gets no --no-… flag.
    name: str | None = None
    metavar: str | None = None
    # Whether the value is written with no flag before it.
    is_argument: bool = False


@dataclass(frozen=True)
class Selector:
    """Marks an option that narrows a command. A null is refused, so that a slip can't select everything."""

    takes_a_list: bool = True


class Untyped:
    """Marks an option that run config takes as a number or as text."""


class Mistake(ValueError):
    """An error that a validator raises. Users see its text as it is."""


class OptionField(NamedTuple):
    """One option, as the command line and Dagster need to know it."""

    name: str
    description: str
    # One of bool, int, float and str. For a selector it is list or object, since any value must reach us.
    type: type
    default: object = None
    flag: Flag = Flag()
    # The option's name in the platform's own job.
    label: str | None = None


class Options(BaseModel):
    """What users can give a command. Their input comes in through `parse`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, values: Mapping[str, object]) -> Self:
        """Checks the given values. One refusal lists every mistake, a line each."""
        selectors = {
            name
            for name, field in cls.model_fields.items()
            if any(isinstance(each, Selector) for each in field.metadata)
        }
        given = {name: "" if value is None and name in selectors else value for name, value in values.items()}
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise Refusal("\n".join(map(cls._explain, error.errors()))) from None

    @classmethod
    def declared(cls) -> list[OptionField]:
        """Lists the options, with a class's own before those that it inherits."""
        own_first = (name for each in cls.__mro__ for name in get_annotations(each))
        return [
            _described(name, cls.model_fields[name])
            for name in dict.fromkeys([*own_first, *cls.model_fields])
            if name in cls.model_fields
        ]

    def recorded(self) -> dict[str, Any]:
        """Returns the options as the journal keeps them. A field with `exclude=True` never gets there."""
        return self.model_dump(mode="json", exclude={"dry_run"})

    @classmethod
    def _explain(cls, error: ErrorDetails) -> str:
        cause = error.get("ctx", {}).get("error")
        if not error["loc"]:
            return str(cause)
        name = str(error["loc"][0])
        if name not in cls.model_fields:
            return f"{name!r} is not a parameter. {nearest(name, cls.model_fields)}"
        field = cls.model_fields[name]
        if error["type"] == "missing" or (field.is_required() and error["input"] is None):
            return f"{name} is required. {field.description}"
        if isinstance(cause, Mistake):
            return f"{name}: {cause}"
        expectation = str(cause or error["msg"]).partition(", unable")[0].partition(", got")[0]
        found = "empty" if error["input"] in (None, "") else reprlib.repr(error["input"])
        return f"{name}: {expectation.replace('Input should', 'it must')}, not {found}."


def parsed_by(parse: Callable[[Any], object]) -> BeforeValidator:
    """Turns a function that raises `Refusal` into a validator. It lets None pass, so a dump loads again."""

    def validate(value: object) -> object:
        try:
            return None if value is None else parse(value)
        except Refusal as refusal:
            raise Mistake(str(refusal)) from None

    return BeforeValidator(validate)


def as_flags(values: Mapping[str, Any]) -> str:
    """Spells options as they are typed in a shell."""
    words = []
    for name, value in values.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            words += [f"--{flag}", ",".join(map(str, value)) if isinstance(value, list) else str(value)]
    return shlex.join(words)


def _described(name: str, field: FieldInfo) -> OptionField:
    flag = next((each for each in field.metadata if isinstance(each, Flag)), Flag())
    written_as = _plain_type(field.annotation)
    for each in field.metadata:
        if isinstance(each, Selector):
            written_as = list if each.takes_a_list else object
        elif isinstance(each, Untyped):
            written_as = object
    description, default = f"{field.description} Required.", None
    if not field.is_required():
        description, default = str(field.description), field.default
    return OptionField(name, description, written_as, default, flag, field.title)


def _plain_type(annotation: object) -> type:
    """Finds the type inside `Annotated` and `| None`. Whatever is no switch or number is written as text."""
    while arguments := get_args(annotation):
        annotation = arguments[0]
    return next((each for each in (bool, int, float) if annotation is each), str)
