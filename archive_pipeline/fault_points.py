"""The named moments at which a test can inject a fault, or let another command act.

The product only announces that it has reached a point. With no test listening, that does nothing.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum, auto


class FaultPoint(Enum):
    """The points of a run, then those of the tiers, then those of other commands.

    What a point "gives" are the arguments of the injected action.
    """

    # `PassRunner` is about to do an archiving pass. It gives the pass, and a function for its threads.
    PASS_BEGINS = auto()
    # `BatchLoop` has moved a batch, and has not yet begun the next. It gives the `Verdicts`.
    BATCH_MOVED = auto()
    # A pass has ended, well or badly, and its end is not yet journalled. It gives the pass and the session.
    PASS_ENDS = auto()

    # `heap_pieces` is at its start, or has read another piece. It gives the table and the pages read so far.
    PAGES_SCANNED = auto()
    # A `PartitionScan` has read a piece of either tier. It gives the session and the partition.
    TIER_READ = auto()
    # The cold tier is about to "upload", "flush" or "delete" a file, or has "stored" a new file that no row
    # lists yet. It gives that word and the file's name.
    COLD_TIER_WRITE = auto()
    # A call to the tier's storage begins, on its own thread. An action that blocks is a tier that hangs.
    COLD_TIER_CALL = auto()

    # Expire has read a kind's archive and found the etalons, and is about to judge them.
    BEFORE_JUDGING = auto()
    # The eraser has a batch or a file to erase, and no lock yet. It gives the session and that choice.
    BEFORE_ERASING = auto()
    # Rebalance is about to commit a step of a part's move on one node. It gives the `Transfer`.
    BEFORE_TRANSFER_COMMIT = auto()
    # That commit has returned. It gives the same `Transfer`.
    AFTER_TRANSFER_COMMIT = auto()
    # Adopt has recorded the new "shards" or the "store" in a schema's markers. It gives that word.
    MARKERS_UPDATED = auto()
    # Compact has waited for old transactions, and is about to rebuild an index.
    BEFORE_REINDEX = auto()
    # Forecast has chosen one kind's `LeavingSample`, which it gives, and has not yet read the payloads.
    FORECAST_SAMPLE_CHOSEN = auto()
    # Export is about to read a page of revisions, and has no lock.
    EXPORT_PAGE_BEGINS = auto()
    # Export has read a page of the archive's tables, and not yet that of the live table.
    EXPORT_BETWEEN_SIDES = auto()

    def reach(self, *context: object) -> None:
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
