"""Makes each call to the tier's storage on a thread of its own, so that the caller can stop waiting for it.

A hard NFS mount blocks a system call for ever, and nothing interrupts it. After a stop or a long silence we
abandon the thread, which is a daemon and does not keep the process alive. It may still finish later:

- A write ends at its next `note_progress`. After the last one it may still store the file.
- A delete goes on. So nobody may delete a file that is going to be written again.
- The next write or delete of the same file waits for the abandoned one, and so never overtakes it.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Generic, TypeVar

from archive_pipeline.cold.errors import TierOutage, TierSilent
from archive_pipeline.fault_points import FaultPoint
from archive_pipeline.postgres.stop import Stopped
from archive_pipeline.settings.cold import ColdLocation

Result = TypeVar("Result")

# A shorter silence gets no message, since a slow tier is normal.
TELL_AFTER_SECONDS = 3.0
_CHECK_STOP_EVERY_SECONDS = 0.05
# After a stop, all cleaning up shares this time.
_GRACE_SECONDS = 1.0
# Once the tier has used up our patience, each call gets only this long, until one of them is answered.
_LAST_CHANCE_SECONDS = 1.0


def note_progress() -> None:
    """Tells the waiting caller that the storage is answering. It raises if the caller has stopped waiting.

    A `Storage` method that makes many requests calls this between them.
    """
    if isinstance(call := threading.current_thread(), _Call):
        if call.is_abandoned:
            raise Stopped("Nobody waits for this call any more.")
        call.heard_at, call.earlier_silence = time.monotonic(), 0


def abandoned_calls() -> int:
    """Counts the threads of this process that still wait for a tier, though their callers gave up."""
    return sum(isinstance(each, _Call) and each.is_abandoned for each in threading.enumerate())


class _Call(threading.Thread, Generic[Result]):
    def __init__(
        self,
        work: Callable[[], Result],
        after: threading.Thread | None,
        silence: float,
        on_end: Callable[[float], None],
    ) -> None:
        super().__init__(name="cold tier", daemon=True)
        self._work, self._after, self._on_end = work, after, on_end
        self.answer: Future[Result] = Future()
        self.heard_at, self.earlier_silence = time.monotonic(), silence
        self.is_abandoned = False

    @property
    def silence(self) -> float:
        """The seconds since this call began, or last made progress."""
        return time.monotonic() - self.heard_at

    def run(self) -> None:
        try:
            if self._after:
                self._after.join()
            FaultPoint.COLD_TIER_CALL.reach()
            result = self._work()
        except BaseException as error:
            self._on_end(self.earlier_silence + self.silence if isinstance(error, TierOutage) else 0)
            self.answer.set_exception(error)
        else:
            self._on_end(0)
            self.answer.set_result(result)


class StorageCalls:
    """Waits for the calls to one storage, which any thread may make. See `ColdTier` for the arguments."""

    def __init__(
        self,
        location: ColdLocation,
        check: Callable[[], None],
        patience: float,
        on_silence: Callable[[str], None],
    ) -> None:
        self._location, self._check = location, check
        self._patience, self._on_silence = patience, on_silence
        # How long we have waited since the last answer. Retries and later checks do not start from zero.
        self._silence = 0.0
        self._abandoned_changes: dict[str, threading.Thread] = {}
        self._grace_ends: float | None = None

    def make(self, work: Callable[[], Result], *, changes: str = "", cleans_up: bool = False) -> Result:
        """Returns the result of `work`, or raises its error, `Stopped` or `TierSilent`.

        `changes` names the file that it writes or deletes. One that `cleans_up` gets a moment after a stop.
        """
        check = self._check_after_grace if cleans_up else self._check
        check()
        call = _Call(work, self._abandoned_changes.get(changes), self._silence, self._note_end)
        call.start()
        try:
            while not wait([call.answer], _CHECK_STOP_EVERY_SECONDS).done:
                check()
                self._bear_silence(call)
        except BaseException:
            call.is_abandoned = True
            if changes:
                self._abandoned_changes[changes] = call
            raise
        call.join()
        return call.answer.result()

    def _note_end(self, silence: float) -> None:
        self._silence = silence

    def _bear_silence(self, call: _Call[Result]) -> None:
        """Reports that the call has no answer yet, and raises once that has lasted too long."""
        silence = call.earlier_silence + call.silence
        if silence >= self._patience and call.silence >= min(_LAST_CHANCE_SECONDS, self._patience):
            self._silence = silence
            remedy = (
                "Check that its server is running, and that this host can reach it."
                if self._location.is_s3
                else "Its disk may hang. If that is a network disk, check its server and the mount."
            )
            raise TierSilent(
                f"The cold tier {self._location} has not answered for {self._patience:g} seconds. {remedy}"
            )
        # A server that keeps answering that it is busy is not silent, and its errors tell the user more.
        if call.silence >= TELL_AFTER_SECONDS:
            self._on_silence(
                f"the cold tier {self._location} does not answer. We wait up to {self._patience:g} seconds."
            )

    def _check_after_grace(self) -> None:
        try:
            self._check()
        except Stopped:
            self._grace_ends = self._grace_ends or time.monotonic() + _GRACE_SECONDS
            if time.monotonic() >= self._grace_ends:
                raise
