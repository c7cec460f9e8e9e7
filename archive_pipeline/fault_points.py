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

    # The cold tier is about to change a file. The context is "upload", "flush" or "delete", and its name.
    COLD_TIER_WRITE = auto()

    # A pass has moved a batch, and has not yet begun the next. The context is its `Verdicts`.
    BATCH_MOVED = auto()

    # A new file is in the cold tier, and no row lists it yet.
    COLD_FILE_STORED = auto()

    # An erasure has chosen rows or a file, and has not yet taken the shard's lock.
    BEFORE_ERASING = auto()

    # A reader has read a piece of one tier, and has not yet finished the partition.
    TIER_READ = auto()

    # A compaction has waited for old transactions, and is about to rebuild an index.
    BEFORE_REINDEX = auto()

    # A forecast has chosen one kind's `LeavingSample`, and has not yet read its payloads.
    FORECAST_SAMPLE_CHOSEN = auto()

    # A node is about to commit, or has committed, a step of a part's move. The context is the `Transfer`.
    BEFORE_TRANSFER_COMMIT = auto()
    AFTER_TRANSFER_COMMIT = auto()

    # `adopt` has recorded something in a schema's markers. The context is "shards" or "store".
    MARKERS_UPDATED = auto()

    # A scan in pieces has read so many pages of a table: 0 at its start. It passes both.
    PAGES_SCANNED = auto()

    # Expire has read a kind's archive and found the etalons, and is about to judge them.
    BEFORE_JUDGING = auto()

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
