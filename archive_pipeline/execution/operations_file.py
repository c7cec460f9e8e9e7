"""Reads and checks operations.yaml: named operations, each with its job, its options and its triggers."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError, ValidationInfo, field_validator

from archive_pipeline.errors import NOTHING_CHANGED, Refusal, nearest, refuse_any
from archive_pipeline.execution.operation import ScheduledErasureOptions
from archive_pipeline.execution.registry import operations, schedulable_jobs
from archive_pipeline.journal.executions import Mode
from archive_pipeline.settings.cron import next_firing, parse_cron
from archive_pipeline.settings.fields import Whole
from archive_pipeline.settings.parameters import OperationOptions, Parameters
from archive_pipeline.settings.properties import read_bytes
from archive_pipeline.settings.system import Key, Settings
from archive_pipeline.settings.window import Window
from archive_pipeline.settings.yaml_reading import read_yaml
from archive_pipeline.settings.zones import parse_zone

FILE_NAME = "operations.yaml"
# The keys of an operation that are not its parameters.
OWN_KEYS = ("job", "erase_for_good", "cron", "timezone", "growth_revisions")

# A refusal's line with this indent is for copying into the file, so it gets no operation's name before it.
_TO_COPY = "  "


@dataclass(frozen=True)
class NamedOperation:
    name: str
    job: str
    options: OperationOptions
    cron: str | None
    timezone: str | None
    growth_revisions: int | None

    @property
    def values(self) -> dict[str, Any]:
        """The options that the file gives."""
        return self.options.model_dump(exclude_unset=True)

    @property
    def parameters(self) -> Parameters:
        return Parameters.of(self.options)

    def __str__(self) -> str:
        return self.name if self.job == Mode.ARCHIVE else f"{self.name} ({self.job})"

    def next_firing(self, after: datetime) -> datetime | None:
        return next_firing(self.cron, self.timezone or "UTC", after) if self.cron else None

    def unmet_needs(self, settings: Settings) -> list[str]:
        """Returns a warning for each key of backend.properties that its job needs, and that is not set."""
        is_unset = {Key.ARCHIVE_NODES: not settings.archive_nodes, Key.COLD_URL: settings.cold is None}
        needs = () if self.job == Mode.ARCHIVE else operations()[self.job].needs
        return [
            f"The operation {self} would be refused, because {key} is not set."
            for key in needs
            if is_unset[key]
        ]

    def check_overrides(self, overrides: Mapping[str, object]) -> None:
        """Refuses flags or run config that are not the job's, or that erase more than the file confirms."""
        overridden = _parse_options(self.job, {**self.values, **overrides})
        if isinstance(overridden, ScheduledErasureOptions):
            assert isinstance(self.options, ScheduledErasureOptions)
            refuse_any(
                f"{option}: {value} would erase more than {FILE_NAME} confirms for {self.name}. An override "
                "can only erase less. To erase more, change the operation there."
                for option, value in overridden.beyond(self.options).items()
            )


@cache
def option_names() -> frozenset[str]:
    """Returns the names of the options of every job that the file can name."""
    return frozenset(name for model in schedulable_jobs().values() for name in model.model_fields)


def load_operations(properties: Path) -> dict[str, NamedOperation]:
    """Reads the file next to backend.properties. One refusal lists every operation with a mistake."""
    path = properties.parent / FILE_NAME
    return parse_operations(path, operation_bodies(path, read_operations_file(path)))


def parse_operations(path: Path, bodies: Mapping[str, object]) -> dict[str, NamedOperation]:
    found: dict[str, NamedOperation] = {}
    problems = []
    for name, body in bodies.items():
        try:
            found[name] = parse_operation(name, body, found)
        except Refusal as refusal:
            problems += [
                line if line.startswith(_TO_COPY) else f"operation {name!r}: {line}"
                for line in str(refusal).splitlines()
            ]
    if problems:
        raise Refusal("\n  ".join([f"{path} can't be used:", *problems]))
    return found


def find_operation(properties: Path, name: str, job: str | None = None) -> NamedOperation:
    """Returns one operation. With `job`, it refuses if the file no longer gives the operation that job."""
    found = load_operations(properties)
    if name not in found:
        raise Refusal(f"No operation {name!r} in {properties.parent / FILE_NAME}. {nearest(name, found)}")
    if job not in (None, found[name].job):
        raise Refusal(
            f"{name} was launched as the job {job}, but in {FILE_NAME} its job is now "
            f"{found[name].job}. Reload the code location, and launch it again.\n{NOTHING_CHANGED}"
        )
    return found[name]


def read_operations_file(path: Path) -> bytes:
    """Returns the file's content. A missing file is like an empty one."""
    if not os.path.lexists(path):
        if os.path.lexists(misnamed := path.with_suffix(".yml")):
            raise Refusal(f"{misnamed} would not be read. Rename it to {FILE_NAME}.")
        return b""
    return read_bytes(path)


def operation_bodies(path: Path, content: bytes) -> dict[str, object]:
    """Returns what is written under each operation's name, not yet checked."""
    document = _mapping(read_yaml(path, content), str(path))
    if strays := [key for key in document if key != "operations"]:
        raise Refusal(
            f"{path} has {strays[0]!r} at the top, where only operations: belongs. "
            "Indent each operation under it, with plain spaces."
        )
    return _mapping(document.get("operations"), f"{path}: operations")


def _mapping(value: object, what: str) -> dict[str, object]:
    if not (isinstance(value, dict) or value in (None, "")):
        raise Refusal(f"{what} must contain indented lines of `key: value`, with a space after the colon.")
    return value if isinstance(value, dict) else {}


