"""One expire's survey of the archive, and its erasing, with what each of them puts on the receipt."""

import hashlib
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

from archive_pipeline.checks.preflight import Inventory, take_inventory
from archive_pipeline.errors import refuse_any
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.expire.eraser import ExpiredInPartition
from archive_pipeline.operations.expire.receipt import ExpireReceipt, Tally
from archive_pipeline.operations.expire.survey import STAGES, Survey
from archive_pipeline.postgres.stop import Stopped
from archive_pipeline.selection.scopes import unknown_shards
from archive_pipeline.session.execution import Execution
from archive_pipeline.store.scopes import relation_scopes
from archive_pipeline.tiers.cold_access import tier_problems
from archive_pipeline.tiers.erasure import erasing, erasure_problems
from archive_pipeline.timeline import Verdict, to_microseconds

CUTOFF_FORMAT = "%Y%m%d%H%M%S%f"


class ExpiredRevisions:
    """Finds the expired revisions, erases them, and fills in the receipt."""

    def __init__(
        self,
        throttle: Throttle,
        cleanup: ExitStack,
        shards: Sequence[int] | None,
        receipt: ExpireReceipt,
        *,
        erase: bool,
    ) -> None:
        """Lists the archive's partitions, and refuses what can't be listed or, with `erase`, erased.

        None for `shards` means all. `cleanup` deletes the survey's temporary files.
        """
        self._throttle, self._session, self._cleanup = throttle, throttle.session, cleanup
        self._receipt, self._will_erase = receipt, erase
        self._inventory = inventory = self._checked_inventory(shards)
        self._selected = [each for each in inventory.partitions if shards is None or each.number in shards]
        self._surveys: dict[Kind, Survey] = {}
        receipt.notes += [*self._session.settings.warnings, *inventory.notes]

    def _checked_inventory(self, shards: Sequence[int] | None) -> Inventory:
        session = self._session
        refuse_any(unknown_shards(session, shards or (), in_archive=True))
        inventory = take_inventory(session)
        live = [shard for of_kind in session.store.catalog.shards.values() for shard in of_kind]
        refuse_any(
            erasure_problems(session, inventory.kinds, live, inventory.partitions, erase=self._will_erase)
            or tier_problems(session, inventory.partitions)
        )
        return inventory

    def survey(self) -> None:
        """Judges every archived revision, and gives the receipt its tally and its fingerprint."""
        throttle, inventory, receipt = self._throttle, self._inventory, self._receipt
        kinds = list(dict.fromkeys(each.kind for each in self._selected))
        counts = (throttle.run(each.counts_in_both_tiers) for kind in kinds for each in inventory.of(kind))
        total, done, tally = max(1, STAGES * sum(each.total() for each in counts)), 0, Tally()

        def advance(revisions: int, activity: str) -> None:
            nonlocal done
            done += revisions
            throttle.observer.progress(min(1, done / total) / (1 + self._will_erase), activity)

        try:
            for kind in kinds:
                self._survey_kind(
                    Survey(throttle, self._cleanup, kind, to_microseconds(receipt.cutoff), tally, advance)
                )
            if any(kind is Kind.RELATION for kind, *_ in +tally.verdicts):
                receipt.relation_scopes = throttle.run(partial(relation_scopes, self._session.store))
        except Stopped:
            receipt.notes.append(
                "It stopped while it was reading the archive, which each expire does again before it "
                "erases. A time limit must be longer than the time of a listing."
            )
            raise
        chosen = [receipt.keep_days, *((kind.value, each.digest) for kind, each in self._surveys.items())]
        digest = hashlib.sha256(repr(chosen).encode()).hexdigest()[:16]
        receipt.fingerprint, receipt.tally = f"{receipt.cutoff:{CUTOFF_FORMAT}}-{digest}", tally

    def _survey_kind(self, survey: Survey) -> None:
        kind, inventory = survey.kind, self._inventory
        survey.run(inventory.of(kind), [each.number for each in self._selected if each.kind is kind])
        self._surveys[kind] = survey
        if survey.doubt:
            self._receipt.notes.append(
                f"{survey.doubt}, so we may not have seen every {kind} revision. Only those expire that are "
                "declined, or were replaced by one with the same period."
            )

    def erase(self, execution: Execution) -> None:
        """Erases the expired revisions, after a survey if there was none yet.

        After a failure or a stop, the receipt has what was erased by then.
        """
        throttle, receipt = self._throttle, self._receipt
        with erasing(throttle, execution, self._selected, receipt.notes) as eraser:
            if not receipt.fingerprint:
                self.survey()
            expected, tally = receipt.revisions, receipt.tally
            tally.begin_erasing()
            targets = (
                ExpiredInPartition(throttle, survey, partition, tally)
                for partition in self._selected
                if (survey := self._surveys[partition.kind]).has_expired(partition)
            )
            # We need no `look_again`: a verdict holds only while the revisions that the survey saw are live.
            eraser.erase(targets, expected, progress_from=1 / 2)
            tally.rename(Verdict.NOT_REACHED, Verdict.CHANGED)
