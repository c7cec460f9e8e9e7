"""The named moments at which a test can inject a fault, or let another command act.

The product only announces that it has reached a point. With no test listening, that does nothing.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum, auto


class FaultPoint(Enum):
    # The gate is about to let a piece of work wait for its turn.
    BEFORE_GATE = auto()

    # A pass of an archiving operation is about to begin, or has done its work.
    PASS_BEGINS = auto()
    PASS_ENDS = auto()

    # A pass has moved a batch, and has not yet begun the next. The context is its `Verdicts`.
    BATCH_MOVED = auto()

    # A new file is in the cold tier, and no row lists it yet.
    COLD_FILE_STORED = auto()

    # An erasure has chosen rows or a file, and has not yet taken the shard's lock.
    BEFORE_ERASING = auto()

    # A reader has read a piece of one tier, and has not yet finished the partition.
    TIER_READ = auto()

    def reach(self, *context: object) -> None:
        """Calls what tests have injected here, with the objects that describe the moment."""
        for action in _actions[self]:
            action(*context)

    @contextmanager
    def injecting(self, action: Callable[..., object]) -> Iterator[None]:
        """Calls `action` whenever any thread reaches this point, until the block ends."""
        _actions[self].append(action)
        try:
            yield
        finally:
            _actions[self].remove(action)


_actions: dict[FaultPoint, list[Callable[..., object]]] = defaultdict(list)
