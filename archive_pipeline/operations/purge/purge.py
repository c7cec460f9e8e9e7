"""A purge from end to end: a survey that writes nothing, and then, if asked, the erasing."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from functools import partial
from uuid import UUID

from archive_pipeline.archive.lineage import lineage, of_records
from archive_pipeline.archive.partition import ArchivePartition
from archive_pipeline.checks import preflight
from archive_pipeline.checks.preflight import take_inventory
from archive_pipeline.errors import ArchivePipelineError, Failure, first_few, refuse_any
from archive_pipeline.gate.pause import wait_before_starting
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.gate.waits import wait_for_merges
from archive_pipeline.journal.executions import Launch
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.purge.eraser import Erased, Eraser
from archive_pipeline.operations.purge.mass_wipe import MassWipeCheck
from archive_pipeline.operations.purge.orphans import Orphan, OrphanSearch
from archive_pipeline.operations.purge.ownership import Fate, Ownership
from archive_pipeline.operations.purge.receipt import Receipt, listing_of
from archive_pipeline.postgres.errors import DatabaseFailure, before_any_write
from archive_pipeline.postgres.server import read_only_problems
from archive_pipeline.reports.report import scope_counts
from archive_pipeline.selection.external_ids import EXTERNAL_ID_OPTIONS
from archive_pipeline.session.observer import Observer, ScanProgress
from archive_pipeline.session.session import Execution, Session
from archive_pipeline.settings.options import Option, etalons_option, parameter_options
from archive_pipeline.settings.parameters import LIMIT_PARAMETERS, Parameters
from archive_pipeline.store.lookup import live_dependents
from archive_pipeline.tiers import cold_access as tiers
from archive_pipeline.tiers.backfill import backfill
from archive_pipeline.tiers.erasure import (
    MOST_LISTED,
    NOT_VACUUMED,
    Erasure,
    Listing,
    erasure_problems,
    vacuum,
)
from archive_pipeline.tiers.leftover_files import failing_on_leftovers, unknown_file_problems

PURGE_OPTIONS = (
    etalons_option(
        "Only these wiped etalons, those merged into them, and their wiped relations and classifications."
    ),
    *EXTERNAL_ID_OPTIONS,
    Option(
        "confirm_mass_wipe",
        "Continue even where much of a shard's archive has no origin in the store.",
        flag="--confirm-mass-wipe",
    ),
    *parameter_options(*LIMIT_PARAMETERS),
)
_ETALONS_NAMED = 10


def purge(
    session: Session,
    etalon_ids: Sequence[UUID],
    limits: Parameters,
    launch: Launch,
    observer: Observer,
    *,
    erase: bool,
    mass_wipe: bool = False,
    only: str | None = None,
) -> Receipt:
    """A refusal is raised. A stop or a failure while erasing is reported, with what was erased by then.

    `mass_wipe` confirms what the guard by shard would stop. `only` is the fingerprint of an earlier listing.
    """
    wait_before_starting(session, observer)
    with before_any_write():
        work = _Purge(Throttle(session, limits, observer), etalon_ids, erase=erase)
        receipt = work.listing(launch)
    guard = [] if etalon_ids or mass_wipe else work.suspicions()
    if not erase:
        receipt.notes += guard + work.keyless_problems() + unknown_file_problems(session, work.partitions)
        receipt.guarded = bool(guard)
        return receipt
    refuse_any(guard)
    if only not in (None, receipt.fingerprint):
        refuse_any(["What this purge would erase has changed since it was listed. List it again."])

    recorded = {"etalons": list(map(str, etalon_ids)), "confirm_mass_wipe": mass_wipe}
    execution = session.open_execution("purge", launch, recorded)
    receipt.operation_id, receipt.wiped = execution.operation_id, Listing()
    with suppress(ArchivePipelineError), execution, failing_on_leftovers(session, work.partitions):
        work.erase(receipt, execution)
        if problems := work.keyless_problems():
            raise Failure("\n".join(problems))
    receipt.status, receipt.message = execution.status, execution.message
    receipt.time = session.now()
    return receipt


class _Purge:
    def __init__(self, throttle: Throttle, etalon_ids: Sequence[UUID], *, erase: bool) -> None:
        session, observer = throttle.session, throttle.observer
        self._throttle, self._session, self._observer = throttle, session, observer
        self._has_names = bool(etalon_ids)
        # How many revisions we have erased, by partition, origin and etalon.
        self._erased: Counter[tuple[ArchivePartition, UUID, UUID]] = Counter()
        self._inventory = inventory = take_inventory(session)
        # A partition that was dropped while it was empty may still have old files.
        self.partitions = inventory.expected
        shards = [shard for of_kind in session.store.catalog.shards.values() for shard in of_kind]
        shards = [shard for shard in shards if shard.kind in inventory.kinds]
        refuse_any(
            preflight.live_problems(session, shards)
            # Erasing also deletes the live copies that a wipe left behind.
            + preflight.live_publication_problems(session, shards, ["DELETE"] if erase else [])
            + preflight.archive_problems(session, inventory.kinds, ["DELETE"] if erase else [])
            + (preflight.journal_problems(session) if erase else [])
            + (erasure_problems(session) if erase else [])
            # On a standby that lags, a new origin looks wiped.
            + [problem for node in session.store.databases if erase for problem in read_only_problems(node)]
        )
        partitions = inventory.partitions
        named = lineage(partitions, etalon_ids)
        named |= of_records(partitions, {*etalon_ids, *(id for each in named for id in each.etalon_ids)})
        scan = ScanProgress(observer, [each.counts_in_both_tiers().total() for each in partitions])
        self._orphans = OrphanSearch(throttle, {each.origin_id for each in named}).run(partitions, scan)
        without_origin = {row.etalon_id for _, row in self._orphans.keyless if not row.origin_id}
        self._ownership = throttle.run(
            partial(Ownership, session.store, partitions, self._orphans.found, etalon_ids, without_origin)
        )
        refuse_any(
            f"The etalon {id} is live, or merged into a live one. Only a wiped one can be purged."
            for id in self._ownership.live_named
        )
        self._chosen = self._with_fate(Fate.ERASED)
        if erase:
            frozen = [each for each in dict.fromkeys(o.source for o in self._chosen) if each.frozen_files()]
            writes_files = any(map(self._has_files_to_rewrite, frozen))
            refuse_any(tiers.rewriting_problems(session, frozen, writes_files=writes_files))

    def _has_files_to_rewrite(self, source: ArchivePartition) -> bool:
        origin_ids = {each.origin.origin_id for each in self._chosen if each.source == source}
        return bool(self._throttle.run(partial(source.frozen_files_with, origin_ids)))

    def listing(self, launch: Launch) -> Receipt:
        session, ownership = self._session, self._ownership
        described = sorted(f"{each.source} {each.origin.origin_id} {each.revisions}" for each in self._chosen)
        fingerprint = hashlib.sha256("\n".join(described).encode()).hexdigest()
        receipt = Receipt(launch, fingerprint, session.retry(session.now), wiped=listing_of(self._chosen))
        self._list_what_stays(receipt)
        if records := ownership.wiped_records(self._chosen):
            receipt.live = self._throttle.run(partial(live_dependents, session.store, records, MOST_LISTED))
            receipt.notes += [
                f"{kind.etalons} does not name the owning record here, so we can't list the live etalons of "
                "that kind which these records own."
                for kind in session.store.catalog.kinds_with_no_owner
            ]
        receipt.notes += self._inventory.notes + self._doubts()
        return receipt

    def _doubts(self) -> list[str]:
        """Whatever may make this erasure incomplete, beside what the receipt lists."""
        session, ownership = self._session, self._ownership
        notes = [
            f"Neither the store nor the archive has an etalon {id}. Either nothing of it is archived, or "
            "the id is wrong."
            for id in ownership.unknown_named
        ]
        notes += [
            f"The etalon {id} was merged into one that we can't identify. That one's own revisions stay "
            "unless you name it too."
            for id in ownership.named_with_unknown_survivor
        ]
        if revisions := sum(each.revisions for each in self._with_fate(Fate.LIVE)):
            notes.append(
                f"{revisions:,} revisions have no origin, but their etalons are still in the store. That is "
                "no wipe, so they stay."
            )
        journal = session.archive.journal
        if Kind.CLASSIFIER not in session.store.catalog.kinds and journal.shards_ever_archived(
            Kind.CLASSIFIER
        ):
            notes.append("The store no longer has classifications, so the archived ones were not examined.")
        if more := self._orphans.only_counted:
            advice = "Some may belong to a named etalon." if self._has_names else "Purge again for them."
            notes.append(
                f"{more:,} further archived revisions have no origin, more than one purge examines. {advice}"
            )
        return notes

    def suspicions(self) -> list[str]:
        return MassWipeCheck(
            self._throttle, self._inventory.partitions, self._orphans, self._chosen
        ).problems()

    def keyless_problems(self) -> list[str]:
        """A batch addresses rows by their keys, so it can't erase a row with a null in its key."""
        fate, wiped = self._ownership.fate, {each.origin.origin_id for each in self._chosen}
        by_source: dict[ArchivePartition, Counter[UUID]] = defaultdict(Counter)
        for source, row in self._orphans.keyless:
            if row.origin_id in wiped or (
                not row.origin_id and fate(source.kind, row.etalon_id) is Fate.ERASED
            ):
                by_source[source][row.etalon_id] += 1
        return [
            f"{etalons.total():,} revisions of wiped etalons can't be erased, because they have a null in "
            f"origin_id, revision or id. They are in {source.vistory} on {source.database.node}, with the "
            f"etalon_id {', '.join(map(str, sorted(etalons)[:_ETALONS_NAMED]))}. Replace each null with a "
            "value, and purge again. The table archived_origin has each etalon's origin ids."
            for source, etalons in by_source.items()
        ]

    def erase(self, receipt: Receipt, execution: Execution) -> None:
        throttle, erased = self._throttle, receipt.wiped
        erasure = Erasure(throttle, receipt.notes)
        eraser = Eraser(throttle, erasure, self._ownership, execution.id)
        total = sum(orphan.revisions for orphan in self._chosen)
        by_name: Counter[tuple[Kind, str]] = Counter()

        def record() -> None:
            execution.record_moved(erased.revisions, erased.bytes, scope_counts(by_name))

        wait_for_merges(self._session, {orphan.origin.kind for orphan in self._chosen}, self._observer)
        try:
            erasure.begin(partial(eraser.spare_returned, self._chosen))
            with closing(self._erase_all(eraser)) as batches:
                for source, gone in batches:
                    erased.bytes += gone.bytes
                    for origin, count in gone.revisions.items():
                        erased.add((origin.kind, origin.name, origin.etalon_id), count)
                        self._erased[source, origin.origin_id, origin.etalon_id] += count
                        by_name[origin.kind, origin.name] += count
                    with suppress(DatabaseFailure):
                        record()
                    activity = f"erasing from {source}, {erased.revisions:,} erased in all"
                    self._observer.progress(min(1, erased.revisions / total), activity)
            self._session.retry_after_stop(record)
            erasure.confirm()
            tiers.finish_erasing(throttle, self.partitions, execution.id)
            receipt.notes += vacuum(throttle, list(eraser.erased_from))
            receipt.notes += tiers.erasure_notes(self._session, eraser.rewritten_files)
        except ArchivePipelineError:
            receipt.notes += [tiers.OLD_FILES_LEFT] if eraser.rewritten_files else []
            receipt.notes += [NOT_VACUUMED] if eraser.erased_from else []
            begun = {etalon_id for _, _, etalon_id in self._erased}
            if unfinished := begun & {each.origin.etalon_id for each in self._left(Fate.ERASED)}:
                receipt.notes.append(f"{len(unfinished):,} etalons were erased only in part. Purge again.")
            raise
        finally:
            self._list_what_stays(receipt)
            if eraser.returned:
                receipt.notes.append(
                    f"{len(eraser.returned):,} origins were in the store again when their turn came, so the "
                    "rest of their revisions stay."
                )
        backfill(throttle)

    def _with_fate(self, fate: Fate) -> list[Orphan]:
        fate_of = self._ownership.fate
        return [
            each for each in self._orphans.found if fate_of(each.origin.kind, each.origin.origin_id) is fate
        ]

    def _left(self, fate: Fate) -> list[Orphan]:
        """What we have not erased. In the heap's order an origin's revisions leave in many batches."""
        return [
            Orphan(source, origin, left)
            for source, origin, revisions in self._with_fate(fate)
            if (left := revisions - self._erased[source, origin.origin_id, origin.etalon_id]) > 0
        ]

    def _list_what_stays(self, receipt: Receipt) -> None:
        receipt.hold_warnings = self._hold_warnings()
        receipt.held, receipt.perhaps_held, receipt.perhaps_named = (
            listing_of(self._left(fate)) for fate in (Fate.HELD, Fate.PERHAPS_HELD, Fate.PERHAPS_NAMED)
        )

    def _hold_warnings(self) -> list[str]:
        """Names the holds whose unknown survivor may be among what this purge keeps, or erases by name."""
        origins = [
            each.origin for each in (self._chosen if self._has_names else self._left(Fate.PERHAPS_HELD))
        ]
        if not (ids := self._ownership.holds_whose_survivor_may_own(origins)):
            return []
        cause = (
            f"The etalon on hold {first_few(ids, _ETALONS_NAMED)} was merged into one that "
            "was then wiped, and we can't identify that survivor."
        )
        if self._has_names:
            return [
                f"Warning: {cause} It may be an etalon that you named, and the hold does not stop this purge."
            ]
        return [
            f"{cause} So every wiped etalon that could be it stays, with what it owns. Put the survivor on "
            "hold in its place, or purge the other etalons by name."
        ]

    def _erase_all(self, eraser: Eraser) -> Generator[tuple[ArchivePartition, Erased]]:
        """Yields what each batch erased.

        Records come after what they own, and an origin that proves a merge after the others. So when a
        purge is interrupted, the next one can still tell whose the rest is.
        """
        links, due = self._ownership.links(), self._chosen
        while due:
            groups: dict[tuple[int, bool, ArchivePartition], Counter[UUID]] = defaultdict(Counter)
            for source, origin, revisions in due:
                key = -list(Kind).index(origin.kind), origin.origin_id in links, source
                groups[key][origin.origin_id] += revisions
            for key in sorted(groups, key=lambda key: key[:2]):
                for gone in eraser.erase(key[2], groups[key]):
                    yield key[2], gone
            # What a hold kept is on no table of the receipt once that hold is gone, so it must not stay.
            due = [each for each in self._left(Fate.ERASED) if each.origin.origin_id in eraser.passed_over]
            eraser.passed_over -= {each.origin.origin_id for each in due}
