"""operations.yaml: named operations, each with its job, its options and what launches it."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import yaml
from pydantic import BaseModel, Field, ValidationError, ValidationInfo, field_validator
from yaml.composer import ComposerError

from archive_pipeline.errors import NOTHING_CHANGED, Refusal, nearest
from archive_pipeline.settings.jobs import OPTION_NAMES, Job, parse_job, parse_options
from archive_pipeline.settings.options import parameters_among
from archive_pipeline.settings.parameters import Parameters, Whole
from archive_pipeline.settings.properties import read_bytes
from archive_pipeline.settings.system import Key, Settings
from archive_pipeline.settings.window import Window, parse_zone
from archive_pipeline.settings.yaml_text import plain_lines

FILE_NAME = "operations.yaml"
# The keys of an operation that are not its parameters.
OWN_KEYS = ("job", "erase_for_good", "cron", "timezone", "growth_revisions")

# A line of a refusal that begins so is for copying into the file, and gets no operation's name before it.
_TO_COPY = "  "

_SHORTHANDS = ("@hourly", "@daily", "@midnight", "@weekly", "@monthly", "@yearly", "@annually")
# Each field's label, lowest and highest value, and the names of its values from the lowest on.
_FIELDS = (
    ("minute", 0, 59, ""),
    ("hour", 0, 23, ""),
    ("day of the month", 1, 31, ""),
    ("month", 1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"),
    ("day of the week", 0, 7, "sun mon tue wed thu fri sat"),
)

_TEXT = "tag:yaml.org,2002:str"
_NULL = "tag:yaml.org,2002:null"
_MERGE = "tag:yaml.org,2002:merge"


@dataclass(frozen=True)
class NamedOperation:
    name: str
    job: Job
    # Those of the job's options that the file gives.
    options: Mapping[str, Any]
    cron: str | None
    timezone: str | None
    growth_revisions: int | None

    @property
    def parameters(self) -> Parameters:
        return parameters_among(self.options)

    def __str__(self) -> str:
        return self.name if self.job is Job.ARCHIVE else f"{self.name} ({self.job})"

    def next_firing(self, after: datetime) -> datetime | None:
        """The first time of its cron from that moment on."""
        if self.cron is None:
            return None
        from dagster import TimeWindowPartitionsDefinition

        zone = self.timezone or "UTC"
        start = after.astimezone(ZoneInfo(zone))
        ticks = TimeWindowPartitionsDefinition(start=start, fmt="%c", cron_schedule=self.cron, timezone=zone)
        window = ticks.get_next_partition_window(start, respect_bounds=False)
        return window.start if window else None

    def unmet_needs(self, settings: Settings) -> list[str]:
        """What its job needs in backend.properties and lacks. Archiving has refusals of its own."""
        missing = []
        if self.job in (Job.VERIFY, Job.FREEZE, Job.EXPIRE) and not settings.archive_nodes:
            missing.append(Key.ARCHIVE_NODES)
        if self.job is Job.FREEZE and settings.cold is None:
            missing.append(Key.COLD_URL)
        return [f"The operation {self} would be refused, because {key} is not set." for key in missing]

    def overridden_by(self, overrides: Mapping[str, object]) -> dict[str, Any]:
        """Its options under flags or run config, which can't make it erase more than the file confirms."""
        options = parse_options(self.job, {**self.options, **overrides})
        if self.job is Job.EXPIRE and options["keep_days"] < (confirmed := self.options["keep_days"]):
            raise Refusal(
                f"keep_days: {options['keep_days']} would erase more than {FILE_NAME} confirms for "
                f"{self.name}. Give {confirmed} or more, or change both keep_days and erase_for_good there."
                f"\n{NOTHING_CHANGED}"
            )
        return options


def load_operations(properties: Path) -> dict[str, NamedOperation]:
    """The operations in the file beside backend.properties. One refusal lists those with mistakes."""
    path = properties.parent / FILE_NAME
    return parse_operations(path, operation_bodies(path, read_operations_file(path)))


def parse_operations(path: Path, bodies: Mapping[str, object]) -> dict[str, NamedOperation]:
    operations: dict[str, NamedOperation] = {}
    problems = []
    for name, body in bodies.items():
        try:
            operations[name] = parse_operation(name, body, operations)
        except Refusal as refusal:
            problems += [
                line if line.startswith(_TO_COPY) else f"operation {name!r}: {line}"
                for line in str(refusal).splitlines()
            ]
    if problems:
        raise Refusal("\n  ".join([f"{path} can't be used:", *problems]))
    return operations


