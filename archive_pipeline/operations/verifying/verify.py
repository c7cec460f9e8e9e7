"""A verification from end to end."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from psycopg import sql

from archive_pipeline.archive import audit, checksums
from archive_pipeline.archive.execution import Status
from archive_pipeline.archive.rows import ArchivedRows, RowFilter
from archive_pipeline.archive.shard import ArchiveShard
from archive_pipeline.errors import refuse_any
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.pacing.pace import Pace
from archive_pipeline.operations.planning import preparation
from archive_pipeline.operations.planning.inventory import Inventory, take_inventory
from archive_pipeline.operations.planning.selection import unknown_shards
from archive_pipeline.operations.reporting.observer import Observer
from archive_pipeline.operations.reporting.stages import Stages
from archive_pipeline.operations.site import Site
from archive_pipeline.operations.verifying.findings import EXAMPLES, Fault, Findings
from archive_pipeline.operations.verifying.judgement import Judgement, judge
from archive_pipeline.postgres.errors import before_any_write
from archive_pipeline.postgres.locks import Side
from archive_pipeline.postgres.revision_keys import RevisionKey
from archive_pipeline.postgres.timeline_columns import key_of, origins_in
from archive_pipeline.postgres.waiting import queue_for_shard
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline.store.part import state_of
from archive_pipeline.store.shard import BY_INDEX
from archive_pipeline.store.whereabouts import find_origins

PAGE_ROWS = 50_000
_ON_PAGE = sql.SQL("{} v WHERE {} AND (v.origin_id, v.revision, v.id) <= ({}, {}, {})")
_HEARTBEAT_WITHIN_SECONDS = 3


def verify(
    site: Site, observer: Observer, kinds: Sequence[Kind] | None = None, shards: Sequence[int] | None = None
) -> Findings:
    """Of these kinds, on these shards of the archive; by default all."""
    findings, numbers = Findings(), shards or range(site.settings.shards)
    with before_any_write():
        refuse_any(unknown_shards(site, numbers))
        inventory = take_inventory(site, kinds)
        live = [shard for kind in inventory.kinds for shard in site.store.catalog.shards[kind]]
        refuse_any(
            preparation.live_problems(site, live) + preparation.archive_problems(site, inventory.kinds, [])
        )
        for kind in site.store.catalog.kinds:
            if kinds is None or kind in kinds:
                _find_dropped(site, findings, inventory, kind, numbers)
        partitions = [each for each in inventory.partitions if each.shard.number in numbers]
        stages = Stages(observer, [sum(partition.counts().values()) for partition in partitions])

    pace = Pace(site, Parameters(), None)
    for number, partition in enumerate(partitions):
        inspection, after = _Inspection(site, partition, findings), None
        with pace.slot(observer):
            site.retrying(inspection.count)
        while True:
            with pace.slot(observer):
                if (after := site.retrying(partial(inspection.page, after))) is None:
                    break
            stages.reached(number, partition.shard, after.origin_id)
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
    site: Site, findings: Findings, inventory: Inventory, kind: Kind, numbers: Sequence[int]
) -> None:
    expected = {shard.number for shard in inventory.dropped if shard.kind is kind}
    expected |= audit.shards_ever_archived(site.archive.journal, kind)
    gone = expected.intersection(numbers) - {partition.shard.number for partition in inventory.of(kind)}
    findings.add(Fault.DROPPED, len(gone), (_named(site.archive.shard(kind, n)) for n in sorted(gone)))


def _named(shard: ArchiveShard) -> str:
    return f"{shard.vistory} on {shard.database.node}"


def _is_moving_rows(site: Site) -> bool:
    """Whether a run or a restore is alive. While one waits between its commits, rows are in both places."""

    def heartbeats() -> dict[int, object]:
        executions = site.archive.journal.executions(100)
        moving = (
            each
            for each in executions
            if each.status == Status.STARTED and each.mode in ("archive", "restore")
        )
        return {each.job_execution_id: each.last_updated for each in moving}

    first, give_up_at = heartbeats(), time.monotonic() + _HEARTBEAT_WITHIN_SECONDS
    while first and time.monotonic() < give_up_at:
        site.stop.sleep(0.1)
        if any(first.get(id) != beat for id, beat in heartbeats().items()):
            return True
    return False


@dataclass(frozen=True)
class _Inspection:
    """Each step records its findings last, so it may be repeated after a failure."""

    site: Site
    partition: ArchivedRows
    findings: Findings

    def count(self) -> None:
        shard = self.partition.shard
        with shard.database.reading() as archive:
            attached, miscounts = audit.is_attached(archive, shard), audit.miscounts(archive, shard)
        self.findings.revisions[shard.kind] += 0
        self.findings.add(Fault.DROPPED, not attached, [_named(shard)])
        for operation_id, counted, found in miscounts:
            example = (
                f"{shard.vistory.name}: {found:,} of operation {operation_id}, which left {counted:,} there"
            )
            self.findings.add(
                Fault.MISSING if found < counted else Fault.SURPLUS, abs(found - counted), [example]
            )

    def page(self, after: RevisionKey | None) -> RevisionKey | None:
        """Returns the page's last key, or None at the end."""
        shard, state = self.partition.shard, state_of(self.partition.columns)
        with shard.database.reading(BY_INDEX) as archive:
            rows = audit.timeline_page(archive, shard, state, RowFilter(), after, PAGE_ROWS)
            if not len(rows):
                return None
            on_page = _ON_PAGE.format(
                shard.vistory.identifier, RowFilter().conditions(after), *key_of(rows[-1])
            )
            checked = checksums.check(archive, shard, on_page)
        first = judge(self.site.store, shard, rows, alone=False)
        confirmed = self._confirm(first, after)
        in_transit = len(confirmed.in_both_places) > 0 and _is_moving_rows(self.site)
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
        self.findings.revisions[shard.kind] += len(rows)
        self.findings.wiped[shard.kind] += first.wiped
        return key_of(rows[-1])

    def _confirm(self, first: Judgement, after: RevisionKey | None) -> Judgement:
        """A batch between its two commits looks like a fault. So we look again while none can be."""
        suspects = np.concatenate([first.needed, first.in_both_places])
        if not len(suspects):
            return first
        shard, state = self.partition.shard, state_of(self.partition.columns)
        with shard.database.reading(BY_INDEX) as archive:
            queue_for_shard(archive, Side.ARCHIVE, shard.kind, shard.number)
            rows = audit.timeline_page(
                archive, shard, state, RowFilter(origins_in(suspects)), after, PAGE_ROWS
            )
            return judge(self.site.store, shard, rows[np.isin(rows["id"], suspects["id"])], alone=True)

    def _examples(self, keys: list[RevisionKey]) -> list[str]:
        shard = self.partition.shard
        homes = find_origins(self.site.store, shard.kind, {key.origin_id for key in keys}).homes
        return [
            f"{shard}: "
            f"{f'etalon {homes[key.origin_id][0].etalon_id}' if key.origin_id in homes else 'wiped'}, {key}"
            for key in keys
        ]
