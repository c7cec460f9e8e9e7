"""Retention from end to end: a survey that writes nothing, and then, if asked, the erasing."""

import hashlib
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from archive_pipeline.archive.partition import ArchivePartition
from archive_pipeline.checks import preflight
from archive_pipeline.checks.preflight import Inventory, take_inventory
from archive_pipeline.errors import NOTHING_CHANGED, ArchivePipelineError, Refusal, refuse_any
from archive_pipeline.gate.pause import wait_before_starting
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.journal.executions import Launch, Status
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.expire.eraser import Eraser
from archive_pipeline.operations.expire.receipt import Receipt, Tally
from archive_pipeline.operations.expire.survey import STAGES, Survey
from archive_pipeline.postgres.errors import DatabaseFailure, before_any_write
from archive_pipeline.postgres.server import read_only_problems
from archive_pipeline.postgres.stop import Stopped
from archive_pipeline.reports.report import scope_counts
from archive_pipeline.selection.scopes import unknown_shards
from archive_pipeline.session.deadline import deadline_of
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Execution, Session
from archive_pipeline.settings.jobs import EXPIRE_OPTIONS
from archive_pipeline.settings.options import parameters_among
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline.store.scopes import relation_scopes
from archive_pipeline.tiers import cold_access as tiers
from archive_pipeline.tiers.backfill import backfill
from archive_pipeline.tiers.erasure import NOT_VACUUMED, Erasure, erasure_problems, vacuum
from archive_pipeline.tiers.leftover_files import failing_on_leftovers
from archive_pipeline.timeline import Verdict, to_microseconds

_CUTOFF_FORMAT = "%Y%m%d%H%M%S%f"


def check_expire_options(values: Mapping[str, Any]) -> tuple[int, Parameters]:
    parameters = parameters_among(values)
    if parameters.keep_days is None:
        raise Refusal(
            "keep_days is required: say for how many last days the data must stay readable as it was.\n"
            + NOTHING_CHANGED
        )
    return parameters.keep_days, parameters


def expire(
    session: Session,
    values: Mapping[str, Any],
    launch: Launch,
    observer: Observer,
    *,
    erase: bool,
    only: str | None = None,
) -> Receipt:
    """A refusal is raised. A stop, or a failure while erasing, is reported, with what was erased by then.

    `only` is the fingerprint of an earlier listing. Its cutoff is used, and nothing else than it is erased.
    """
    days, parameters = check_expire_options(values)
    started = session.retry_or_refuse(session.now)
    receipt = Receipt(launch, days, _cutoff(started - timedelta(days=days), only), started)
    wait_before_starting(session, observer)
    inventory = session.retry_or_refuse(partial(_plan, session, parameters, erase=erase))
    receipt.notes += [*session.settings.warnings, *inventory.notes]

    def keep_to_the_deadline() -> None:
        if deadline := deadline_of(parameters, session.now(), started):
            session.stop_at(deadline)

    with ExitStack() as cleanup:
        work = _Expire(Throttle(session, parameters, observer), cleanup, inventory, parameters, receipt)
        if not erase or only:
            try:
                with before_any_write():
                    keep_to_the_deadline()
                    work.survey(then_erase=erase)
            except Stopped as stop:
                receipt.status, receipt.message = Status.STOPPED, str(stop)
                return receipt
            if not erase:
                return receipt
            if only != receipt.fingerprint:
                refuse_any(["What this expire would erase has changed since it was listed. List it again."])

        recorded = parameters.model_dump(mode="json", include={option.name for option in EXPIRE_OPTIONS})
        execution = session.open_execution(
            "expire", launch, recorded | {"cutoff": receipt.cutoff.isoformat()}
        )
        receipt.operation_id = execution.operation_id
        with suppress(ArchivePipelineError), execution, failing_on_leftovers(session, work.selected):
            if not only:
                keep_to_the_deadline()
                work.survey(then_erase=True)
            work.erase(execution)
    receipt.status, receipt.message, receipt.time = execution.status, execution.message, session.now()
    return receipt


def _cutoff(latest: datetime, only: str | None) -> datetime:
    if only is None:
        return latest
    with suppress(ValueError):
        listed = datetime.strptime(only.partition("-")[0], _CUTOFF_FORMAT).replace(tzinfo=UTC)
        if listed <= latest:
            return listed
    raise Refusal(f"That is not a listing with this keep_days. List it again.\n{NOTHING_CHANGED}")


