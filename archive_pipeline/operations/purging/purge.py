"""A purge from end to end: a survey that writes nothing, and then, if asked, the erasing."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from uuid import UUID

from archive_pipeline.archive.execution import Launch
from archive_pipeline.archive.rows import ArchivedRow, ArchivedRows
from archive_pipeline.errors import ArchivePipelineError, refuse_any
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.journalled import journalled, new_operation_id, outcome_of
from archive_pipeline.operations.locking import archive_alone
from archive_pipeline.operations.pacing.pace import Pace
from archive_pipeline.operations.pacing.patience import commit_patiently, wait_out
from archive_pipeline.operations.planning import preparation
from archive_pipeline.operations.planning.inventory import take_inventory
from archive_pipeline.operations.purging.named import Named
from archive_pipeline.operations.purging.orphans import next_stretch, rows_of
from archive_pipeline.operations.purging.protection import Protection
from archive_pipeline.operations.purging.receipt import Receipt
from archive_pipeline.operations.reporting.observer import Observer
from archive_pipeline.operations.reporting.stages import Stages
from archive_pipeline.operations.restoring.strays import sweep
from archive_pipeline.operations.site import Site
from archive_pipeline.postgres.errors import DatabaseFailure, Transient, before_any_write
from archive_pipeline.settings.keys import Key
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline.store.whereabouts import find_origins, writers


def purge(
    site: Site,
    etalon_ids: Sequence[UUID],
    launch: Launch,
    observer: Observer,
    *,
    erase: bool,
    mass_wipe: bool = False,
    only: str | None = None,
) -> Receipt:
    """A refusal is raised. A stop or a failure while erasing is reported, with what was erased by then."""
    with before_any_write():
        work = _Purge(site, etalon_ids, observer, erase=erase)
        survey = work.survey(Receipt(launch), mass_wipe)
    if not erase:
        return survey
    if only not in (None, survey.fingerprint):
        refuse_any(["What this purge would erase has changed since it was listed. List it again."])
    receipt = Receipt(launch, new_operation_id(), held=survey.held, notes=survey.notes)
    preparation.create_journal(site)
    parameters = {"etalons": list(map(str, etalon_ids))}
    try:
        with journalled(site, str(receipt.operation_id), "purge", launch, parameters) as execution_id:
            work.erase(receipt, execution_id)
    except ArchivePipelineError as error:
        receipt.status, receipt.message = outcome_of(error)
    return receipt


class _Purge:
    def __init__(self, site: Site, etalon_ids: Sequence[UUID], observer: Observer, *, erase: bool) -> None:
        self._site, self._etalon_ids, self._observer = site, etalon_ids, observer
        self._inventory = inventory = take_inventory(site)
        shards = [shard for kind in inventory.kinds for shard in site.store.catalog.shards[kind]]
        refuse_any(
            preparation.live_problems(site, shards)
            + preparation.archive_problems(site, inventory.kinds, ["DELETE"] if erase else [])
            + (preparation.journal_problems(site) if erase else [])
        )
        self._named = Named(site, inventory, etalon_ids)
        self._protection = Protection(site, inventory)
        self._pace = Pace(site, Parameters(), None)
        self._archived: Counter[Kind] = Counter()
        self._to_erase: list[ArchivedRows] = []
        # The erasing goes over the partitions once more.
        weights = [sum(partition.counts().values()) for partition in inventory.partitions]
        self._stages = Stages(observer, weights * (2 if erase else 1))

    def survey(self, receipt: Receipt, mass_wipe: bool) -> Receipt:
        for stage, source in enumerate(self._inventory.partitions):
            before = receipt.wiped.revisions
            for rows in self._orphans(source, stage):
                protected = self._protection.origin_ids
                receipt.held.add(source.shard.kind, (row for row in rows if row.origin_id in protected))
                receipt.wiped.add(source.shard.kind, (row for row in rows if row.origin_id not in protected))
            if receipt.wiped.revisions > before:
                self._to_erase.append(source)
        if not (self._etalon_ids or mass_wipe):
            refuse_any(
                problem for kind in receipt.wiped.by_kind for problem in self._suspicions(receipt, kind)
            )
        receipt.notes += self._inventory.notes
        if presumed := len(self._named.presumed):
            receipt.notes.append(
                f"This includes {presumed:,} etalons that were merged into one that is now wiped. "
                "The store does not say into which, so it may be another than you named."
            )
        return receipt

    def erase(self, receipt: Receipt, execution_id: int) -> None:
        site, partitions = self._site, self._inventory.partitions
        for source in self._to_erase:
            in_flight = writers(site.store, site.store.catalog.shards[source.shard.kind])
            because = "it may be a merge that makes an origin look wiped"
            for rows in self._orphans(source, len(partitions) + partitions.index(source)):
                site.retrying(partial(wait_out, in_flight, site.stop.sleep, self._observer, because))
                with self._pace.slot(self._observer) as turn:
                    turn.wait_for_replicas([source.shard.database])
                    turn.hold_slot()
                    receipt.wiped.add(source.shard.kind, site.retrying(partial(self._erase, source, rows)))
                with suppress(DatabaseFailure):
                    site.archive.journal.set_moved(execution_id, receipt.wiped.revisions, receipt.wiped.bytes)
        site.insisting(
            lambda: site.archive.journal.set_moved(execution_id, receipt.wiped.revisions, receipt.wiped.bytes)
        )

    def _orphans(self, source: ArchivedRows, stage: int) -> Iterator[list[ArchivedRow]]:
        site, kind, after = self._site, source.shard.kind, None
        while True:
            with self._pace.slot(self._observer):
                stretch = site.retrying(partial(next_stretch, site, source, after))
            if stretch is None:
                return
            self._archived[kind] += stretch.revisions
            if stretch.orphaned:
                site.retrying(self._protection.refresh)
                among = partial(self._named.among, kind, stretch.orphaned, self._protection.origin_ids)
                yield from rows_of(site, source, site.retrying(among))
            after = stretch.last_origin_id
            self._stages.reached(stage, source.shard, after)

    def _erase(self, source: ArchivedRows, rows: list[ArchivedRow]) -> list[ArchivedRow]:
        store, protection = self._site.store, self._protection
        protection.refresh()
        # A receipt must hold on the synchronous standbys too.
        with archive_alone(source, receives_rows=True) as archive:
            # Read under the lock, for which `hold add` waits.
            if not protection.is_current():
                raise Transient("The holds keep changing.")
            found = find_origins(store, source.shard.kind, {row.origin_id for row in rows})
            rows = [
                r for r in rows if r.origin_id not in found.homes and r.origin_id not in protection.origin_ids
            ]
            keys = [row.key for row in rows]
            sweep(store, archive, source, keys, found.strays)
            source.delete(archive, keys)
            commit_patiently(archive, self._observer)
        return rows

    def _suspicions(self, receipt: Receipt, kind: Kind) -> list[str]:
        orphaned, archived = receipt.wiped.by_kind[kind] + receipt.held.by_kind[kind], self._archived[kind]
        if orphaned * 2 <= archived:
            return []
        some = [str(id) for of_kind, _, id in receipt.wiped.by_etalon if of_kind is kind][:5]
        return [
            f"{orphaned:,} of the {archived:,} archived revisions of kind {kind} have no origin in the "
            f"store, which suggests the wrong database. Check {Key.NODES}. If they really were wiped, "
            f"name what to erase with --etalon. Among them: {', '.join(some)}."
        ]
