"""When work may go ahead: with a slot, within the rate, and while the replicas keep up."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from archive_pipeline.operations.pacing.batch_size import BatchSize
from archive_pipeline.operations.pacing.replica_lag import LagWatch
from archive_pipeline.operations.pacing.slots import Slot, Slots
from archive_pipeline.operations.reporting.observer import Observer
from archive_pipeline.operations.site import Site
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.errors import Transient
from archive_pipeline.settings.parameters import Parameters

Result = TypeVar("Result")


class Pace:
    """One operation's limits, shared by its threads and its passes."""

    def __init__(self, site: Site, parameters: Parameters, execution_id: int | None) -> None:
        self.site = site
        self.slots = Slots(site)
        self.batch_size = BatchSize(parameters.revision_block_size, parameters.max_revisions_per_second)
        self.lag = LagWatch(parameters.max_replica_lag_seconds)
        self._rate = parameters.max_revisions_per_second
        self._execution_id = execution_id

    @contextmanager
    def slot(self, observer: Observer) -> Iterator["Turn"]:
        turn = Turn(self, observer)
        try:
            turn.hold_slot()
            yield turn
        finally:
            turn.release_slot()

    def seconds_until_due(self, revisions: int) -> float:
        """The journal keeps the account, so the rate holds over several hosts too."""
        if self._rate is None or self._execution_id is None:
            return 0
        return self.site.archive.journal.reserve_pace(self._execution_id, revisions / self._rate)


class Turn:
    """A block's hold on a slot, which it gives up whenever it has to wait."""

    def __init__(self, pace: Pace, observer: Observer) -> None:
        self._pace = pace
        self._site = pace.site
        self._observer = observer
        self._slot: Slot | None = None
        self._helper: ThreadPoolExecutor | None = None

    def alongside(self, work: Callable[[], Result]) -> Future[Result]:
        """Does it on another thread. The slot is not given up before it has ended."""
        self._helper = self._helper or ThreadPoolExecutor(1, "alongside")
        return self._helper.submit(work)

    def wait_for_batch(self, revisions: int, writes_to: Sequence[Database]) -> None:
        self._site.retrying(self._site.identity.advance_if_due)
        if (seconds := self._site.retrying(lambda: self._pace.seconds_until_due(revisions))) > 0:
            self.release_slot()
            self._site.stop.sleep(seconds)
        self.wait_for_replicas(writes_to)

    def wait_for_replicas(self, databases: Sequence[Database]) -> None:
        self._pace.lag.wait(self._site, databases, self._observer, self.release_slot)

    def hold_slot(self) -> None:
        """No work is done without a slot: one that was given up or lost is taken again first."""
        if self._slot is not None:
            try:
                self._slot.ping()
                return
            except Transient:
                self.release_slot()
        self._slot = self._pace.slots.take()

    def release_slot(self) -> None:
        helper, self._helper = self._helper, None
        if helper is not None:
            helper.shutdown()
        slot, self._slot = self._slot, None
        if slot is not None:
            slot.release()
