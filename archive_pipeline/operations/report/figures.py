"""The report's figures by month and scope, and their headline, tables and JSON."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from datetime import datetime
from operator import add
from typing import Any, NamedTuple

from archive_pipeline.kinds import Kind
from archive_pipeline.reports.outcome import TextTable
from archive_pipeline.reports.phrases import Phrase, spelled_time
from archive_pipeline.reports.report import size

# For each mode of the journal that moves or erases revisions, the word for what it did to them.
_DONE = {
    "archive": "archived",
    "restore": "restored",
    "freeze": "frozen",
    "truncate": "truncated",
    "purge": "purged",
    "expire": "expired",
}
MODES = (*_DONE, "compact")


class Scope(NamedTuple):
    """A registry or a classifier, for one kind. Both fields are None if the journal does not name it."""

    kind: Kind | None
    name: str | None

    @property
    def title(self) -> Phrase:
        return (
            Phrase("{kind} {name}", kind=Phrase(self.kind), name=self.name)
            if self.kind
            else Phrase("unknown")
        )

    @property
    def order(self) -> tuple[int, str]:
        return [*Kind, None].index(self.kind), self.name or ""


UNKNOWN_SCOPE = Scope(None, None)


@dataclass(frozen=True)
class WorkTotals:
    """What some executions did, in revisions and in bytes."""

    archived_revisions: int = 0
    restored_revisions: int = 0
    frozen_revisions: int = 0
    truncated_revisions: int = 0
    purged_revisions: int = 0
    expired_revisions: int = 0
    # The revisions' room in the live tables, without indexes.
    archived_bytes: int = 0
    restored_bytes: int = 0
    truncated_bytes: int = 0
    disk_returned_bytes: int = 0

    @classmethod
    def of(cls, mode: str, revisions: int, size: int) -> "WorkTotals":
        """Returns one execution's totals. The size counts only in a mode that changes the live tables."""
        given = {f"{_DONE[mode]}_revisions": revisions, f"{_DONE[mode]}_bytes": size}
        return cls(**{name: value for name, value in given.items() if hasattr(cls, name)})

    def __add__(self, other: "WorkTotals") -> "WorkTotals":
        return WorkTotals(*map(add, vars(self).values(), vars(other).values()))

    @property
    def net_revisions(self) -> int:
        return self.archived_revisions - self.restored_revisions

    @property
    def erased_revisions(self) -> int:
        return self.truncated_revisions + self.purged_revisions + self.expired_revisions

    @property
    def freed_bytes(self) -> int:
        """Returns the room that the live tables can reuse. Only a compaction returns it to the disk."""
        return self.archived_bytes + self.truncated_bytes - self.restored_bytes

    def as_json(self) -> dict[str, int]:
        derived = ("net_revisions", "erased_revisions", "freed_bytes")
        return asdict(self) | {name: getattr(self, name) for name in derived}


@dataclass
class WorkReport:
    since: datetime
    until: datetime
    notes: list[str] = field(default_factory=list)
    # By month, such as 2026-03, and scope. The scope of a compaction is None.
    _figures: dict[tuple[str, Scope | None], WorkTotals] = field(
        default_factory=lambda: defaultdict(WorkTotals)
    )

    def add(self, month: str, scope: Scope | None, figures: WorkTotals) -> None:
        if figures != WorkTotals():
            self._figures[month, scope] += figures

    @property
    def zone(self) -> str:
        return str(self.since.tzinfo)

    @property
    def totals(self) -> WorkTotals:
        return sum(self._figures.values(), WorkTotals())

    @property
    def months(self) -> dict[str, WorkTotals]:
        """Returns the totals of each month in which something was done."""
        found: dict[str, WorkTotals] = defaultdict(WorkTotals)
        for (month, _), figures in self._figures.items():
            found[month] += figures
        return dict(sorted(found.items()))

    def scopes(self, month: str | None = None) -> dict[Scope, WorkTotals]:
        """Returns the totals of each scope, in that month or in all months."""
        found: dict[Scope, WorkTotals] = defaultdict(WorkTotals)
        for (its_month, scope), figures in self._figures.items():
            if scope is not None and month in (None, its_month):
                found[scope] += figures
        return dict(sorted(found.items(), key=lambda item: item[0].order))

    @property
    def headline(self) -> str:
        totals, since = self.totals, spelled_time(self.since)
        if not self._figures:
            return Phrase(
                "Since {time} nothing was archived, restored, frozen, erased or compacted.", time=since
            )
        return (
            f"Since {since}: {totals.archived_revisions:,} revisions archived and "
            f"{totals.restored_revisions:,} restored, net {totals.net_revisions:,}. "
            f"Frozen: {totals.frozen_revisions:,}. Erased permanently: {totals.erased_revisions:,}. "
            "Freed in the live tables: "
            f"{signed_size(totals.freed_bytes)}. Returned to the disk: {size(totals.disk_returned_bytes)}."
        )

    @property
    def columns(self) -> list[str]:
        """Returns the headers of the columns of revisions, without those that would have only zeros."""
        totals = self.totals
        used = [done for done in _DONE.values() if getattr(totals, f"{done}_revisions")]
        return [*used[:2], "net", *used[2:]] if used[:2] == ["archived", "restored"] else used

    def months_table(self) -> TextTable:
        rows = [*self.months.items(), *([(Phrase("total"), self.totals)] if len(self.months) > 1 else [])]
        return TextTable(
            f"By month ({self.zone})",
            ["month", *self._headers, ">disk returned"],
            [[month, *self._cells(each), size(each.disk_returned_bytes)] for month, each in rows],
        )

    def scopes_table(self, title: str, month: str | None = None) -> TextTable:
        rows = [[scope.title, *self._cells(each)] for scope, each in self.scopes(month).items()]
        return TextTable(title, ["scope", *self._headers], rows)

    def tables(self) -> list[TextTable]:
        months = list(self.months)
        whole = [self.scopes_table("By scope, in all")] if len(months) > 1 else []
        return [self.months_table(), *(self.scopes_table(f"By scope, {m}", m) for m in months), *whole]

    def as_json(self) -> dict[str, Any]:
        return {
            "since": self.since.isoformat(),
            "until": self.until.isoformat(),
            "zone": self.zone,
            "totals": self.totals.as_json(),
            "months": [
                {"month": month, **figures.as_json(), "scopes": _as_json(self.scopes(month).items())}
                for month, figures in self.months.items()
            ],
            "scopes": _as_json(self.scopes().items()),
            "notes": self.notes,
        }

    @property
    def _headers(self) -> list[str]:
        return [f">{each}" for each in (*self.columns, "freed")]

    def _cells(self, figures: WorkTotals) -> list[str]:
        counts = (getattr(figures, f"{each}_revisions") for each in self.columns)
        return [*(f"{count:,}" for count in counts), signed_size(figures.freed_bytes)]


def signed_size(number_of_bytes: int) -> str:
    return f"-{size(-number_of_bytes)}" if number_of_bytes < 0 else size(number_of_bytes)


def _as_json(scopes: Iterable[tuple[Scope, WorkTotals]]) -> list[dict[str, object]]:
    return [{"kind": scope.kind, "scope": scope.name, **figures.as_json()} for scope, figures in scopes]
