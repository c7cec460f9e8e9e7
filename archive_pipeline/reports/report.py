"""Counts and describes the revisions that `run` or `restore` moved, by kind, scope and shard."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from operator import add
from typing import Any, NamedTuple, TypeVar

from rich.filesize import decimal

from archive_pipeline.advice import Advice
from archive_pipeline.journal.executions import ScopeCount, Status
from archive_pipeline.kinds import Kind
from archive_pipeline.reports.outcome import Outcome, RunSummary, TextTable
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline.settings.system import Key, Settings
from archive_pipeline.store.scopes import scope_of

MOST_NAMED = 20
Summed = TypeVar("Summed")

DAMAGED_REMEDY = (
    "Someone changed them in the archive: get them from a backup of it. If that was done on purpose, set "
    "their archive_checksum to 0."
)


def why_revisions_are_needed() -> str:
    """Explains how a read can come to need an archived revision."""
    return (
        "There are two possible causes. If someone deleted or changed the live revisions that covered them, "
        f"{Advice.REPAIR} If the live store was recovered "
        "to an earlier moment, they are edits that the recovery undid, and restoring them would make those "
        "current again."
    )


@dataclass(frozen=True)
class Tally:
    """The counts of one scope on one shard, or a sum of such counts."""

    # These were examined.
    etalons: int = 0
    revisions: int = 0
    # These left, or in a dry run would. `bytes` is their room in the live tables, without indexes.
    moved: int = 0
    bytes: int = 0
    # These stayed because of a lock, a hold, a change since the load, or other content in the archive.
    locked: int = 0
    held: int = 0
    changed: int = 0
    conflicts: int = 0
    # How many more revisions of the examined etalons would have left with keep_days 0.
    kept_by_keep_days: int = 0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*map(add, vars(self).values(), vars(other).values()))


class Partition(NamedTuple):
    kind: Kind
    scope: str
    shard: int


class Counts:
    """An operation's running counts, which any of its threads may add to."""

    def __init__(self, relation_scopes: Mapping[str, str | None]) -> None:
        # The first few keys that the other side holds with other content.
        self.conflicts: list[str] = []
        self.notes: list[str] = []
        self._relation_scopes = relation_scopes
        self._tallies: dict[Partition, Tally] = defaultdict(Tally)
        self._lock = threading.Lock()

    @property
    def partitions(self) -> dict[Partition, Tally]:
        with self._lock:
            return dict(self._tallies)

    @property
    def totals(self) -> Tally:
        return total(self.partitions.values())

    @property
    def moved_by_scope(self) -> tuple[ScopeCount, ...]:
        return tuple(
            ScopeCount(kind, scope, tally.moved, tally.bytes)
            for (kind, scope), tally in _over_shards(self.partitions).items()
            if tally.moved
        )

    def add(self, kind: Kind, shard: int, etalon_name: str, tally: Tally) -> None:
        with self._lock:
            self._tallies[Partition(kind, scope_of(kind, etalon_name, self._relation_scopes), shard)] += tally

    def name_conflicts(self, keys: Iterable[str]) -> None:
        with self._lock:
            self.conflicts = [*self.conflicts, *keys][:MOST_NAMED]


@dataclass(frozen=True)
class PassReport:
    """What one pass did. Celery pickles it, to hand it from the pass's step to `finish`."""

    kind: Kind
    shard: int
    status: Status
    message: str
    # The keys are scopes.
    tallies: dict[str, Tally]
    notes: tuple[str, ...]
    # A few of the keys that the archive holds with other content.
    conflicts: tuple[str, ...]


