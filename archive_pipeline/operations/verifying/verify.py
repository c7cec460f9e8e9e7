"""A verification from end to end."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from archive_pipeline.archive import audit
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
from archive_pipeline.postgres.timeline_columns import TimelineRows, key_of, origins_in
from archive_pipeline.postgres.waiting import queue_for_shard
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline.store.part import state_of
from archive_pipeline.store.shard import BY_INDEX
from archive_pipeline.store.whereabouts import find_origins

PAGE_ROWS = 50_000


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
        first = judge(self.site.store, shard, rows, alone=False)
        confirmed = self._confirm(first, after)
        faults = {Fault.NEEDED: confirmed.needed, Fault.IN_BOTH_PLACES: confirmed.in_both_places}
        examples = {fault: self._examples(found) for fault, found in faults.items()}
        for fault, found in faults.items():
            self.findings.add(fault, len(found), examples[fault])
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

    def _examples(self, rows: TimelineRows) -> list[str]:
        shard, keys = self.partition.shard, [key_of(row) for row in rows[:EXAMPLES]]
        homes = find_origins(self.site.store, shard.kind, {key.origin_id for key in keys}).homes
        return [
            f"{shard}: "
            f"{f'etalon {homes[key.origin_id][0].etalon_id}' if key.origin_id in homes else 'wiped'}, {key}"
            for key in keys
        ]
