"""Proving that no archived revision is needed, damaged, missing or live too. It writes nothing."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial
from typing import Any
from uuid import UUID

import numpy as np

from archive_pipeline.archive.partition import ArchivePartition, RowFilter
from archive_pipeline.engine import preflight
from archive_pipeline.engine.observer import Observer, ScanProgress
from archive_pipeline.engine.pause import wait_before_starting
from archive_pipeline.engine.preflight import Inventory, take_inventory
from archive_pipeline.engine.report import DAMAGED_REMEDY, NEEDED_CAUSES, TextTable
from archive_pipeline.engine.selection import unknown_shards
from archive_pipeline.engine.session import Session
from archive_pipeline.engine.throttle import Throttle
from archive_pipeline.errors import refuse_any
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.postgres.errors import before_any_write
from archive_pipeline.postgres.locks import Side, queue_for_shard
from archive_pipeline.settings.options import Option, parameter_options
from archive_pipeline.settings.parameters import LIMIT_PARAMETERS, Parameters
from archive_pipeline.store.lookup import find_origins, timelines
from archive_pipeline.store.store import LiveShard, Store
from archive_pipeline.timeline import needed
from archive_pipeline.vistory import (
    RevisionKey,
    TimelineRows,
    as_revisions,
    key_of,
    of_origins,
    origins_in,
)

EXAMPLES = 10


_RECOUNT = "If that was done on purpose, correct `revisions` in the archive's table archived_count."

VERIFY_OPTIONS = (
    Option("shards", "Only these shards of the archive, like 0,4-7.", list, None),
    *parameter_options(*LIMIT_PARAMETERS),
)
PAGE_ROWS = 50_000

# A merge can slip between two looks.
_SEARCHES = 2


class Fault(StrEnum):
    NEEDED = "needed"
    IN_BOTH_PLACES = "in_both_places"
    DAMAGED = "damaged"
    MISSING = "missing"
    SURPLUS = "surplus"
    DROPPED = "dropped_partitions"


_EXPLAINED = {
    Fault.NEEDED: (
        "archived revisions are needed: if they were live, a read would give another answer",
        NEEDED_CAUSES,
    ),
    Fault.IN_BOTH_PLACES: (
        "archived revisions are live too, as after an interrupted operation",
        "Nothing is lost. Run that operation again, or restore them: each keeps one copy, or names any "
        "that differ.",
    ),
    Fault.DAMAGED: ("archived revisions do not match their checksums", DAMAGED_REMEDY),
    Fault.MISSING: (
        "revisions are missing from the archive",
        f"Someone else deleted them: get them from a backup of the archive. {_RECOUNT}",
    ),
    Fault.SURPLUS: (
        "revisions are in the archive that no operation counted",
        f"Someone else inserted them. {_RECOUNT}",
    ),
    Fault.DROPPED: (
        "partitions of the archive are dropped or detached",
        "Attach them again, or get them from a backup of the archive.",
    ),
}


@dataclass
class Findings:
    # The archived revisions that were examined, and those of them whose origins are wiped.
    revisions: Counter[Kind] = field(default_factory=Counter)
    wiped: Counter[Kind] = field(default_factory=Counter)
    # Those that have no checksum, and those that a running operation has in both places.
    unchecked: int = 0
    in_transit: int = 0
    faults: Counter[Fault] = field(default_factory=Counter)
    examples: dict[Fault, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def add(self, fault: Fault, count: int, examples: Iterable[str]) -> None:
        if count:
            self.faults[fault] += count
            self.examples[fault] = [*self.examples.get(fault, ()), *examples][:EXAMPLES]

    @property
    def headline(self) -> str:
        """With each fault, its examples and its remedy."""
        if not self.faults:
            exceptions = (
                " The notes say what could not be checked." if self.unchecked or self.in_transit else ""
            )
            return (
                f"Verified {self.revisions.total():,} archived revisions: "
                f"none is needed by a read, damaged, missing, or in both places.{exceptions}"
            )
        return "\n".join(
            "\n  ".join([f"{count:,} {_EXPLAINED[fault][0]}:", *self.examples[fault]])
            + f"\n{_EXPLAINED[fault][1]}"
            for fault, count in self.faults.items()
        )

    def table(self) -> TextTable:
        rows = [[kind, count, self.wiped[kind]] for kind, count in self.revisions.items()]
        return TextTable("", ["kind", ">archived revisions", ">of wiped origins"], rows)

    def as_json(self) -> dict[str, Any]:
        return {
            "status": "FAILED" if self.faults else "OK",
            "message": self.headline,
            "totals": {
                "revisions": self.revisions.total(),
                "wiped": self.wiped.total(),
                "without_checksum": self.unchecked,
                "in_transit": self.in_transit,
                **{fault: self.faults[fault] for fault in Fault},
            },
            "examples": self.examples,
            "notes": self.notes,
        }


def verify(
    session: Session, parameters: Parameters, observer: Observer, kinds: Sequence[Kind] | None = None
) -> Findings:
    """Of these kinds, on the archive's shards that `parameters` name; by default all."""
    findings, numbers = Findings(), parameters.shards or range(session.settings.shards)
    wait_before_starting(session, observer)
    with before_any_write():
        refuse_any(unknown_shards(session, numbers))
        inventory = take_inventory(session, kinds)
        live = [shard for kind in inventory.kinds for shard in session.store.catalog.shards[kind]]
        refuse_any(
            preflight.live_problems(session, live) + preflight.archive_problems(session, inventory.kinds, [])
        )
        for kind in session.store.catalog.kinds:
            if kinds is None or kind in kinds:
                _find_dropped(session, findings, inventory, kind, numbers)
        partitions = [each for each in inventory.partitions if each.number in numbers]
        scan = ScanProgress(observer, [sum(partition.counts().values()) for partition in partitions])

    throttle = Throttle(session, parameters, observer)
    for number, partition in enumerate(partitions):
        inspection, after = _Inspection(session, partition, findings), None
        throttle.run(inspection.count)
        while len(rows := throttle.run(partial(inspection.page, after, throttle.step(PAGE_ROWS)))):
            after = key_of(rows[-1])
            scan.reached(number, partition, after.origin_id)
            throttle.wait(len(rows))
    if wiped := findings.wiped.total():
        findings.notes.append(
            f"{wiped:,} revisions belong to wiped origins, which no read can reach. "
            "`archive-pipeline purge` erases them."
        )
    if findings.in_transit:
        findings.notes.append(
            f"{findings.in_transit:,} revisions are in both places while an operation is moving them. "
            "Verify again when it has ended."
        )
    if findings.unchecked:
        findings.notes.append(
            f"{findings.unchecked:,} revisions have no checksum, so their content was not checked. Those of "
            "format version 1 get one from the next run."
        )
    return findings