@dataclass(kw_only=True)
class Report(Outcome):
    """The outcome of `run` and of `restore`: the revisions that moved, by kind, scope and shard."""

    partitions: dict[Partition, Tally] = field(default_factory=dict)
    # Whether it is a dry run while truncate is on. The mode alone doesn't tell.
    would_delete: bool = False
    # The value that was in force. None for a restore.
    keep_days: int | None = None
    # Whether this execution examined every selected etalon, so that the tallies count all that stays.
    examined_all: bool = False

    @property
    def deletes_for_good(self) -> bool:
        """Whether the revisions counted as moved were deleted, or in a dry run would be."""
        return self.mode == "truncate" or self.would_delete

    @property
    def totals(self) -> Tally:
        return total(self.partitions.values())

    @property
    def scopes(self) -> dict[tuple[Kind, str], Tally]:
        return _over_shards(self.partitions)

    @property
    def summary(self) -> str:
        totals = self.totals
        if self.deletes_for_good:
            verb = "A real run would delete" if self.would_delete else "Deleted"
            return f"{verb} permanently: {totals.moved:,} revisions."
        verb = {"dry_run": "A real run would move", "restore": "Restored"}.get(self.mode, "Moved")
        return f"{verb} {totals.moved:,} revisions ({size(totals.bytes)})."

    @property
    def run_summary(self) -> RunSummary:
        verb = "restored" if self.mode == "restore" else verb_of(self.mode, truncate=self.would_delete)
        return RunSummary(self.mode, self.status, self.totals.moved, verb)

    def tables(self) -> list[TextTable]:
        return [self.table()] if self.partitions else []

    def table(self) -> TextTable:
        """Returns a row for each scope, and the totals."""

        def row(kind: str, scope: str, tally: Tally) -> list[str]:
            counts = (f"{count:,}" for count in (tally.etalons, tally.revisions, tally.moved))
            return [kind, scope, *counts, size(tally.bytes)]

        if self.mode == "dry_run":
            moved = "would delete permanently" if self.deletes_for_good else "would move"
        else:
            moved = "deleted permanently" if self.deletes_for_good else "moved"
        rows = [row(kind, scope, tally) for (kind, scope), tally in self.scopes.items()]
        headers = ["kind", "scope", ">etalons", ">revisions", f">{moved}", ">size"]
        return TextTable("", headers, [*rows, row("total", "", self.totals)])

    def as_json(self) -> dict[str, Any]:
        archiving = {"keep_days": self.keep_days, "examined_all": self.examined_all}
        return super().as_json() | {
            "deletes_for_good": self.deletes_for_good,
            "message": self.message,
            **({} if self.keep_days is None else archiving),
            "totals": asdict(self.totals),
            "partitions": [{**key._asdict(), **asdict(tally)} for key, tally in self.partitions.items()],
        }


def total(tallies: Iterable[Tally]) -> Tally:
    return sum(tallies, Tally())


def _over_shards(partitions: Mapping[Partition, Tally]) -> dict[tuple[Kind, str], Tally]:
    """Adds up over the shards. `by_scope` would import pandas, and add a tenth to a quiet night's time."""
    sums: dict[tuple[Kind, str], Tally] = defaultdict(Tally)
    for (kind, scope, _), tally in partitions.items():
        sums[kind, scope] += tally
    return {key: sums[key] for key in sorted(sums, key=lambda key: (list(Kind).index(key[0]), key[1]))}


def scope_counts(by_name: Mapping[tuple[Kind, str], int]) -> list[ScopeCount]:
    """Turns counts by kind and etalon name into the journal's. Relation types stay unresolved."""
    return [ScopeCount(kind, scope_of(kind, name, {}), count) for (kind, name), count in by_name.items()]


def by_scope(rows: Sequence[tuple[Kind, str, Summed]]) -> dict[tuple[Kind, str], Summed]:
    """Adds up the figures of each kind and scope, and puts them in the order in which we show them."""
    if not rows:
        return {}
    # Importing pandas takes a noticeable time, which a command with no such table need not spend.
    import pandas as pd

    frame = pd.DataFrame(rows, columns=["kind", "scope", "figures"], dtype=object)
    frame["kind"] = pd.Categorical(frame["kind"], list(Kind))
    sums = frame.groupby(["kind", "scope"], observed=True, as_index=False)["figures"].sum()
    return {(Kind(kind), scope): figures for kind, scope, figures in sums.to_numpy()}


def activity_of(settings: Settings, parameters: Parameters) -> str:
    """Returns the label of an archiving operation's progress."""
    if parameters.dry_run:
        return "Would delete permanently" if settings.truncate else "Dry run"
    return "Deleting permanently" if settings.truncate else "Archiving"


def verb_of(mode: str, *, truncate: bool) -> str:
    """Returns the words that follow an archiving operation's count of revisions."""
    if mode == "dry_run":
        return "would delete" if truncate else "would move"
    return "deleted" if mode == "truncate" else "moved"


def truncate_warning(*, dry_run: bool) -> str:
    """Returns the warning that comes before anything else while truncate is on."""
    mode, who = ("dry run", "a real run would") if dry_run else ("truncate", "operations")
    return f"Mode: {mode}. {Key.TRUNCATE.short_name} is on, so {who} delete permanently, and archive nothing."


def conflict_message(finding: str, keys: Sequence[str], message: str) -> str:
    """Returns the message on keys with two different rows. `message` is what else ended the operation."""
    advice = f"{finding} Both rows were kept. Compare them, and delete the wrong one by hand:"
    return "\n  ".join([advice, *keys[:MOST_NAMED]]) + f"\n{message}".rstrip()


def size(number_of_bytes: float) -> str:
    return decimal(round(number_of_bytes))
