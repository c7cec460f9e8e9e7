"""Reading what comes next on a second thread, in the time that the live connection would stand idle."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Generic, TypeVar

from archive_pipeline.operations.pacing.pace import Turn
from archive_pipeline.operations.site import Site

Item = TypeVar("Item")


class ReadAhead(Generic[Item]):
    """Yields what `read` returns, until that is None. A transient error has it called again."""

    def __init__(self, site: Site, turn: Turn, read: Callable[[], Item | None]) -> None:
        self._site, self._turn, self._read = site, turn, read
        self._reading: Future[Item | None] | None = None

    def begin(self) -> None:
        """Starts on the next item, if that has not begun. The caller holds the turn's slot."""
        self._reading = self._reading or self._turn.alongside(self._read)

    def __iter__(self) -> Iterator[Item]:
        while (item := self._site.retrying(self._next)) is not None:
            yield item

    def _next(self) -> Item | None:
        reading, self._reading = self._reading, None
        if reading:
            return reading.result()
        self._turn.hold_slot()
        return self._read()