def _find_dropped(
    session: Session, findings: Findings, inventory: Inventory, kind: Kind, numbers: Sequence[int]
) -> None:
    expected = {each.number for each in inventory.dropped if each.kind is kind}
    expected |= session.archive.journal.shards_ever_archived(kind)
    gone = expected.intersection(numbers) - {partition.number for partition in inventory.of(kind)}
    findings.add(Fault.DROPPED, len(gone), (_named(session.archive.partition(kind, n)) for n in sorted(gone)))


def _named(partition: ArchivePartition) -> str:
    return f"{partition.vistory} on {partition.database.node}"


@dataclass(frozen=True)
class Judgement:
    needed: TimelineRows
    in_both_places: TimelineRows
    # How many have an origin that is on no shard.
    wiped: int


@dataclass(frozen=True)
class _Inspection:
    """Each step records its findings last, so it may be repeated after a failure."""

    session: Session
    partition: ArchivePartition
    findings: Findings

    def count(self) -> None:
        partition = self.partition
        attached, miscounts = partition.is_attached(), partition.miscounts()
        self.findings.revisions[partition.kind] += 0
        self.findings.add(Fault.DROPPED, not attached, [_named(partition)])
        for operation_id, counted, found in miscounts:
            name = partition.vistory.name
            example = f"{name}: {found:,} of operation {operation_id}, which left {counted:,} there"
            self.findings.add(
                Fault.MISSING if found < counted else Fault.SURPLUS, abs(found - counted), [example]
            )

    def page(self, after: RevisionKey | None, limit: int) -> TimelineRows:
        """Returns the rows that it examined, of which there are none at the end."""
        partition, session = self.partition, self.session
        rows, checked = partition.checked_page(after, limit)
        if not len(rows):
            return rows
        first = judge(session.store, partition, rows, alone=False)
        confirmed = self._confirm(first, after)
        # While a run or a restore waits between its commits, its rows are in both places.
        in_transit = len(confirmed.in_both_places) > 0 and session.archive.journal.is_beating(
            ("archive", "restore"), session.stop.sleep
        )
        if len(confirmed.in_both_places) and not in_transit:
            # The operation that had them in both places may have ended a moment ago.
            confirmed = self._confirm(confirmed, after)
        faults = {
            Fault.NEEDED: list(map(key_of, confirmed.needed)),
            Fault.IN_BOTH_PLACES: [] if in_transit else list(map(key_of, confirmed.in_both_places)),
            Fault.DAMAGED: checked.damaged,
        }
        examples = {fault: self._examples(keys[:EXAMPLES]) for fault, keys in faults.items()}
        for fault, keys in faults.items():
            self.findings.add(fault, len(keys), examples[fault])
        self.findings.in_transit += len(confirmed.in_both_places) if in_transit else 0
        self.findings.unchecked += checked.unchecked
        self.findings.revisions[partition.kind] += len(rows)
        self.findings.wiped[partition.kind] += first.wiped
        return rows

    def _confirm(self, first: Judgement, after: RevisionKey | None) -> Judgement:
        """A batch between its two commits looks like a fault. So we look again while none can be."""
        suspects = np.concatenate([first.needed, first.in_both_places])
        if not len(suspects):
            return first
        with self.partition.reading(alone=True) as archived:
            rows = archived.timeline_page(RowFilter(origins_in(suspects)), after, PAGE_ROWS)
            return judge(
                self.session.store, self.partition, rows[np.isin(rows["id"], suspects["id"])], alone=True
            )

    def _examples(self, keys: list[RevisionKey]) -> list[str]:
        found = find_origins(
            self.session.store, self.partition.kind, {key.origin_id for key in keys}
        ).locations
        owners = {id: f"etalon {locations[0].etalon_id}" for id, locations in found.items()}
        return [f"{self.partition}: {owners.get(key.origin_id, 'wiped')}, {key}" for key in keys]


