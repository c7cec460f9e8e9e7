"""Keeps a compaction and an archiving pass from working on one shard at once, on whatever hosts they run.

A pass finds its rows by their positions in the heap, and a compaction changes those. The journal says who is
at work. Nobody waits for one shard while having another, so the two can't deadlock.
"""

import time
from functools import partial

from archive_pipeline.gate.waits import wait_while
from archive_pipeline.journal.progress import PassProgress, begin_pass
from archive_pipeline.journal.waiting import Wait
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session

# After an outage of the journal, a process that is alive needs a moment for its next heartbeat.
NEXT_BEAT_WITHIN_SECONDS = 3


def take_turn(session: Session, execution_id: int, beginning: PassProgress, observer: Observer) -> None:
    """Waits until the shard is free, and journals the pass's start.

    The turn ends when the pass is journalled as finished, or with the execution.
    """
    journal = session.archive.journal
    silent_since: float | None = None

    def reason_to_wait() -> str | None:
        nonlocal silent_since
        if (rival := begin_pass(journal, execution_id, beginning)) is None:
            return None
        silent_since = (silent_since or time.monotonic()) if rival.is_silent else None
        if silent_since and time.monotonic() >= silent_since + NEXT_BEAT_WITHIN_SECONDS:
            # A rival that is only stuck, and not dead, learns from its row that it must stop.
            journal.fail_abandoned()
        return (
            f"Waiting: operation {rival.operation_id} ({rival.mode}) is working on {beginning.kind} shard "
            f"{beginning.shard}, and a compaction must be the only operation on that shard."
        )

    wait_while(partial(session.retry, reason_to_wait), session, observer, Wait.OTHER_OPERATION)
