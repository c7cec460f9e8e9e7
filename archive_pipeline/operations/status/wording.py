"""Describes an execution in words, for `status` and for Dagster's overview."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from itertools import groupby
from typing import Any

from archive_pipeline.errors import first_few
from archive_pipeline.journal.executions import REFUSED, ExecutionRecord, Mode
from archive_pipeline.journal.wiped_records import WipedLook, WipedState
from archive_pipeline.kinds import Kind
from archive_pipeline.settings.parameters import KIND_SWITCHES

KINDS = {Kind.RECORD: "records", Kind.RELATION: "relations", Kind.CLASSIFIER: "classifications"}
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
    given = execution.parameters
    parts = [f"{name} {_some(given[name])}" for name in _SELECTORS if given.get(name)]
    # Only a restore selects by operation_id. In any other mode it is the execution's own id.
    if execution.mode == "restore" and given.get("operation_id"):
        parts.append(f"operation_id {_some(given['operation_id'])}")
    if (shards := given.get("shards")) is not None:
        is_parsed = isinstance(shards, list) and all(isinstance(each, int) for each in shards)
        parts.append(f"shards {as_ranges(shards) if is_parsed else _some(shards)}")
    parts += [f"no {KINDS[kind]}" for kind, switch in KIND_SWITCHES.items() if given.get(switch) is False]
    if not parts and execution.mode in _WITH_A_SELECTION:
        return "all wiped" if execution.mode == "purge" else "all"
    return "; ".join(parts)


def keeps_of(execution: ExecutionRecord) -> str:
    """Describes the keeps of a run, or the age that a freeze or an expire was given."""
    return ", ".join(_keeps(execution.parameters))


def _keeps(given: Mapping[str, Any]) -> Iterator[str]:
    keeps = {
        periods: "all" if given.get(f"skip_{periods}_period") is True else given.get(f"keep_{periods}_period")
        for periods in ("single", "multi")
    }
    if keeps["single"] == keeps["multi"] is not None:
        yield str(keeps["single"])
    else:
        yield from (f"{periods} {keep}" for periods, keep in keeps.items() if keep is not None)
    for name in ("keep_days", "older_than_days"):
        if (days := given.get(name)) is not None:
            yield f"{days} {'day' if days == 1 else 'days'}"


def wiped_records_of(look: WipedLook | None, spell: Callable[[datetime], str]) -> str:
    """Says what the last look for wiped records found, and what the archive still has of that."""
    if look is None:
        return "No purge or listing of one has looked for wiped records yet."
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
