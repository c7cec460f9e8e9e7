"""The jobs that an operation in operations.yaml can name, and the options of each.

They are declared here, and not beside their operations, since the file is checked whole whenever it is read.
"""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any

from archive_pipeline.errors import Refusal, nearest
from archive_pipeline.settings.options import Option, parameter_options, parameters_among
from archive_pipeline.settings.parameters import LIMIT_PARAMETERS, parse_days, parse_switch


class Job(StrEnum):
    """Each is also the mode of its executions in the journal."""

    ARCHIVE = "archive"
    VERIFY = "verify"
    FREEZE = "freeze"
    EXPIRE = "expire"
    COMPACT = "compact"


_ARCHIVE_SHARDS = Option("shards", "Only these shards of the archive, like 0,4-7.", list, None)
_LIMITS = parameter_options("window", "max_minutes", *LIMIT_PARAMETERS)

VERIFY_OPTIONS = (_ARCHIVE_SHARDS, *_LIMITS)
FREEZE_OPTIONS = (
    Option(
        "older_than_days",
        "Freeze the revisions that were archived at least this many days ago; 0 for all. Required.",
        int,
        None,
        metavar="N",
    ),
    _ARCHIVE_SHARDS,
    *parameter_options("vacuum"),
    *_LIMITS,
)
EXPIRE_OPTIONS = (
    Option(
        "keep_days",
        "Keep what is needed to read the data as it was at any moment of the last N days. Required.",
        int,
        None,
        metavar="N",
    ),
    Option("shards", "Erase only from these shards of the archive, like 0,4-7.", list, None),
    *_LIMITS,
)
COMPACT_OPTIONS = (
    Option(
        "allow_locks",
        "Use VACUUM FULL, which locks the platform out of each partition meanwhile.",
        flag="--allow-locks",
    ),
    Option(
        "allow_standby_conflicts",
        "Run even if there are standbys. Truncating a file may cancel queries on them.",
        flag="--allow-standby-conflicts",
    ),
    Option("dry_run", "Only show how much space it would return to the disk.", flag="--dry-run"),
    *parameter_options("shards"),
    *_LIMITS,
)

OPTIONS = {
    Job.ARCHIVE: parameter_options(),
    Job.VERIFY: VERIFY_OPTIONS,
    Job.FREEZE: FREEZE_OPTIONS,
    # The command lists unless it is told to erase. A named operation erases unless it is told to list.
    Job.EXPIRE: (*EXPIRE_OPTIONS, Option("dry_run", "Only list what it would erase.")),
    Job.COMPACT: COMPACT_OPTIONS,
}
_NAMES = {job: [option.name for option in options] for job, options in OPTIONS.items()}
OPTION_NAMES = frozenset(name for names in _NAMES.values() for name in names)
_REQUIRED = {Job.FREEZE: "older_than_days", Job.EXPIRE: "keep_days"}
# For the options that are no operation parameters.
_PARSERS = {
    "older_than_days": parse_days,
    "allow_locks": parse_switch,
    "allow_standby_conflicts": parse_switch,
}


def parse_job(value: object) -> Job:
    word = value.strip().lower() if isinstance(value, str) else ""
    if word not in _NAMES:
        raise Refusal(f"job: it must be one of {', '.join(Job)}, not {repr(value) if value else 'empty'}.")
    return Job(word)


def parse_options(job: Job, values: Mapping[str, object]) -> dict[str, Any]:
    """The given options with their proper types. One refusal lists every mistake, a line each."""
    problems = [_not_of(job, name) for name in values if name not in _NAMES[job]]
    given = {name: value for name, value in values.items() if name in _NAMES[job]}
    if (required := _REQUIRED.get(job)) and given.get(required) is None:
        given.pop(required, None)
        problems.append(f"{required}: the job {job} needs it, as in `{required}: 365`.")
    parsed: dict[str, Any] = {}
    try:
        parsed |= parameters_among(given).model_dump()
    except Refusal as refusal:
        problems.append(str(refusal))
    for name in filter(given.__contains__, _PARSERS):
        try:
            parsed[name] = _PARSERS[name](name, given[name])
        except Refusal as refusal:
            problems.append(str(refusal))
    if problems:
        raise Refusal("\n".join(problems))
    return {name: parsed[name] for name in given}


def _not_of(job: Job, name: str) -> str:
    if owners := [other for other in Job if name in _NAMES[other]]:
        return (
            f"{name} is an option of the job {' or '.join(owners)}, and this operation's job is {job}. "
            "Remove it, or correct `job`."
        )
    return f"{name!r} is not a parameter. {nearest(name, _NAMES[job])}"
