"""Erasing what the archive has of wiped etalons.

A survey, which writes nothing, finds the archived origins that are on no live node (`orphans.py`), and
decides whose they are (`ownership.py`). If asked, they are then erased (`eraser.py`).
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from uuid import UUID

from archive_pipeline.archive.lineage import lineage, of_records
from archive_pipeline.archive.partition import ArchivePartition
from archive_pipeline.checks.preflight import live_publication_problems, take_inventory
from archive_pipeline.errors import (
    NOTHING_CHANGED,
    ArchivePipelineError,
    Failure,
    Refusal,
    first_few,
    refuse_any,
)
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.gate.waits import wait_for_merges
from archive_pipeline.journal.wiped_records import WipedCounts, WipedState
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.purge.eraser import PurgeLedger
from archive_pipeline.operations.purge.mass_wipe import MassWipeCheck
from archive_pipeline.operations.purge.orphans import OrphanSearch
from archive_pipeline.operations.purge.ownership import Fate, Ownership
from archive_pipeline.operations.purge.receipt import PurgeReceipt, listing_of
from archive_pipeline.postgres.server import read_only_problems
from archive_pipeline.reports.listing import MOST_LISTED
from archive_pipeline.session.execution import Execution
from archive_pipeline.session.observer import ScanProgress
from archive_pipeline.store.lookup import live_dependents
from archive_pipeline.tiers.cold_access import rewriting_problems
from archive_pipeline.tiers.erasure import erasing, erasure_problems
from archive_pipeline.tiers.leftover_files import undeleted_file_problems, unknown_file_problems

_ETALONS_NAMED = 10


class MassWipeRefusal(Refusal):
    """Too many etalons seem wiped to erase them with no confirmation. It carries what the survey found."""

    def __init__(self, signs: Sequence[str], counts: WipedCounts) -> None:
        super().__init__("\n".join([*signs, NOTHING_CHANGED]))
        self.counts = counts


class WipedRevisions:
    """The archived revisions of wiped etalons. Lists them on a receipt, and erases them."""

    def __init__(
        self, throttle: Throttle, etalon_ids: Sequence[UUID], *, erase: bool, mass_wipe: bool
    ) -> None:
        """Surveys the archive, and refuses what can't be listed or, with `erase`, erased.

        No `etalon_ids` means all wiped etalons. `mass_wipe` confirms what `MassWipeCheck` would stop.
        """
        session, observer = throttle.session, throttle.observer
        self._throttle, self._session = throttle, session
        self.etalon_ids, self._will_erase = etalon_ids, erase
        self._inventory = inventory = take_inventory(session)
        shards = [shard for kind in inventory.kinds for shard in session.store.catalog.shards[kind]]
        refuse_any(
            # Only the survey shows which files we rewrite, so we check those after it.
            erasure_problems(session, inventory.kinds, shards, rewritten=[], erase=erase)
            # Erasing also deletes the live copies that a wipe left behind.
            + live_publication_problems(session, shards, ["DELETE"] if erase else [])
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
        self._ledger = PurgeLedger(throttle, self._ownership, self._orphans)
        self._chosen, self._is_erased = self._ledger.remaining(Fate.ERASED), False
        if erase:
            refuse_any(session.retry(self._rewriting_problems))
        self._signs_of_mass_wipe: list[str] = []
        # A listing always looks, so that a flag which the Launchpad has remembered can't hide the warning.
        if not (etalon_ids or (erase and mass_wipe)):
            check = MassWipeCheck(throttle, partitions, self._orphans, self._chosen)
            self._signs_of_mass_wipe = check.problems()
        if erase and self._signs_of_mass_wipe:
            raise MassWipeRefusal(self._signs_of_mass_wipe, self.counts())

    def counts(self) -> WipedCounts:
        """Returns how many wiped etalons the survey found, and what has become of them so far."""
        etalons = self._ledger.wiped_etalons(is_complete=self._is_erased)
        for source, origins in (+self._orphans.origins_only_counted).items():
            etalons[source.kind, WipedState.ERASABLE] += origins
        return WipedCounts(etalons, is_exact=not self._orphans.only_counted)

    def doubts_about_counts(self) -> list[str]:
        """Returns why a listing may have missed wiped etalons of which the archive still has revisions."""
        session = self._session
        return undeleted_file_problems(session, self._inventory.expected) + [
            f"{node.node} is a standby or is read-only, so it may not show the latest wipes."
            for node in session.store.databases
            if session.retry(partial(read_only_problems, node))
        ]

    def _rewriting_problems(self) -> list[str]:
        frozen = [each for each in dict.fromkeys(o.source for o in self._chosen) if each.frozen_files()]
        writes_files = any(map(self._has_files_to_rewrite, frozen))
        return rewriting_problems(self._session, frozen, writes_files=writes_files)

    def _has_files_to_rewrite(self, source: ArchivePartition) -> bool:
        origin_ids = {each.origin.origin_id for each in self._chosen if each.source == source}
        return bool(self._throttle.run(partial(source.frozen_files_with, origin_ids)))

    def list_on(self, receipt: PurgeReceipt) -> None:
        """Puts on the receipt what would be erased, and what stays."""
        session, ownership = self._session, self._ownership
        described = sorted(f"{each.source} {each.origin.origin_id} {each.revisions}" for each in self._chosen)
        receipt.wiped = listing_of(self._chosen)
        self._list_what_stays(receipt)
        if records := ownership.wiped_records(self._chosen):
            receipt.live = self._throttle.run(partial(live_dependents, session.store, records, MOST_LISTED))
            receipt.notes += [
                f"{kind.etalons} does not name the owning record here, so we can't list the live etalons of "
                "that kind which these records own."
                for kind in session.store.catalog.kinds_without_record_column
            ]
        receipt.notes += self._inventory.notes + self._doubts()
        if not self._will_erase:
            # These would refuse or fail the erasure.
            receipt.notes += self._signs_of_mass_wipe + self._keyless_problems()
            receipt.notes += unknown_file_problems(session, self._inventory.expected)
            receipt.guarded = bool(self._signs_of_mass_wipe)
        receipt.fingerprint = hashlib.sha256("\n".join(described).encode()).hexdigest()

    def erase(self, receipt: PurgeReceipt, execution: Execution) -> None:
        """Erases the listed revisions, and makes the receipt say what was erased, also after a failure."""
        throttle, ledger, chosen = self._throttle, self._ledger, self._chosen
        receipt.wiped = ledger.erased
        try:
            # `expected` also has the partitions that were dropped while empty, which may have old files.
            with erasing(throttle, execution, self._inventory.expected, receipt.notes) as eraser:
                wait_for_merges(self._session, {each.origin.kind for each in chosen}, throttle.observer)
                eraser.erase(
                    ledger.targets(chosen),
                    sum(each.revisions for each in chosen),
                    look_again=partial(ledger.spare_returned, chosen),
                )
        except ArchivePipelineError:
            if unfinished := ledger.etalons_erased_in_part():
                receipt.notes.append(f"{len(unfinished):,} etalons were erased only in part. Purge again.")
            raise
        finally:
            self._list_what_stays(receipt)
            if ledger.returned:
                receipt.notes.append(
                    f"{len(ledger.returned):,} origins were in the store again when their turn came, so the "
                    "rest of their revisions stay."
                )
        if problems := self._keyless_problems():
            raise Failure("\n".join(problems))
        self._is_erased = True

    def _doubts(self) -> list[str]:
        """Returns notes on what may make the erasure incomplete, beside the revisions that stay."""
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
        if revisions := sum(each.revisions for each in self._ledger.remaining(Fate.LIVE)):
            notes.append(
                f"{revisions:,} revisions have no origin, but their etalons are still in the store. That is "
                "no wipe, so they stay."
            )
        lacks_classifications = Kind.CLASSIFIER not in session.store.catalog.kinds
        if lacks_classifications and session.archive.journal.shards_ever_archived(Kind.CLASSIFIER):
            notes.append("The store no longer has classifications, so the archived ones were not examined.")
        if more := self._orphans.only_counted:
            advice = "Some may belong to a named etalon." if self.etalon_ids else "Purge again for them."
            notes.append(
                f"{more:,} further archived revisions have no origin, more than one purge examines. {advice}"
            )
        return notes

    def _keyless_problems(self) -> list[str]:
        """Reports the wiped rows that have a null in their key. A batch erases by key, so they stay."""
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

    def _list_what_stays(self, receipt: PurgeReceipt) -> None:
        receipt.hold_warnings = self._hold_warnings()
        receipt.held, receipt.perhaps_held, receipt.perhaps_named = (
            listing_of(self._ledger.remaining(fate))
            for fate in (Fate.HELD, Fate.PERHAPS_HELD, Fate.PERHAPS_NAMED)
        )

    def _hold_warnings(self) -> list[str]:
        """Names the holds whose unknown survivor may be among what this purge keeps, or erases by name."""
        orphans = self._chosen if self.etalon_ids else self._ledger.remaining(Fate.PERHAPS_HELD)
        origins = [each.origin for each in orphans]
        if not (ids := self._ownership.holds_whose_survivor_may_own(origins)):
            return []
        cause = (
            f"The etalon on hold {first_few(ids, _ETALONS_NAMED)} was merged into one that "
            "was then wiped, and we can't identify that survivor."
        )
        if self.etalon_ids:
            return [
                f"Warning: {cause} It may be an etalon that you named, and the hold does not stop this purge."
            ]
        return [
            f"{cause} So every wiped etalon that could be it stays, with what it owns. Put the survivor on "
            "hold in its place, or purge the other etalons by name."
        ]