def judge(store: Store, source: ArchivePartition, archived: TimelineRows, *, alone: bool) -> Judgement:
    """With `alone`, each live shard is read under its lock, so after the batches in flight have ended."""
    unplaced = origins_in(archived)
    to_read = {store.catalog.shards[source.kind][source.number]: set(unplaced)}
    at_home, anywhere = [archived[:0]], [archived[:0]]
    for searches_left in range(_SEARCHES, -1, -1):
        for shard, origin_ids in to_read.items():
            with store.database(shard).reading(BY_INDEX) as live:
                if alone:
                    queue_for_shard(live, Side.LIVE, shard.kind, shard.number)
                here, rows = timelines(live, shard, origin_ids)
            at_home.append(rows[of_origins(rows, here & unplaced)])
            anywhere.append(rows)
            unplaced -= here
        if searches_left:
            to_read = _traces(store, source, unplaced)

    placed = archived[~of_origins(archived, unplaced)]
    both = np.concatenate([placed, *at_home])
    is_needed = needed(as_revisions(both), np.arange(len(both)) < len(placed))
    is_live = np.isin(_numbered(archived), _numbered(np.concatenate(anywhere)))
    return Judgement(both[is_needed], archived[is_live], len(archived) - len(placed))


def _traces(store: Store, source: ArchivePartition, origin_ids: set[UUID]) -> dict[LiveShard, set[UUID]]:
    found = find_origins(store, source.kind, origin_ids)
    by_shard = defaultdict(set, found.strays)
    for origin_id, locations in found.locations.items():
        by_shard[locations[0].shard].add(origin_id)
    return by_shard


def _numbered(rows: TimelineRows) -> TimelineRows:
    """Each one's origin and revision as a single value."""
    pairs = np.empty(len(rows), [("origin_id", "V16"), ("revision", ">i4")])
    pairs["origin_id"], pairs["revision"] = rows["origin_id"], rows["revision"]
    return pairs.view("V20")
