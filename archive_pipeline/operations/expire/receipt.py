"""What an expire erased, or would erase, and what stays and why."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from uuid import UUID

import numpy as np

from archive_pipeline.advice import Advice
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.ids import IdSet, as_ids
from archive_pipeline.reports.listing import MOST_LISTED, Listing
from archive_pipeline.reports.outcome import Offer, Receipt, TextTable
from archive_pipeline.selection.scopes import ArchiveScopeOptions
from archive_pipeline.settings.model import as_flags
from archive_pipeline.settings.parameters import KIND_SWITCHES
from archive_pipeline.spill import Records
from archive_pipeline.store.scopes import scope_of
from archive_pipeline.timeline import Verdict

# The cutoff moves with the time, so the words name the listing, whose fingerprint holds its cutoff.
OFFER_WORDS = "erase {} revisions of listing {} for good"


def in_words(selectors: Mapping[str, Sequence[object]]) -> str:
    """Spells a selection, such as "registries org,person and classifiers okved"."""
    return " and ".join(f"{option} {','.join(map(str, values))}" for option, values in selectors.items())


def _reasons_to_stay() -> dict[Verdict, str]:
    """Returns the headline's warnings, without which a receipt could look like a complete erasure."""
    return {
        Verdict.HELD: "stay because of a hold.",
        Verdict.PERHAPS_HELD: "stay because they may belong to a record on hold.",
        Verdict.WIPED: f"belong to wiped origins, whatever their scope, and stay. {Advice.PURGE_ERASES}",
        Verdict.DAMAGED: f"stay because they are damaged. {Advice.SEE_VERIFY}",
        Verdict.NEEDED: f"stay because the live store does not cover them. {Advice.SEE_VERIFY}",
        Verdict.PARTLY_SEEN: "stay because we may not have seen all of their etalons.",
        Verdict.CHANGED: "stay because of a change or a hold that came meanwhile. Expire again.",
        Verdict.NOT_REACHED: "were not reached. Expire again.",
    }


@dataclass
class RecordListing(Listing):
    """A listing that takes NumPy records. Once it is full, other etalons only add to its total."""

    _listed_etalons: IdSet | None = None

    def add_records(self, kind: Kind, names: list[str], records: Records) -> None:
        if self._listed_etalons is None and len(self.by_etalon) >= MOST_LISTED:
            self._listed_etalons = IdSet(as_ids(id for *_, id in self.by_etalon))
        listed = records[self._listed_etalons.has(records["etalon_id"])] if self._listed_etalons else records
        self.revisions += len(records) - len(listed)
        etalon = IdSet(listed["etalon_id"]).positions(listed["etalon_id"])
        _, firsts, counts = np.unique(etalon, return_index=True, return_counts=True)
        etalons = listed[["name", "etalon_id"]][firsts].tolist()
        for (name, id), count in zip(etalons, counts.tolist(), strict=True):
            self.add((kind, names[name], UUID(bytes=id)), count)


@dataclass
class VerdictCounts:
    """Archived revisions, by their kind, the name of their present etalon, and their verdict."""

    # A record's `name` is an index into this list. The revisions of wiped origins have the empty name.
    names: list[str] = field(default_factory=lambda: [""])
    verdicts: Counter[tuple[Kind, str, Verdict]] = field(default_factory=Counter)
    leaving: RecordListing = field(default_factory=RecordListing)
    # The backdated revisions, live or archived, and how many of the leaving ones are of their origins.
    backdated: RecordListing = field(default_factory=RecordListing)
    leaving_of_backdated: int = 0

    def number_of(self, name: str) -> int:
        if name not in self.names:
            self.names.append(name)
        return self.names.index(name)

    def add(self, kind: Kind, records: Records, verdict: Verdict) -> None:
        for name, count in enumerate(np.bincount(records["name"]).tolist()):
            self.verdicts[kind, self.names[name], verdict] += count
        if verdict is Verdict.LEAVES:
            self.leaving.add_records(kind, self.names, records)
            self.leaving_of_backdated += int(records["in_backdated_origin"].sum())

    def begin_erasing(self) -> None:
        """Marks all leaving revisions as not reached. `count_erased` then turns them back, batch by batch."""
        self.replace_verdict(Verdict.LEAVES, Verdict.NOT_REACHED)
        self.leaving, self.leaving_of_backdated = RecordListing(), 0

    def count_erased(self, kind: Kind, parts: list[Records], size: int) -> None:
        self.leaving.bytes += size
        for records in parts:
            self.add(kind, records, Verdict.LEAVES)
            for name, count in enumerate(np.bincount(records["name"]).tolist()):
                self.verdicts[kind, self.names[name], Verdict.NOT_REACHED] -= count

    def replace_verdict(self, old: Verdict, new: Verdict) -> None:
        for kind, name, verdict in list(self.verdicts):
            if verdict is old:
                # A revision that was in both tiers was listed once, and erased twice.
                self.verdicts[kind, name, new] += max(0, self.verdicts.pop((kind, name, old)))

    def total(self, verdict: Verdict) -> int:
        return sum(count for (*_, each), count in (+self.verdicts).items() if each is verdict)


