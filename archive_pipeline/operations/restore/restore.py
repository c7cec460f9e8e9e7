"""Carrying out a restore's plan, partition by partition. In a dry run the execution has no id."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from uuid import UUID

import numpy as np

from archive_pipeline.advice import Advice
from archive_pipeline.archive.partition import ArchivedRow, ArchivePartition, RowFilter
from archive_pipeline.errors import Failure
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.journal.executions import Launch
from archive_pipeline.journal.progress import forget_progress
from archive_pipeline.operations.restore.exposure import WipeExposure
from archive_pipeline.operations.restore.options import RestoreOptions
from archive_pipeline.operations.restore.order import PlainBatch, by_key, in_best_order
from archive_pipeline.operations.restore.pages import PageWorker
from archive_pipeline.operations.restore.plan import PartitionToRestore, RestorePlan
from archive_pipeline.operations.restore.report import RestoreResults
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.postgres.errors import DatabaseFailure
from archive_pipeline.selection.holds import build_live_holds, place_holds, record_holds
from archive_pipeline.session.execution import Execution
from archive_pipeline.store.hidden import incomplete_enrichments
from archive_pipeline.store.lookup import LiveEtalon, find_etalons, find_origins, timelines
from archive_pipeline.store.store import Store
from archive_pipeline.tiers.backfill import backfill
from archive_pipeline.tiers.cold_access import Thawed, thaw
from archive_pipeline.tiers.reader import PartitionReader
from archive_pipeline.timeline import tangled
from archive_pipeline.vistory import TimelineRows, as_revisions, of_origins


class Restoration:
    def __init__(
        self,
        throttle: Throttle,
        options: RestoreOptions,
        launch: Launch,
        plan: RestorePlan,
        execution: Execution,
    ) -> None:
        self._throttle, self._session, self._observer = throttle, throttle.session, throttle.observer
        self._options, self._launch, self._plan, self._execution = options, launch, plan, execution
        self._restored_whole: set[UUID] = set()
        # What we have thawed in this round.
        self._thawed: list[tuple[PartitionToRestore, Thawed]] = []
        self.results = RestoreResults(
            plan.relation_scopes, WipeExposure(self._session.store, holds_all=options.hold)
        )
        self.worker = PageWorker(throttle, options, self.results, self._hold)

    def final_notes(self) -> list[str]:
        """Returns the notes that are true only of a restore that has reached its end."""
        if not self.results.counts.totals.revisions:
            return ["The archive contains no revision of this selection."]
        if self.results.exposure.has_unheld:
            return [f"The next operation archives restored revisions again, {Advice.HOLD_RESTORED}"]
        return []

    def restore_all(self) -> None:
        self._session.retry(self.record_progress)
        if self._plan.holds and self._execution.id is not None:
            self.results.held_etalons += place_holds(
                self._session, self._plan.holds, self._launch, self._observer, self._plan.notes
            )
        due, verb = self._plan.partitions, "restored" if self._execution.id is not None else "would move"
        while due:
            done, total, self._thawed = 0, sum(partition.weight for partition in due), []
            for partition in due:
                with self._thawing(partition):
                    for share in self._restore_partition(partition):
                        activity = f"{partition.source}, {self.results.counts.totals.moved:,} {verb} in all"
                        self._observer.progress((done + partition.weight * share) / total, activity)
                done += partition.weight
            self.worker.finish()
            # A freeze may have taken revisions from under us, even some that we had already made live.
            due = [each for each, thawed in self._thawed if self._throttle.run(thawed.files_left)]
        if self._execution.id is not None:
            backfill(self._throttle)

    def _restore_partition(self, partition: PartitionToRestore) -> Iterator[float]:
        """Restores its chosen revisions, and yields after each page the share that is done."""
        source = partition.source
        find_keyless = partial(source.keyless_rows, partition.chosen, self._options.etalon_ids)
        if not partition.strays_only and (keyless := self._throttle.run(find_keyless)):
            self.results.examined_keyless(source, keyless)
            self.results.damaged.add(source, keyless)
        leaves_some_out = bool(self._unselected_of_kind(partition))
        with closing(
            in_best_order(self._throttle, partition, self.worker, leaves_some_out=leaves_some_out)
        ) as pages:
            for page in pages:
                keyed = self.worker.restore_plain(page) if isinstance(page, PlainBatch) else page
                if keyed and partition.strays_only:
                    self.worker.remove_strays(keyed.source, keyed.rows)
                elif keyed:
                    self._restore_beyond_selection(partition, keyed.rows)
                    self.worker.restore(keyed)
                with suppress(DatabaseFailure):
                    self.record_progress()
                yield page.done

    @contextmanager
    def _thawing(self, partition: PartitionToRestore) -> Iterator[None]:
        """Thaws for a block that pages through the table. A dry run fails if its count may then be wrong."""
        files = partial(self._throttle.run, partial(partition.source.frozen_files, partition.chosen))
        before = files() if self._execution.id is None and not partition.strays_only else None
        self._thaw(partition)
        yield
        if before is not None and files() != before:
            raise Failure(
                f"Another command changed the files of {partition.source} while we read. Try again."
            )

    def _thaw(self, partition: PartitionToRestore) -> None:
        """Brings the chosen frozen revisions into the table, since only its rows can move back."""
        throttle, source, chosen = self._throttle, partition.source, partition.chosen
        if self._execution.id is None:
            if not partition.strays_only:
                self.worker.pretend_to_thaw(source, chosen)
            return
        if partition.strays_only:
            reader = PartitionReader(self._session, source)
            if not (here := throttle.run(partial(reader.origins_among, chosen.origin_ids or ()))):
                return
            found = throttle.run(partial(find_origins, self._session.store, source.kind, here))
            chosen = RowFilter({id for ids in found.strays.values() for id in ids})
        thawed = thaw(throttle, source, chosen, self._execution.id)
        self.results.in_both_tiers.add_keys(source, sorted(thawed.conflicts))
        if not partition.strays_only:
            self._thawed.append((partition, thawed))

    def record_progress(self) -> None:
        if self._execution.id is not None:
            # A stopped archive operation must not skip the etalons that get revisions back.
            forget_progress(self._session.archive.journal)
            totals = self.results.counts.totals
            self._execution.record_moved(totals.moved, totals.bytes, self.results.counts.moved_by_scope)

    def _restore_beyond_selection(self, partition: PartitionToRestore, rows: list[ArchivedRow]) -> None:
        """Restores the unselected revisions too of the etalons that these rows alone would leave wrong."""
        if not (rest := self._unselected_of_kind(partition)):
            return
        store = self._session.store
        etalons = self._throttle.run(partial(_etalons_to_return_whole, store, partition.source, rows))
        origin_ids = {id for etalon in etalons for id in etalon.origin_ids} - self._restored_whole
        self._restored_whole |= origin_ids
        for each in rest if origin_ids else ():
            beyond = replace(each, chosen=replace(each.chosen, origin_ids=origin_ids))
            with self._thawing(beyond):
                for more in by_key(self._throttle, each.source, beyond.chosen):
                    self.results.beyond_selection += len(more.rows)
                    self.worker.restore(more)

    def _unselected_of_kind(self, partition: PartitionToRestore) -> list[PartitionToRestore]:
        return [each for each in self._plan.rest if each.source.kind is partition.source.kind]

    def _hold(self, etalon_ids: Collection[UUID]) -> None:
        """Puts etalons on hold. The shard's lock waits for the batches in flight before any row moves."""
        if self._options.hold and self._execution.id is not None:
            holds = self._session.retry(partial(build_live_holds, self._session, list(etalon_ids)))
            self.results.held_etalons += record_holds(self._session, holds, self._launch, self._plan.notes)