def _plan(session: Session, parameters: Parameters, *, erase: bool) -> Inventory:
    refuse_any(unknown_shards(session, parameters.shards or (), in_archive=True))
    inventory, store = take_inventory(session), session.store
    shards = [shard for of_kind in store.catalog.shards.values() for shard in of_kind]
    refuse_any(
        preflight.live_problems(session, shards)
        + preflight.archive_problems(session, inventory.kinds, ["DELETE"] if erase else [])
    )
    problems = tiers.tier_problems(session, inventory.partitions)
    if erase:
        problems += preflight.journal_problems(session)
        problems += tiers.rewriting_problems(session, [p for p in inventory.partitions if p.frozen_files()])
        # A standby that lags would not show a new hold.
        problems += [problem for node in store.databases for problem in read_only_problems(node)]
        problems += erasure_problems(session)
    refuse_any(problems)
    return inventory


class _Expire:
    def __init__(
        self,
        throttle: Throttle,
        cleanup: ExitStack,
        inventory: Inventory,
        parameters: Parameters,
        receipt: Receipt,
    ) -> None:
        self._throttle, self._session, self._cleanup = throttle, throttle.session, cleanup
        self._inventory, self._receipt = inventory, receipt
        self._selected = [
            each
            for each in inventory.partitions
            if parameters.shards is None or each.number in parameters.shards
        ]
        self._surveys: dict[Kind, Survey] = {}

    @property
    def selected(self) -> list[ArchivePartition]:
        return self._selected

    def survey(self, *, then_erase: bool) -> None:
        throttle, inventory, receipt = self._throttle, self._inventory, self._receipt
        kinds = list(dict.fromkeys(each.kind for each in self._selected))
        counts = (throttle.run(each.counts_in_both_tiers) for kind in kinds for each in inventory.of(kind))
        total, done, tally = max(1, STAGES * sum(each.total() for each in counts)), 0, Tally()

        def advance(revisions: int, activity: str) -> None:
            nonlocal done
            done += revisions
            throttle.observer.progress(min(1, done / total) / (1 + then_erase), activity)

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
        receipt.fingerprint, receipt.tally = f"{receipt.cutoff:{_CUTOFF_FORMAT}}-{digest}", tally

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
        throttle, session, receipt, tally = self._throttle, self._session, self._receipt, self._receipt.tally
        total, erasers = receipt.revisions, list[Eraser]()
        erasure = Erasure(throttle, receipt.notes)
        tally.begin_erasing()

        def record() -> None:
            by_name = {
                (kind, name): count
                for (kind, name, verdict), count in (+tally.verdicts).items()
                if verdict is Verdict.LEAVES
            }
            execution.record_moved(tally.leaving.revisions, tally.leaving.bytes, scope_counts(by_name))

        try:
            # We need not look again: a verdict holds only while the revisions that the survey saw are live.
            erasure.begin()
            for source in self._selected:
                if (survey := self._surveys[source.kind]).has_expired(source):
                    erasers.append(Eraser(throttle, erasure, survey, source, execution.id))
                    for parts, size in erasers[-1].run():
                        tally.erased(source.kind, parts, size)
                        with suppress(DatabaseFailure):
                            record()
                        done = min(1, receipt.revisions / max(1, total))
                        activity = f"erasing from {source}, {receipt.revisions:,} erased in all"
                        throttle.observer.progress((1 + done) / 2, activity)
            tally.rename(Verdict.NOT_REACHED, Verdict.CHANGED)
            session.retry_after_stop(record)
            erasure.confirm()
            tiers.finish_erasing(throttle, self._selected, execution.id)
            receipt.notes += vacuum(throttle, [each.source for each in erasers if each.has_erased])
            rewritten = sum(each.rewritten_files for each in erasers)
            receipt.notes += tiers.erasure_notes(session, rewritten)
        except ArchivePipelineError:
            receipt.notes += [tiers.OLD_FILES_LEFT] if any(each.rewritten_files for each in erasers) else []
            receipt.notes += [NOT_VACUUMED] if any(each.has_erased for each in erasers) else []
            raise
        backfill(throttle)
