"""Describes an execution in words, for `status` and for Dagster's overview."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from functools import reduce
from itertools import groupby
from typing import Any

from archive_pipeline.errors import first_few
from archive_pipeline.journal.executions import REFUSED, ExecutionRecord, Mode
from archive_pipeline.journal.wiped_records import WipedLook, WipedState
from archive_pipeline.kinds import Kind
from archive_pipeline.reports.phrases import Phrase
from archive_pipeline.settings.parameters import KIND_SWITCHES

KINDS = {Kind.RECORD: "records", Kind.RELATION: "relations", Kind.CLASSIFIER: "classifications"}
_ONLY = {
    Kind.RECORD: Phrase("only records"),
    Kind.RELATION: Phrase("only relations"),
    Kind.CLASSIFIER: Phrase("only classifications"),
}
_WIPED_STATES = {
    WipedState.ERASED: "Erased",
    WipedState.HELD: "Kept by a hold",
    WipedState.ERASABLE: "Still to erase",
}
_MOST_NAMED = 4
_WITH_A_SELECTION = ("archive", "truncate", "restore", "verify", "freeze", "expire", "purge", "compact")
_SELECTORS = ("registries", "classifiers", "etalons", "operation", "since", "backfill")


def mode_of(execution: ExecutionRecord) -> str:
    return f"{execution.mode} (delete permanently)" if execution.mode == Mode.TRUNCATE else execution.mode


def status_of(execution: ExecutionRecord) -> str:
    return REFUSED if execution.exit_code == REFUSED else execution.status


def duration_of(execution: ExecutionRecord) -> timedelta:
    took = (execution.end_time or execution.last_updated) - execution.start_time
    return timedelta(seconds=round(took.total_seconds()))


def selection_of(execution: ExecutionRecord) -> str:
    """Describes what the execution selected. A refused one has unparsed parameters, of any type."""
    if parts := [*_named(execution), *_kinds(execution.parameters), *_age(execution)]:
        return reduce(lambda first, second: Phrase("{first}; {second}", first=first, second=second), parts)
    # One that never began may have been given an external id or partitions, which its row does not have.
    if execution.mode not in _WITH_A_SELECTION or execution.end_time == execution.start_time:
        return ""
    return Phrase("all wiped") if execution.mode == Mode.PURGE else "all"


def _named(execution: ExecutionRecord) -> Iterator[str]:
    given = execution.parameters
    yield from (f"{name} {_some(given[name])}" for name in _SELECTORS if given.get(name))
    # Only a restore selects by operation_id. In any other mode it is the execution's own id.
    if execution.mode == Mode.RESTORE and given.get("operation_id"):
        yield f"operation_id {_some(given['operation_id'])}"
    if partitions := given.get("partitions"):
        dimension = "classifiers" if given.get(KIND_SWITCHES[Kind.CLASSIFIER]) else "registries"
        scopes = [
            scope if shards == given.get("shards") else f"{scope} (shards {as_ranges(shards)})"
            for scope, shards in partitions
        ]
        yield f"{dimension} {_some(scopes)}"
    if (shards := given.get("shards")) is not None:
        is_parsed = isinstance(shards, list) and all(isinstance(each, int) for each in shards)
        yield f"shards {as_ranges(shards) if is_parsed else _some(shards)}"


def _kinds(given: Mapping[str, Any]) -> list[str]:
    """Describes the kinds, unless all are selected. A run has a switch for each, and a verify has a list."""
    kinds = given.get("kinds") or [kind for kind in Kind if given.get(KIND_SWITCHES[kind]) is not False]
    if len(kinds) == 1:
        return [_ONLY[Kind(kinds[0])]]
    return [f"no {KINDS[kind]}" for kind in Kind if kind not in kinds]


def _age(execution: ExecutionRecord) -> Iterator[str]:
    given = execution.parameters
    if execution.mode == Mode.EXPIRE and given.get("keep_days") is not None:
        yield Phrase("history older than {age}", age=_days(given["keep_days"]))
    # With 0 days a freeze takes everything.
    if execution.mode == Mode.FREEZE and given.get("older_than_days"):
        yield Phrase("archived at least {age} ago", age=_days(given["older_than_days"]))


def keeps_of(execution: ExecutionRecord) -> str:
    """Describes what a run keeps live. The age of a freeze or an expire is a part of its selection."""
    return ", ".join(_keeps(execution.parameters)) if execution.mode in (Mode.ARCHIVE, Mode.TRUNCATE) else ""


def _keeps(given: Mapping[str, Any]) -> Iterator[str]:
    keeps = {
        periods: "all" if given.get(f"skip_{periods}_period") is True else given.get(f"keep_{periods}_period")
        for periods in ("single", "multi")
    }
    if keeps["single"] == keeps["multi"] is not None:
        yield f"{keeps['single']} {'revision' if keeps['single'] == 1 else 'revisions'}"
    else:
        yield from (f"{periods} {keep}" for periods, keep in keeps.items() if keep is not None)
    if (days := given.get("keep_days")) is not None:
        yield _days(days)


def _days(days: object) -> Phrase:
    return Phrase("1 day") if days == 1 else Phrase("{days} days", days=days)


def wiped_records_of(look: WipedLook | None, spell: Callable[[datetime], str]) -> str:
    """Says what the last look for wiped records found, and what the archive still has of that."""
    if look is None:
        return "Wiped records have not been counted yet. A purge counts them, even one that only lists."
    counts, subject = look.counts, f"The last look for wiped records, at {spell(look.time)}, found"
    if not counts.etalons.total():
        return f"{subject} none in the archive."
    found = ", ".join(f"{KINDS[kind]}: {number:,}" for kind in Kind if (number := counts.of_kind(kind)))
    states = (f"{words}: {counts.in_state(state):,}." for state, words in _WIPED_STATES.items())
    about = "" if counts.is_exact else "about "
    return " ".join([f"{subject} {about}{counts.etalons.total():,} in the archive ({found}).", *states])


def as_ranges(shards: Iterable[int]) -> str:
    """Writes sorted shards as the parameter `shards` takes them, such as 0-3,7."""
    runs = [
        [shard for _, shard in run] for _, run in groupby(enumerate(shards), lambda each: each[1] - each[0])
    ]
    return ",".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)


def _some(value: object) -> str:
    return first_few(value if isinstance(value, list) else [value], _MOST_NAMED)