@dataclass(kw_only=True)
class ExpireReceipt(Receipt):
    keep_days: int
    # The data can still be read as it stood at any moment from this one on.
    cutoff: datetime
    selected: ArchiveScopeOptions
    shards: tuple[int, ...] | None
    tally: VerdictCounts = field(default_factory=VerdictCounts)
    relation_scopes: Mapping[str, str | None] = field(default_factory=dict)

    @property
    def revisions(self) -> int:
        return self.tally.leaving.revisions

    @property
    def offer(self) -> Offer:
        return Offer(OFFER_WORDS.format(self.revisions, self.fingerprint), self.fingerprint)

    @property
    def next_step(self) -> str:
        if self.writes or not self.revisions:
            return ""
        return (
            "The operation erases them if it is no dry run."
            if self.launch.operation
            else "Erase them with --yes."
        )

    def remarks(self) -> list[str]:
        cutoff = (
            f"The cutoff is {self.cutoff:%Y-%m-%d %H:%M:%S} UTC (keep_days {self.keep_days}): what is "
            "needed to read the data as it was at any moment since then is kept."
        )
        counts = {text: self.tally.total(verdict) for verdict, text in _reasons_to_stay().items()}
        staying = [f"{count:,} revisions {text}" for text, count in counts.items() if count]
        selectors = self._selectors
        return [
            cutoff,
            f"Selection: {in_words(selectors)}. The rest of the archive stays." if selectors else "",
            self._backdating_remark(),
            *staying,
            self._live_remark(),
            "Attached files are the platform's, and are not erased.",
        ]

    def tables(self) -> list[TextTable]:
        leave = "erased" if self.executed else "to erase"
        scopes = [[*scope, gone + kept, gone, kept] for scope, (gone, kept) in self._by_scope().items()]
        reasons = [[kind, scope, why.reason, count] for (kind, scope, why), count in self._staying().items()]
        return [
            TextTable("What stays", ["kind", "scope", "why", ">revisions"], reasons),
            TextTable("In all", ["kind", "scope", ">archived", f">{leave}", ">stay"], scopes),
        ]

    def as_json(self) -> dict[str, Any]:
        tally, staying = self.tally, self._staying()
        return super().as_json() | {
            "keep_days": self.keep_days,
            "cutoff": self.cutoff.isoformat(),
            "registries": self.selected.registries,
            "classifiers": self.selected.classifiers,
            "shards": self.shards,
            "totals": {
                "revisions": self.revisions,
                "erased": self.erased,
                "stay": sum(staying.values()),
                "held": tally.total(Verdict.HELD),
                "wiped": tally.total(Verdict.WIPED),
                "backdated": tally.backdated.revisions,
                "of_backdated_origins": tally.leaving_of_backdated,
            },
            "scopes": [
                {"kind": kind, "scope": scope, "revisions": gone, "stay": kept}
                for (kind, scope), (gone, kept) in self._by_scope().items()
            ],
            "stay": [
                {
                    "kind": kind,
                    "scope": scope,
                    "verdict": why.name.lower(),
                    "why": why.reason,
                    "revisions": count,
                }
                for (kind, scope, why), count in staying.items()
            ],
            "etalons": tally.leaving.as_json(),
            "backdated": tally.backdated.as_json(),
        }

    @property
    def _selectors(self) -> dict[str, Sequence[object]]:
        return {**self.selected.scopes, **({"shards": self.shards} if self.shards else {})}

    def _live_remark(self) -> str:
        """Gives the dry run that applies the same days and selection to the live store, with no keep."""
        values: dict[str, object] = {
            "keep_single_period": 0,
            "keep_multi_period": 0,
            "keep_days": self.keep_days,
        }
        values |= {option: ",".join(map(str, each)) for option, each in self._selectors.items()}
        values |= {switch: False for kind, switch in KIND_SWITCHES.items() if kind not in self.selected.kinds}
        config = json.dumps({"dry_run": True} | values, ensure_ascii=False)
        return (
            "Superseded revisions that are still live stay, however old, such as those within keep. Count "
            f"them with {Advice.DRY_RUN_WITH.format(flags=as_flags(values), config=config)}."
        )

    def _backdating_remark(self) -> str:
        if not (backdated := self.tally.backdated.revisions):
            return ""
        leaving = "erased revisions" if self.executed else "revisions to erase"
        return (
            f"{backdated:,} revisions are backdated: a lower one of their origin has a later create_date. "
            "Age is measured by create_date, so they may be younger than they look. "
            f"Their origins have {self.tally.leaving_of_backdated:,} of the {leaving}. "
            + Advice.ETALONS_IN_JSON
        )

    def _scoped(self) -> Counter[tuple[Kind, str, Verdict]]:
        counts: Counter[tuple[Kind, str, Verdict]] = Counter()
        for (kind, name, verdict), count in (+self.tally.verdicts).items():
            counts[kind, name and scope_of(kind, name, self.relation_scopes), verdict] += count
        return counts

    def _staying(self) -> dict[tuple[Kind, str, Verdict], int]:
        return {key: count for key, count in sorted(self._scoped().items()) if key[2] is not Verdict.LEAVES}

    def _by_scope(self) -> dict[tuple[Kind, str], list[int]]:
        """Returns for each scope how many revisions leave, and how many stay."""
        scopes: dict[tuple[Kind, str], list[int]] = {}
        for (kind, scope, verdict), count in sorted(self._scoped().items()):
            scopes.setdefault((kind, scope), [0, 0])[verdict is not Verdict.LEAVES] += count
        return scopes