def _etalons_to_return_whole(
    store: Store, source: ArchivePartition, rows: Sequence[ArchivedRow]
) -> list[LiveEtalon]:
    """Finds the etalons that these rows would tangle, or in which they would change an enrichment's timeline.

    A run can untangle an etalon, and a later run then takes revisions that the tangled timeline depended on.
    Restoring the first run alone would bring the tangle back without them. So such an etalon returns whole.
    Likewise, some of the revisions that an enrichment lacks would give a timeline that never existed.
    """
    kind = source.kind
    locations = find_origins(store, kind, {row.origin_id for row in rows}, source.number).locations
    etalons = list(find_etalons(store, {each[0].etalon_id for each in locations.values()}, [kind]).values())
    number_of = {id: number for number, etalon in enumerate(etalons) for id in etalon.origin_ids}
    archived = source.timeline_of([row.key for row in rows if row.origin_id in number_of])
    present, enriched = [archived[:0]], set[int]()
    for shard in {etalon.shard for etalon in etalons}:
        with store.database(shard).reading(BY_INDEX) as live:
            origin_ids = [id for etalon in etalons if etalon.shard == shard for id in etalon.origin_ids]
            present.append(timelines(live, shard, origin_ids)[1])
            lacking = incomplete_enrichments(
                live, shard, archived[of_origins(archived, set(origin_ids))], present[-1]
            )
        enriched |= {number_of[UUID(bytes=id.tobytes())] for id in lacking}
    now, then = (_tangled(np.concatenate(parts), number_of) for parts in (present, [*present, archived]))
    return [etalons[number] for number in sorted((then - now) | enriched)]


def _tangled(rows: TimelineRows, number_of: dict[UUID, int]) -> set[int]:
    revisions = as_revisions(rows)
    of_origin = np.array(
        [number_of[UUID(bytes=id.tobytes())] for id in np.unique(rows["origin_id"])], np.int64
    )
    numbers, etalon = np.unique_inverse(of_origin[revisions.origin])
    return set(numbers[etalon[tangled(replace(revisions, etalon=etalon))]].tolist())