def find_operation(properties: Path, name: str, job: Job | None = None) -> NamedOperation:
    """`job` is the one that the caller is about to do, as the file had it earlier."""
    operations = load_operations(properties)
    if name not in operations:
        raise Refusal(
            f"No operation {name!r} in {properties.parent / FILE_NAME}. {nearest(name, operations)}"
        )
    if job not in (None, operations[name].job):
        raise Refusal(
            f"{name} was launched as the job {job}, but in {FILE_NAME} its job is now "
            f"{operations[name].job}. Reload the code location, and launch it again.\n{NOTHING_CHANGED}"
        )
    return operations[name]


def read_operations_file(path: Path) -> bytes:
    """A missing file is like an empty one."""
    if not os.path.lexists(path):
        if os.path.lexists(misnamed := path.with_suffix(".yml")):
            raise Refusal(f"{misnamed} would not be read. Rename it to {FILE_NAME}.")
        return b""
    return read_bytes(path)


def operation_bodies(path: Path, content: bytes) -> dict[str, object]:
    """What stands under each operation's name, not yet checked."""
    document = _mapping(_read_yaml(path, content), str(path))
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
    # If a `parameters:` indented too little passed for a name, the operation above would select everything.
    if name in _Body.model_fields:
        raise Refusal("this is a key of an operation, not a name. Indent it under one.")
    if not re.fullmatch("[A-Za-z0-9_][A-Za-z0-9_-]{0,99}", name):
        raise Refusal("a name is up to 100 Latin letters, digits, _ and -, and doesn't start with -.")
    for other in earlier:
        if other.replace("-", "_") == name.replace("-", "_"):
            raise Refusal(f"Dagster can't distinguish it from {other}, as - becomes _ there. Rename one.")


class _Body(BaseModel, extra="forbid", str_strip_whitespace=True, str_min_length=1):
    job: Job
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
    beside = {key: lines[key] for key in lines if key in OPTION_NAMES}
    for key in nested:
        if key in beside:
            raise Refusal(f"{key} is given both under parameters and outside it. Keep one.")
        if key in _Body.model_fields:
            raise Refusal(f"{key} belongs at the same level as parameters, not under it. Indent it less.")
    job = parse_job(lines.get("job", Job.ARCHIVE))
    own = {key: lines[key] for key in lines if key not in beside}
    try:
        body = _Body.model_validate(own | {"job": job, "parameters": nested | beside})
    except ValidationError as error:
        raise Refusal("\n".join(_explain(str(e["loc"][0]), e["input"]) for e in error.errors())) from None
    options = parse_options(job, body.parameters)
    if body.growth_revisions and job is not Job.ARCHIVE:
        raise Refusal(
            f"growth_revisions counts new live revisions, which are work only for the job {Job.ARCHIVE}. "
            f"Launch the job {job} with a cron."
        )
    _check_erasure(job, body.erase_for_good, options)
    # A window with no zone takes the schedule's. On the host's clock it could miss every tick.
    window, zone = options.get("window"), body.timezone or (body.cron and "UTC")
    if zone and window and not Window.parse(window).zone:
        options["window"] = f"{window} {zone}"
    return NamedOperation(name, job, options, body.cron, body.timezone, body.growth_revisions)


def _check_erasure(job: Job, words: str | None, options: Mapping[str, object]) -> None:
    """The words repeat the number of days, so that a slip in either place erases nothing."""
    if job is not Job.EXPIRE:
        if words is not None:
            raise Refusal(
                f"erase_for_good belongs to the job {Job.EXPIRE}, and this operation's job is {job}. Remove "
                "it, or correct `job`."
            )
        return
    days = options["keep_days"]
    expected = f"history older than {days} {'day' if days == 1 else 'days'}"
    if (words or "").casefold().rstrip(".").split() != expected.split():
        found = "The file must say so" if words is None else f"erase_for_good says {words!r} instead"
        raise Refusal(
            f"with keep_days: {days}, it erases archived revisions permanently, and asks nobody. {found}. "
            f"If you mean that, put this line next to `job`:\n{_TO_COPY}erase_for_good: {expected}"
        )


def _explain(key: str, value: object) -> str:
    if key not in _Body.model_fields:
        advice = nearest(key, [*_Body.model_fields, *OPTION_NAMES])
        return f"{key!r} is not a key of an operation. {advice}"
    if key == "growth_revisions" and isinstance(value, str) and value.strip():
        return f"{key}: it must be a whole number above 0 in plain digits, not {value.strip()!r}."
    return f"{key}: give it one value, or omit it."