def _check_name(name: str, earlier: Iterable[str]) -> None:
    # A `parameters:` with too little indent must not pass for a name: the operation above would select all.
    if name in _Body.model_fields:
        raise Refusal("this is a key of an operation, not a name. Indent it under one.")
    if not re.fullmatch("[A-Za-z0-9_][A-Za-z0-9_-]{0,99}", name):
        raise Refusal("a name is up to 100 Latin letters, digits, _ and -, and doesn't start with -.")
    for other in earlier:
        if other.replace("-", "_") == name.replace("-", "_"):
            raise Refusal(f"Dagster can't distinguish it from {other}, as - becomes _ there. Rename one.")


class _Body(BaseModel, extra="forbid", str_strip_whitespace=True, str_min_length=1):
    job: str
    erase_for_good: str | None = None
    cron: str | None = None
    timezone: str | None = None
    growth_revisions: Whole | None = Field(default=None, gt=0, lt=10**18)
    parameters: dict[Any, Any]

    @field_validator("cron", "timezone")
    @classmethod
    def _parse(cls, text: str | None, info: ValidationInfo) -> str | None:
        try:
            return text and (parse_cron(text) if info.field_name == "cron" else parse_zone(text).key)
        except Refusal as refusal:
            raise Refusal(f"{info.field_name}: {refusal}") from None


def parse_operation(name: str, written: object, earlier: Iterable[str] = ()) -> NamedOperation:
    _check_name(name, earlier)
    lines = _mapping(written, "it")
    nested = _mapping(lines.get("parameters"), "parameters")
    beside = {key: lines[key] for key in lines if key in option_names()}
    for key in nested:
        if key in beside:
            raise Refusal(f"{key} is given both under parameters and outside it. Keep one.")
        if key in _Body.model_fields:
            raise Refusal(f"{key} belongs at the same level as parameters, not under it. Indent it less.")
    job = _parse_job(lines.get("job", Mode.ARCHIVE))
    _check_no_option_needs_a_person(job, [*lines, *nested])
    own = {key: lines[key] for key in lines if key not in beside}
    try:
        body = _Body.model_validate(own | {"job": job, "parameters": nested | beside})
    except ValidationError as error:
        raise Refusal("\n".join(_explain(str(e["loc"][0]), e["input"]) for e in error.errors())) from None
    options = _parse_options(job, body.parameters)
    if body.growth_revisions and job != Mode.ARCHIVE:
        raise Refusal(
            f"growth_revisions counts new live revisions, which are work only for the job {Mode.ARCHIVE}. "
            f"Launch the job {job} with a cron."
        )
    _check_erasure(job, body.erase_for_good, options)
    # A window with no zone takes the schedule's. On the host's clock it could miss every tick.
    window, zone = options.window, body.timezone or (body.cron and "UTC")
    if zone and window and not Window.parse(window).zone:
        options = options.model_copy(update={"window": f"{window} {zone}"})
    return NamedOperation(name, job, options, body.cron, body.timezone, body.growth_revisions)


def _parse_job(value: object) -> str:
    word = value.strip().lower() if isinstance(value, str) else ""
    if word not in (jobs := schedulable_jobs()):
        raise Refusal(f"job: it must be one of {', '.join(jobs)}, not {repr(value) if value else 'empty'}.")
    return word


def _check_no_option_needs_a_person(job: str, keys: Iterable[str]) -> None:
    """Refuses an option that the job's command has, and that the file can't give."""
    if declared := operations().get(job):
        for key in keys:
            if key in declared.options_model.model_fields.keys() - declared.scheduled_options().model_fields:
                raise Refusal(
                    f"{key} is only for a {job} that a person starts, with the command or with the job "
                    f"{declared.job}. Remove it."
                )


def _parse_options(job: str, values: Mapping[str, object]) -> OperationOptions:
    """Parses the job's options. The refusal of another job's option says whose it is."""
    jobs = schedulable_jobs()
    misplaced = [name for name in values if name in option_names() - jobs[job].model_fields.keys()]
    problems = [
        f"{name} is an option of the job "
        f"{' or '.join(other for other in jobs if name in jobs[other].model_fields)}, and this operation's "
        f"job is {job}. Remove it, or correct `job`."
        for name in misplaced
    ]
    try:
        options = jobs[job].parse({name: values[name] for name in values if name not in misplaced})
    except Refusal as refusal:
        problems.append(str(refusal))
    if problems:
        raise Refusal("\n".join(problems))
    return options


def _check_erasure(job: str, words: str | None, options: OperationOptions) -> None:
    """Refuses an erasure that `erase_for_good` does not confirm, and those words on any other job."""
    if not isinstance(options, ScheduledErasureOptions):
        if words is not None:
            jobs = schedulable_jobs()
            erasing = " or ".join(each for each in jobs if issubclass(jobs[each], ScheduledErasureOptions))
            raise Refusal(
                f"erase_for_good belongs to the job {erasing}, and this operation's job is {job}. Remove "
                "it, or correct `job`."
            )
    elif not options.is_confirmed_by(words or ""):
        found = "The file must say so" if words is None else f"erase_for_good says {words!r} instead"
        raise Refusal(
            f"it erases archived revisions permanently, and asks nobody. {found}. If you mean that, put "
            f"this line next to `job`:\n{_TO_COPY}erase_for_good: {options.erasure_words}"
        )


def _explain(key: str, value: object) -> str:
    if key not in _Body.model_fields:
        advice = nearest(key, [*_Body.model_fields, *option_names()])
        return f"{key!r} is not a key of an operation. {advice}"
    if key == "growth_revisions" and isinstance(value, str) and value.strip():
        return f"{key}: it must be a whole number above 0 in plain digits, not {value.strip()!r}."
    return f"{key}: give it one value, or omit it."