def parse_cron(text: str) -> str:
    """The expression in lower case, with single spaces, if Dagster would fire it when it says."""
    words = text.lower().split()
    cron = " ".join(words)
    if cron.startswith("@"):
        if not _fires(cron):
            raise Refusal(f"{text!r} is not a known shorthand. {nearest(cron, _SHORTHANDS)}")
        return cron
    if len(words) != len(_FIELDS):
        raise Refusal(
            f"{text!r} must have five fields: minute, hour, day of the month, month and day of the week, "
            'like "0 1 * * *". There is none for seconds or years.'
        )
    # Dagster doesn't say which field is wrong, so it is asked about each one alone.
    for word, field in zip(words, _FIELDS, strict=True):
        label, lowest, highest, names = field
        alone = " ".join(word if other is field else "*" for other in _FIELDS)
        if not _fires(alone) or any(_misfires(term, lowest, highest, names) for term in word.split(",")):
            raise Refusal(
                f"{word!r} is not a valid {label}. "
                f"Use *, or values from {lowest} to {highest} as in 1,3 or 1-5 or */2."
            )
    # Quartz has no weekday 0, and 1-7 is the whole week however the days are numbered.
    weekdays = [int(number) for number in re.findall(r"(?<![/#\d])\d+", words[4])]
    if words[2] == "?" and weekdays and 0 not in weekdays and words[4] != "1-7":
        raise Refusal(
            f"{text!r} has Quartz's ? and a weekday as a number. In Quartz 1 is Sunday, but here it is "
            "Monday. Write the day's name, such as SUN or MON."
        )
    if not _fires(cron):
        raise Refusal(f"{text!r} names a date that never comes.")
    return cron


def _fires(cron: str) -> bool:
    """Whether Dagster takes the expression and finds a tick. A `ScheduleDefinition` would look for none."""
    # The import takes about a second, so only a file with a cron pays for it.
    from dagster import DagsterInvalidDefinitionError, TimeWindowPartitionsDefinition

    start = datetime(2025, 1, 1, tzinfo=UTC)
    try:
        TimeWindowPartitionsDefinition(start=start, fmt="%c", cron_schedule=cron).get_partition_keys(start)
    except (DagsterInvalidDefinitionError, ValueError):
        return False
    return True


def _misfires(term: str, lowest: int, highest: int, names: str) -> bool:
    """Whether Dagster would fire an item of a field's list, which it accepts, at the wrong times."""
    span, _, digits = term.partition("#")[0].partition("/")
    start, _, end = span.partition("-")
    step = int(digits or 1)
    # Dagster picks a random value for `r`, and fires `*/90` every 60 minutes.
    if term.startswith("r") or step > highest + 1:
        return True
    if start == "*" or not (end or digits) or (highest == 7 and re.fullmatch("(0+|sun)-0?7", span)):
        return False
    numbers = {name: n for n, name in enumerate(names.split(), lowest)} | {"l": highest}
    size = len(names.split()) or highest - lowest + 1
    first = (int(numbers.get(start, start)) - lowest) % size
    last = (int(numbers.get(end, end)) - lowest) % size if end else size - 1
    # Dagster reads a range of one value as the whole field. `23/2` is one too, as it stands for `23-23/2`.
    if first == last:
        return first > 0 or step < size
    # After a range wraps around, Dagster's steps can land one too far: `22-4/3` fires at 22 and 2.
    return first > last and 0 < (first - size) % step <= last


def _read_yaml(path: Path, content: bytes) -> object:
    """The document as dicts with text keys, lists, text, and None for `null`."""
    lines = plain_lines(content.decode("utf-8-sig", "replace"))
    try:
        return yaml.load("\n".join(lines), _Loader)
    except yaml.MarkedYAMLError as error:
        number = error.problem_mark.line if error.problem_mark else 0
        cause = ", ".join(filter(None, (error.context, error.problem)))
        raise Refusal(f"{path}, line {number + 1}: {cause}.{_advice(lines[number])}") from None
    except yaml.YAMLError:
        raise Refusal(f"{path} contains control characters. Save it as plain text in UTF-8.") from None
    except RecursionError:
        raise Refusal(f"{path} is nested too deeply.") from None


def _advice(line: str) -> str:
    if "\t" in line:
        return " Indent with spaces, not tabs."
    if re.search(r"cron: +[*@]", line):
        return " Put the cron expression in quotes."
    return ""


class _Loader(yaml.SafeLoader):
    """Reads every value as text, because YAML 1.1 would make `no` false, `010` eight and `1:30` ninety."""

    def compose_scalar_node(self, anchor: Any) -> yaml.ScalarNode:
        node = super().compose_scalar_node(anchor)
        if "\N{REPLACEMENT CHARACTER}" in node.value:
            raise ComposerError(
                problem="this text isn't UTF-8. Save the file so", problem_mark=node.start_mark
            )
        # Only a `null` that was typed out becomes None. A value that was left out becomes empty text.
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
